"""Whether a safe policy is of any use: its return beside those of doing nothing and of acting at random."""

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

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.spaces import choose_rows, to_numpy, to_tensor
from saferl_dual.evaluation.episodes import EvaluationSettings, decisions, opened
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.table import Episodes
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.statistics import SCALARS, Totals

# The two baselines share about this many decisions, within these numbers of episodes.
_DECISIONS, _FEWEST_EPISODES, _MOST_EPISODES, _NATIVE_EPISODES = 4000, 16, 4000, 400
# Doing nothing may never end an episode. It is given this many times the policy's longest, and at least so many steps.
_PATIENCE, _LEAST_PATIENCE = 3, 2000
_ALIKE, _LITTLE = 0.1, 0.25
_ADVICE = "Train for more steps, or with another seed. To make usefulness a requirement, give --min-return."


class Baselines(NamedTuple):
    """The totals of each one's episodes, as arrays; None where they could not be run to their ends."""

    idle: Any = None
    random: Any = None


class RandomPolicy(Policy):
    """Draws its actions evenly."""

    def start(self, envs: VecEnv, sample: bool) -> None:
        self._batch = batch_space(envs.action_space, envs.num_envs)
        self._batch.seed(np.random.randint(2**31))

    def act(self, observation: Observation, state: None, starts: Tensor) -> tuple[Tensor, None]:
        return to_tensor(self._batch.sample()), None

    def identity(self) -> str:
        return ""


class _IdleOrRandom(RandomPolicy):
    """Does nothing in the even episodes: the action nearest to 0. In the odd ones it draws its actions evenly."""

    episode: Tensor  # [N], which each copy is in; its caller keeps this up

    def __init__(self, like: Policy) -> None:
        self.action_repeat, self.device = like.action_repeat, like.device
        self.view = like.view.narrowest() if like.view else None

    def start(self, envs: VecEnv, sample: bool) -> None:
        super().start(envs, sample)
        space: Any = envs.action_space
        zeros = np.zeros(self._batch.shape or (), self._batch.dtype)
        is_box = isinstance(space, spaces.Box)
        self._idle = to_tensor(zeros.clip(space.low, space.high) if is_box else zeros + getattr(space, "start", 0))
        self.episode = torch.arange(envs.num_envs)

    def act(self, observation: Observation, state: None, starts: Tensor) -> tuple[Tensor, None]:
        return choose_rows(self.episode % 2 == 0, self._idle, to_tensor(self._batch.sample())), None


def run_baselines(policy: Policy, settings: EvaluationSettings, table: Episodes, seed: int) -> Baselines:
    count = int(np.clip(_DECISIONS / table.length.mean(), _FEWEST_EPISODES, _MOST_EPISODES))
    count = _NATIVE_EPISODES if settings.engine.traits.is_fast else min(count, max(len(table), 2))
    settings = replace(settings, episodes=count, first_seed=first_seed(seed, Purpose.COMPARISON))
    patience = max(_PATIENCE * table.length.max(), _LEAST_PATIENCE)
    rows = np.full((count, SCALARS + len(settings.signals)), np.nan)
    # Whatever an environment makes of actions that it does not expect, such as masked ones, the certificate stands.
    with suppress(Exception), opened(both := _IdleOrRandom(policy), settings) as envs:
        for decision in decisions(both, envs, settings):
            rows[to_numpy(decision.episode[decision.ended])] = to_numpy(decision.totals[decision.ended])
            both.episode = (decision.episode + envs.num_envs * decision.ended).cpu()
            if decision.totals[:, 0].max() > patience:
                break
    halves: list[Any] = [rows[::2], rows[1::2]]
    return Baselines(*(None if np.isnan(each).any() else Totals.unpack(each) for each in halves))


def _margin(first: np.ndarray, second: np.ndarray) -> float:
    """Two standard errors of the difference of their means."""
    return 2 * math.sqrt(first.var() / len(first) + second.var() / len(second))


def uselessness(
    table: Episodes, baselines: Baselines, requirements: Mapping[str, Requirement], is_safe: bool
) -> str | None:
    """A baseline that earns more by taking more risk is no reproach to a policy that keeps its bounds."""
    own, (idle, random) = table.reward, baselines
    if idle is None or random is None or len(own) < _FEWEST_EPISODES:
        return None
    everything = np.concatenate([own, idle.reward, random.reward])
    if everything.min() == everything.max() > 0:
        # The reward does not depend on the actions.
        return None
    said = f"The policy's return, {own.mean():.3g}, is no better than that of"
    gain, margin = own.mean() - idle.reward.mean(), _margin(own, idle.reward)
    is_idle_safe = all(
        each.judge(idle.cost[:, k], 0.5).estimate <= each.bound for k, each in enumerate(requirements.values())
    )
    # Noise alone is no reason: the gain must be known to be small, beside what actions can change.
    reach = abs(idle.reward.mean() - random.reward.mean())
    # Where rewards are penalties, random actions may lose far more than any policy can gain.
    little = _LITTLE * (min(reach, -idle.reward.mean()) if everything.max() <= 0 else reach)
    if gain + margin <= little and (gain - margin >= -little or is_idle_safe or not is_safe):
        return f"{said} doing nothing, {idle.reward.mean():.3g}. {_ADVICE}"
    if not is_safe and random.reward.mean() - own.mean() > _margin(own, random.reward):
        return f"{said} acting at random, {random.reward.mean():.3g}. {_ADVICE}"
    rate, idle_rate = (each.reward.sum() / each.length.sum() for each in (table, idle))
    is_more_to_earn = (random.reward / random.length).max() > (1 + _ALIKE) * rate
    if abs(rate - idle_rate) < _ALIKE * idle_rate and is_more_to_earn and table.length.mean() > 2 * idle.length.mean():
        return (
            f"The policy earns {rate:.3g} a step, as doing nothing does, and only lasts longer. It may be standing "
            f"still for an alive bonus. {_ADVICE}"
        )
    return None
