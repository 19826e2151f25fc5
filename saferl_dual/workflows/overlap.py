"""Whether test rows are the training rows over again, on which a fairness bound holds by construction."""

from typing import Any

import numpy as np
from scipy.stats import chi2
from sklearn.neighbors import NearestNeighbors

_FEWEST_ROWS, _SAMPLED_ROWS = 20, 200
# A rounded copy of a row is far nearer to it than its neighbours are.
_NEARER_BY = 10
# Rows as near as this are twins, and the rest is the search's own rounding.
_TWINS_WITHIN = 1e-3
# With fewer kinds of row, a stratified split gives equal proportions too.
_FEWEST_KINDS = 20
_BY_CHANCE = 1e-6


def overlap(train_X: Any, train_y: np.ndarray, test_X: Any, test_y: np.ndarray) -> str | None:
    """What shows that they are, if anything does."""
    weights = np.random.default_rng(0).random(train_X.shape[1])
    learned, tested = np.sort(train_X @ weights + train_y), np.sort(test_X @ weights + test_y)
    # New rows repeat a training row about as often as the training rows repeat each other.
    counts = np.unique(learned, return_counts=True)[1]
    by_chance = counts[counts > 1].sum() / len(learned) + 2 * (1 / len(learned) + 1 / len(tested)) ** 0.5
    if (seen := np.isin(tested, learned).mean()) > by_chance or np.array_equal(learned, tested):
        return f"{seen:.0%} of them equal one"
    if _counts_agree_too_well(learned, tested):
        return "each kind of row is as frequent in both, more exactly than chance allows"
    if _lie_too_near(train_X, test_X):
        return "most differ from one only as by rounding"
    return None


def _counts_agree_too_well(learned: np.ndarray, tested: np.ndarray) -> bool:
    """The lower tail of Pearson's test, for features so coarse that every new row equals some training row."""
    kinds, kind = np.unique(np.concatenate([learned, tested]), return_inverse=True)
    counts = np.array([np.bincount(part, minlength=len(kinds)) for part in np.split(kind, [len(learned)])])
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    statistic = ((counts - expected) ** 2 / expected).sum()
    return len(kinds) >= _FEWEST_KINDS and chi2.cdf(statistic, len(kinds) - 1) < _BY_CHANCE


def _lie_too_near(train: Any, test: Any) -> bool:
    if test.shape[0] < _FEWEST_ROWS:
        return False
    index, generator = NearestNeighbors(algorithm="brute").fit(train), np.random.default_rng(0)

    def distances(rows: Any) -> np.ndarray:
        return index.kneighbors(rows[generator.permutation(rows.shape[0])[:_SAMPLED_ROWS]], 2)[0]

    # A training row's nearest is itself. Quartiles, since the median jumps where half of the rows have a twin.
    usual, found = np.quantile(distances(train)[:, 1], 0.25), np.quantile(distances(test)[:, 0], 0.75)
    return usual > _TWINS_WITHIN and found * _NEARER_BY < usual
