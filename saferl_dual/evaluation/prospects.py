"""The chance that a policy's coming certificate is `met`, from its validation episodes.

It serves selection, which promises nothing, so it uses normal approximations. For each requirement,

    P(met) = Φ(room / √(validation error² + certificate error²)),

where the room is how far the estimate lies under the greatest estimate that the certificate would call `met`.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.rl.requirements import CONFIDENCE, Chance, CVaR, MeanCost, Requirement
from saferl_dual.stats.binomial import upper_bound
from saferl_dual.stats.means import Range, cvar_upper_bound, excess, tail_start
from saferl_dual.stats.verdicts import each_confidence

# A sequential test has about the power of a fixed count of this share of its most episodes.
_SEQUENTIAL_SHARE = 0.6
# The prior of a chance is this many failures, at the rate of its target.
_PRIOR_FAILURES = 0.5
# Training measures sampled actions of a changing policy. So its value counts for at most this many episodes, times
# 1/δ, and as no more than this multiple of the bound.
_TRAINING_EPISODES = 3.0
_TRAINING_CEILING = 1.5
# A mean's test is out of reach if even its least margin is more than this share of the bound.
_GREATEST_MARGIN = 0.8
# If no policy reaches the least return, the other requirements must still decide.
_LEAST_RETURN_CHANCE = 0.01
_TINY = 1e-12


class TrainingValues(NamedTuple):
    """What training measured for each requirement just before a checkpoint, and on how many episodes."""

    values: tuple[float, ...]
    episodes: int


class Evidence(NamedTuple):
    """A policy's validation episodes. Episode e has the same seed for every policy."""

    returns: np.ndarray  # [E]
    costs: np.ndarray  # [E, K]
    training: TrainingValues | None = None


class Prospect(NamedTuple):
    """The logarithm of P(met), and what P(met) would be at either end of the validation's interval."""

    log_chance: float
    low: float
    high: float

    @property
    def chance(self) -> float:
        return math.exp(self.log_chance)


class _Room(NamedTuple):
    size: float
    validation_error: float
    certificate_error: float

    def log_chance(self) -> float:
        error = math.hypot(self.validation_error, self.certificate_error)
        return float(log_ndtr(self.size / max(error, _TINY)))

    def log_chance_if(self, errors: float) -> float:
        """If the true room is greater than the estimated one by this many standard errors."""
        return float(log_ndtr((self.size + errors * self.validation_error) / max(self.certificate_error, _TINY)))


