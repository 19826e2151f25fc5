"""One rollout as [T, N] tensors, and its advantages."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.rl.sources import Observation, Step, map_observation

# Measured: what a row takes in accounting and advantages, and in the update of networks of the default size.
_ROW_BYTES, _MINIBATCH_ROW_BYTES = 400, 3000


def training_bytes(envs: VecEnv, n_steps: int, batch_size: int) -> float:
    """About the memory that training takes for each environment. A row holds an observation up to three times."""
    space = envs.observation_space
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    observation = sum(math.prod(part.shape or ()) * np.dtype(part.dtype).itemsize for part in parts)
    minibatch = min(n_steps, batch_size / envs.num_envs) * _MINIBATCH_ROW_BYTES
    return getattr(envs, "bytes_each", 0) + (n_steps + 1) * (3 * observation + _ROW_BYTES) + minibatch


def generalized_advantages(errors: Tensor, done: Tensor, decay: Tensor) -> Tensor:
    """A[t] = errors[t] + decay·A[t + 1] within each episode. Shapes: errors [T, N, C], done [T, N], decay [C]."""
    carry = decay * ~done[..., None]
    advantages = errors.clone()
    rows, carries = advantages.unbind(), carry.unbind()
    for t in range(len(rows) - 2, -1, -1):
        rows[t].addcmul_(carries[t], rows[t + 1])
    return advantages


class Rollout:
    """T decisions in each of N environments. It takes the arguments of SB3's RolloutBuffer, whose place it has."""

    observations: Observation  # [T + 1, N, ...]
    inputs: Observation  # [T + 1, N, ...], the observations as the layers that learn take them
    final_observations: Observation  # [T, N, ...]
    actions: Tensor  # [T, N, ...]
    log_probs: Tensor  # [T, N]
    rewards: Tensor  # [T, N]
    costs: Tensor  # [T, N, K]
    goals: Tensor  # [T, N]
    clearances: Tensor  # [T, N, K]
    terminated: Tensor  # [T, N]
    truncated: Tensor  # [T, N]

    # Filled in after collection. The advantage is the mixed one that the actor follows.
    values: Tensor  # [T, N]
    returns: Tensor  # [T, N]
    advantages: Tensor  # [T, N]
    cost_returns: Tensor  # [T, N, K]
    cost_weights: Tensor  # [T, N, K], 0 where the cost critic has nothing to learn
    context: Tensor  # [T, N, E], the cost critic's inputs beside the observation

    # Where each field of a Step goes, after its observation.
    _STEP_FIELDS = ("final_observations", "rewards", "costs", "goals", "clearances", "terminated", "truncated")

    def __init__(self, buffer_size: int, observation_space: spaces.Space, action_space: spaces.Space, **_: Any) -> None:
        self.buffer_size = buffer_size

    def see(self, t: int, observation: Observation, prepared: Observation) -> None:
        self._store("observations", t, observation, self.buffer_size + 1)
        self._store("inputs", t, prepared, self.buffer_size + 1)

    def add(self, t: int, actions: Tensor, log_probs: Tensor, step: Step) -> None:
        names = ("actions", "log_probs", *self._STEP_FIELDS)
        for name, value in zip(names, (actions, log_probs, *step[1:]), strict=True):
            self._store(name, t, value, self.buffer_size)

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated

    def observation_at(self, t: int) -> Observation:
        return map_observation(lambda rows: rows[t], self.observations)

    def _store(self, name: str, t: int, value: Observation, length: int) -> None:
        if not hasattr(self, name):
            setattr(self, name, map_observation(lambda row: row.new_zeros(length, *row.shape), value))
        map_observation(lambda rows, row: rows[t].copy_(row), getattr(self, name), value)
