"""Bounds on a mean and on a CVaR: valid if the values' range is known, and otherwise approximate.

The valid ones test by betting (Waudby-Smith and Ramdas, 2024). If the mean of x ≥ 0 is at most m, then a gambler who
multiplies their wealth by 1 + stake·(x/m − 1) for each x expects no gain, and so seldom wins much.
"""

import heapq
import math

import numpy as np
from scipy.special import logsumexp, stdtrit

from saferl_dual.stats.verdicts import AtLeast, TestResult

Range = tuple[float, float]
FEWEST_FOR_NORMALITY = 30
_MIXTURE_COUNT = 30
_HALVINGS = 40
_REFINEMENTS = 60


def betting_bound(
    values: np.ndarray, confidence: float, stakes: np.ndarray | None = None, counts: np.ndarray | None = None
) -> float:
    """A lower bound on the mean of values that are never negative, each seen `counts` times or else once.

    The wealth is shared evenly among the stakes, by default a ladder that suits this number of values.
    """
    distinct, counts = np.unique(values, return_counts=True) if counts is None else (values, counts)
    stakes = (0.999 * 0.5 ** np.arange(math.log2(counts.sum()) / 2 + 3) if stakes is None else stakes)[:, None]
    needed = math.log(len(stakes) / (1 - confidence))
    refuted, possible = 0.0, float(distinct @ counts / counts.sum())
    for _ in range(_HALVINGS if possible > 0 else 0):
        mean = (refuted + possible) / 2
        wins = logsumexp(np.log1p(stakes * (distinct / mean - 1)) @ counts) >= needed
        refuted, possible = (mean, possible) if wins else (refuted, mean)
    return refuted


def _normal_margin(values: np.ndarray, confidence: float) -> float:
    if len(values) < 2:
        raise ValueError("Without a range, a bound takes at least 2 values.")
    return float(stdtrit(len(values) - 1, confidence) * values.std(ddof=1) / math.sqrt(len(values)))


def judge_mean(values: np.ndarray, bound: float, confidence: float, limits: Range | None) -> TestResult:
    """The values are independent, and their number was fixed beforehand."""
    mean = float(values.mean())
    if limits is None:
        margin = _normal_margin(values, confidence)
        return TestResult(mean, mean - margin, mean + margin, bound, approximate=True)
    low, high = limits
    return TestResult(
        mean, low + betting_bound(values - low, confidence), high - betting_bound(high - values, confidence), bound
    )


def tail_start(values: np.ndarray, tail: float) -> float:
    """The value at risk: no more than the share `tail` of the values is above it."""
    return float(np.quantile(values, 1 - tail, method="inverted_cdf"))


def _excess(values: np.ndarray, start: float, tail: float) -> np.ndarray:
    """start + the mean of this is at least the CVaR, and equal at the value at risk (Rockafellar and Uryasev, 2000)."""
    return np.maximum(values - start, 0) / tail


def _cvar_lower_bound(values: np.ndarray, tail: float, confidence: float, low: float) -> float:
    """The least lower bound over every start. Only that of the true value at risk need hold, so looks are free."""

    def span(first: float, last: float) -> tuple[float, float, float]:
        return first + betting_bound(_excess(values, last, tail), confidence), first, last

    spans = [span(low, float(values.max()))]
    for _ in range(_REFINEMENTS):
        _, first, last = spans[0]
        heapq.heapreplace(spans, span(first, (first + last) / 2))
        heapq.heappush(spans, span((first + last) / 2, last))
    return spans[0][0]


def judge_cvar(values: np.ndarray, tail: float, bound: float, confidence: float, limits: Range | None) -> TestResult:
    """For the mean of the worst share `tail` of the values."""
    start = tail_start(values, tail)
    estimate = start + float(_excess(values, start, tail).mean())
    if limits is None:
        margin = _normal_margin(_excess(values, start, tail), confidence)
        return TestResult(estimate, estimate - margin, estimate + margin, bound, approximate=True)
    low, high = limits
    # The upper bound's start must not depend on the values that it is applied to.
    pilot, rest = np.split(values, [len(values) // 5])
    start = tail_start(pilot, tail) if len(pilot) else low
    upper = start + judge_mean(_excess(rest, start, tail), bound, confidence, (0, (high - start) / tail)).upper
    return TestResult(
        estimate, _cvar_lower_bound(values, tail, confidence, low), min(max(upper, estimate), high), bound
    )


def judge_least_mean(values: np.ndarray, least: float, confidence: float, anytime: bool) -> AtLeast:
    """For values of no known range, and so approximate. `anytime` bounds hold wherever the sampling has stopped."""
    mean, count = float(values.mean()), len(values)
    if count < FEWEST_FOR_NORMALITY:
        return AtLeast(mean, -math.inf, math.inf, least, approximate=True)
    margin = float(anytime_margins(values, confidence)[-1]) if anytime else _normal_margin(values, confidence)
    return AtLeast(mean, mean - margin, mean + margin, least, approximate=True)


def anytime_margins(values: np.ndarray, confidence: float) -> np.ndarray:
    """For the mean of the first 1, 2, ... values: a normal mixture's one-sided bound, tightest at a few hundred."""
    count, centred = np.arange(1, len(values) + 1), values - values[0]
    variance = ((centred**2).cumsum() - centred.cumsum() ** 2 / count).clip(0) / (count - 1).clip(1)
    spread = count + _MIXTURE_COUNT
    squares = 2 * variance * spread * np.log1p(np.sqrt(spread / _MIXTURE_COUNT) / (2 * (1 - confidence)))
    return np.where(count < FEWEST_FOR_NORMALITY, np.inf, np.sqrt(squares) / count)
