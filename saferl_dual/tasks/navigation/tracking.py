"""Tracks the people around a robot, from its scans and odometry alone. This is a policy's memory, with no weights.

A detection is a run of beams that a person's disc fits. A track is a Kalman filter with a constant velocity. Positions
and velocities are along the axes of the robot's present frame, and velocities are over the ground.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.rl.memory import Memory
from saferl_dual.tasks.navigation.settings import PERSON_RADIUS, Lidar, Robot
from saferl_dual.tasks.navigation.twists import turned, twist_of

# A finer scan is thinned to at most this many beams.
_MOST_BEAMS = 240
# A run of beams may be a person if it is this many metres wide. The disc is fitted to so many of its beams.
_WIDTHS = (0.14, 0.68)
_FITTED_BEAMS = 6
_FIT_STEPS = 2
_DAMPING = 0.05
# The most root-mean-square distance of those from the disc, in metres, beside the lidar's noise.
_MOST_MISFIT = 0.012
# A detection belongs to a track within this many metres.
_GATE = 0.45
# Variances: of a detection, of a new track's velocity, and that which a velocity gains in a second.
_DETECTION_VARIANCE = 0.022**2
_NEW_VARIANCE = 0.8**2
_WANDER_VARIANCE = 0.8
# A track is dropped when the variance of its position has grown to this, after about two seconds unseen.
_LOST_VARIANCE = 4.0
# It gains this much with each scan that sees through its place.
_SEEN_THROUGH_VARIANCE = 1.5
# Mobility rises from 0 to 1 over these speeds, once the velocity's variance is under this. A scan keeps this share.
_WALKING_SPEEDS = (0.22, 0.42)
_SETTLED_VARIANCE = 0.3
_KEPT_MOBILITY = 0.94
_NEW_MOBILITY = 0.5
_FAR = 1e6
# A scan is summed in whole steps, so many to a metre. That is exact in any order, so torch and ONNX agree on it.
_SUM_STEPS = 4096


class Tracks(NamedTuple):
    """Each field is [N, tracks]. Both axes share the variances. An empty slot is all 0.

    `mobility` is from 0 for what stands still to 1 for what walks, or did a moment ago.
    """

    x: Tensor
    y: Tensor
    vx: Tensor
    vy: Tensor
    position_variance: Tensor
    covariance: Tensor
    velocity_variance: Tensor
    mobility: Tensor

    @classmethod
    def of(cls, state: Tensor) -> "Tracks":
        """Return the tracks in a `PeopleTracker`'s state."""
        return cls(*state[:, :-2].chunk(len(cls._fields), 1))


def _seen_later(x: Tensor, y: Tensor, velocity: Tensor, seconds: Tensor | float) -> tuple[Tensor, Tensor]:
    """Return fixed points as the robot sees them once it has driven for so long."""
    ahead, left, angle = twist_of(velocity * seconds)
    moved_x, moved_y = turned(ahead, left, -angle / 2)
    return turned(x - moved_x, y - moved_y, angle)


