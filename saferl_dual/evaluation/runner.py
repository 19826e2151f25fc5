"""What stands between an environment and a policy: noise, delay, normalising, and holding an action."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import batch_of, choose_rows, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.errors import InputError, check_amount, check_count
from saferl_dual.evaluation.policies import Policy

_LONGEST_DELAY = 100


@dataclass(frozen=True)
class Disturbance:
    """Changed conditions that any environment can be given.

    :param observation_noise: the standard deviation of Gaussian noise on every number of a Box, in its own units.
    :param action_noise: likewise, as a share of half the action's range; or the chance of a random discrete action.
    :param delay: the policy sees the observation of so many decisions ago, or the episode's first.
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
        if self.action_noise and not (
            actions.is_bounded() if isinstance(actions, spaces.Box) else self.action_noise <= 1
        ):
            raise InputError("action_noise takes a Box with finite limits, or for discrete actions a chance up to 1.")

    def on_observation(self, space: spaces.Space, observation: Observation) -> Observation:
        def disturbed(part: spaces.Space, rows: Tensor) -> Tensor:
            return _noisy(part, rows, self.observation_noise) if isinstance(part, spaces.Box) else rows

        return map_observation(disturbed, space, observation) if self.observation_noise else observation

    def on_actions(self, space: spaces.Space, actions: Tensor) -> Tensor:
        if not self.action_noise:
            return actions
        if isinstance(space, spaces.Box):
            return _noisy(
                space, actions, self.action_noise * to_tensor((space.high - space.low) / 2).to(actions.device)
            )
        drawn = to_tensor(np.random.randint(_choices(space), size=actions.shape) + getattr(space, "start", 0)).to(
            actions
        )
        return choose_rows(torch.rand(len(actions), device=actions.device) < self.action_noise, drawn, actions)


def _noisy(space: spaces.Box, rows: Tensor, spread: Tensor | float) -> Tensor:
    low, high = (to_tensor(end).to(rows.device).double() for end in (space.low, space.high))
    noisy = (rows + spread * torch.randn(rows.shape, device=rows.device)).double().clamp(low, high)
    return (noisy if rows.is_floating_point() else noisy.round()).to(rows.dtype)


class PolicyRunner:
    """A policy in one environment. It normalises observations and holds actions, as far as that does not."""

    def __init__(self, policy: Policy, envs: VecEnv, held: int, sample: bool, disturbance: Disturbance) -> None:
        if held not in (1, repeat := policy.action_repeat or held):
            raise InputError(f"The policy holds each action for {repeat} steps, but this environment for {held}.")
        disturbance.check(envs.observation_space, envs.action_space)
        self.policy, self.envs, self.hold, self.disturbance = policy, envs, repeat // held, disturbance
        self.normalizer = None if unwrap_vec_normalize(envs) else policy.normalizer
        self.state, self.actions, self.recent = policy.start(envs, sample), torch.empty(0), list[Observation]()

    def __call__(self, observation: Observation, starts: Tensor, elapsed: Tensor) -> Tensor:
        """`elapsed`, [N], counts the calls in each episode so far."""
        observation = self._delayed(self.disturbance.on_observation(self.envs.observation_space, observation), starts)
        if self.normalizer:
            normalized = self.normalizer.normalize_obs(to_numpy(observation))
            observation = map_observation(lambda part: to_tensor(part).to(starts.device), normalized)
        actions, state = self.policy.act(observation, self.state, starts)
        actions = self.disturbance.on_actions(self.envs.action_space, self._checked(actions, starts.device))
        if self.hold > 1 and len(self.actions):
            if not (state is None or all(map(torch.is_tensor, parts_of(state)))):
                raise InputError(
                    "A policy with a memory needs its action repeat in the environment. Wrap that in ActionRepeat."
                )
            due = elapsed % self.hold == 0
            actions, state = (
                choose_rows(due, actions, self.actions),
                state if state is None else choose_rows(due, state, self.state),
            )
        self.actions, self.state = actions, state
        return actions

    def _delayed(self, observation: Observation, starts: Tensor) -> Observation:
        if not (steps := self.disturbance.delay * self.hold):
            return observation
        oldest, *self.recent = (choose_rows(starts, observation, each) for each in self.recent or [observation] * steps)
        self.recent.append(observation)
        return oldest

    def _checked(self, actions: Any, device: torch.device) -> Tensor:
        """A continuous action goes to the environment as it is, even beyond the limits: that is what would act."""
        space, count = self.envs.action_space, self.envs.num_envs
        try:
            given = to_tensor(actions)
        except (TypeError, ValueError):
            raise InputError(f"The policy must give an action of {space}, not {reprlib.repr(actions)}.") from None
        if not given.sum().isfinite():
            raise InputError("The policy's action is not finite. Check the environment's observations for NaN.")
        batch = batch_of(space, given, count, device, "action")
        if not isinstance(space, spaces.Box):
            chosen = to_numpy(given).reshape(batch.shape) - getattr(space, "start", 0)
            if (outside := (chosen < 0) | (chosen >= _choices(space)) | (chosen % 1 != 0)).any():
                raise InputError(
                    f"The policy gave the action {to_numpy(given).flat[outside.argmax()]}, which is not in {space}."
                )
        return batch


def _choices(space: Any) -> Any:
    return 2 if isinstance(space, spaces.MultiBinary) else space.n if isinstance(space, spaces.Discrete) else space.nvec
