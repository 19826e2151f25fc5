"""Whether a safe policy is of any use: its return against two baselines, doing nothing and acting at random."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.action_limits import for_random_actions
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.spaces import choose_rows, to_numpy, to_tensor
from saferl_dual.envs.step_count import current_budget
from saferl_dual.evaluation.episodes import EvaluationSettings, decisions, opened
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.table import Episodes
from saferl_dual.rl.diagnosis import FROM_A_CONTROLLER
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.statistics import SCALARS, Totals

# The two baselines together take about this many decisions, within these numbers of episodes.
_DECISIONS = 4000
_FEWEST_EPISODES = 16
_MOST_EPISODES = 4000
_EPISODES_ON_FAST_ENGINE = 400
# They are left out if the rest of a budget pays for fewer episodes than this.
FEWEST_UNDER_BUDGET = 8
# Doing nothing may never end an episode. It is stopped at this multiple of the policy's longest episode, but not before
# this many steps.
_LENGTH_FACTOR = 3
_LEAST_LENGTH_LIMIT = 2000
# Two rewards per step are alike if they differ by less than this share.
_ALIKE = 0.1
# A gain over doing nothing is small if it is under this share of what actions can change.
_SMALL_GAIN = 0.25
_NO_BETTER = "is no better than that of"
_ADVICE = (
    f"Train for more steps, or with another seed. {FROM_A_CONTROLLER} To make usefulness a requirement, give "
    "--min-return and --worst-return."
)


class Baselines(NamedTuple):
    """The `Totals` of each baseline's episodes, as arrays, or None if they could not be run to their ends."""

    idle: Any = None
    random: Any = None


class RandomPolicy(Policy):
    """Draws its actions uniformly, from the `useful_actions` if those are known."""

    def start(self, envs: VecEnv, sample: bool) -> None:
        space = self.useful_actions or for_random_actions(envs.action_space)
        self._batch = batch_space(space, envs.num_envs)
        self._batch.seed(np.random.randint(2**31))

    def act(self, observation: Observation, state: None, starts: Tensor) -> tuple[Tensor, None]:
        return to_tensor(self._batch.sample()), None

    def identity(self) -> str:
        return ""


class _IdleOrRandom(RandomPolicy):
    """Both baselines in one run. Even episodes take the action nearest to 0, and odd ones take random actions."""

    episode: Tensor  # [N], the episode that each environment is in; the caller updates it

    def __init__(self, like: Policy) -> None:
        self.action_repeat = like.action_repeat
        self.device = like.device
        self.useful_actions = like.useful_actions
        if like.view:
            self.view = like.view.narrowest()

    def start(self, envs: VecEnv, sample: bool) -> None:
        super().start(envs, sample)
        space: Any = envs.action_space
        zeros = np.zeros(self._batch.shape or (), self._batch.dtype)
        if isinstance(space, spaces.Box):
            self._idle = to_tensor(zeros.clip(space.low, space.high))
        else:
            self._idle = to_tensor(zeros + getattr(space, "start", 0))
        self.episode = torch.arange(envs.num_envs)

    def act(self, observation: Observation, state: None, starts: Tensor) -> tuple[Tensor, None]:
        return choose_rows(self.episode % 2 == 0, self._idle, to_tensor(self._batch.sample())), None


def run_baselines(policy: Policy, settings: EvaluationSettings, table: Episodes, seed: int) -> Baselines:
    """Run both baselines under the settings that gave the policy's `table`, but on other episodes."""
    count = _baseline_episodes(settings, table)
    budget = current_budget()
    if budget:
        count = min(count, int(budget.left / (table.length.max() * table.action_repeat)))
        if count < FEWEST_UNDER_BUDGET:
            return Baselines()
        # Two environments then have equally many.
        count -= count % 2
    settings = replace(settings, episodes=count, first_seed=first_seed(seed, Purpose.COMPARISON))
    length_limit = max(_LENGTH_FACTOR * table.length.max(), _LEAST_LENGTH_LIMIT)
    rows = np.full((count, SCALARS + len(settings.signals)), np.nan)
    baseline = _IdleOrRandom(policy)
    # An environment may fail on actions that it does not expect, such as masked ones. The certificate still stands.
    with suppress(Exception), opened(baseline, settings) as envs:
        for decision in decisions(baseline, envs, settings):
            rows[to_numpy(decision.episode[decision.ended])] = to_numpy(decision.totals[decision.ended])
            baseline.episode = (decision.episode + envs.num_envs * decision.ended).cpu()
            lengths = decision.totals[:, 0]
            if lengths.max() > length_limit:
                break
    return Baselines(idle=_totals_if_complete(rows[::2]), random=_totals_if_complete(rows[1::2]))