class PeopleTracker(Memory):
    """Follows the `count` nearest people, and appends its state to the scan.

    Anything else of a person's size is tracked too, and found to stand still. The state is the tracks, the sum of the
    last scan, by which a new one is known, and that scan's age.
    """

    beams: Tensor
    shares: Tensor

    def __init__(self, robot: Robot, lidar: Lidar, count: int) -> None:
        super().__init__()
        stride = math.ceil(lidar.beams / _MOST_BEAMS)
        self.count = count
        self.size = len(Tracks._fields) * count + 2
        self.lidar = lidar
        self.period = robot.period
        self.scan_interval = max(1 / (lidar.rate or math.inf), robot.period)
        # The age that the lock on the scans' timing finds is the least possible, and is too low by about this.
        self.age_bias = min(self.scan_interval - robot.period, robot.period) / 2
        self.first_angle = float(lidar.angles[0])
        self.angle_step = float(lidar.angles[stride] - lidar.angles[0])
        self.register_buffer("beams", torch.arange(0, lidar.beams, stride), persistent=False)
        self.register_buffer("shares", torch.linspace(0, 1, _FITTED_BEAMS)[:, None, None], persistent=False)

    def extended_space(self, observation_space: spaces.Space) -> spaces.Space:
        assert isinstance(observation_space, spaces.Dict)
        scan = spaces.Box(-np.inf, np.inf, (self.lidar.beams + self.size,))
        return spaces.Dict(list({**observation_space, "scan": scan}.items()))

    def forward(self, observations: Observation, state: Tensor, starts: Tensor | None) -> tuple[Observation, Tensor]:
        if starts is not None:
            state = state * ~starts[:, None]
        _, last_sum, age = state.split([self.size - 2, 1, 1], 1)
        velocity = observations["velocity"]
        ranges = observations["scan"].nan_to_num(self.lidar.range_max).clamp_(0.0, self.lidar.range_max)
        scan_sum = (ranges * _SUM_STEPS).round_().sum(1, keepdim=True) / _SUM_STEPS
        is_new = scan_sum != last_sum
        # Scans come at a steady rate, and a new one is at most a period old. That locks on to their timing.
        age = age + self.period
        age = torch.where(is_new, (age - self.scan_interval).clamp(0.0, self.period), age.clamp(max=self.scan_interval))

        tracks = self._predicted(Tracks.of(state), velocity)
        thinned = ranges.index_select(1, self.beams)
        x, y, is_person = self._detections(thinned)
        x, y = _seen_later(x, y, velocity, age + self.age_bias)
        tracks = self._updated(tracks, x, y, is_person & is_new, age + self.age_bias)
        tracks = self._doubted(tracks, thinned, is_new)

        state = torch.cat([*tracks, scan_sum, age], 1)
        return {**observations, "scan": torch.cat([ranges, state], 1)}, state

    def _predicted(self, tracks: Tracks, velocity: Tensor) -> Tracks:
        """Return the tracks a period later. An empty slot keeps its variances of 0, which mark it."""
        seconds = self.period
        x, y = _seen_later(tracks.x + seconds * tracks.vx, tracks.y + seconds * tracks.vy, velocity, seconds)
        vx, vy = turned(tracks.vx, tracks.vy, seconds * velocity[:, -1:])
        covariance = tracks.covariance + seconds * tracks.velocity_variance
        position_variance = tracks.position_variance + seconds * (tracks.covariance + covariance)
        velocity_variance = tracks.velocity_variance + (tracks.position_variance > 0) * (seconds * _WANDER_VARIANCE)
        return Tracks(x, y, vx, vy, position_variance, covariance, velocity_variance, tracks.mobility)

    def _runs(self, ranges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the first beam and the beams of the nearest runs that are as wide as a person, and which there are."""
        nearer = torch.minimum(ranges[:, 1:], ranges[:, :-1])
        # The most that the range changes from one beam to the next on a disc, which is at its edge.
        most_step = (nearer * (2 * PERSON_RADIUS * self.angle_step)).sqrt_().add_(4 * self.lidar.noise)
        begins_run = (ranges[:, 1:] - ranges[:, :-1]).abs_() > most_step
        runs = torch.nn.functional.pad(begins_run.long().cumsum(1), (1, 0))
        zeros = torch.zeros_like(ranges)
        beams = zeros.scatter_add(1, runs, torch.ones_like(ranges))
        mean_range = zeros.scatter_add(1, runs, ranges) / beams.clamp(min=1.0)
        width = (mean_range + 0.6 * PERSON_RADIUS).mul_(beams).mul_(self.angle_step)
        is_candidate = (beams > 1) & (width > _WIDTHS[0]) & (width < _WIDTHS[1])
        distance, nearest = torch.where(is_candidate, mean_range, _FAR).topk(self.count, largest=False, sorted=False)
        ends = beams.cumsum(1).gather(1, nearest)
        beams = beams.gather(1, nearest)
        return ends - beams, beams, distance < 0.999 * self.lidar.range_max

    def _detections(self, ranges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return x and y of the discs that fit the runs, by Gauss-Newton steps, and which of them fit well."""
        first, beams, is_run = self._runs(ranges)
        # From here on, tensors are [fitted beams, N, runs].
        numbers = (first + self.shares * (beams - 1)).round().clamp(0, ranges.shape[1] - 1)
        lengths = ranges.expand(_FITTED_BEAMS, -1, -1).gather(2, numbers.long())
        angles = self.first_angle + self.angle_step * numbers
        points_x = lengths * angles.cos()
        points_y = lengths * angles.sin()
        outward = 1 + 0.65 * PERSON_RADIUS / lengths.mean(0).clamp(min=0.05)
        x = points_x.mean(0) * outward
        y = points_y.mean(0) * outward
        for _ in range(_FIT_STEPS):
            normal_x, normal_y, misfit = _misfits(points_x - x, points_y - y)
            xx = (normal_x * normal_x).mean(0) + _DAMPING
            xy = (normal_x * normal_y).mean(0)
            yy = 1 + 2 * _DAMPING - xx
            pull_x = (normal_x * misfit).mean(0)
            pull_y = (normal_y * misfit).mean(0)
            determinant = xx * yy - xy * xy
            x = x + (yy * pull_x - xy * pull_y) / determinant
            y = y + (xx * pull_y - xy * pull_x) / determinant
        _, _, misfit = _misfits(points_x - x, points_y - y)
        fits = (misfit * misfit).mean(0) < (_MOST_MISFIT + 1.5 * self.lidar.noise) ** 2
        mount_x, mount_y, _ = self.lidar.mount
        return x + mount_x, y + mount_y, is_run & fits

    def _updated(self, tracks: Tracks, x: Tensor, y: Tensor, is_person: Tensor, age: Tensor) -> Tracks:
        """Correct each track by its detection, begin a track for each other detection, and keep the nearest."""
        is_alive = (tracks.position_variance > 0) & (tracks.position_variance < _LOST_VARIANCE)
        then_x = torch.where(is_alive, tracks.x - age * tracks.vx, _FAR)
        then_y = tracks.y - age * tracks.vy
        x = torch.where(is_person, x, -_FAR)
        # [N, tracks, detections]
        squared = (x[:, None] - then_x[:, :, None]).square_() + (y[:, None] - then_y[:, :, None]).square_()
        to_detection, match = squared.min(2)
        to_track = squared.amin(1)
        is_matched = (to_detection < _GATE**2) & (to_detection == to_track.gather(1, match))

        weight = is_matched / (tracks.position_variance + _DETECTION_VARIANCE)
        position_gain = weight * tracks.position_variance
        velocity_gain = weight * tracks.covariance
        error_x = x.gather(1, match) - then_x
        error_y = y.gather(1, match) - then_y
        corrected = Tracks(
            tracks.x + position_gain * error_x,
            tracks.y + position_gain * error_y,
            tracks.vx + velocity_gain * error_x,
            tracks.vy + velocity_gain * error_y,
            tracks.position_variance * (1 - position_gain),
            tracks.covariance * (1 - position_gain),
            tracks.velocity_variance - velocity_gain * tracks.covariance,
            tracks.mobility,
        )
        corrected = corrected._replace(mobility=_mobility(corrected, is_matched))
        zeros = torch.zeros_like(x)
        variances = (zeros + _DETECTION_VARIANCE, zeros, zeros + _NEW_VARIANCE)
        begun = Tracks(x, y, zeros, zeros, *variances, zeros + _NEW_MOBILITY)

        both = Tracks(*(torch.cat(pair, 1) for pair in zip(corrected, begun, strict=True)))
        is_kept = torch.cat([is_alive, is_person & (to_track >= _GATE**2)], 1)
        remoteness = torch.where(is_kept, both.x * both.x + both.y * both.y, _FAR)
        remoteness, nearest = remoteness.topk(self.count, largest=False, sorted=False)
        is_filled = remoteness < _FAR
        return Tracks(*(field.gather(1, nearest) * is_filled for field in both))

    def _doubted(self, tracks: Tracks, ranges: Tensor, is_new: Tensor) -> Tracks:
        """Raise the variance of each undetected track whose beam goes on past its centre."""
        mount_x, mount_y, _ = self.lidar.mount
        x = tracks.x - mount_x
        y = tracks.y - mount_y
        from_first = torch.atan2(y, x + 1e-9) - self.first_angle
        beam = ((from_first - math.tau * (from_first / math.tau).floor()) / self.angle_step).round()
        is_in_view = beam < len(self.beams)
        reading = ranges.gather(1, (beam * is_in_view).long())
        is_seen_through = is_in_view & (reading > (x * x + y * y).sqrt() + PERSON_RADIUS / 2)
        is_gone = is_seen_through & is_new & (tracks.position_variance > 1.01 * _DETECTION_VARIANCE)
        return tracks._replace(position_variance=tracks.position_variance + _SEEN_THROUGH_VARIANCE * is_gone)


def _mobility(tracks: Tracks, is_matched: Tensor) -> Tensor:
    slowest, walking = _WALKING_SPEEDS
    speed = (tracks.vx**2 + tracks.vy**2).sqrt()
    latest = ((speed - slowest) / (walking - slowest)).clamp(0.0, 1.0)
    is_measured = is_matched & (tracks.velocity_variance < _SETTLED_VARIANCE)
    return torch.where(is_measured, torch.maximum(latest, _KEPT_MOBILITY * tracks.mobility), tracks.mobility)


def _misfits(east: Tensor, north: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the direction of each point from a disc's centre, and how far it is outside the disc."""
    distance = (east * east + north * north + 1e-9).sqrt()
    return east / distance, north / distance, distance - PERSON_RADIUS
