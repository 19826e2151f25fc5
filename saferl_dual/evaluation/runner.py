"""What is applied between an environment and a policy: noise, delay, normalisation and action repeat."""

import math
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import batch_of, choices_of, choose_rows, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.errors import InputError, check_amount, check_count
from saferl_dual.evaluation.policies import Policy

_LONGEST_DELAY = 100
ACTION_NOT_FINITE = "The policy's action is not finite. Check the environment's observations for NaN."


@dataclass(frozen=True)
class Disturbance:
    """Noise and delay, which can be added to any environment.

    :param observation_noise: the standard deviation of Gaussian noise on every number of a Box, in its own units.
    :param action_noise: likewise, as a share of half the action's range; or the chance of a random discrete action.
    :param delay: the policy sees the observation of this many decisions ago, or the episode's first.
    """

    observation_noise: float = 0.0
    action_noise: float = 0.0
    delay: int = 0

    def __post_init__(self) -> None:
        check_amount("observation_noise", self.observation_noise)
        check_amount("action_noise", self.action_noise)
        check_count("delay", self.delay, _LONGEST_DELAY, least=0)

    def check(self, observations: spaces.Space, actions: spaces.Space) -> None:
        if self.observation_noise and not any(isinstance(part, spaces.Box) for part in parts_of(observations)):
            raise InputError(f"observation_noise is for a Box, and the observations are {observations}.")
        if self.action_noise and not self._fits_actions(actions):
            raise InputError("action_noise takes a Box with finite limits, or for discrete actions a chance up to 1.")

    def _fits_actions(self, space: spaces.Space) -> bool:
        if isinstance(space, spaces.Box):
            return space.is_bounded()
        return self.action_noise <= 1

    def on_observation(self, space: spaces.Space, observation: Observation) -> Observation:
        if not self.observation_noise:
            return observation
        return map_observation(self._on_part, space, observation)

    def _on_part(self, space: spaces.Space, rows: Tensor) -> Tensor:
        if isinstance(space, spaces.Box):
            return _noisy(space, rows, self.observation_noise)
        return rows

    def on_actions(self, space: spaces.Space, actions: Tensor) -> Tensor:
        if not self.action_noise:
            return actions
        if isinstance(space, spaces.Box):
            half_range = to_tensor((space.high - space.low) / 2).to(actions.device)
            return _noisy(space, actions, self.action_noise * half_range)
        random_actions = np.random.randint(choices_of(space), size=actions.shape) + getattr(space, "start", 0)
        is_replaced = torch.rand(len(actions), device=actions.device) < self.action_noise
        return choose_rows(is_replaced, to_tensor(random_actions).to(actions), actions)


def _noisy(space: spaces.Box, rows: Tensor, deviation: Tensor | float) -> Tensor:
    """Add Gaussian noise, and keep the result in the space."""
    low = to_tensor(space.low).to(rows.device).double()
    high = to_tensor(space.high).to(rows.device).double()
    noise = deviation * torch.randn(rows.shape, device=rows.device)
    noisy = (rows + noise).double().clamp(low, high)
    if not rows.is_floating_point():
        noisy = noisy.round()
    return noisy.to(rows.dtype)


class PolicyRunner:
    """Runs a policy in a batch. It normalises observations and repeats actions, unless the environments do."""

    def __init__(self, policy: Policy, envs: VecEnv, env_repeat: int, sample: bool, disturbance: Disturbance) -> None:
        policy_repeat = policy.action_repeat or env_repeat
        if env_repeat not in (1, policy_repeat):
            raise InputError(
                f"The policy holds each action for {policy_repeat} steps, but this environment for {env_repeat}."
            )
        disturbance.check(envs.observation_space, envs.action_space)
        self._policy = policy
        self._envs = envs
        self._disturbance = disturbance
        self._repeat = policy_repeat // env_repeat
        self._normalizer = policy.normalizer
        if getattr(unwrap_vec_normalize(envs), "norm_obs", False):
            self._normalizer = None
        self._state = policy.start(envs, sample)
        self._last_actions: Tensor | None = None
        self._delayed_observations: list[Observation] = []

    def __call__(self, observation: Observation, starts: Tensor, elapsed: Tensor) -> Tensor:
        """Return the actions to send. `elapsed`, [N], counts the earlier calls in each episode."""
        observation = self._disturbance.on_observation(self._envs.observation_space, observation)
        observation = self._delayed(observation, starts)
        if self._normalizer:
            normalized = self._normalizer.normalize_obs(to_numpy(observation))
            observation = map_observation(lambda part: to_tensor(part).to(starts.device), normalized)

        actions, state = self._policy.act(observation, self._state, starts)
        actions = self._checked(actions, starts.device)
        actions = self._disturbance.on_actions(self._envs.action_space, actions)

        if self._repeat > 1 and self._last_actions is not None:
            is_due = elapsed % self._repeat == 0
            state = self._state_where(is_due, state)
            actions = choose_rows(is_due, actions, self._last_actions)
        self._last_actions = actions
        self._state = state
        return actions

    def _state_where(self, is_due: Tensor, state: Any) -> Any:
        """Return the new state where a decision is due, and the old one where the last action is repeated."""
        if state is None:
            return None
        if not all(map(torch.is_tensor, parts_of(state))):
            raise InputError(
                "A policy with a memory needs its action repeat in the environment. Wrap that in ActionRepeat."
            )
        return choose_rows(is_due, state, self._state)

    def _delayed(self, observation: Observation, starts: Tensor) -> Observation:
        steps = self._disturbance.delay * self._repeat
        if steps == 0:
            return observation
        if not self._delayed_observations:
            self._delayed_observations = [observation] * steps
        # Where an episode starts, its first observation replaces those of the episode before.
        queue = [choose_rows(starts, observation, earlier) for earlier in self._delayed_observations]
        self._delayed_observations = [*queue[1:], observation]
        return queue[0]

    def _checked(self, actions: Any, device: torch.device) -> Tensor:
        """Return the actions as a batch. A continuous one is not clipped, since it would not be in deployment."""
        space = self._envs.action_space
        try:
            given = to_tensor(actions)
        except (TypeError, ValueError):
            raise InputError(f"The policy must give an action of {space}, not {reprlib.repr(actions)}.") from None
        if not math.isfinite(given.sum()):
            raise InputError(ACTION_NOT_FINITE)
        batch = batch_of(space, given, self._envs.num_envs, device, "action")
        if not isinstance(space, spaces.Box):
            _check_discrete(space, to_numpy(given).reshape(batch.shape))
        return batch


def _check_discrete(space: spaces.Space, actions: np.ndarray) -> None:
    indices = actions - getattr(space, "start", 0)
    is_outside = (indices < 0) | (indices >= choices_of(space)) | (indices % 1 != 0)
    if is_outside.any():
        raise InputError(f"The policy gave the action {actions[is_outside][0]}, which is not in {space}.")
