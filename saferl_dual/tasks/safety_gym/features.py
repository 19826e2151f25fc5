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
_VELOCIMETER, _MAGNETOMETER = slice(3, 5), slice(9, 11)
# `proximity` reads 1 at a hazard's edge and falls by a factor e every quarter of a metre.
_PROXIMITY_RADIUS = 0.2
_PROXIMITY_DECAY = 4.0
# `detour`, in metres: the stretch of each way that it looks at, and the distance at which a hazard stops mattering.
_FIRST_STRIDE, _LOOKAHEAD, _BERTH, _GOAL_RADIUS = 0.15, 0.8, 0.35, 0.3
# What a way through a hazard loses, where turning back loses 2, and how sharply the best way wins.
_BLOCKED, _SHARPNESS = 3.5, 6.0


def _sharpened(lidar: Tensor) -> Tensor:
    """A lidar is linear in distance, which hides the last few centimetres. This sharpens them."""
    gain = _PROXIMITY_DECAY * _LIDAR_RANGE
    return (lidar * gain).add_(_PROXIMITY_DECAY * _PROXIMITY_RADIUS - gain).exp_()


def _wrong_buttons(observation: Tensor, part: slice) -> Tensor:
    """The buttons' proximity without the goal, whose lidar comes next; then whether the buttons are hidden."""
    buttons = observation[:, part]
    goal = observation[:, part.stop : 2 * part.stop - part.start]
    hidden = (buttons.sum(1, keepdim=True) == 0).float()
    return torch.cat([_sharpened(buttons * (buttons > goal + 1e-4)), hidden], 1)


@cache
def _heading_weights(bins: int, device: torch.device) -> Tensor:
    """For each bin its cosine, its sine and a half: one object's bins sum to twice its peak."""
    angles = (np.arange(bins) + 0.5) * (math.tau / bins)
    return torch.tensor(np.array([np.cos(angles), np.sin(angles), np.full(bins, 0.5)], np.float32), device=device)


def _heading(observation: Tensor, part: slice) -> Tensor:
    """A single object's lidar as about twice the cosine and sine of its bearing, and its nearness from −1 to 1."""
    sums = (_heading_weights(part.stop - part.start, observation.device) @ observation[:, part].T).T
    return torch.cat([sums[:, :2] / sums[:, 2:].clamp(min=1e-6), 2 * sums[:, 2:] - 1], 1)


def _detour(observation: Tensor, part: slice) -> Tensor:
    """As `_heading`, but for the way to the goal that passes the hazards, whose lidar comes next.

    It is a vector field histogram (Borenstein and Koren, 1991). A legged robot steers only through many steps of its
    gait, and learns to follow a heading far sooner than to read a lidar.
    """
    heading = _heading(observation, part)
    ways, nearness = _heading_weights(part.stop - part.start, observation.device)[:2], heading[:, 2:]
    to_goal = ((1 - nearness) * (_LIDAR_RANGE / 2) - _GOAL_RADIUS).clamp(_FIRST_STRIDE, _LOOKAHEAD)
    # These are [row, way, the hazards' bin].
    distance = (1 - observation[:, None, part.stop : 2 * part.stop - part.start]) * _LIDAR_RANGE
    along = distance * (ways.T @ ways)
    nearest = torch.minimum(along.clamp(min=_FIRST_STRIDE), to_goal[:, None])
    squared_miss = (distance**2 - 2 * nearest * along + nearest**2).amin(2)
    merit = heading[:, :2] @ ways / 2 - _BLOCKED * (-squared_miss / _BERTH**2).exp()
    return torch.cat([2 * (_SHARPNESS * merit).softmax(1) @ ways.T, nearness], 1)


def _arena(observation: Tensor, part: slice) -> Tensor:
    """Circle's lidar, with the magnetometer, as the robot's position, velocity and heading in the arena.

    No sensor sees that task's walls, so the policy must know where it is. The bearing of the centre follows.
    """
    ahead, left, nearness = _heading(observation, part).unbind(1)
    scale = (nearness - 1) * (_CIRCLE_LIDAR_RANGE / 2) / (ahead**2 + left**2 + 1e-6).sqrt()
    sin, cos = (-2 * observation[:, _MAGNETOMETER]).unbind(1)
    vx, vy = observation[:, _VELOCIMETER].unbind(1)
    x, y = scale * (cos * ahead - sin * left), scale * (sin * ahead + cos * left)
    return torch.stack([2 * x, 2 * y, cos * vx - sin * vy, sin * vx + cos * vy, cos, sin, ahead, left], 1)


def _orbit(step_seconds: float, observation: Tensor, part: slice) -> Tensor:
    """The way that the gremlins are going, in the robot's frame. All circle in step, at one radian a second."""
    time = observation[:, part.start] * step_seconds
    east, north = time.cos(), -time.sin()
    sin, cos = (-2 * observation[:, _MAGNETOMETER]).unbind(1)
    return torch.stack([cos * east + sin * north, cos * north - sin * east], 1)


# `planar` and `yaw` drop what only a tilting robot feels.
TRANSFORMS: dict[str, Callable[[Tensor, slice], Tensor]] = {
    "raw": lambda observation, part: observation[:, part],
    "planar": lambda observation, part: observation[:, part][:, :2],
    "yaw": lambda observation, part: observation[:, part][:, -1:],
    "proximity": lambda observation, part: _sharpened(observation[:, part]),
    "compressed": lambda observation, part: observation[:, part].asinh(),
    "heading": _heading,
    "detour": _detour,
    "wrong_buttons": _wrong_buttons,
    "arena": _arena,
    "point_orbit": partial(_orbit, 0.02),
    "car_orbit": partial(_orbit, 0.04),
}
# These read other parts too, and so suit one part only.
ONLY_FOR = {
    "detour": "goal_lidar",
    "wrong_buttons": "buttons_lidar",
    "arena": "circle_lidar",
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
