"""Equal rows: copies of one person's row, or different people who look alike because the features are coarse.

Where people are equal by chance, there are also rows that differ in just one column. A row with so few such neighbours
that an equal person is unlikely is called distinctive, and its repeats are taken for copies.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

_ENTRIES_AT_ONCE = 2**22
# A row is distinctive if its neighbours predict fewer equal people than this.
_DISTINCTIVE_BELOW = 0.05
# It takes this many distinct rows to tell that the whole table was copied.
_FEWEST_FOR_A_PATTERN = 10


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """Mix the bits of 64-bit integers, one to one. 0 stays 0."""
    for _ in range(3):
        numbers = (numbers ^ (numbers >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    return numbers


def _entry_hashes(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Hash the values in single precision, so that a change of dtype or a trip through a text file changes nothing."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    hashes = _scrambled(single.view(np.uint32) + (columns.astype(np.uint64) << 32))
    return np.where(single == 0, np.uint64(0), hashes)


def fingerprints(X: Any) -> np.ndarray:
    """Return a 64-bit hash of each row of a dense or sparse matrix. Stored models hold these: never change it."""
    parts = []
    size = max(1, _ENTRIES_AT_ONCE // max(1, X.shape[1]))
    for start in range(0, X.shape[0], size):
        rows = sparse.csr_array(X[start : start + size])
        totals = np.pad(_entry_hashes(rows.data, rows.indices).cumsum(), (1, 0))
        parts.append(np.diff(totals[rows.indptr]))
    return np.concatenate(parts)


def _column_hashes(X: Any) -> Iterator[np.ndarray]:
    """Yield each column's part of the fingerprints. Adjacent columns that exclude each other (one-hot) count as one."""
    X = sparse.csc_array(X)
    block = np.zeros(X.shape[0], np.uint64)
    for column in range(X.shape[1]):
        entries = slice(X.indptr[column], X.indptr[column + 1])
        rows = X.indices[entries]
        hashes = _entry_hashes(X.data[entries], np.full(len(rows), column))
        if block[rows[hashes != 0]].any():
            yield block
            block = np.zeros_like(block)
        block[rows] += hashes
    yield block


def _frequencies(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places]


@dataclass(frozen=True)
class DistinctRows:
    """The distinct rows of a matrix. Each field has an entry for each of them, in the order of their `fingerprints`."""

    fingerprints: np.ndarray
    counts: np.ndarray
    is_distinctive: np.ndarray
    has_neighbours: np.ndarray

    @classmethod
    def of(cls, X: Any, prints: np.ndarray) -> "DistinctRows":
        """Find the distinct rows of X, whose fingerprints are `prints`."""
        distinct, first_rows, counts = np.unique(prints, return_index=True, return_counts=True)
        expected_equals = np.zeros(len(distinct))
        has_neighbours = np.zeros(len(distinct), bool)
        for column in _column_hashes(X[first_rows]):
            neighbours = _frequencies(distinct - column) - 1
            if not neighbours.any():
                continue
            # The odds that a row which agrees in all other columns agrees in this one too.
            same_value = _frequencies(column)
            odds = (same_value - 1) / np.maximum(len(distinct) - same_value, 1)
            expected_equals = np.maximum(expected_equals, neighbours * odds)
            has_neighbours |= neighbours > 0
        return cls(distinct, counts, expected_equals < _DISTINCTIVE_BELOW, has_neighbours)

    def people(self) -> np.ndarray:
        """Return how many people each distinct row stands for."""
        copies = 1.0
        if len(self.counts) >= _FEWEST_FOR_A_PATTERN:
            copies = float(np.gcd.reduce(self.counts))
        # If distinctive rows come several times, so do the others.
        if self.is_distinctive.sum() >= _FEWEST_FOR_A_PATTERN:
            copies = max(copies, float(np.median(self.counts[self.is_distinctive])))
        return np.where(self.is_distinctive, 1, np.ceil(self.counts / copies)).astype(int)


def one_row_per_person(X: Any) -> np.ndarray:
    """Return a mask of the rows that are left when copies are dropped."""
    prints = fingerprints(X)
    if len(np.unique(prints)) == len(prints):
        return np.ones(len(prints), bool)
    distinct = DistinctRows.of(X, prints)
    # Among equal rows the choice is random, since the table may be sorted by its label.
    order = np.lexsort([np.random.default_rng(0).random(len(prints)), prints])
    starts = np.cumsum(distinct.counts) - distinct.counts
    is_kept = np.empty(len(prints), bool)
    is_kept[order] = np.arange(len(prints)) < np.repeat(starts + distinct.people(), distinct.counts)
    return is_kept
