"""SB3's actor-critic, with observations and actions brought to unit scale inside it."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn
from torch.nn.functional import softshrink

from saferl_dual.envs.action_limits import centres, default_spans, half_ranges, is_unlimited, limits_of
from saferl_dual.errors import InputError
from saferl_dual.rl.features import extractor_for
from saferl_dual.rl.foreign_weights import guard_against_foreign_weights
from saferl_dual.rl.memory import Memory
from saferl_dual.rl.scaled_actions import ScaledActions

ADAM: dict[str, Any] = {"eps": 1e-5, "fused": True}
LOG_STD_INIT = -0.5
LOG_STD_FINAL = -1.6
# The share of training after which the noise is at its final ceiling. Less noise means less risk, and the mean action
# needs the remaining time to use that slack.
NOISE_SETTLES_AT = 0.7
# A mean action within this many half-ranges of the middle has no penalty: it gives full throttle in spite of the noise.
FREE_OVERSHOOT = 1.5
_LOG_ROOT_TAU = math.log(math.tau) / 2


class Gaussian(DiagGaussianDistribution):
    """SB3's diagonal Gaussian in fewer operations: with small networks, torch's Normal costs as much as a layer.

    `mean` is [N, A], and `log_std` is [A].
    """

    def __init__(self, action_dim: int) -> None:
        self.action_dim = action_dim

    def proba_distribution(self, mean_actions: Tensor, log_std: Tensor) -> Self:
        self.mean = mean_actions
        self.log_std = log_std
        return self

    @property
    def distribution(self) -> torch.distributions.Normal:  # type: ignore[override]
        return torch.distributions.Normal(self.mean, self.log_std.exp())

    def log_prob(self, actions: Tensor) -> Tensor:
        distance = (self.mean - actions) / self.log_std.exp()
        return (distance * distance).sum(1) * -0.5 - (self.log_std.sum() + self.action_dim * _LOG_ROOT_TAU)

    def entropy(self) -> Tensor:
        return (self.log_std.sum() + self.action_dim * (0.5 + _LOG_ROOT_TAU)).expand(len(self.mean))

    def sample(self) -> Tensor:
        # Transposed, to match the memory layout of the mean.
        noise = torch.randn(self.mean.shape[::-1], device=self.mean.device).T
        return torch.addcmul(self.mean, noise, self.log_std.exp())

    def mode(self) -> Tensor:
        return self.mean


class ScaledPolicy(ScaledActions, ActorCriticPolicy):
    """The "MlpPolicy" of LagrangianPPO.

    A continuous action is the middle of its range plus `action_scale` times half that range times the network's
    output. Where the limits stand for "none", the range is the part that is of use: see `narrow_actions`. Actions in a
    Box of whole numbers are rounded.

    By default λ follows the risk of sampled actions, while deployment takes the mean. So that the two end up alike, a
    ceiling on the noise falls from `log_std_init` to `log_std_final` during training. None leaves the noise free.

    With a `memory`, its output is appended to each observation before the features extractor. A `shield` takes
    raw observations, the memory's new state and the actions, and returns the actions to send. Training treats it as
    part of the environment. An `action_filter` comes last and takes no state, and training's rollouts go without it.
    """

    reads_images = False
    action_centre: Tensor
    action_reach: Tensor
    action_net: nn.Linear

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        action_scale: Sequence[float] | None = None,
        log_std_init: float = LOG_STD_INIT,
        log_std_final: float | None = LOG_STD_FINAL,
        memory: Memory | None = None,
        shield: nn.Module | None = None,
        action_filter: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("features_extractor_kwargs"):
            # They are meant for SB3's extractors.
            sb3_extractor = CombinedExtractor if isinstance(observation_space, spaces.Dict) else NatureCNN
            kwargs.setdefault("features_extractor_class", sb3_extractor)
        kwargs.setdefault("features_extractor_class", extractor_for(observation_space, self.reads_images))
        if "optimizer_class" not in kwargs:
            kwargs.setdefault("optimizer_kwargs", dict(ADAM))
        if memory is None:
            memory = Memory()
        # SB3's constructor builds the features extractor, and a submodule can be set only afterwards.
        self._extractor_space = memory.extended_space(observation_space)
        super().__init__(observation_space, action_space, lr_schedule, log_std_init=log_std_init, **kwargs)
        self.memory = memory
        self.shield = shield
        self.action_filter = action_filter
        self.action_scale = action_scale
        self.log_std_final = log_std_final
        if type(self.action_dist) is DiagGaussianDistribution:
            self.action_dist = Gaussian(self.action_dist.action_dim)
        if isinstance(action_space, spaces.Box):
            low, high = torch.tensor(np.array(limits_of(action_space)), dtype=torch.float32)
            scale = torch.tensor(action_scale or [1.0] * len(low))
            if scale.shape != low.shape or (scale <= 0).any():
                raise InputError(f"action_scale needs {len(low)} numbers above 0, one for each action: {action_scale}.")
            self.register_buffer("action_centre", (low + high) / 2)
            self.register_buffer("action_reach", ((high - low) / 2).clamp(min=1e-8))
            self.register_buffer("action_unit", scale * self.action_reach)
            if is_unlimited(action_space).any():
                self.narrow_actions(default_spans(action_space))
        elif action_scale:
            raise InputError("action_scale is for continuous actions. Leave it out.")
        self.knows_action_range = bool(action_scale)
        guard_against_foreign_weights(self, [self.mlp_extractor, self.action_net])

    def narrow_actions(self, spans: np.ndarray) -> None:
        """Makes the untrained network work within ±`spans` near 0. It can still learn to go as far as the limits."""
        space = self.action_space
        assert isinstance(space, spaces.Box)
        middle = centres(space, spans)
        units = spans * np.array(self.action_scale or 1.0)
        for index in np.flatnonzero(spans < half_ranges(space)):
            self.action_centre[index] = middle[index]
            self.action_unit[index] = units[index]
        self.knows_action_range = True

    @torch.no_grad()
    def set_action_scale(self, middle: Tensor, unit: Tensor) -> None:
        """Makes the untrained network act around `middle`, with its outputs and its noise in this `unit`."""
        self.action_unit.copy_(unit)
        self.action_net.bias.copy_((middle - self.action_centre) / unit)
        self.knows_action_range = True

    def set_noise(self, log_std_init: float, log_std_final: float) -> None:
        """Sets the noise to `log_std_init`, and its ceiling to fall from there to `log_std_final`."""
        self.log_std.data.fill_(log_std_init)
        self.log_std_init = log_std_init
        self.log_std_final = log_std_final

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        return self.features_extractor_class(self._extractor_space, **self.features_extractor_kwargs)

    def limit_noise(self, progress: float) -> None:
        """Clamps `log_std` to its ceiling after this share of the training."""
        if self.is_gaussian and self.log_std_final is not None:
            share = min(1.0, progress / NOISE_SETTLES_AT)
            total_change = min(0.0, self.log_std_final - self.log_std_init)
            self.log_std.data.clamp_(max=self.log_std_init + share * total_change)

    def overshoot(self, distribution: Distribution) -> Tensor:
        """Returns a penalty on Gaussian means far beyond the limits, where every sample is clipped alike."""
        beyond = softshrink((distribution.mode() - self.action_centre) / self.action_reach, FREE_OVERSHOOT)
        return (beyond * beyond).mean()

    def gaussian_of(self, output: Tensor) -> Distribution:
        """Returns the distribution of the actions, given the last layer's output."""
        mean = output * self.action_unit + self.action_centre
        return self.action_dist.proba_distribution(mean, self.log_std + self.action_unit.log())

    @property
    def is_gaussian(self) -> bool:
        return isinstance(self.action_dist, Gaussian)

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        if not self.is_gaussian:
            return super()._get_action_dist_from_latent(latent_pi)
        # Each action's column lies together in memory: torch is slow along rows of two or three numbers.
        return self.gaussian_of(self.action_net(latent_pi).T.contiguous().T)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "action_scale": self.action_scale,
            "log_std_init": self.log_std_init,
            "log_std_final": self.log_std_final,
            "memory": self.memory,
            "shield": self.shield,
            "action_filter": self.action_filter,
        }


class ScaledCnnPolicy(ScaledPolicy):
    """The "CnnPolicy" and "MultiInputPolicy" of LagrangianPPO, with a CNN for each image that is large enough."""

    reads_images = True
