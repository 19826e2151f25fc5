"""Confidence bounds on the gap between a group's rate and the overall rate."""

from saferl_dual.stats.binomial import lower_bound, upper_bound
from saferl_dual.stats.difference import Count, difference_bounds

# The part of a gap's error probability that is spent on estimating the group's share of the population.
_ERROR_FOR_SHARE = 0.05


def _rest_share_bounds(rows: int, rest_rows: int, confidence: float) -> tuple[float, float]:
    """Return bounds on the share of the population that is outside a group."""
    share_confidence = 1 - _ERROR_FOR_SHARE * (1 - confidence)
    all_rows = rows + rest_rows
    return lower_bound(rest_rows, all_rows, share_confidence), upper_bound(rest_rows, all_rows, share_confidence)


def gap_bounds(group: Count, rest: Count, confidence: float) -> tuple[float, float]:
    """Return one-sided bounds on |a group's rate − the overall rate|, from its counts and those of the other rows.

    That gap is |its rate − the rest's rate| times the rest's share of the population. Both are estimated.
    """
    least_share, most_share = _rest_share_bounds(group[1], rest[1], confidence)
    low, high = difference_bounds(group, rest, 1 - (1 - _ERROR_FOR_SHARE) * (1 - confidence))
    return least_share * max(low, -high, 0.0), most_share * max(high, -low)


def planned_gap_test(rate: float, rows: int, rest_rows: int, confidence: float) -> tuple[float, float]:
    """Return (scale, margin): on so many rows, a gap is "met" if its estimate is within scale · bound − margin.

    The margin is the upper bound when the rates are equal. The scale allows for the uncertain size of the group.
    """
    scale = rest_rows / (rows + rest_rows) / _rest_share_bounds(rows, rest_rows, confidence)[1]
    _, upper = gap_bounds((round(rate * rows), rows), (round(rate * rest_rows), rest_rows), confidence)
    return scale, scale * upper
