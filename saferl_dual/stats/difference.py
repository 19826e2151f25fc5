"""Exact bounds on the difference of two probabilities, valid for samples of any size.

Outcomes are ranked by Newcombe's score bound. A pair (p₁, p₂) is rejected if an outcome that ranks as low as the
observed one is too unlikely under it, and the upper bound is the largest p₁ − p₂ that is left (Buehler's construction).
Only pairs inside a wide confidence box are searched, which costs a small share of the error (Berger and Boos).
The ranking affects only how tight the bound is, never whether it holds.
"""

import numpy as np
from scipy.special import gammaln, ndtri
from scipy.stats import binom

from saferl_dual.stats.binomial import lower_bound, upper_bound

# (events, trials)
Count = tuple[int, int]
_GRID_POINTS = 256
# Shares of the allowed error: for each of the box's four sides, and for each of the four tails left out of the sums.
_BOX_SHARE = 0.005
_TAIL_SHARE = 0.0001
_TIE = 1e-12


def difference_bounds(first: Count, second: Count, confidence: float) -> tuple[float, float]:
    """Return the one-sided lower and upper bounds on p₁ − p₂, from two independent samples."""
    if first[1] == 0 or second[1] == 0:
        return -1.0, 1.0
    return -_upper_bound(second, first, confidence), _upper_bound(first, second, confidence)


def _upper_bound(first: Count, second: Count, confidence: float) -> float:
    error = 1 - confidence
    first_grid = _grid(first, _BOX_SHARE * error)
    second_grid = _grid(second, _BOX_SHARE * error)
    first_events, first_chances = _distributions(first[1], first_grid, _TAIL_SHARE * error)
    second_events, second_chances = _distributions(second[1], second_grid, _TAIL_SHARE * error)

    # p_values[i, j] is the chance of an outcome that ranks no higher, under (first_grid[i], second_grid[j]).
    lengths = _ranking_no_higher(first, second, first_events, second_events, confidence)
    cumulative = np.pad(first_chances.cumsum(axis=1), ((0, 0), (1, 0)))
    p_values = cumulative[:, lengths] @ second_chances.T
    level = error * (1 - 4 * _BOX_SHARE - 4 * _TAIL_SHARE)

    # The p-value falls with p₁ and rises with p₂. So one corner of a grid cell has its largest p-value, and the
    # opposite corner has its largest difference: nothing between the grid's points is missed.
    is_possible = p_values[:-1, 1:] > level
    differences = first_grid[1:, None] - second_grid[None, :-1]
    estimate = first[0] / first[1] - second[0] / second[1]
    return float(differences.max(where=is_possible, initial=estimate))


def _grid(count: Count, error: float) -> np.ndarray:
    return np.linspace(lower_bound(*count, 1 - error), upper_bound(*count, 1 - error), _GRID_POINTS)


def _distributions(trials: int, grid: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of events outside the far tails, and their binomial probabilities as [grid, events]."""
    fewest = max(0, int(binom.ppf(tail, trials, grid[0])))
    most = trials - max(0, int(binom.ppf(tail, trials, 1 - grid[-1])))
    events = np.arange(fewest, most + 1)
    # Several times faster than binom.pmf. The floor keeps 0·log 0 at 0.
    log_ways = gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)
    log_event = np.log(np.maximum(grid, 1e-300))
    log_no_event = np.log(np.maximum(1 - grid, 1e-300))
    return events, np.exp(log_ways + np.outer(log_event, events) + np.outer(log_no_event, trials - events))


def _ranking_no_higher(
    first: Count, second: Count, first_events: np.ndarray, second_events: np.ndarray, confidence: float
) -> np.ndarray:
    """For each of `second_events`, count by bisection the `first_events` that rank no higher than the observed pair."""
    z = max(float(ndtri(confidence)), 0.0)

    def rank(events: np.ndarray, other_events: np.ndarray) -> np.ndarray:
        share = events / first[1]
        other_share = other_events / second[1]
        margin = np.hypot(_wilson_margin(share, first[1], z), _wilson_margin(1 - other_share, second[1], z))
        return share - other_share + margin

    observed = rank(np.array(first[0]), np.array(second[0])) + _TIE
    low = np.zeros(len(second_events), int)
    high = np.full(len(second_events), len(first_events))
    for _ in range(len(first_events).bit_length()):
        middle = (low + high + 1) // 2
        is_no_higher = rank(first_events[middle - 1], second_events) <= observed
        low = np.where(is_no_higher, middle, low)
        high = np.where(is_no_higher, high, np.maximum(middle - 1, low))
    return low


def _wilson_margin(share: np.ndarray, trials: int, z: float) -> np.ndarray:
    """Return how far Wilson's upper bound is above the share."""
    weight = z**2 / trials
    spread = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return (share + weight / 2 + spread) / (1 + weight) - share
