"""Measuring how much of a wide action range is of use, before training.

Limits of ±100 may stand for "none", around a useful range of ±1, or they may be meant, as ±500 N is. So the environment
is run with ever larger random actions, on the same seeds. A range is narrowed only if a tenth of it is already too
much: it does harm, or the environment clips the actions there. The actions stop growing at the first harm, and at the
first size beyond that tenth.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.action_limits import (
    centres,
    default_spans,
    half_ranges,
    is_unlimited,
    limits_of,
    may_be_unlimited,
)
from saferl_dual.envs.adapters.sb3 import frozen_normalizer, innermost_vec_env
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.checked import CheckedEnv
from saferl_dual.envs.spaces import parts_of, to_numpy
from saferl_dual.envs.step_count import current_budget
from saferl_dual.rl.requirements import Requirement

_SPANS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0, 10_000.0)
# The noise, as a share of the span, is that with which training begins.
_NOISE = 0.6
# A trial takes this many decisions in all, and at least this many in each environment.
_DECISIONS = 1024
_FEWEST_DECISIONS_EACH = 32
# A trial takes at most this share of a run's budget.
_BUDGET_SHARE = 0.01
# A finite range is narrowed if this share of it is too much.
_SMALL_SHARE = 0.1
# Random actions do harm if they lose this share of what the best step gains over doing nothing.
_HARMFUL_LOSS = 0.5
# Or if they multiply the number of episodes that end, or of steps that fail, by this factor.
_HARMFUL_FACTOR = 2
# Fewer ends than this are no evidence.
_FEWEST_ENDS = 8
# Failures are harm only if they are this share of the steps.
_HARMFUL_FAILURES = 0.25
# Clipping makes no difference if it changes an outcome by less than this share of what the actions do.
_NO_DIFFERENCE = 0.05
# Observations are compared in at most this many environments, and on this many entries of each part.
_WATCHED_ENVS = 32
_WATCHED_ENTRIES = 256


class _Trial(NamedTuple):
    """What random actions of one span did."""

    span: float
    rewards: np.ndarray  # [T, N]
    observations: np.ndarray  # [T, watched environments, watched entries]
    ends: int
    failure_share: float  # of the steps, those that break a requirement by themselves


class Measurement(NamedTuple):
    spans: np.ndarray  # half the width of each action's range of use
    failures: list[int]  # for each requirement, the episodes that broke it


def useful_spans(vec_env: VecEnv, requirements: Sequence[Requirement], device: torch.device, seed: int) -> Measurement:
    """Actions that have the same limits are measured together.

    It steps the environments only if a limit may stand for "none". They must then be reset.
    """
    space = vec_env.action_space
    assert isinstance(space, spaces.Box)
    spans = default_spans(space)
    is_doubtful = may_be_unlimited(space)
    if not is_doubtful.any():
        return Measurement(spans, [0] * len(requirements))

    base = innermost_vec_env(vec_env)
    pending_seeds = list(base._seeds)
    probe = _Probe(CheckedEnv(vec_env, [each.cost for each in requirements], device), space, requirements, seed)
    limits = np.stack(limits_of(space), 1)
    with frozen_normalizer(vec_env, None):
        idle = probe.trial(is_doubtful, 0.0)
        for pair in np.unique(limits[is_doubtful], axis=0):
            group = (limits == pair).all(1)
            span = probe.narrower_span(group, idle)
            if span is not None:
                spans[group] = span
    base._seeds = pending_seeds
    return Measurement(spans, probe.failures.tolist())


class _Probe:
    """A `group` is a mask of the actions that are tried. The others stay at their centres."""

    def __init__(self, env: CheckedEnv, space: spaces.Box, requirements: Sequence[Requirement], seed: int) -> None:
        self.env = env
        self.space = space
        self.requirements = requirements
        self.seed = seed
        self.failures = np.zeros(len(requirements), int)

    def narrower_span(self, group: np.ndarray, idle: _Trial) -> float | None:
        """Returns the span that is of use, or None if the default is to stay."""
        half_range = half_ranges(self.space)[group][0]
        has_limits = not is_unlimited(self.space)[group][0]
        trials = [idle]
        for span in _SPANS:
            trials.append(self.trial(group, span))
            if span > _SMALL_SHARE * half_range or _first_harmful(trials):
                break
        small_spans = [trial.span for trial in trials[1:] if trial.span <= _SMALL_SHARE * half_range]
        harmful = _first_harmful(trials)
        if harmful and trials[harmful].span in small_spans:
            return max(trials[harmful - 1].span, _SPANS[0])
        clipped_at = self._clipped_at(group, small_spans, idle, trials[-1])
        if clipped_at or has_limits:
            return clipped_at
        return _best_span(trials)

    def _clipped_at(self, group: np.ndarray, spans: Sequence[float], idle: _Trial, widest: _Trial) -> float | None:
        """Returns the least of the spans at which the actions of the `widest` trial can be clipped to no effect."""
        least = None
        for span in reversed(spans):
            if span == widest.span:
                continue
            clipped = self.trial(group, widest.span, clip=span)
            if not _loses_nothing(clipped, widest, idle):
                break
            least = span
        return least

    def trial(self, group: np.ndarray, span: float, clip: float = np.inf) -> _Trial:
        count = self.env.num_envs
        decisions = max(_trial_decisions(self.env.env.action_repeat) // count, _FEWEST_DECISIONS_EACH)
        noise = np.random.default_rng(self.seed).normal(0, _NOISE, (decisions, count, len(group)))
        middle = centres(self.space, np.where(group, span, default_spans(self.space)))
        actions = middle + span * group * noise
        actions[..., group] = actions[..., group].clip(-clip, clip)
        actions = actions.clip(*limits_of(self.space))
        if self.space.dtype.kind != "f":
            actions = actions.round()

        allows_no_cost = np.array([each.allowance == 0 for each in self.requirements])
        steps = []
        observations = []
        self.env.reset(self.seed)
        for batch in torch.from_numpy(actions.reshape(decisions, count, *self.space.shape)):
            step = self.env.step(batch)
            # Copies, since the next step may overwrite the tensors.
            steps.append([to_numpy(each).copy() for each in (step.reward, step.cost, step.terminated | step.truncated)])
            observations.append(_watched(step.observation))
        self.env.verify()
        rewards, costs, done = map(np.array, zip(*steps, strict=True))
        self._count_failures(costs, done)
        failure_share = (costs[..., allows_no_cost] > 0).any(-1).mean()
        return _Trial(span, rewards.astype(float), np.array(observations), int(done.sum()), failure_share)

    def _count_failures(self, costs: np.ndarray, done: np.ndarray) -> None:
        """As in training, an episode counts on the step at which it fails. `costs` is [T, N, K], and `done` [T, N]."""
        for k, requirement in enumerate(self.requirements):
            totals = torch.zeros(self.env.num_envs, dtype=torch.float64)
            for cost, has_ended in zip(torch.from_numpy(costs[..., k]), torch.from_numpy(done), strict=True):
                fails_now = requirement.is_failure(totals + cost) & ~requirement.is_failure(totals)
                self.failures[k] += int(fails_now.sum())
                totals = (totals + cost).masked_fill(has_ended, 0)


def _trial_decisions(action_repeat: int) -> int:
    budget = current_budget()
    if budget is None:
        return _DECISIONS
    return min(_DECISIONS, int(_BUDGET_SHARE * budget.limit / action_repeat))


def _watched(observation: Observation) -> np.ndarray:
    parts = [part.reshape(len(part), -1)[:_WATCHED_ENVS, :_WATCHED_ENTRIES] for part in parts_of(observation)]
    return np.concatenate([to_numpy(part) for part in parts], 1, dtype=float)


def _loses_nothing(clipped: _Trial, widest: _Trial, idle: _Trial) -> bool:
    """Whether clipping leaves the rewards as they are, or else the observations, at no loss of reward.

    An environment that clips its actions may still charge for their full size.
    """
    reward_tolerance = _NO_DIFFERENCE * np.abs(widest.rewards - idle.rewards).mean()
    if np.abs(clipped.rewards - widest.rewards).mean() < reward_tolerance:
        return True
    effects = np.abs(widest.observations - idle.observations).mean((0, 1))
    changes = np.abs(clipped.observations - widest.observations).mean((0, 1))
    moves_alike = effects.any() and (changes <= _NO_DIFFERENCE * effects).all()
    return bool(moves_alike and clipped.rewards.mean() >= widest.rewards.mean() - reward_tolerance)


def _first_harmful(trials: Sequence[_Trial]) -> int | None:
    """Returns the index of the first trial that is clearly worse than doing nothing, which is trial 0."""
    idle = trials[0]
    idle_reward = idle.rewards.mean()
    best_gain = max(trial.rewards.max() for trial in trials) - idle_reward
    for index, trial in enumerate(trials[1:], 1):
        # If no step has gained anything, the reward is sparse, and there is no scale for a loss.
        loses_reward = idle_reward - trial.rewards.mean() > _HARMFUL_LOSS * best_gain > 0
        ends_early = idle_reward > 0 and trial.ends > _HARMFUL_FACTOR * max(idle.ends, _FEWEST_ENDS)
        fails = trial.failure_share > max(_HARMFUL_FACTOR * idle.failure_share, _HARMFUL_FAILURES)
        if loses_reward or ends_early or fails:
            return index
    return None


def _best_span(trials: Sequence[_Trial]) -> float | None:
    """Returns the span that earns most, if that is clearly more than both doing nothing and the largest span earn."""
    means = [trial.rewards.mean() for trial in trials]
    best = int(np.argmax(means))
    if means[best] - max(means[0], means[-1]) > trials[0].rewards.std():
        return trials[best].span
    return None
