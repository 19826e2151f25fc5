"""Fixed transforms of the observation. They live inside the policy, so `predict` and the export take raw input."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from saferl_dual.errors import check_choice

_LIDAR_RANGE = 3.0
_CIRCLE_LIDAR_RANGE = 6.0
_VELOCIMETER, _MAGNETOMETER = slice(3, 5), slice(9, 11)
# `proximity` reads 1 at a hazard's edge and falls by a factor e every quarter of a metre.
_PROXIMITY_RADIUS = 0.2
_PROXIMITY_DECAY = 4.0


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
    "heading": _heading,
    "wrong_buttons": _wrong_buttons,
    "arena": _arena,
    "point_orbit": partial(_orbit, 0.02),
    "car_orbit": partial(_orbit, 0.04),
}
# These read other parts too, and so suit one part only.
ONLY_FOR = {"wrong_buttons": "buttons_lidar", "arena": "circle_lidar", "point_orbit": "clock", "car_orbit": "clock"}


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


class Standardize(BaseFeaturesExtractor):
    """The flat observation, shifted and scaled by the moments of all that training has seen."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, get_flattened_obs_dim(observation_space))
        self.register_buffer("mean", torch.zeros(self.features_dim))
        self.register_buffer("variance", torch.ones(self.features_dim))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, observation: Tensor) -> Tensor:
        return ((observation.flatten(1) - self.mean) / (self.variance + 1e-8).sqrt()).clamp(-5, 5)

    def absorb(self, observations: Tensor) -> None:
        variance, mean = torch.var_mean(observations.flatten(1).float(), 0, correction=0)
        self.count += len(observations)
        share = len(observations) / self.count
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean) ** 2, share)
        self.mean.lerp_(mean, share)


class WithMultipliers(BaseFeaturesExtractor):
    """Another extractor's features, and then each λ: its logarithm, from −1 to 1 over the `span`."""

    multipliers: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        inner: tuple[type[BaseFeaturesExtractor], dict[str, Any]],
        count: int,
        span: tuple[float, float],
    ) -> None:
        extractor = inner[0](observation_space, **inner[1])
        super().__init__(observation_space, extractor.features_dim + count)
        self.inner, self.span = extractor, span
        self._middle = math.sqrt(span[0] * span[1])
        self._reach = math.log(span[1] / span[0]) / 2
        self.register_buffer("multipliers", torch.full((count,), float(span[1])))

    def decode(self, codes: Tensor) -> Tensor:
        return self._middle * (codes * self._reach).exp()

    def forward(self, observation: Any) -> Tensor:
        features = self.inner(observation)
        codes = (self.multipliers.clamp(*self.span) / self._middle).log() / self._reach
        return torch.cat([features, codes.expand(features.shape[0], -1)], 1)
