"""Confidence bounds on a mean and on a CVaR, valid for any distribution within a known range.

They test by betting (Waudby-Smith and Ramdas, 2024). If the mean of x ≥ 0 is at most m, then a gambler who multiplies
their wealth by 1 + stake·(x/m − 1) for each x expects no gain, and so seldom wins much.

An upper bound needs the greatest possible value, and a lower bound the least. Where that end of the range is infinite,
so is the bound: a rare enough extreme is never seen, and can move the mean by any amount.
"""

import heapq
import math

import numpy as np
from scipy.special import logsumexp

from saferl_dual.stats.verdicts import TestResult

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)
_HALVINGS = 40
_REFINEMENTS = 60


def _default_stakes(count: int) -> np.ndarray:
    return 0.999 * 0.5 ** np.arange(math.log2(count) / 2 + 3)


def betting_bound(
    values: np.ndarray, confidence: float, stakes: np.ndarray | None = None, counts: np.ndarray | None = None
) -> float:
    """Return a lower bound on the mean of values that are never negative, each seen `counts` times or else once.

    The wealth is shared evenly among the stakes. By default they halve from 0.999 down to a size that suits this number
    of values.
    """
    if counts is None:
        values, counts = np.unique(values, return_counts=True)
    if stakes is None:
        stakes = _default_stakes(counts.sum())
    log_wealth_needed = math.log(len(stakes) / (1 - confidence))
    # Bisect between a mean that the bets refute and one that they do not.
    refuted = 0.0
    possible = float(values @ counts / counts.sum())
    if not possible > 0:
        return refuted
    for _ in range(_HALVINGS):
        mean = (refuted + possible) / 2
        log_wealth = np.log1p(stakes[:, None] * (values / mean - 1)) @ counts
        if logsumexp(log_wealth) >= log_wealth_needed:
            refuted = mean
        else:
            possible = mean
    return refuted


def mean_lower_bound(
    values: np.ndarray,
    least: float,
    confidence: float,
    stakes: np.ndarray | None = None,
    counts: np.ndarray | None = None,
) -> float:
    """Bound the mean of values that are never below `least`. The other arguments are those of `betting_bound`."""
    if math.isinf(least):
        return -math.inf
    return least + betting_bound(values - least, confidence, stakes, counts)


def stakes_for_few(count: int, bound: float, confidence: float, limits: Range) -> np.ndarray | None:
    """Return the greatest stake alone, if so few values leave no other a chance to show that mean ≤ bound.

    A mean under 25, in a range of 1,000, then takes 119 values and not 190. The choice never reads the values.
    """
    low, high = limits
    if not low < bound < high < math.inf:
        return None
    stakes = _default_stakes(count)
    most_log_wealth = count * math.log1p(stakes[1] * (bound - low) / (high - bound))
    if most_log_wealth >= math.log(len(stakes) / (1 - confidence)):
        return None
    return stakes[:1]


def judge_mean(
    values: np.ndarray, bound: float, confidence: float, limits: Range | None = None, stakes: np.ndarray | None = None
) -> TestResult:
    """Test mean ≤ bound. That is valid if the values are independent and their number was fixed beforehand.

    :param stakes: those of the upper bound, if not the default ones.
    """
    low, high = limits or UNBOUNDED
    lower = mean_lower_bound(values, low, confidence)
    upper = -mean_lower_bound(-values, -high, confidence, stakes)
    return TestResult(float(values.mean()), lower, upper, bound)


def tail_start(values: np.ndarray, tail: float) -> float:
    """Return the value at risk: no more than the share `tail` of the values is above it."""
    return float(np.quantile(values, 1 - tail, method="inverted_cdf"))


def excess(values: np.ndarray, start: float, tail: float) -> np.ndarray:
    """Return (value − start)⁺ / tail for each value.

    `start` plus their mean is at least the CVaR, and equals it at the value at risk (Rockafellar and Uryasev, 2000).
    """
    return np.maximum(values - start, 0) / tail


def _cvar_lower_bound(values: np.ndarray, tail: float, confidence: float, low: float) -> float:
    """Return the least lower bound over every start of the tail, by branch and bound over intervals of starts.

    Only the bound at the true value at risk has to hold, so trying many starts costs no confidence.
    """

    def span(first: float, last: float) -> tuple[float, float, float]:
        """Return a lower bound for every start from `first` to `last`, followed by those two."""
        return first + betting_bound(excess(values, last, tail), confidence), first, last

    spans = [span(low, float(values.max()))]
    for _ in range(_REFINEMENTS):
        _, first, last = heapq.heappop(spans)
        middle = (first + last) / 2
        heapq.heappush(spans, span(first, middle))
        heapq.heappush(spans, span(middle, last))
    return spans[0][0]


def cvar_upper_bound(values: np.ndarray, tail: float, confidence: float, limits: Range) -> float:
    low, high = limits
    if math.isinf(high):
        return math.inf
    # The tail's start must not depend on the values that it is applied to.
    pilot, rest = np.split(values, [len(values) // 5])
    start = low
    if len(pilot):
        start = tail_start(pilot, tail)
    return start - mean_lower_bound(-excess(rest, start, tail), -(high - start) / tail, confidence)


def judge_cvar(values: np.ndarray, tail: float, bound: float, confidence: float, limits: Range) -> TestResult:
    """Test CVaR ≤ bound, for the worst share `tail` of the values. The lower end of `limits` must be finite."""
    low, high = limits
    start = tail_start(values, tail)
    estimate = start + float(excess(values, start, tail).mean())
    lower = _cvar_lower_bound(values, tail, confidence, low)
    upper = cvar_upper_bound(values, tail, confidence, limits)
    return TestResult(estimate, lower, min(max(upper, estimate), high), bound)
