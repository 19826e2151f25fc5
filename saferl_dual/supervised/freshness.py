"""Whether test rows are new, or are training rows, on which a requirement holds by construction.

With coarse features new rows equal training rows too, so each sign is weighed against what chance would give.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import chi2, hypergeom

from saferl_dual.supervised.repeats import DistinctRows, fingerprints

_MATCHES_BY_CHANCE = 1e-4
_AGREEMENT_BY_CHANCE = 1e-6
# With fewer distinct rows, a stratified split gives equal proportions too.
_FEWEST_DISTINCT = 20
_FEWEST_IN_ORDER = 50


def sign_of_reuse(trained: np.ndarray, tested: np.ndarray) -> str | None:
    """Return the evidence that two sets of rows overlap, or None. The arguments are their fingerprints."""
    matches = int(np.isin(tested, trained).sum())
    if not matches:
        return None
    if np.array_equal(np.sort(trained), np.sort(tested)) or _match_too_often(trained, matches, len(tested)):
        return _matches_in_words(matches, len(tested))
    if _counts_agree_too_well(trained, tested):
        return "each kind of row is as frequent in both, more exactly than chance allows"
    if _come_in_the_same_order(trained, tested):
        return "they come in the order of the training rows"
    return None


@dataclass(frozen=True)
class TrainingRows:
    """A model's record of its training rows, which has their hashes and none of their values.

    `distinctive` marks the rows that no other person is likely to have, and `unmistakable` those that cannot come
    again by chance at all.
    """

    fingerprints: np.ndarray
    distinctive: np.ndarray
    unmistakable: np.ndarray

    @classmethod
    def of(cls, X: Any) -> "TrainingRows":
        prints = fingerprints(X)
        distinct = DistinctRows.of(X, prints)
        usual_count = np.median(distinct.counts)
        # Where some training rows come twice, a new sample has twins of others. An audit leaves those out.
        has_twins = (distinct.counts == 2 * usual_count).any()
        is_precise = len(distinct.counts) >= _FEWEST_DISTINCT and not distinct.has_neighbours.any() and not has_twins
        # One very frequent row, such as all zeros, can be many people's even among precise measurements.
        is_unmistakable = (distinct.counts <= usual_count) & is_precise
        places = np.searchsorted(distinct.fingerprints, prints)
        return cls(prints, distinct.is_distinctive[places], is_unmistakable[places])

    def sign_of_reuse(self, X: Any) -> str | None:
        tested = fingerprints(X)
        if np.isin(tested, self.fingerprints[self.unmistakable]).any():
            return _matches_in_words(int(np.isin(tested, self.fingerprints).sum()), len(tested))
        return sign_of_reuse(self.fingerprints, tested)

    def may_include(self, X: Any) -> np.ndarray:
        """Return a mask of the rows of X that equal a distinctive training row."""
        return np.isin(fingerprints(X), self.fingerprints[self.distinctive])


def _matches_in_words(matches: int, rows: int) -> str:
    return f"{matches:,} of {rows:,} equal a training row"


def _match_too_often(trained: np.ndarray, matches: int, rows: int) -> bool:
    """Return whether test rows equal training rows more often than those equal each other, by Fisher's exact test.

    Equal rows come in pairs, so all counts are halved.
    """
    counts = np.unique(trained, return_counts=True)[1]
    repeated = int(counts[counts > 1].sum()) // 2
    half_rows = (rows + 1) // 2
    population = (len(trained) + 1) // 2 + half_rows
    chance = hypergeom.sf(matches // 2 - 1, population, repeated + matches // 2, half_rows)
    return bool(chance < _MATCHES_BY_CHANCE)


def _counts_agree_too_well(trained: np.ndarray, tested: np.ndarray) -> bool:
    """Test the lower tail of Pearson's χ², for features so coarse that every new row equals some training row."""
    distinct, places = np.unique(np.concatenate([trained, tested]), return_inverse=True)
    counts = np.array([np.bincount(part, minlength=len(distinct)) for part in np.split(places, [len(trained)])])
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    statistic = ((counts - expected) ** 2 / expected).sum()
    return len(distinct) >= _FEWEST_DISTINCT and chi2.cdf(statistic, len(distinct) - 1) < _AGREEMENT_BY_CHANCE


def _come_in_the_same_order(trained: np.ndarray, tested: np.ndarray) -> bool:
    """Return whether the test rows contain a slice of the training rows, or are a subsequence of them.

    Sorted or very coarse rows do so by chance. The control is to swap adjacent test rows: a chance match survives it.
    """
    even = len(tested) // 2 * 2
    if even < _FEWEST_IN_ORDER:
        return False
    swapped = tested[:even].reshape(-1, 2)[:, ::-1].ravel()
    if _found_in_order(trained, tested) == len(tested) and _found_in_order(trained, swapped) < 0.75 * even:
        return True
    return _shared_runs(trained, tested) > 0 and _shared_runs(trained, swapped) == 0


def _found_in_order(trained: np.ndarray, tested: np.ndarray) -> int:
    """Return the length of the longest prefix of `tested` that is a subsequence of `trained`."""
    remaining = iter(trained.tolist())
    for found, row in enumerate(tested.tolist()):
        if row not in remaining:
            return found
    return len(tested)


def _shared_runs(trained: np.ndarray, tested: np.ndarray) -> int:
    """Return how many runs of consecutive test rows are also runs of training rows."""
    return int(np.isin(_run_hashes(tested), _run_hashes(trained)).sum())


def _run_hashes(prints: np.ndarray) -> np.ndarray:
    """Return a hash of each run of rows. Runs that mostly repeat one row are left out, since they match by chance."""
    starts = max(0, len(prints) - _FEWEST_IN_ORDER + 1)
    hashes = np.zeros(starts, np.uint64)
    changes = np.zeros(starts, int)
    for offset in range(1, _FEWEST_IN_ORDER):
        rows = prints[offset : offset + starts]
        hashes = hashes * np.uint64(1_000_003) + rows
        changes += rows != prints[offset - 1 : offset - 1 + starts]
    return hashes[2 * changes > _FEWEST_IN_ORDER]
