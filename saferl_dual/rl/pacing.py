"""The warm-up of λ, the dual step size and early stopping, for training that has no tuned recipe.

A policy that still fails in most episodes learns from a high λ only to do nothing. So training begins with a warm-up,
in which λ is set low, from the learning curve. The dual rule takes over when the warm-up ends.

results/pacing.md has what training does without each rule.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from saferl_dual.dual import Paced
from saferl_dual.rl.requirements import Requirement

# Failures are frequent if at least this share of the episodes fail.
_FREQUENT_FAILURES = 0.3

# In the warm-up, an episode's penalty is this share of the gain in return.
_WARM_UP_PENALTY_SHARE = 0.1
# The warm-up assumes at least this surrogate cost for an episode, so that λ does not soar when failures become rare.
_MIN_EPISODE_COST = 0.5
# If the warm-up ends before the task is learned, λ starts where an episode's penalty is this share of the return.
_EARLY_PENALTY_SHARE = 0.25
# The decay, for each rollout, of the moving sums that give an episode's surrogate cost.
_COST_DECAY = 0.9
# The gain in return is measured on means over this many rollouts.
_SMOOTHING_ROLLOUTS = 5

# The warm-up ends at this share of the training, at the latest.
_MAX_WARM_UP_PROGRESS = 0.4
# It also ends when learning has multiplied the measured value, or a step's mean cost, by these factors.
_MAX_MEASURED_GROWTH = 1.5
_MAX_COST_GROWTH = 2.0

# The task counts as learned after this many rollouts, if the gain in return is this many standard errors.
_MIN_ROLLOUTS_TO_LEARN = 24
_SIGNIFICANT_GAIN = 8.0
# The return is on a plateau if a quarter of the rollouts adds less than this share of the whole gain.
_PLATEAU_GAIN_SHARE = 0.02

# The return still rises if the last quarter of at least this many rollouts adds this share of the whole gain, and this
# many standard errors. A plateau's share would be too little: less exploration noise alone adds that much.
_MIN_ROLLOUTS_TO_RISE = 8
_RISING_GAIN_SHARE = 0.05
_SIGNIFICANT_RISE = 3.0

# Early stopping waits for this many rollouts, and for this multiple of the warm-up's length.
MIN_ROLLOUTS_TO_STOP = 80
_MIN_WARM_UPS_TO_STOP = 1.5
# It also waits for this many episodes, times 1/δ. A constraint that binds takes more, since its λ has to converge,
# unless the return has stayed the same for three quarters of the training.
_MIN_EPISODES_IF_SLACK = 20
_MIN_EPISODES_IF_STEADY = 200
_MIN_EPISODES_IF_BINDING = 1000
# A constraint binds if its measured value is above this share of its bound.
BINDING_SHARE = 0.3
# A return counts as at the ceiling if it is within this share of the gain from the best return so far.
_CEILING_GAIN_SHARE = 0.002


def paced_rule(rollouts: float) -> Paced:
    """Dual step size: 4 / rollouts, clipped to [0.07, 0.15]."""
    step_size = 4 / max(rollouts, 1)
    return Paced(rate=float(np.clip(step_size, Paced.rate, 0.15)))


def fails_often(costs: Tensor, requirement: Requirement) -> bool:
    """Whether failures are frequent among the episodes that have these total costs."""
    failure_rate = (costs > requirement.allowance).float().mean()
    return bool(failure_rate >= _FREQUENT_FAILURES)


def can_skip_warm_up(returns: Tensor, costs: Tensor, requirement: Requirement) -> bool:
    """Whether the reward is dense and most episodes are safe, so that the task and safety can be learned together.

    Under a sparse reward most episodes have the same return, so the median absolute deviation is 0.
    """
    median_deviation = (returns - returns.median()).abs().median()
    return bool(median_deviation > 0) and not fails_often(costs, requirement)


def _has_grown(values: Sequence[float], factor: float) -> bool:
    """Whether the last two values exceed the first two by this factor."""
    return sum(values[-2:]) > factor * sum(values[:2])


@dataclass
class LearningCurve:
    """Statistics of the latest episodes, with an entry for each rollout since every environment finished an episode.

    Dicts are keyed by the requirement's name. The fields are stored by name, so renaming one needs a migration.
    """

    warming_up: list[str] = field(default_factory=list)  # the requirements whose λ is still in its warm-up
    warm_up_rollouts: int = 0  # the length of the longest warm-up so far
    returns: list[float] = field(default_factory=list)  # the mean return
    variances: list[float] = field(default_factory=list)  # the variance of the return
    best_returns: list[float] = field(default_factory=list)  # the return of the best episode
    episodes: list[int] = field(default_factory=list)  # how many episodes the rollout finished
    measured: dict[str, list[float]] = field(default_factory=dict)  # the value that the requirement bounds
    costs: dict[str, list[float]] = field(default_factory=dict)  # the mean cost of a step
    # Moving sums over the rollouts of the warm-up. Their ratio is the surrogate cost of an episode.
    surrogate_sums: dict[str, float] = field(default_factory=dict)
    episode_sum: float = 0.0

    def add(
        self, mean: float, variance: float, episodes: int, measured: Mapping[str, float], costs: Sequence[float]
    ) -> None:
        """Record a rollout. `mean` and `variance` are those of the return, and `costs` has the order of `measured`."""
        self.returns.append(mean)
        self.variances.append(variance)
        self.episodes.append(episodes)
        for (name, value), cost in zip(measured.items(), costs, strict=True):
            self.measured.setdefault(name, []).append(value)
            self.costs.setdefault(name, []).append(cost)

    def add_costs(self, episodes: float, surrogates: Mapping[str, float]) -> None:
        """Record how many episodes ended in a rollout, and its total surrogate cost for each requirement."""
        self.episode_sum = _COST_DECAY * self.episode_sum + episodes
        for name, cost in surrogates.items():
            self.surrogate_sums[name] = _COST_DECAY * self.surrogate_sums.get(name, 0) + cost

    def warm_up_step(
        self, name: str, requirement: Requirement, reward_scale: float, progress: float, can_skip: bool
    ) -> float:
        """Returns λ for a requirement in `warming_up`, and removes it from that list if its warm-up ends now.

        `progress` is the share of the training that is done. `can_skip` is what `can_skip_warm_up` says.
        """
        if not self.returns:
            return 0.0
        self.warm_up_rollouts = len(self.returns)

        target = requirement.target or 1e-6
        episode_cost = self.surrogate_sums[name] / max(self.episode_sum, 1)
        episode_cost = max(episode_cost, target / requirement.unit)
        gain = self._gain() / reward_scale

        has_conflict = self._starts_over_target(name, target, can_skip) or self._has_cost_grown(name, target)
        if has_conflict or self._has_learned_and_plateaued() or progress > _MAX_WARM_UP_PROGRESS:
            self.warming_up.remove(name)
            if has_conflict or not self._has_learned():
                return _early_multiplier(gain, episode_cost)
        return _warm_up_multiplier(gain, episode_cost)

    def has_settled(self, bounds: Mapping[str, float], rarity: float) -> bool:
        """Whether training may stop: the warm-up is long over, these bounds are kept, and the return is on a plateau.

        `rarity` is the smallest δ among the requirements.
        """
        if self.warming_up:
            return False
        rollouts = len(self.returns)
        if rollouts < max(MIN_ROLLOUTS_TO_STOP, _MIN_WARM_UPS_TO_STOP * self.warm_up_rollouts):
            return False
        if not self._has_enough_episodes(bounds, rarity):
            return False
        for name, bound in bounds.items():
            last_quarter = self.measured[name][-rollouts // 4 :]
            if np.mean(last_quarter) > bound:
                return False
        return self._is_on_plateau()

    def ceiling(self) -> float | None:
        """Returns the least return that counts as at the ceiling, or None if the return has no ceiling yet.

        It has one if the first half of the training already reached it, and most recent rollouts reach it too.
        """
        rollouts = len(self.best_returns)
        if rollouts < MIN_ROLLOUTS_TO_STOP or not self._has_learned():
            return None
        best = max(self.best_returns)
        near_best = best - _CEILING_GAIN_SHARE * (best - self._lowest_return())
        is_old = max(self.best_returns[: rollouts // 2]) >= near_best
        is_usual = np.median(self.best_returns[-rollouts // 4 :]) >= near_best
        if is_old and is_usual:
            return near_best
        return None

    def late_rise(self) -> tuple[float, float] | None:
        """If the return still rises, returns its mean over the third quarter of the rollouts and over the last."""
        if len(self.returns) < _MIN_ROLLOUTS_TO_RISE:
            return None
        before = self._quarter_return(1)
        latest = self._quarter_return(0)
        # Both quarters have about the same standard error.
        noise = _SIGNIFICANT_RISE * 2**0.5 * self._standard_error()
        if latest - before > max(noise, _RISING_GAIN_SHARE * (latest - self._lowest_return())):
            return before, latest
        return None

    def _has_enough_episodes(self, bounds: Mapping[str, float], rarity: float) -> bool:
        """Whether the second half of the rollouts had enough episodes for early stopping."""
        half = len(self.returns) // 2
        episodes = sum(self.episodes[half:])
        binds = any(np.mean(self.measured[name][half:]) > BINDING_SHARE * bound for name, bound in bounds.items())
        if not binds:
            return episodes >= _MIN_EPISODES_IF_SLACK / rarity
        if self._is_steady():
            return episodes >= _MIN_EPISODES_IF_STEADY / rarity
        return episodes >= _MIN_EPISODES_IF_BINDING / rarity

    def _is_steady(self) -> bool:
        """Whether the return has neither risen nor fallen over the last three quarters of the rollouts."""
        quarters = [self._quarter_return(back) for back in range(3)]
        return bool(np.ptp(quarters) < _PLATEAU_GAIN_SHARE * (quarters[0] - self._lowest_return()))

    def _starts_over_target(self, name: str, target: float, can_skip: bool) -> bool:
        """Whether the first episodes both allow skipping the warm-up and need a λ."""
        values = self.measured[name]
        return can_skip and len(values) == 1 and values[0] > target

    def _has_cost_grown(self, name: str, target: float) -> bool:
        """Whether learning has made the policy less safe, which shows that the reward opposes the requirement.

        It also compares costs, since a probability of failure that starts near 1 cannot grow.
        """
        measured = self.measured[name]
        if len(measured) < 4 or np.mean(measured[-2:]) <= target:
            return False
        return _has_grown(measured, _MAX_MEASURED_GROWTH) or _has_grown(self.costs[name], _MAX_COST_GROWTH)

    def _has_learned_and_plateaued(self) -> bool:
        return self._has_learned() and self._is_on_plateau()

    def _has_learned(self) -> bool:
        """Whether the gain in return is significant. Under a sparse reward the return is flat before it rises, too."""
        if len(self.returns) < _MIN_ROLLOUTS_TO_LEARN:
            return False
        return self._quarter_return(0) - self._lowest_return() > _SIGNIFICANT_GAIN * self._standard_error()

    def _standard_error(self) -> float:
        """That of the mean return over the last quarter of the rollouts."""
        quarter = len(self.returns) // 4
        variance = float(np.mean(self.variances[-quarter:]))
        episodes = max(sum(self.episodes[-quarter:]), 1)
        return (variance / episodes) ** 0.5

    def _is_on_plateau(self) -> bool:
        """Compares the last quarter of the rollouts with both quarters before it, since a rising return has dips."""
        latest = self._quarter_return(0)
        tolerance = _PLATEAU_GAIN_SHARE * abs(latest - self._lowest_return())
        return all(latest - self._quarter_return(back) <= back * tolerance for back in (1, 2))

    def _gain(self) -> float:
        """How far the return has risen from its lowest."""
        recent = float(np.mean(self.returns[-_SMOOTHING_ROLLOUTS:]))
        return max(recent - self._lowest_return(), 0.0)

    def _lowest_return(self) -> float:
        starts = range(0, len(self.returns), _SMOOTHING_ROLLOUTS)
        return min(float(np.mean(self.returns[start : start + _SMOOTHING_ROLLOUTS])) for start in starts)

    def _quarter_return(self, back: int) -> float:
        """The mean return over a quarter of the rollouts: the last for `back` = 0, the one before it for 1."""
        quarter = len(self.returns) // 4
        end = len(self.returns) - back * quarter
        return float(np.mean(self.returns[end - quarter : end]))


def _warm_up_multiplier(gain: float, episode_cost: float) -> float:
    """λ during the warm-up, and the dual rule's first λ if the task was learned in it."""
    return _WARM_UP_PENALTY_SHARE * gain / max(episode_cost, _MIN_EPISODE_COST)


def _early_multiplier(gain: float, episode_cost: float) -> float:
    """The dual rule's first λ if the warm-up ends early. There is little gain yet, but scaled returns are about 1."""
    return _EARLY_PENALTY_SHARE * max(gain, 1) / episode_cost
