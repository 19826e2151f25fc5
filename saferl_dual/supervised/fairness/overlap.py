"""Whether test rows are the training rows over again, on which a fairness bound holds by construction."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from saferl_dual.supervised.freshness import TrainingRows

_FEWEST_ROWS = 20
_SAMPLED_ROWS = 200
# A rounded copy of a row is far nearer to it than its neighbours are.
_NEARER_BY = 10
# Rows as near as this are twins, and the rest is the search's own rounding.
_TWINS_WITHIN = 1e-3


def overlap(train: Any, test: Any) -> str | None:
    """What shows that they are, if anything does. With both matrices at hand, rounded copies are found too."""
    sign = TrainingRows.of(train).sign_of_reuse(test)
    if sign is None and _lie_too_near(train, test):
        return "most differ from one only as by rounding"
    return sign


def _lie_too_near(train: Any, test: Any) -> bool:
    if test.shape[0] < _FEWEST_ROWS:
        return False
    index, generator = NearestNeighbors(algorithm="brute").fit(train), np.random.default_rng(0)

    def distances(rows: Any) -> np.ndarray:
        return index.kneighbors(rows[generator.permutation(rows.shape[0])[:_SAMPLED_ROWS]], 2)[0]

    # A training row's nearest is itself. Quartiles, since the median jumps where half of the rows have a twin.
    usual, found = np.quantile(distances(train)[:, 1], 0.25), np.quantile(distances(test)[:, 0], 0.75)
    return usual > _TWINS_WITHIN and found * _NEARER_BY < usual
