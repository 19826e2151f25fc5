"""Bounds on a chance or a bounded mean that stay valid whenever the sampling stops.

They test by betting, as `means` does, with stakes that are fixed beforehand. If the hypothesis is true the wealth is a
supermartingale, so by Ville's inequality it ever reaches 1/α with a probability of α at most. For a chance this is a
mixture of likelihood ratios.
"""

import math

import numpy as np
from scipy.special import logsumexp

from saferl_dual.stats.means import Range, betting_bound
from saferl_dual.stats.verdicts import TestResult

# A stake s on "under the bound" is the best one where the true chance is 1 − s times the bound.
_UNDER = np.array([0.99, 0.85, 0.7, 0.55, 0.4, 0.25, 0.12])
_LEAST_ROOM = 1e-12


class SequentialTest:
    """Of "the mean is at most `bound`", for independent values within the `limits`, in an order fixed beforehand."""

    def __init__(self, bound: float, limits: Range, confidence: float) -> None:
        self.bound, self.limits, self.confidence = bound, limits, confidence
        share = max((bound - limits[0]) / (limits[1] - limits[0]), 1e-6)
        # A small chance that is a little over its bound calls for a stake as small.
        self._over = 0.999 * 0.5 ** np.arange(max(math.log2(8 / share), 1))
        self._log_wealth = [np.zeros(len(_UNDER)), np.zeros(len(self._over))]

    def extend(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take in further values. Returns after which of them the bound is met, and after which it is not."""
        (low, high), wins = self.limits, []
        sides = (high - values, high - self.bound, _UNDER), (values - low, self.bound - low, self._over)
        for side, (distances, room, stakes) in enumerate(sides):
            gains = np.log1p(stakes * (distances[:, None] / max(room, _LEAST_ROOM) - 1))
            log_wealth = self._log_wealth[side] + gains.cumsum(0)
            self._log_wealth[side] = log_wealth[-1]
            wins.append(logsumexp(log_wealth, 1) >= math.log(len(stakes) / (1 - self.confidence)))
        return wins[0], wins[1]

    def judge(self, values: np.ndarray, counts: np.ndarray | None = None) -> TestResult:
        """On all the values so far, each seen `counts` times or else once."""
        low, high = self.limits
        lower = low + betting_bound(values - low, self.confidence, self._over, counts)
        upper = high - betting_bound(high - values, self.confidence, _UNDER, counts)
        return TestResult(float(np.average(values, weights=counts)), lower, upper, self.bound)
