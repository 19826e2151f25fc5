"""An on-policy rollout as [T, N] tensors, and generalised advantage estimation (GAE) on it."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.batched import BatchedEnv, Observation
from saferl_dual.envs.checked import CheckedStep
from saferl_dual.envs.spaces import map_observation, parts_of
from saferl_dual.rl.controller import Steps
from saferl_dual.rl.training_env import NetworkInput

# Measured memory for each row: in episode accounting and advantages, and in an update of networks of the default size.
_ROW_BYTES = 400
_MINIBATCH_ROW_BYTES = 3000


def default_rollout(num_envs: int, n_steps: int | None = None) -> tuple[int, int]:
    """Returns the default `n_steps` and `batch_size` for this many environments."""
    if not n_steps:
        n_steps = max(32, 2048 // num_envs)
    return n_steps, max(256, n_steps * num_envs // 8)


def training_bytes(env: BatchedEnv, n_steps: int, batch_size: int) -> float:
    """Estimates the memory that training takes for each environment. A row holds an observation up to three times."""
    parts = parts_of(env.observation_space)
    observation_bytes = sum(math.prod(part.shape) * np.dtype(part.dtype).itemsize for part in parts)
    rollout_bytes = (n_steps + 1) * (3 * observation_bytes + _ROW_BYTES)
    minibatch_bytes = min(n_steps, batch_size / env.num_envs) * _MINIBATCH_ROW_BYTES
    return getattr(env, "bytes_each", 0) + rollout_bytes + minibatch_bytes


def flattened(rows: Observation) -> Observation:
    """Turns [T, N, ...] into [T·N, ...]."""
    return map_observation(lambda part: part.flatten(0, 1), rows)


class Rollout:
    """T decisions in each of N environments. It replaces SB3's RolloutBuffer, and takes the same arguments."""

    # Before each decision, and after the last.
    observations: Observation  # [T + 1, N, ...]
    states: Tensor  # [T + 1, N, S], the network's state
    starts: Tensor  # [T + 1, N], whether the observation begins an episode
    inputs: Observation  # [T + 1, N, ...], the observations as the layers that learn take them

    actions: Tensor  # [T, N, ...]
    log_probs: Tensor  # [T, N]
    final_observations: Observation  # [T, N, ...]
    rewards: Tensor  # [T, N]
    costs: Tensor  # [T, N, K]
    goals: Tensor  # [T, N]
    clearances: Tensor  # [T, N, K]
    terminated: Tensor  # [T, N]
    truncated: Tensor  # [T, N]
    skipped: Tensor  # [T, N]

    # The environments that take the mean action. Nothing is learned from them.
    mean_envs = slice(0)

    # Filled in after collection.
    skips: int  # how many steps are skipped, terminated and timed out
    terminations: int
    timeouts: int
    rows: Tensor  # the indices in the flattened rollout that are not `left_out`, in the order of SB3's [N, T]
    values: Tensor  # [T, N]
    returns: Tensor  # [T, N]
    advantages: Tensor  # [T, N], A_reward − Σ λ·A_cost
    cost_returns: Tensor  # [T, N, K]
    cost_weights: Tensor  # [T, N, K], 0 where the cost critic has nothing to learn
    context: Tensor  # [T, N, E], the cost critic's inputs beside the observation

    def __init__(self, buffer_size: int, observation_space: spaces.Space, action_space: spaces.Space, **_: Any) -> None:
        self.buffer_size = buffer_size
        self._collected: dict[str, Observation] = {}

    def add_input(self, t: int, given: NetworkInput, encoded: Observation) -> None:
        self._store(
            t,
            self.buffer_size + 1,
            observations=given.observations,
            states=given.state,
            starts=given.starts,
            inputs=encoded,
        )

    def add_step(self, t: int, actions: Tensor, log_probs: Tensor, step: CheckedStep) -> None:
        self._store(
            t,
            self.buffer_size,
            actions=actions,
            log_probs=log_probs,
            final_observations=step.final_observation,
            rewards=step.reward,
            costs=step.cost,
            goals=step.goals,
            clearances=step.clearance,
            terminated=step.terminated,
            truncated=step.truncated,
            skipped=step.skipped,
        )

    def counts(self) -> Tensor:
        """Returns the argument of `finish`, which is to be read on the host."""
        return torch.stack([self.left_out, self.skipped, self.terminated, self.timed_out]).sum((1, 2))

    def finish(self, counts: Tensor) -> None:
        """With the counts known, nothing that follows has to wait for a GPU to learn the size of a selection."""
        left_out, self.skips, self.terminations, self.timeouts = counts.tolist()
        size = self.skipped.numel()
        self.rows = torch.arange(size, device=self.skipped.device).view_as(self.skipped).T.flatten()
        if left_out:
            self.rows = self.rows[(~self.left_out.T).flatten().nonzero_static(size=size - left_out)[:, 0]]

    def collected(self) -> dict[str, Observation]:
        """Returns what has been added. Final observations are given only where an episode ended."""
        final_observations = map_observation(lambda part: part[self.done], self.final_observations)
        return self._collected | {"final_observations": final_observations}

    @property
    def left_out(self) -> Tensor:
        """The steps that the update does not learn from, [T, N]."""
        left_out = self.skipped.clone()
        left_out[:, self.mean_envs].fill_(True)
        return left_out

    @property
    def done(self) -> Tensor:
        return self.terminated | self.truncated

    @property
    def timed_out(self) -> Tensor:
        return self.truncated & ~self.terminated

    def steps(self) -> Steps:
        return Steps(self.rewards, self.costs, self.goals, self.clearances, self.done, self.skipped)

    def network_inputs(self) -> NetworkInput:
        """Returns what the network was given for each decision, as [T·N, ...]."""
        observations = map_observation(lambda part: part[:-1], self.observations)
        return NetworkInput(flattened(observations), flattened(self.states[:-1]), flattened(self.starts[:-1]))

    def gae(self, signal: Tensor, values: Tensor, gamma: float, gae_lambda: float) -> Tensor:
        """A[t] = signal[t] + γ·V[t + 1] − V[t] + γλ·A[t + 1] within each episode, for [T, N, C] and V [T + 1, N, C]."""
        goes_on = ~self.done[..., None]
        advantages = signal + gamma * (values[1:] * goes_on) - values[:-1]
        rows = advantages.unbind()
        decays = (goes_on * signal.new_full((), gamma) * gae_lambda).unbind()
        for t in reversed(range(len(rows) - 1)):
            rows[t].addcmul_(decays[t], rows[t + 1])
        return advantages

    def reward_scale(self, gamma: float) -> float | None:
        """Returns the root mean square of the discounted returns, or None if every reward is 0."""
        zero_values = self.rewards.new_zeros(len(self.rewards) + 1, 1, 1)
        returns = self.gae(self.rewards[..., None], zero_values, gamma, 1.0)
        scale = float(returns.double().square().mean().sqrt())
        if scale == 0:
            return None
        return scale

    def _store(self, t: int, length: int, **fields: Observation) -> None:
        """Copies each field into row t. Its tensor of `length` rows is allocated at the first use."""
        for name, value in fields.items():
            if name not in self._collected:
                self._collected[name] = map_observation(lambda row: row.new_zeros(length, *row.shape), value)
                setattr(self, name, self._collected[name])
            collected = self._collected[name]
            if isinstance(value, Tensor):
                collected[t].copy_(value)
            else:
                for key, part in value.items():
                    collected[key][t].copy_(part)
