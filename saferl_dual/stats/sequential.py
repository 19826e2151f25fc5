"""Bounds on a chance or a bounded mean that stay valid whenever the sampling stops.

They test by betting, as `means` does, with stakes that are fixed beforehand. If the hypothesis is true the wealth is a
supermartingale, so by Ville's inequality it ever reaches 1/α with a probability of α at most. For a chance this is a
mixture of likelihood ratios.
"""

import math

import numpy as np
from scipy.special import logsumexp

from saferl_dual.stats.means import Range, mean_lower_bound
from saferl_dual.stats.verdicts import TestResult

# A stake s on "under the bound" is the best one where the true chance is 1 − s times the bound.
_UNDER = np.array([0.99, 0.85, 0.7, 0.55, 0.4, 0.25, 0.12])
_LEAST_ROOM = 1e-12
# Where the range has no end, the stakes are those for a bound at this share of it.
_UNBOUNDED_SHARE = 0.01


class _Gambler:
    """Bets that distances from one end of the range are greater, on average, than the bound's distance `room`."""

    def __init__(self, room: float, stakes: np.ndarray, confidence: float) -> None:
        self._room = max(room, _LEAST_ROOM)
        self._stakes = stakes
        self._log_wealth = np.zeros(len(stakes))
        self._needed = math.log(len(stakes) / (1 - confidence))

    def extend(self, distances: np.ndarray) -> np.ndarray:
        """Bet on each distance in turn, and mark those after which the gambler has won. An infinite end has no bet."""
        if math.isinf(self._room):
            return np.zeros(len(distances), bool)
        gains = np.log1p(self._stakes * (distances[:, None] / self._room - 1))
        log_wealth = self._log_wealth + gains.cumsum(0)
        self._log_wealth = log_wealth[-1]
        return logsumexp(log_wealth, 1) >= self._needed


def _stakes_down_to(share: float) -> np.ndarray:
    """Return stakes that halve down to about `share`: a bound at that share of the range needs so small a stake."""
    return 0.999 * 0.5 ** np.arange(max(math.log2(8 / max(share, 1e-6)), 1))


class SequentialTest:
    """A test of mean ≤ `bound`, for independent values within the `limits`, in an order fixed beforehand.

    An end of `limits` may be infinite. The test then gives no bound on that side.
    """

    def __init__(self, bound: float, limits: Range, confidence: float) -> None:
        self.bound = bound
        self.limits = limits
        self.confidence = confidence
        low, high = limits
        share = _UNBOUNDED_SHARE
        if math.isfinite(high - low):
            share = (bound - low) / (high - low)
        self._over = _stakes_down_to(share)
        self._for_met = _Gambler(high - bound, _UNDER, confidence)
        self._for_not_met = _Gambler(bound - low, self._over, confidence)

    def extend(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add values, and return two masks: the values after which the verdict is "met", and "not met"."""
        low, high = self.limits
        return self._for_met.extend(high - values), self._for_not_met.extend(values - low)

    def judge(self, values: np.ndarray, counts: np.ndarray | None = None) -> TestResult:
        """Return the result on all the values so far, each seen `counts` times or else once."""
        low, high = self.limits
        lower = mean_lower_bound(values, low, self.confidence, self._over, counts)
        upper = -mean_lower_bound(-values, -high, self.confidence, _UNDER, counts)
        return TestResult(float(np.average(values, weights=counts)), lower, upper, self.bound)
