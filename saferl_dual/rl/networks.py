"""The network interface: any SB3 policy as one function of observations, a state and episode starts."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.factories import parameters_of
from saferl_dual.envs.spaces import map_observation
from saferl_dual.errors import InputError
from saferl_dual.rl.features import Standardize
from saferl_dual.rl.memory import Memory
from saferl_dual.rl.recurrent_memory import RecurrentMemory


class Network(nn.Module):
    """Training, evaluation and export all run a policy through this. It takes the environment's raw observations.

    The state is always a tensor, [N, `state_size`]. For a policy with no memory, that size is 0.
    """

    def __init__(self, policy: BasePolicy) -> None:
        super().__init__()
        if "episode_starts" in parameters_of(policy.forward):
            raise InputError(
                'The recurrent policy classes of sb3-contrib cannot be trained here. Give the name "MlpLstmPolicy", '
                "which is this package's own recurrent policy."
            )
        self.policy = policy
        memory = getattr(policy, "memory", None)
        self.memory = memory if isinstance(memory, Memory) else Memory()
        self.state_size = self.memory.size
        self.is_recurrent = isinstance(memory, RecurrentMemory)
        self._action_shape = (-1, *(policy.action_space.shape or ()))
        self._action_limits = _action_limits(policy.action_space, policy.device)
        self._shield = getattr(policy, "shield", None)
        self._action_filter = getattr(policy, "action_filter", None)
        self._rounds_actions = getattr(policy, "rounds_actions", False)

    def initial_state(self, count: int) -> Tensor:
        return self.memory.initial_state(torch.zeros(count, device=self.policy.device))

    def forward(
        self, observations: Observation, state: Tensor, starts: Tensor | None, deterministic: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Returns the actions, ready for the environment, and the next state.

        :param starts: [N], marks the observations that begin an episode. None marks none.
        """
        inputs, state = self._policy_inputs(observations, state, starts)
        actions = self.shielded(observations, state, self.policy._predict(inputs, deterministic))
        if self._action_filter:
            actions = self._action_filter(observations, actions)
        return actions, state

    def shielded(self, observations: Observation, next_state: Tensor, outputs: Tensor) -> Tensor:
        """Returns the policy's outputs as actions, after any shield."""
        actions = self.to_action_space(outputs)
        if self._shield is None:
            return actions
        if isinstance(self.memory, RecurrentMemory):
            next_state = next_state[:, : self.memory.inner.size]
        return self.to_action_space(self._shield(observations, next_state, actions))

    def to_action_space(self, actions: Tensor) -> Tensor:
        """Brings a batch of the policy's outputs into the shape and the limits of its action space."""
        actions = actions.reshape(self._action_shape)
        if self._action_limits is None:
            return actions
        low, high = self._action_limits
        if self.policy.squash_output:
            actions = low + (actions + 1) / 2 * (high - low)
        actions = actions.clamp(low, high)
        if self._rounds_actions:
            return actions.round().long()
        return actions

    def channels_first(self, observations: Observation) -> Observation:
        """Lays out any image as the policy takes it. The environment's may have its channels last."""
        return map_observation(_channels_first, self.policy.observation_space, observations)

    def update_normalization(self, observations: Observation, state: Tensor, starts: Tensor) -> None:
        """Adds these observations to the running mean and variance of every `Standardize` in the policy."""
        if isinstance(self.memory, RecurrentMemory):
            self.memory.update_normalization(self.channels_first(observations), state, starts)
            return
        policy = self.policy
        for module in policy.modules():
            if isinstance(module, Standardize):
                inputs, _ = self._policy_inputs(observations, state, starts)
                module.update(preprocess_obs(inputs, policy.observation_space, policy.normalize_images))

    def _policy_inputs(
        self, observations: Observation, state: Tensor, starts: Tensor | None
    ) -> tuple[Observation, Tensor]:
        return self.memory.forward(self.channels_first(observations), state, starts)


def load_part(module: nn.Module, name: str, weights: Mapping[str, Tensor]) -> None:
    """Loads one of a learner's `networks` from the stored `state_dict` of them all."""
    module.load_state_dict({key: weights[f"{name}.{key}"] for key in module.state_dict()})


def _channels_first(space: spaces.Space, part: Tensor) -> Tensor:
    if len(space.shape or ()) == 3 and part.shape[-3:] != space.shape:
        return part.movedim(-1, -3)
    return part


def _action_limits(space: spaces.Space, device: torch.device) -> tuple[Tensor, Tensor] | None:
    """Returns a Box's limits, rounded inwards, since the float32 nearest to a float64 limit may lie outside it."""
    if not isinstance(space, spaces.Box):
        return None
    with np.errstate(over="ignore"):
        low = np.float32(space.low)
        high = np.float32(space.high)
        inner_low = np.where(low < space.low, np.nextafter(low, high), low)
        inner_high = np.where(high > space.high, np.nextafter(high, low), high)
    return torch.tensor(inner_low, device=device), torch.tensor(inner_high, device=device)
