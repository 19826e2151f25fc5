"""The general features extractors. They live inside the policy, so `predict` and the export take raw input."""

import math
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, NatureCNN
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation, parts_of
from saferl_dual.migrations import moved_names

_SMALLEST_IMAGE = 36


class Standardize(BaseFeaturesExtractor):
    """The flat observation, shifted and scaled by the moments of all that training has seen.

    A Dict's discrete parts stay one-hot. It takes what SB3's `preprocess_obs` gives.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    is_continuous: Tensor

    def __init__(self, observation_space: spaces.Space) -> None:
        flags = [[isinstance(part, spaces.Box)] * get_flattened_obs_dim(part) for part in parts_of(observation_space)]
        super().__init__(observation_space, sum(map(len, flags)))
        self.register_buffer("mean", torch.zeros(self.features_dim))
        self.register_buffer("variance", torch.ones(self.features_dim))
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("is_continuous", torch.cat([torch.tensor(each) for each in flags]), persistent=False)

    def forward(self, observation: Observation) -> Tensor:
        return ((self._flat(observation) - self.mean) / (self.variance + 1e-8).sqrt()).clamp(-5, 5)

    def update(self, observations: Observation) -> None:
        variance, mean = torch.var_mean(rows := self._flat(observations), 0, correction=0)
        self.count += len(rows)
        share = len(rows) / self.count
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean) ** 2, share * self.is_continuous)
        self.mean.lerp_(mean, share * self.is_continuous)

    def _flat(self, observation: Observation) -> Tensor:
        parts = map_observation(
            lambda space, part: part.reshape(-1, get_flattened_obs_dim(space)), self._observation_space, observation
        )
        return torch.cat(list(parts.values()), 1) if isinstance(parts, dict) else parts


def suits_cnn(space: Any) -> bool:
    """Smaller images, such as MiniGrid's, are too small for the strides of SB3's CNN, and are read flat."""
    return is_image_space(space) and min(space.shape[1:]) >= _SMALLEST_IMAGE


class ImagesAndRest(BaseFeaturesExtractor):
    """For a Dict: a CNN for each image that suits one, and the other parts standardised."""

    def __init__(self, observation_space: spaces.Dict) -> None:
        images = {key: NatureCNN(part, 256) for key, part in observation_space.items() if suits_cnn(part)}
        others = spaces.Dict([(key, part) for key, part in observation_space.items() if key not in images])
        rest = [Standardize(others)] if others else []
        super().__init__(observation_space, sum(each.features_dim for each in (*images.values(), *rest)))
        self.images, self.rest = nn.ModuleDict(images), nn.ModuleList(rest)

    def forward(self, observation: Observation) -> Tensor:
        images = [cnn(observation[key]) for key, cnn in self.images.items()]
        return torch.cat([*images, *(each(observation) for each in self.rest)], 1)


def extractor_for(space: spaces.Space, cnn: bool = False) -> type[BaseFeaturesExtractor]:
    if cnn and any(map(suits_cnn, parts_of(space))):
        return ImagesAndRest if isinstance(space, spaces.Dict) else NatureCNN
    return Standardize if isinstance(space, spaces.Box | spaces.Dict) else FlattenExtractor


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


__getattr__ = moved_names(__name__)
