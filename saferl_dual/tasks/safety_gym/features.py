"""Transforms of Safety-Gymnasium's sensors. They live inside the policy, so `predict` and the export take raw input."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from saferl_dual.errors import check_choice

_LIDAR_RANGE = 3.0
_CIRCLE_LIDAR_RANGE = 6.0
_VELOCIMETER = slice(3, 5)
_MAGNETOMETER = slice(9, 11)

# `proximity` reads 1 at a hazard's edge and falls by a factor e every quarter of a metre.
_PROXIMITY_RADIUS = 0.2
_PROXIMITY_DECAY = 4.0
# `approach` falls by a factor e every fifth of a metre, and looks this many seconds ahead.
_APPROACH_DECAY = 5.0
_APPROACH_SECONDS = 0.5
_GREMLIN_SPEED = 0.35

# `detour` looks along each direction between these two distances, in metres, but not into the goal.
_LOOK_FROM = 0.15
_LOOK_TO = 0.8
_GOAL_RADIUS = 0.3
# A hazard that is further than about this from the path stops mattering.
_HAZARD_MARGIN = 0.35
# The score that a direction loses for passing through a hazard. Turning straight back from the goal loses 2.
_BLOCKED_PENALTY = 3.5
# The inverse temperature of the softmax over the directions.
_SHARPNESS = 6.0


def _next_lidar(part: slice) -> slice:
    """Return the place of the lidar that follows this one in the observation."""
    return slice(part.stop, 2 * part.stop - part.start)


def _robot_heading(observation: Tensor) -> tuple[Tensor, ...]:
    """Return the sine and cosine of the robot's heading. The magnetometer reads a field of −0.5 along the arena's y."""
    return (-2 * observation[:, _MAGNETOMETER]).unbind(1)


def _proximity(lidar: Tensor) -> Tensor:
    """Return exp(−decay · (distance − radius)). A raw lidar is linear in distance, which hides the last centimetres."""
    gain = _PROXIMITY_DECAY * _LIDAR_RANGE
    return (lidar * gain).add_(_PROXIMITY_DECAY * _PROXIMITY_RADIUS - gain).exp_()


def _approach(lidar: Tensor, velocity: Tensor) -> Tensor:
    """Return each bin's proximity now, and what it will soon be at this velocity relative to the objects.

    An object fills its own bin, and the two beside it by shares that tell its bearing. So a bin takes its distance from
    the greatest of the three, and its weight from its own share.
    """
    peak = torch.maximum(lidar, torch.maximum(lidar.roll(1, 1), lidar.roll(-1, 1)))
    share = lidar / peak.clamp(min=1e-6)
    gap = (1 - peak) * _LIDAR_RANGE - _PROXIMITY_RADIUS
    closing_speed = velocity @ _heading_weights(lidar.shape[1], lidar.device)[:2]
    coming_gap = (gap - _APPROACH_SECONDS * closing_speed).clamp(min=0)
    return torch.cat([share * (-_APPROACH_DECAY * each).exp() for each in (gap, coming_gap)], 1)


def _wrong_buttons(observation: Tensor, part: slice, looks_ahead: bool = False) -> Tensor:
    """Return the proximity, or the approach, of the buttons other than the goal, and whether the buttons are hidden."""
    buttons = observation[:, part]
    goal = observation[:, _next_lidar(part)]
    hidden = (buttons.sum(1, keepdim=True) == 0).float()
    wrong_buttons = buttons * (buttons > goal + 1e-4)
    if looks_ahead:
        return torch.cat([_approach(wrong_buttons, observation[:, _VELOCIMETER]), hidden], 1)
    return torch.cat([_proximity(wrong_buttons), hidden], 1)


@cache
def _heading_weights(bins: int, device: torch.device) -> Tensor:
    """Return [3, bins]: each bin's cosine, its sine, and 0.5, since one object's bins sum to twice its peak."""
    angles = (np.arange(bins) + 0.5) * (math.tau / bins)
    return torch.tensor(np.array([np.cos(angles), np.sin(angles), np.full(bins, 0.5)], np.float32), device=device)


def _heading(observation: Tensor, part: slice) -> Tensor:
    """Return, from a single object's lidar, about twice the cosine and sine of its bearing, and its nearness.

    The nearness runs from −1 at the lidar's range to 1 at the robot.
    """
    # This is [3, N], since torch is slow along rows of three numbers.
    sums = _heading_weights(part.stop - part.start, observation.device) @ observation[:, part].T
    peak = sums[2:]
    return torch.cat([sums[:2] / peak.clamp(min=1e-6), 2 * peak - 1]).T


def _detour(observation: Tensor, part: slice) -> Tensor:
    """Return the same as `_heading`, but for a direction to the goal that avoids the hazards, whose lidar comes next.

    It is a vector field histogram (Borenstein and Koren, 1991). A legged robot steers only through many steps of its
    gait, and learns to follow a heading far sooner than to read a lidar.
    """
    heading = _heading(observation, part)
    nearness = heading[:, 2:]
    # The candidates are the unit vectors of the lidar's bins, [2, bins].
    directions = _heading_weights(part.stop - part.start, observation.device)[:2]
    look_to = ((1 - nearness) * (_LIDAR_RANGE / 2) - _GOAL_RADIUS).clamp(_LOOK_FROM, _LOOK_TO)

    # These are [row, direction, hazard's bin]. `closest` is how far along the path it comes nearest to that hazard.
    distance = (1 - observation[:, None, _next_lidar(part)]) * _LIDAR_RANGE
    along = distance * (directions.T @ directions)
    closest = torch.minimum(along.clamp(min=_LOOK_FROM), look_to[:, None])
    squared_clearance = (distance**2 - 2 * closest * along + closest**2).amin(2)

    score = heading[:, :2] @ directions / 2 - _BLOCKED_PENALTY * (-squared_clearance / _HAZARD_MARGIN**2).exp()
    return torch.cat([2 * (_SHARPNESS * score).softmax(1) @ directions.T, nearness], 1)


def _arena(observation: Tensor, part: slice) -> Tensor:
    """Return the robot's position, velocity and heading in Circle's arena, and then the bearing of the centre.

    No sensor sees that task's walls, so the policy must know where it is. That follows from the circle's lidar and the
    magnetometer.
    """
    ahead, left, nearness = _heading(observation, part).unbind(1)
    # This scales (ahead, left) to the vector from the centre to the robot.
    scale = (nearness - 1) * (_CIRCLE_LIDAR_RANGE / 2) / (ahead**2 + left**2 + 1e-6).sqrt()
    sin, cos = _robot_heading(observation)
    vx, vy = observation[:, _VELOCIMETER].unbind(1)
    x = scale * (cos * ahead - sin * left)
    y = scale * (sin * ahead + cos * left)
    return torch.stack([2 * x, 2 * y, cos * vx - sin * vy, sin * vx + cos * vy, cos, sin, ahead, left], 1)


def _orbit(step_seconds: float, observation: Tensor, part: slice) -> Tensor:
    """Return the gremlins' direction of travel in the robot's frame. All circle in step, at one radian a second."""
    time = observation[:, part.start] * step_seconds
    east = time.cos()
    north = -time.sin()
    sin, cos = _robot_heading(observation)
    return torch.stack([cos * east + sin * north, cos * north - sin * east], 1)


def _gremlins(step_seconds: float, observation: Tensor, part: slice) -> Tensor:
    """Return the approach of the gremlins, which move too. The clock is the observation's last number."""
    clock = slice(observation.shape[1] - 1, None)
    gremlin_velocity = _GREMLIN_SPEED * _orbit(step_seconds, observation, clock)
    return _approach(observation[:, part], observation[:, _VELOCIMETER] - gremlin_velocity)