def _baseline_episodes(settings: EvaluationSettings, table: Episodes) -> int:
    if settings.engine.traits.is_fast:
        return _EPISODES_ON_FAST_ENGINE
    affordable = int(np.clip(_DECISIONS / table.length.mean(), _FEWEST_EPISODES, _MOST_EPISODES))
    # No more than the policy itself ran, but at least one for each baseline.
    return min(affordable, max(len(table), 2))


def _totals_if_complete(rows: Any) -> Totals | None:
    if np.isnan(rows).any():
        return None
    return Totals.unpack(rows)


def _margin(first: np.ndarray, second: np.ndarray) -> float:
    """Return two standard errors of the difference of their means."""
    return 2 * math.sqrt(first.var() / len(first) + second.var() / len(second))


def uselessness(
    table: Episodes, baselines: Baselines, requirements: Mapping[str, Requirement], is_safe: bool
) -> str | None:
    """Return a diagnosis if the policy is no better than a baseline.

    If the policy `is_safe`, a baseline that earns more by breaking the requirements does not count against it.
    """
    idle, random = baselines
    if idle is None or random is None or len(table) < _FEWEST_EPISODES:
        return None
    all_returns = np.concatenate([table.reward, idle.reward, random.reward])
    if all_returns.min() == all_returns.max() > 0:
        # The reward does not depend on the actions.
        return None

    # How much of the return actions can change.
    scale = abs(idle.reward.mean() - random.reward.mean())
    if all_returns.max() <= 0:
        # Where rewards are penalties, random actions may lose far more than any policy can gain.
        scale = min(scale, -idle.reward.mean())
    small_gain = _SMALL_GAIN * scale
    gain = table.reward.mean() - idle.reward.mean()
    margin = _margin(table.reward, idle.reward)
    # Noise alone is no reason for a diagnosis: the gain must be known to be small.
    gains_little = gain + margin <= small_gain
    may_lose_much = gain - margin < -small_gain
    pays_for_safety = may_lose_much and is_safe and not _keeps_bounds(idle, requirements)

    no_better = f"The policy's return, {table.reward.mean():.3g}, {_NO_BETTER}"
    if gains_little and not pays_for_safety:
        return f"{no_better} doing nothing, {idle.reward.mean():.3g}. {_ADVICE}"
    if not is_safe and random.reward.mean() - table.reward.mean() > _margin(table.reward, random.reward):
        return f"{no_better} acting at random, {random.reward.mean():.3g}. {_ADVICE}"
    return _alive_bonus_diagnosis(table, idle, random)


def says_no_better(diagnosis: str) -> bool:
    """Whether it is the diagnosis that the policy's return is no better than a baseline's."""
    return _NO_BETTER in diagnosis


def _keeps_bounds(baseline: Any, requirements: Mapping[str, Requirement]) -> bool:
    """Whether each requirement's estimate is within its bound."""
    pairs = zip(requirements.values(), baseline.cost.T, strict=True)
    return all(requirement.judge(costs, 0.5).estimate <= requirement.bound for requirement, costs in pairs)


def _alive_bonus_diagnosis(table: Episodes, idle: Any, random: Any) -> str | None:
    rate = table.reward.sum() / table.length.sum()
    idle_rate = idle.reward.sum() / idle.length.sum()
    best_random_rate = (random.reward / random.length).max()
    earns_like_idle = abs(rate - idle_rate) < _ALIKE * idle_rate
    could_earn_more = best_random_rate > (1 + _ALIKE) * rate
    lasts_longer = table.length.mean() > 2 * idle.length.mean()
    if earns_like_idle and could_earn_more and lasts_longer:
        return (
            f"The policy earns {rate:.3g} a step, as doing nothing does, and only lasts longer. It may be standing "
            f"still for an alive bonus. {_ADVICE}"
        )
    return None
