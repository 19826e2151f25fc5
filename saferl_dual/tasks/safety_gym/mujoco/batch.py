"""What the MuJoCo engine's two kinds of batch share: action repeats, resets, seeds and the costs by name."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.batched import BatchedEnv, Step
from saferl_dual.envs.signals import clearance_key
from saferl_dual.errors import InputError
from saferl_dual.hardware import usable_cores


class Outcomes(NamedTuple):
    """What each environment's action has led to, over the steps for which it has been held so far."""

    reward: np.ndarray  # [N]
    goals: np.ndarray  # [N]
    cost: np.ndarray  # [N, 1 + parts], in all and then by part
    clearance: np.ndarray  # likewise
    terminated: np.ndarray  # [N]
    truncated: np.ndarray  # [N]


class MujocoBatch(BatchedEnv):
    """N environments like `single`, stepped in this process on the threads of a `mujoco.batch.Batch`.

    A subclass's methods take `ids`, the sorted numbers of some environments.

    :param parts: the names of the parts of the cost.
    :param most_clearance: the clearance where there is no danger.
    """

    seeds_each_episode = True
    counts_goals = False

    def __init__(
        self, single: gym.Env, count: int, action_repeat: int, parts: Sequence[str], most_clearance: float
    ) -> None:
        self.num_envs = count
        self.action_repeat = action_repeat
        self.observation_space = single.observation_space
        self.action_space = single.action_space
        self.threads = min(usable_cores(), count)
        self.clocks = np.zeros(count, np.int64)  # the steps of each episode so far
        self._all_names = ["cost", *(f"cost_{part}" for part in parts)]
        self._columns = [0]
        self._most_clearance = most_clearance
        self._all_ids = np.arange(count, dtype=np.int32)
        self._seeds: list[int] = []

    @abstractmethod
    def _start(self, ids: np.ndarray, seeds: Sequence[int]) -> None:
        """Begin the episodes that these seeds determine."""

    @abstractmethod
    def _set_controls(self, actions: np.ndarray) -> None: ...

    @abstractmethod
    def _advance(self, ids: np.ndarray | None, outcomes: Outcomes, is_last: bool) -> bool:
        """Make one step of the task, and add to `outcomes`. Return whether an episode ended. None stands for all."""

    @abstractmethod
    def _observe(self, ids: np.ndarray, observations: np.ndarray) -> None:
        """Write these environments' rows."""

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:
        known = [name for name in self._all_names if name in cost_names or name.removeprefix("cost_") in cost_names]
        # With a name that it lacks, the error can then list them all.
        self.cost_names = known if known and len(known) == len(cost_names) else self._all_names
        self._columns = [self._all_names.index(name) for name in self.cost_names]

    def reset(self, seed: int) -> Tensor:
        self._seeds = [seed + i for i in range(self.num_envs)]
        observations = self._new_observations()
        self._restart(self._all_ids, observations)
        return torch.from_numpy(observations)

    def step(self, actions: Tensor) -> Step:
        if not self._seeds:
            raise InputError("Call reset() before step().")
        self._set_controls(actions.numpy())
        outcomes = self._new_outcomes()
        going_on = None
        for held in range(self.action_repeat):
            if self._advance(going_on, outcomes, is_last=held == self.action_repeat - 1):
                going_on = self._all_ids[~(outcomes.terminated | outcomes.truncated)]
                if not len(going_on):
                    break
        self._outcomes = outcomes

        final = self._new_observations()
        self._observe(self._all_ids, final)
        observation = final_observation = torch.from_numpy(final)
        if going_on is not None:
            first = final.copy()
            self._restart(self._all_ids[outcomes.terminated | outcomes.truncated], first)
            observation = torch.from_numpy(first)
        return Step(
            observation,
            reward=torch.from_numpy(outcomes.reward),
            cost=torch.from_numpy(outcomes.cost.take(self._columns, 1)),
            terminated=torch.from_numpy(outcomes.terminated),
            truncated=torch.from_numpy(outcomes.truncated),
            final_observation=final_observation,
            goals=torch.from_numpy(outcomes.goals) if self.counts_goals else None,
            clearance=torch.from_numpy(outcomes.clearance.take(self._columns, 1)),
        )

    def infos(self) -> list[dict[str, Any]]:
        outcomes = self._outcomes
        columns = dict(zip(self._all_names, outcomes.cost.T, strict=True))
        columns |= dict(zip(map(clearance_key, self._all_names), outcomes.clearance.T, strict=True))
        if self.counts_goals:
            columns["goals"] = outcomes.goals
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _restart(self, ids: np.ndarray, observations: np.ndarray) -> None:
        self._start(ids, [self._seeds[i] for i in ids])
        self.clocks[ids] = 0
        self._observe(ids, observations)
        for i in ids:
            self._seeds[i] += self.num_envs

    def _new_observations(self) -> np.ndarray:
        return np.empty((self.num_envs, *(self.observation_space.shape or ())), np.float32)

    def _new_outcomes(self) -> Outcomes:
        count = self.num_envs
        by_name = (count, len(self._all_names))
        return Outcomes(
            reward=np.zeros(count),
            goals=np.zeros(count, np.float32),
            cost=np.zeros(by_name, np.float32),
            clearance=np.full(by_name, self._most_clearance, np.float32),
            terminated=np.zeros(count, bool),
            truncated=np.zeros(count, bool),
        )
