"""Exact bounds on a probability (Clopper and Pearson, 1934), and planning with them."""

import math
from bisect import bisect_left, bisect_right

from scipy.special import betaincinv

from saferl_dual.stats.verdicts import TestResult


def upper_bound(events: int, trials: int, confidence: float) -> float:
    """Return the p at which `events` or fewer would be seen with probability 1 − confidence."""
    if events == trials:
        return 1.0
    return float(betaincinv(events + 1, trials - events, confidence))


def lower_bound(events: int, trials: int, confidence: float) -> float:
    """Return the p at which `events` or more would be seen with probability 1 − confidence."""
    if events == 0:
        return 0.0
    return float(betaincinv(events, trials - events + 1, 1 - confidence))


def judge_probability(events: int, trials: int, bound: float, confidence: float) -> TestResult:
    """Test P(event) ≤ bound. That is valid if the trials are independent and their number was fixed beforehand."""
    if not 0 <= events <= trials or trials == 0:
        raise ValueError(f"{events} events in {trials} trials is not a possible count.")
    return TestResult(
        estimate=events / trials,
        lower=lower_bound(events, trials, confidence),
        upper=upper_bound(events, trials, confidence),
        bound=bound,
    )


def fewest_trials(bound: float, confidence: float) -> int:
    """Return the least number of trials that meets `bound` if no event occurs."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-bound))


def trials_to_decide(share: float, bound: float, confidence: float, most: int = 10**9) -> int | None:
    """Estimate how many trials give a verdict if this share of them are events. Return None if `most` do not."""

    def decides(trials: int) -> bool:
        # The count is rounded towards the bound.
        if share < bound:
            events = math.ceil(share * trials)
        else:
            events = math.floor(share * trials)
        return judge_probability(events, trials, bound, confidence).verdict != "undecided"

    if not decides(most):
        return None
    return 1 + bisect_left(range(1, most), True, key=decides)


def certifiable_probability(bound: float, trials: int, confidence: float, power: float) -> float:
    """Return the largest true probability for which `trials` trials give "met" with probability `power`."""
    allowed = bisect_right(range(trials + 1), bound, key=lambda events: upper_bound(events, trials, confidence)) - 1
    if allowed < 0:
        raise ValueError(f"{trials} trials cannot meet {bound}; that takes {fewest_trials(bound, confidence)}.")
    return upper_bound(allowed, trials, 1 - power)
