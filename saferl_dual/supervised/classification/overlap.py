"""Whether test rows repeat the training rows, on which a requirement holds by construction."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from saferl_dual.supervised.freshness import TrainingRows

_FEWEST_ROWS = 20
_SAMPLED_ROWS = 200
# A rounded copy of a row is far nearer to it than its neighbours are.
_NEARER_BY = 10
# Rows within this distance are duplicates: the distance is the search's own rounding error.
_DUPLICATES_WITHIN = 1e-3


def overlap(train: Any, test: Any) -> str | None:
    """Return the evidence that test rows are training rows, or None. It finds rounded copies too."""
    sign = TrainingRows.of(train).sign_of_reuse(test)
    if sign is None and _lie_too_near(train, test):
        return "most differ from one only as by rounding"
    return sign


def _lie_too_near(train: Any, test: Any) -> bool:
    if test.shape[0] < _FEWEST_ROWS:
        return False
    index = NearestNeighbors(algorithm="brute").fit(train)
    generator = np.random.default_rng(0)

    def distances_to_nearest_two(rows: Any) -> np.ndarray:
        sample = generator.permutation(rows.shape[0])[:_SAMPLED_ROWS]
        distances, _ = index.kneighbors(rows[sample], 2)
        return distances

    # A training row's nearest is itself. Quartiles, since the median jumps where half of the rows have a duplicate.
    train_distance = np.quantile(distances_to_nearest_two(train)[:, 1], 0.25)
    test_distance = np.quantile(distances_to_nearest_two(test)[:, 0], 0.75)
    return train_distance > _DUPLICATES_WITHIN and test_distance * _NEARER_BY < train_distance
