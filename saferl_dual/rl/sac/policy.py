"""SAC's policy: an actor on standardised inputs, which may be a correction to the frozen clone of a controller."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from saferl_dual.envs.action_limits import centres, default_spans, limits_of
from saferl_dual.envs.batched import Observation
from saferl_dual.errors import InputError
from saferl_dual.rl.features import Flat, Standardize
from saferl_dual.rl.memory import Memory
from saferl_dual.rl.off_policy import SAC_HIDDEN
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.sac.networks import Actor
from saferl_dual.rl.scaled_actions import ScaledActions
from saferl_dual.soap import Soap

# The standard deviation of a Gaussian with SB3's default target entropy, −1 for each action.
_FIRST_NOISE = math.exp(-1) / math.sqrt(math.tau * math.e)


class SquashedPolicy(ScaledActions):
    """The "MlpPolicy" of LagrangianSAC.

    An action is a middle plus `action_unit` times the actor's output, which is between −1 and 1. The middle is that of
    the action's range, or else the action of the `clone`. The critics and the replay buffer see only that output.

    :param net_arch: the hidden layers of the actor and of each critic, or {"pi": ..., "qf": ...} as in SB3.
    :param features_extractor_class: it must have no weights, since the replay buffer keeps what it gives.
    :param clone_class: the kind of policy that will be fitted to a controller.
    :param use_sde: SB3 passes it, and it is ignored.
    """

    action_space: spaces.Box
    action_centre: Tensor
    first_noise: Tensor  # the standard deviations of the actor's output at which training first aims
    action_low: Tensor
    action_high: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        net_arch: Sequence[int] | dict[str, Sequence[int]] = SAC_HIDDEN,
        features_extractor_class: type[BaseFeaturesExtractor] = Flat,
        features_extractor_kwargs: dict[str, Any] | None = None,
        memory: Memory | None = None,
        clone_class: type[ScaledPolicy] | None = None,
        use_sde: bool = False,
        normalize_images: bool = True,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class,
            features_extractor_kwargs,
            normalize_images=normalize_images,
        )
        if not isinstance(net_arch, dict):
            net_arch = {"pi": net_arch, "qf": net_arch}
        self.net_arch = net_arch
        self._arguments = {"net_arch": net_arch, "memory": memory, "clone_class": clone_class}
        self.action_size = math.prod(action_space.shape)
        self.clone: ScaledPolicy | None = None
        if clone_class:
            self._build_clone(clone_class, memory)
        else:
            self._build_extractor(memory or Memory())
        self.standardize = Standardize(spaces.Box(-np.inf, np.inf, (self.input_size,)))
        self.actor = Actor(self.input_size, net_arch["pi"], self.action_size)

        low, high = torch.tensor(np.array(limits_of(action_space)), dtype=torch.float32)
        self.register_buffer("action_low", low, persistent=False)
        self.register_buffer("action_high", high, persistent=False)
        self.register_buffer("action_centre", torch.zeros_like(low))
        self.register_buffer("action_unit", torch.ones_like(low))
        self.register_buffer("first_noise", torch.full_like(low, _FIRST_NOISE))
        self.narrow_actions(default_spans(action_space))
        self.knows_action_range = False

    def narrow_actions(self, spans: np.ndarray) -> None:
        """Makes the untrained actor work within ±`spans`, near 0."""
        self.action_centre.copy_(torch.as_tensor(centres(self.action_space, spans)))
        self.action_unit.copy_(torch.as_tensor(spans).clamp(min=1e-8))
        self.knows_action_range = True

    def start_at_clone(self, spans: np.ndarray, noise: np.ndarray) -> None:
        """Makes the untrained actor add nothing to the clone but this noise. It can learn to add up to ±`spans`."""
        self.action_unit.copy_(torch.as_tensor(spans))
        self.first_noise.copy_(torch.as_tensor(noise / spans))
        self.actor.start_at_zero(self.first_noise)
        self.knows_action_range = True

    def encode(self, remembered: Observation) -> tuple[Tensor, Tensor]:
        """Returns the inputs, before `standardize`, and the middle of the actions, for the output of the `memory`."""
        if self.clone is None:
            return self.extract_features(remembered, self.features_extractor), self.action_centre
        features = self.clone.extract_features(remembered)
        if isinstance(features, tuple):
            features, _ = features
        middle = self.clone._predict(remembered, deterministic=True).clamp(self.action_low, self.action_high)
        return torch.cat([features, middle], 1), middle

    def _predict(self, observation: Observation, deterministic: bool = False) -> Tensor:
        inputs, middle = self.encode(observation)
        return middle + self.action_unit * self.actor(self.standardize(inputs), deterministic)

    def _build_clone(self, clone_class: type[ScaledPolicy], memory: Memory | None) -> None:
        arguments: dict[str, Any] = {"memory": memory, "optimizer_class": Soap}
        if self.features_extractor_class is not Flat:
            arguments["features_extractor_class"] = self.features_extractor_class
            arguments["features_extractor_kwargs"] = self.features_extractor_kwargs
        self.clone = clone_class(self.observation_space, self.action_space, self._dummy_schedule, **arguments)
        self.memory = self.clone.memory
        self.input_size = self.clone.features_dim + self.action_size

    def _build_extractor(self, memory: Memory) -> None:
        self.memory = memory
        space = memory.extended_space(self.observation_space)
        self.features_extractor = self.features_extractor_class(space, **self.features_extractor_kwargs)
        if list(self.features_extractor.parameters()):
            raise InputError("LagrangianSAC takes no features extractor with weights. Use LagrangianPPO for that.")
        self.input_size = self.features_extractor.features_dim

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            **super()._get_constructor_parameters(),
            **self._arguments,
            "lr_schedule": self._dummy_schedule,
            "features_extractor_class": self.features_extractor_class,
            "features_extractor_kwargs": self.features_extractor_kwargs,
        }
