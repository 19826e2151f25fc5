"""An evaluation on a GPU, a few decisions at a time as one CUDA graph. It gives the totals that `decisions` gives."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.checked import MAX_EPISODE_LENGTH, CheckedEnv
from saferl_dual.envs.signals import Signal
from saferl_dual.envs.spaces import to_numpy
from saferl_dual.envs.step_count import take_steps
from saferl_dual.errors import InputError
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.runner import ACTION_NOT_FINITE
from saferl_dual.rl.graphs import Graphed, GraphSwitch
from saferl_dual.rl.statistics import SCALARS, Totals
from saferl_dual.rl.step_effects import StepEffects

# Warming a graph up and checking it take four plain calls, so a longer one would leave fewer decisions to replay.
DECISIONS = 5


class _Position(NamedTuple):
    """Where each of N environments stands, before a decision."""

    observation: Observation
    state: Tensor
    starts: Tensor
    episode: Tensor  # [N], the number of the episode that it is in
    totals: Tensor  # [N, F], that episode's packed `Totals` so far


class GraphedEpisodes:
    """For a policy that `is_capturable`, in environments that seed each episode. They are numbered as ever."""

    def __init__(self, policy: Policy, envs: VecEnv, signals: Sequence[Signal], episodes: int) -> None:
        self.env = CheckedEnv(envs, signals, policy.device, is_counted=False)
        self._policy = policy
        self._envs = envs
        self._episodes = episodes
        count = envs.num_envs
        # After the episodes' rows, each environment has one for the episodes that do not count.
        self._rows = torch.zeros(episodes + count, SCALARS + len(signals), dtype=torch.float64, device=policy.device)
        self._spare_rows = episodes + torch.arange(count, device=policy.device)
        self._action_sum = torch.zeros((), device=policy.device)
        self._has_goals = torch.zeros((), dtype=torch.bool, device=policy.device)

    def run(self, seed: int, sample: bool) -> Iterator[tuple[np.ndarray, bool]]:
        """Yields the totals of each further run of finished episodes, and whether the environments count goals."""
        env = self.env
        count = env.num_envs
        position = _Position(
            state=self._policy.start(self._envs, sample),
            observation=env.reset(seed, self._episodes),
            starts=torch.ones(count, dtype=torch.bool, device=env.device),
            episode=torch.arange(count, device=env.device),
            totals=torch.zeros_like(self._rows[:count]),
        )
        effects = StepEffects(env, [self._rows, self._action_sum, self._has_goals])
        switch = GraphSwitch(env.device)
        # Without the cuda extra, the simulator has stayed on the CPU.
        switch.is_on = env.is_capturable
        decide = Graphed("evaluation", self._decide, effects, switch)

        finished = 0
        while finished < self._episodes:
            take_steps(DECISIONS * count * env.env.action_repeat)
            position = decide(*position)
            readings = [position.episode.min(), self._action_sum, self._has_goals]
            first_unfinished, action_sum, has_goals = env.verify(MAX_EPISODE_LENGTH, also=readings)
            if not math.isfinite(action_sum):
                raise InputError(ACTION_NOT_FINITE)
            stop = min(int(first_unfinished), self._episodes)
            if stop > finished:
                yield to_numpy(self._rows[finished:stop]), bool(has_goals)
                finished = stop

    def _decide(
        self, observation: Observation, state: Tensor, starts: Tensor, episode: Tensor, totals: Tensor
    ) -> _Position:
        """This is what the graph records. Each step overwrites its episode's row, so the last step's totals stay."""
        self._action_sum.zero_()
        for _ in range(DECISIONS):
            actions, state = self._policy.act(observation, state, starts)
            self._action_sum += actions.sum()
            step = self.env.step(actions)
            self._has_goals |= ~step.goals.isnan().all()
            totals = totals + Totals.pack_steps(step.reward, step.goals, step.cost, step.skipped)
            self._rows.index_copy_(0, episode.where(episode < self._episodes, self._spare_rows), totals)

            done = step.terminated | step.truncated
            observation = step.observation
            starts = done | step.skipped
            episode = episode + len(episode) * done
            totals = totals.masked_fill(done[:, None], 0)
        return _Position(observation, state, starts, episode, totals)
