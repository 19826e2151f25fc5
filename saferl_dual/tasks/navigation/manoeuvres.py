"""Where a command would take the robot in the next seconds.

A manoeuvre is a forward and a lateral number. The first is a share of the top speed. For an omnidirectional base so is
the second, and for any other it is the angle by which the robot turns. The batch is the last axis throughout, which
makes sums over the others fast.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.tasks.navigation.settings import OMNI, Robot
from saferl_dual.tasks.navigation.sim.drives import drive_of
from saferl_dual.tasks.navigation.twists import turned, twist_of

# A path is the robot's place after each of these seconds.
SECONDS = (0.3, 0.45, 0.6, 0.8, 1.0, 1.25, 1.5, 1.8, 2.15, 2.5)
# The turns of a fan, in degrees to either side: at the top speed, at half of it, in reverse, and at a crawl.
_FAST_TURNS = (15, 32, 50, 70, 95, 125)
_SLOW_TURNS = (30, 65, 105, 150)
_REVERSE_TURNS = (50, 100)
_CRAWLING_TURN = 57
_CRAWL = 0.15
# The turn rate that is commanded for each radian of a turn.
_TURN_GAIN = 3.5
# An omnidirectional base's fan has so many directions at the top speed, and half as many at this share of it.
_DIRECTIONS = 20
_SLOW_SHARE = 0.55
FAN_SIZE = 31


class Paths(NamedTuple):
    """Each field is [seconds, manoeuvres, N], in the robot's present frame."""

    x: Tensor
    y: Tensor


def _fan(robot: Robot) -> np.ndarray:
    """Return the manoeuvres that are tried, [FAN_SIZE, 2]. The last is to stop."""
    assert robot.max_reverse is not None
    reverse = robot.max_reverse / robot.max_speed
    if robot.max_sideways:
        fast = np.exp(1j * math.tau * np.arange(_DIRECTIONS) / _DIRECTIONS)
        points = np.concatenate([fast, _SLOW_SHARE * fast[::2], [0]])
        forward = np.where(points.real < 0, reverse, 1) * points.real
        return np.stack([forward, points.imag * robot.max_sideways / robot.max_speed], 1)
    fan = []
    for speed, turns in ((1.0, _FAST_TURNS), (0.5, _SLOW_TURNS), (-reverse, _REVERSE_TURNS)):
        fan.append((speed, 0.0))
        for turn in np.radians(turns):
            fan += [(speed, turn), (speed, -turn)]
    fan += [(_CRAWL, side * math.radians(_CRAWLING_TURN)) for side in (0, 1, -1)]
    return np.array([*fan, (0.0, 0.0)])


class Manoeuvres(nn.Module):
    """A model of the robot's motion, with its mean delay and its limits on acceleration. `fan` is [2, FAN_SIZE, 1]."""

    fan: Tensor
    seconds: Tensor
    midpoints: Tensor

    def __init__(self, robot: Robot) -> None:
        super().__init__()
        self.robot = robot
        self.is_omni = robot.drive == OMNI
        self.delay = sum(robot.delay) / 2
        self.max_turn = drive_of(robot)[-1].most
        seconds = np.array(SECONDS)
        constants = {
            "fan": _fan(robot).T[:, :, None],
            "seconds": seconds[:, None, None],
            "midpoints": (seconds - np.diff(seconds, prepend=0) / 2)[:, None, None],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def of_command(self, command: Tensor) -> Tensor:
        """Return the manoeuvre, [2, 1, N], that begins with this command."""
        forward, sideways, turn = twist_of(command)
        if self.is_omni:
            return torch.stack([forward.T, sideways.T]) / self.robot.max_speed
        return torch.stack([forward.T / self.robot.max_speed, turn.T / _TURN_GAIN])

    def command(self, observation: Observation, manoeuvre: Tensor, turn: Tensor) -> Tensor:
        """Return the command that begins a manoeuvre, [2, N]. Only an omnidirectional base takes the `turn` rate."""
        forward, lateral = manoeuvre.T.split(1, 1)
        forward = forward * self.robot.max_speed
        if not self.is_omni:
            return torch.cat([forward, lateral * _TURN_GAIN], 1)
        # By the time that the command takes effect, the robot will have turned.
        turn = turn.clamp(-self.max_turn, self.max_turn)
        mean_turn = (observation["velocity"][:, 2:] + observation["commands"][:, 2:3] + turn) / 3
        angle = mean_turn * (self.delay + 1.25 * self.robot.period)
        return torch.cat([*turned(forward, lateral * self.robot.max_speed, angle), turn], 1)

    def last_command(self, observation: Observation) -> Tensor:
        """Return the last command, along the axes that the robot will have when it takes effect."""
        velocity = observation["velocity"]
        last = observation["commands"][:, : velocity.shape[1]]
        if not self.is_omni:
            return last
        vx, vy, turn = twist_of(last)
        angle = velocity[:, 2:] * (self.delay + 0.25 * self.robot.period)
        return torch.cat([*turned(vx, vy, -angle), turn], 1)

    def paths(self, observation: Observation, manoeuvres: Tensor) -> Paths:
        """Return the paths of these manoeuvres, [2, count, N or 1]."""
        robot = self.robot
        vx, vy, turn = self._next_twist(observation)
        forward, lateral = manoeuvres.unbind()
        speed = forward * robot.max_speed
        ahead = self._travelled(vx, speed, robot.max_accel, self.seconds)
        if self.is_omni:
            return Paths(ahead, self._travelled(vy, lateral * robot.max_speed, robot.max_accel, self.seconds))

        # The turn is counted from the heading at which the present one would end, and is made at the top rate.
        most_turn = torch.full_like(turn, self.max_turn)
        if robot.min_turn_radius:
            most_turn = (speed.abs() / robot.min_turn_radius).clamp(max=self.max_turn)
        right, straight, left = (
            self._travelled(turn, side * most_turn, robot.max_turn_accel, self.midpoints) for side in (-1, 0, 1)
        )
        heading = torch.minimum(torch.maximum(straight + lateral, right), left)
        steps = torch.cat([ahead[:1], ahead[1:] - ahead[:-1]])
        return Paths(_running_sums(steps * heading.cos()), _running_sums(steps * heading.sin()))

    def _next_twist(self, observation: Observation) -> list[Tensor]:
        """Return vx, vy and ω a period from now, each [1, N]."""
        robot = self.robot
        now = twist_of(observation["velocity"])
        commanded = twist_of(self.last_command(observation))
        accelerations = (robot.max_accel, robot.max_accel, robot.max_turn_accel)
        twist = []
        for start, target, acceleration in zip(now, commanded, accelerations, strict=True):
            most = acceleration * robot.period
            twist.append((start + (target - start).clamp(-most, most)).T)
        return twist

    def _travelled(self, start: Tensor, target: Tensor, acceleration: float, seconds: Tensor) -> Tensor:
        """Return the integral of a velocity that is `start` during the delay, and then accelerates to `target`."""
        change = target - start
        after_delay = (seconds - self.delay).clamp(min=0.0)
        ramp = torch.minimum(after_delay, change.abs() / acceleration)
        return start * seconds + (acceleration / 2) * change.sign() * ramp * ramp + change * (after_delay - ramp)


def _running_sums(steps: Tensor) -> Tensor:
    """As cumsum(0), which is several times slower."""
    sums = [steps[0]]
    for step in steps[1:]:
        sums.append(sums[-1] + step)
    return torch.stack(sums)