@dataclass(frozen=True)
class CertificatePlan:
    """The test that is to come. If it is `sequential`, `episodes` is the most that it may take."""

    requirements: Mapping[str, Requirement]
    episodes: int
    sequential: bool = False
    confidence: float = CONFIDENCE
    min_return: MinReturn | None = None

    def prospect(self, evidence: Evidence, errors: float) -> Prospect:
        """:param errors: the half-width of the interval, in standard errors."""
        logs = np.zeros(3)
        for k, requirement in enumerate(self.requirements.values()):
            room = self._room(requirement, evidence.costs[:, k], *_from_training(requirement, evidence.training, k))
            logs += _log_chances(room, errors)
        if self.min_return:
            room = self._return_room(self.min_return, evidence.returns)
            logs += np.maximum(_log_chances(room, errors), math.log(_LEAST_RETURN_CHANCE))
        return Prospect(float(logs[0]), math.exp(logs[1]), math.exp(logs[2]))

    @property
    def _fixed_episodes(self) -> int:
        if self.sequential:
            return math.ceil(_SEQUENTIAL_SHARE * self.episodes)
        return self.episodes

    @property
    def _each_confidence(self) -> float:
        return each_confidence(self.confidence, len(self.requirements) + bool(self.min_return))

    def _room(self, requirement: Requirement, costs: np.ndarray, trained: float, weight: float) -> _Room:
        """`trained` is training's value, which counts as `weight` episodes."""
        if isinstance(requirement, Chance):
            return self._chance_room(requirement, costs, trained, weight)
        return self._mean_room(requirement, costs, trained, weight)

    def _chance_room(self, requirement: Chance, costs: np.ndarray, trained: float, weight: float) -> _Room:
        """On the scale of arcsin √p, where the standard error of n episodes is 1 / (2 √n) whatever p is."""
        failures = requirement.values(costs).sum() + weight * trained + _PRIOR_FAILURES
        episodes = len(costs) + weight + _PRIOR_FAILURES / (requirement.target or requirement.bound)
        passing = _passing_share(requirement.bound, self._fixed_episodes, self._each_confidence)
        size = math.asin(math.sqrt(passing)) - math.asin(math.sqrt(failures / episodes))
        return _Room(size, 0.5 / math.sqrt(episodes), 0.5 / math.sqrt(self._fixed_episodes))

    def _mean_room(self, requirement: Requirement, costs: np.ndarray, trained: float, weight: float) -> _Room:
        values = costs
        if isinstance(requirement, CVaR):
            start = tail_start(costs, requirement.tail)
            values = start + excess(costs, start, requirement.tail)
        # A mean's training value is no better evidence than the validation's own episodes.
        weight = min(weight, len(values) / 2)
        mean = (values.sum() + weight * trained) / (len(values) + weight)
        # One more episode, a bound away from the rest: a few equal costs do not show that all are equal.
        spread = math.sqrt(values.var() + requirement.bound**2 / len(values))
        size = self._passing_mean(requirement, costs) - mean
        return _Room(size, spread / math.sqrt(len(values)), spread / math.sqrt(self._fixed_episodes))

    def _passing_mean(self, requirement: Requirement, costs: np.ndarray) -> float:
        """The bound, less the test's margin on costs like these. If it cannot be `met`, it should at least hold."""
        assert isinstance(requirement, MeanCost)
        limits = requirement.cost_range
        if limits is None:
            return requirement.bound
        least_margin = self._margin(requirement, np.array(limits[:1]), limits)
        if least_margin > _GREATEST_MARGIN * requirement.bound:
            return requirement.bound
        return requirement.bound - self._margin(requirement, costs, limits)

    def _margin(self, requirement: MeanCost, costs: np.ndarray, limits: Range) -> float:
        """How far the certificate's upper bound would lie above its estimate."""
        values = np.resize(requirement.values(costs), self._fixed_episodes)
        if isinstance(requirement, CVaR):
            # Its lower bound, which `judge` would add, takes a second.
            upper = cvar_upper_bound(values, requirement.tail, self._each_confidence, limits)
        else:
            upper = requirement.judge(values, self._each_confidence).upper
        return upper - requirement.against_target(values).estimate

    def _return_room(self, min_return: MinReturn, returns: np.ndarray) -> _Room:
        passing = min_return.bound
        if not min_return.needs_range:
            found = min_return.judge(np.resize(returns, self._fixed_episodes), self._each_confidence, sequential=False)
            passing += found.estimate - found.lower
        spread = returns.std()
        size = returns.mean() - passing
        return _Room(size, spread / math.sqrt(len(returns)), spread / math.sqrt(self._fixed_episodes))


def _log_chances(room: _Room, errors: float) -> np.ndarray:
    return np.array([room.log_chance(), room.log_chance_if(-errors), room.log_chance_if(errors)])


def _from_training(requirement: Requirement, training: TrainingValues | None, index: int) -> tuple[float, float]:
    """Returns training's value for a requirement, and the number of validation episodes that it counts as."""
    if training is None:
        return 0.0, 0.0
    value = min(training.values[index], _TRAINING_CEILING * requirement.bound)
    return value, min(training.episodes, _TRAINING_EPISODES / requirement.rarity)


@cache
def _passing_share(bound: float, episodes: int, confidence: float) -> float:
    """The share of failures that parts `met` from the other verdicts, with a continuity correction."""
    counts = range(episodes + 1)
    passing_counts = bisect_right(counts, bound, key=lambda failures: upper_bound(failures, episodes, confidence))
    return max(passing_counts - 0.5, 0.5) / episodes
