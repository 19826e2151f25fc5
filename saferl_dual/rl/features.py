"""The general features extractors. They live inside the policy, so `predict` and the export take raw input."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, NatureCNN
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation, parts_of, suits_cnn
from saferl_dual.errors import InputError
from saferl_dual.migrations import moved_names

# The least and the greatest λ that an augmented policy is trained for.
DEFAULT_RANGE = (0.3, 100.0)
_FROZEN_COUNT = 1e30


class Flat(BaseFeaturesExtractor):
    """The parts of an observation as one row. It takes what SB3's `preprocess_obs` gives."""

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, sum(map(get_flattened_obs_dim, parts_of(observation_space))))

    def forward(self, observation: Observation) -> Tensor:
        parts = map_observation(
            lambda space, part: part.reshape(-1, get_flattened_obs_dim(space)), self._observation_space, observation
        )
        if isinstance(parts, dict):
            return torch.cat(list(parts.values()), 1)
        return parts


class Standardize(Flat):
    """The flat observation, normalised by the running mean and variance of all that training has seen.

    A Dict's discrete parts stay one-hot.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    is_continuous: Tensor

    def __init__(self, observation_space: spaces.Space) -> None:
        is_continuous = []
        for part in parts_of(observation_space):
            is_continuous += [isinstance(part, spaces.Box)] * get_flattened_obs_dim(part)
        super().__init__(observation_space)
        self.register_buffer("mean", torch.zeros(self.features_dim))
        self.register_buffer("variance", torch.ones(self.features_dim))
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("is_continuous", torch.tensor(is_continuous), persistent=False)

    def forward(self, observation: Observation) -> Tensor:
        return ((super().forward(observation) - self.mean) / (self.variance + 1e-8).sqrt()).clamp(-5, 5)

    def update(self, observations: Observation) -> None:
        """Adds a batch to the running mean and variance."""
        rows = super().forward(observations)
        variance, mean = torch.var_mean(rows, 0, correction=0)
        self.count += len(rows)
        share = len(rows) / self.count
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean) ** 2, share * self.is_continuous)
        self.mean.lerp_(mean, share * self.is_continuous)

    def freeze(self) -> None:
        """Gives the statistics so far such a weight that no later batch moves them."""
        self.count.fill_(_FROZEN_COUNT)


def update_standardizers(module: nn.Module, observations: Observation) -> None:
    """Adds a batch to the running mean and variance of every `Standardize` in the module."""
    for each in module.modules():
        if isinstance(each, Standardize):
            each.update(observations)


class ImagesAndRest(BaseFeaturesExtractor):
    """For a Dict: a CNN for each image that suits one, and the other parts standardised."""

    def __init__(self, observation_space: spaces.Dict) -> None:
        images = {key: NatureCNN(part, 256) for key, part in observation_space.items() if suits_cnn(part)}
        others = spaces.Dict([(key, part) for key, part in observation_space.items() if key not in images])
        rest = []
        if others:
            rest.append(Standardize(others))
        super().__init__(observation_space, sum(each.features_dim for each in (*images.values(), *rest)))
        self.images = nn.ModuleDict(images)
        self.rest = nn.ModuleList(rest)

    def forward(self, observation: Observation) -> Tensor:
        images = [cnn(observation[key]) for key, cnn in self.images.items()]
        return torch.cat([*images, *(each(observation) for each in self.rest)], 1)


def extractor_for(space: spaces.Space, cnn: bool = False) -> type[BaseFeaturesExtractor]:
    """Returns the default features extractor. `cnn` allows one for images."""
    if cnn and any(map(suits_cnn, parts_of(space))):
        if isinstance(space, spaces.Dict):
            return ImagesAndRest
        return NatureCNN
    if isinstance(space, spaces.Box | spaces.Dict):
        return Standardize
    return FlattenExtractor


class WithMultipliers(BaseFeaturesExtractor):
    """Another extractor's features, and then a code for each λ: its logarithm, from −1 to 1 over the `span`."""

    multipliers: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        inner: tuple[type[BaseFeaturesExtractor], dict[str, Any]],
        count: int,
        span: tuple[float, float],
    ) -> None:
        inner_class, inner_kwargs = inner
        extractor = inner_class(observation_space, **inner_kwargs)
        super().__init__(observation_space, extractor.features_dim + count)
        self.inner = extractor
        self.span = span
        self._geometric_mean = math.sqrt(span[0] * span[1])
        self._half_log_range = math.log(span[1] / span[0]) / 2
        self.register_buffer("multipliers", torch.full((count,), float(span[1])))

    def decode(self, codes: Tensor) -> Tensor:
        return self._geometric_mean * (codes * self._half_log_range).exp()

    def forward(self, observation: Any) -> Tensor:
        features = self.inner(observation)
        codes = (self.multipliers.clamp(*self.span) / self._geometric_mean).log() / self._half_log_range
        return torch.cat([features, codes.expand(features.shape[0], -1)], 1)


def check_range(name: str, span: Any) -> None:
    if not (isinstance(span, tuple | list) and len(span) == 2 and 0 < span[0] < span[1] < math.inf):
        raise InputError(f"{name} must be the least and the greatest λ, both above 0, such as [0.3, 100], not {span}.")


def with_multiplier_inputs(
    policy_kwargs: Mapping[str, Any], space: spaces.Space, count: int, span: tuple[float, ...]
) -> dict[str, Any]:
    """Returns the arguments of the same policy, with `count` multipliers among its features."""
    inner_class = policy_kwargs.get("features_extractor_class", extractor_for(space))
    inner_kwargs = policy_kwargs.get("features_extractor_kwargs") or {}
    arguments = {"inner": (inner_class, inner_kwargs), "count": count, "span": span}
    return {**policy_kwargs, "features_extractor_class": WithMultipliers, "features_extractor_kwargs": arguments}


__getattr__ = moved_names(__name__)
