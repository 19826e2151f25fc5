"""Fixed transforms of the observation. They live inside the policy, so `predict` and the export take raw input."""

import math
from collections.abc import Sequence

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from saferl_dual.errors import check_choice

_LIDAR_RANGE = 3.0
# `proximity` reads 1 at a hazard's edge and falls by a factor e every quarter of a metre.
_PROXIMITY_RADIUS = 0.2
_PROXIMITY_DECAY = 4.0


def _proximity(lidar: Tensor) -> Tensor:
    """A lidar is linear in distance, which hides the last few centimetres. This sharpens them."""
    gain = _PROXIMITY_DECAY * _LIDAR_RANGE
    return torch.exp(lidar * gain + (_PROXIMITY_DECAY * _PROXIMITY_RADIUS - gain))


def _heading(lidar: Tensor) -> Tensor:
    """A single object's lidar as the cosine and sine of its bearing, and its nearness."""
    bins = lidar.shape[1]
    angles = (torch.arange(bins, device=lidar.device) + 0.5) * (math.tau / bins)
    peak = lidar.amax(1, keepdim=True)
    return torch.cat([lidar @ torch.stack([angles.cos(), angles.sin()], 1) / peak.clamp(min=1e-6), 2 * peak - 1], 1)


TRANSFORMS = {"raw": torch.clone, "proximity": _proximity, "heading": _heading}


class SensorFeatures(BaseFeaturesExtractor):
    """Chosen parts of the observation, each given as (start, stop, transform). The rest is dropped."""

    def __init__(self, observation_space: spaces.Box, parts: Sequence[tuple[int, int, str]]) -> None:
        for *_, transform in parts:
            check_choice("feature transform", transform, TRANSFORMS)
        size = sum(TRANSFORMS[transform](torch.zeros(1, stop - start)).shape[1] for start, stop, transform in parts)
        super().__init__(observation_space, size)
        self.parts = parts

    def forward(self, observation: Tensor) -> Tensor:
        return torch.cat([TRANSFORMS[name](observation[:, start:stop]) for start, stop, name in self.parts], 1)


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