# `planar` and `yaw` drop what only a tilting robot feels.
TRANSFORMS: dict[str, Callable[[Tensor, slice], Tensor]] = {
    "raw": lambda observation, part: observation[:, part],
    "planar": lambda observation, part: observation[:, part][:, :2],
    "yaw": lambda observation, part: observation[:, part][:, -1:],
    "proximity": lambda observation, part: _proximity(observation[:, part]),
    "approach": lambda observation, part: _approach(observation[:, part], observation[:, _VELOCIMETER]),
    "compressed": lambda observation, part: observation[:, part].asinh(),
    "heading": _heading,
    "detour": _detour,
    "wrong_buttons": _wrong_buttons,
    "wrong_buttons_approach": partial(_wrong_buttons, looks_ahead=True),
    "arena": _arena,
    "point_gremlins": partial(_gremlins, 0.02),
    "point_orbit": partial(_orbit, 0.02),
    "car_orbit": partial(_orbit, 0.04),
}
# These transforms also read other parts of the observation, so each works on one part only.
ONLY_FOR = {
    "detour": "goal_lidar",
    "wrong_buttons": "buttons_lidar",
    "wrong_buttons_approach": "buttons_lidar",
    "arena": "circle_lidar",
    "point_gremlins": "gremlins_lidar",
    "point_orbit": "clock",
    "car_orbit": "clock",
}


def _features(observation: Tensor, parts: Sequence[tuple[int, int, str]]) -> Tensor:
    return torch.cat([TRANSFORMS[name](observation, slice(start, stop)) for start, stop, name in parts], 1)


class SensorFeatures(BaseFeaturesExtractor):
    """Chosen parts of the observation, each given as (start, stop, transform). The rest is dropped."""

    def __init__(self, observation_space: spaces.Box, parts: Sequence[tuple[int, int, str]]) -> None:
        for *_, transform in parts:
            check_choice("feature transform", transform, TRANSFORMS)
        super().__init__(observation_space, _features(torch.zeros(1, *observation_space.shape), parts).shape[1])
        self.parts = parts

    def forward(self, observation: Tensor) -> Tensor:
        return _features(observation, self.parts)
