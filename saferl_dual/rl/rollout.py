"""One rollout as [T, N] tensors, and generalised advantage estimation (GAE) on it."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.batched import BatchedEnv, Observation
from saferl_dual.envs.checked import CheckedStep
from saferl_dual.envs.spaces import map_observation, parts_of

# Measured: what a row takes in accounting and advantages, and in the update of networks of the default size.
_ROW_BYTES, _MINIBATCH_ROW_BYTES = 400, 3000


def training_bytes(env: BatchedEnv, n_steps: int, batch_size: int) -> float:
    """About the memory that training takes for each environment. A row holds an observation up to three times."""
    observation = sum(math.prod(part.shape) * np.dtype(part.dtype).itemsize for part in parts_of(env.observation_space))
    minibatch = min(n_steps, batch_size / env.num_envs) * _MINIBATCH_ROW_BYTES
    return getattr(env, "bytes_each", 0) + (n_steps + 1) * (3 * observation + _ROW_BYTES) + minibatch


class Rollout:
    """T decisions in each of N environments. It takes the arguments of SB3's RolloutBuffer, whose place it has."""

    observations: Observation  # [T + 1, N, ...]
    inputs: Observation  # [T + 1, N, ...], the observations as the layers that learn take them
    states: Tensor  # [T + 1, N, S], the network's state before each observation
    starts: Tensor  # [T + 1, N], whether that observation begins an episode
    final_observations: Observation  # [T, N, ...]
    actions: Tensor  # [T, N, ...]
    log_probs: Tensor  # [T, N]
    rewards: Tensor  # [T, N]
    costs: Tensor  # [T, N, K]
    goals: Tensor  # [T, N]
    clearances: Tensor  # [T, N, K]
    terminated: Tensor  # [T, N]
    truncated: Tensor  # [T, N]
    skipped: Tensor  # [T, N]

    # Filled in after collection. The advantage is the mixed one that the actor follows.
    rows: Tensor  # those of the flattened rollout that are not skipped, in the order of SB3's [N, T]
    values: Tensor  # [T, N]
    returns: Tensor  # [T, N]
    advantages: Tensor  # [T, N]
    cost_returns: Tensor  # [T, N, K]
    cost_weights: Tensor  # [T, N, K], 0 where the cost critic has nothing to learn
    context: Tensor  # [T, N, E], the cost critic's inputs beside the observation

    # Where each field of a CheckedStep goes, after its observation.
    _STEP_FIELDS = (
        "final_observations",
        "rewards",
        "costs",
        "goals",
        "clearances",
        "terminated",
        "truncated",
        "skipped",
    )

    def __init__(self, buffer_size: int, observation_space: spaces.Space, action_space: spaces.Space, **_: Any) -> None:
        self.buffer_size = buffer_size

    def see(self, t: int, observation: Observation, state: Tensor, starts: Tensor, prepared: Observation) -> None:
        self._store("states", t, state, self.buffer_size + 1)
        self._store("starts", t, starts, self.buffer_size + 1)
        self._store("observations", t, observation, self.buffer_size + 1)
        self._store("inputs", t, prepared, self.buffer_size + 1)

    def add(self, t: int, actions: Tensor, log_probs: Tensor, step: CheckedStep) -> None:
        names = ("actions", "log_probs", *self._STEP_FIELDS)
        for name, value in zip(names, (actions, log_probs, *step[1:]), strict=True):
            self._store(name, t, value, self.buffer_size)

    def finish(self) -> None:
        rows = torch.arange(self.skipped.numel(), device=self.skipped.device).view_as(self.skipped)
        self.rows = rows.T[~self.skipped.T]

    def collected(self) -> dict[str, Observation]:
        """What `see` and `add` have stored. Final observations are given only where an episode ended."""
        names = ("observations", "states", "starts", "inputs", "actions", "log_probs", *self._STEP_FIELDS)
        fields = {name: getattr(self, name) for name in names}
        fields["final_observations"] = map_observation(lambda part: part[self.done], self.final_observations)
        return fields

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated

    def gae(self, signal: Tensor, values: Tensor, gamma: float, gae_lambda: float) -> Tensor:
        """A[t] = signal[t] + γ·V[t + 1] − V[t] + γλ·A[t + 1] within each episode, for [T, N, C] and V [T + 1, N, C]."""
        goes_on = ~self.done[..., None]
        advantages = signal + gamma * (values[1:] * goes_on) - values[:-1]
        rows, carries = advantages.unbind(), (goes_on * signal.new_tensor(gamma) * gae_lambda).unbind()
        for t in range(len(rows) - 2, -1, -1):
            rows[t].addcmul_(carries[t], rows[t + 1])
        return advantages

    def reward_scale(self, gamma: float) -> float | None:
        """The typical size of a discounted return, or None while every reward is 0."""
        no_values = self.rewards.new_zeros(len(self.rewards) + 1, 1, 1)
        return float(self.gae(self.rewards[..., None], no_values, gamma, 1.0).double().square().mean().sqrt()) or None

    def _store(self, name: str, t: int, value: Observation, length: int) -> None:
        if not hasattr(self, name):
            setattr(self, name, map_observation(lambda row: row.new_zeros(length, *row.shape), value))
        map_observation(lambda rows, row: rows[t].copy_(row), getattr(self, name), value)
