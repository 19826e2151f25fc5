"""Measuring how much of a wide action range is of use, before training.

Limits of ±100 may stand for "none", around a useful range of ±1, or they may be meant, as ±500 N is. So the environment
is run with ever larger random actions, on the same seeds. A range is narrowed only if a tenth of it is already too
much: it does harm, or the environment clips the actions there.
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
from saferl_dual.envs.checked import CheckedEnv
from saferl_dual.envs.spaces import to_numpy
from saferl_dual.rl.requirements import Requirement

_SPANS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0, 10_000.0)
# The noise, as a share of the span, is that with which training begins.
_NOISE = 0.6
# A trial takes this many decisions in all, and at least this many in each environment.
_DECISIONS = 1024
_FEWEST_DECISIONS_EACH = 32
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
# Clipping makes no difference if it changes the rewards by less than this share of what the actions do.
_NO_DIFFERENCE = 0.05


class _Trial(NamedTuple):
    """What random actions of one span did."""

    span: float
    rewards: np.ndarray  # [T, N]
    ends: int
    failure_share: float  # of the steps, those that break a requirement by themselves


def useful_spans(vec_env: VecEnv, requirements: Sequence[Requirement], device: torch.device, seed: int) -> np.ndarray:
    """Returns half the width of each action's range of use. Actions that have the same limits are measured together.

    It steps the environments only if a limit may stand for "none". They must then be reset.
    """
    space = vec_env.action_space
    assert isinstance(space, spaces.Box)
    spans = default_spans(space)
    is_doubtful = may_be_unlimited(space)
    if not is_doubtful.any():
        return spans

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
    return spans


class _Probe(NamedTuple):
    """A `group` is a mask of the actions that are tried. The others stay at their centres."""

    env: CheckedEnv
    space: spaces.Box
    requirements: Sequence[Requirement]
    seed: int

    def narrower_span(self, group: np.ndarray, idle: _Trial) -> float | None:
        """Returns the span that is of use, or None if the default is to stay."""
        half_range = half_ranges(self.space)[group][0]
        has_limits = not is_unlimited(self.space)[group][0]
        trials = [idle]
        for span in _SPANS:
            if span > half_range:
                break
            trials.append(self.trial(group, span))
            if not has_limits and _first_harmful(trials):
                # Still larger actions might break the simulator.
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
        effect = np.abs(widest.rewards - idle.rewards).mean()
        least = None
        for span in reversed(spans):
            if span == widest.span:
                continue
            clipped = self.trial(group, widest.span, clip=span)
            if np.abs(clipped.rewards - widest.rewards).mean() >= _NO_DIFFERENCE * effect:
                break
            least = span
        return least

    def trial(self, group: np.ndarray, span: float, clip: float = np.inf) -> _Trial:
        count = self.env.num_envs
        decisions = max(_DECISIONS // count, _FEWEST_DECISIONS_EACH)
        noise = np.random.default_rng(self.seed).normal(0, _NOISE, (decisions, count, len(group)))
        middle = centres(self.space, np.where(group, span, default_spans(self.space)))
        actions = middle + span * group * noise
        actions[..., group] = actions[..., group].clip(-clip, clip)
        actions = actions.clip(*limits_of(self.space))
        if self.space.dtype.kind != "f":
            actions = actions.round()

        allows_no_cost = np.array([each.allowance == 0 for each in self.requirements])
        rewards = []
        ends = 0
        failures = 0
        self.env.reset(self.seed)
        for batch in torch.from_numpy(actions.reshape(decisions, count, *self.space.shape)):
            step = self.env.step(batch)
            rewards.append(to_numpy(step.reward))
            ends += int((step.terminated | step.truncated).sum())
            failures += int((to_numpy(step.cost)[:, allows_no_cost] > 0).any(1).sum())
        self.env.verify()
        return _Trial(span, np.array(rewards, float), ends, failures / (decisions * count))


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
