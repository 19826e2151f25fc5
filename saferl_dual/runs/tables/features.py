"""From a table to features, labels and groups, in a way that can be stored and applied to new rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from saferl_dual.errors import InputError, unknown
from saferl_dual.runs.tables.cells import Column
from saferl_dual.runs.tables.reading import Table, folded
from saferl_dual.supervised.groups import MISSING

MAX_FEATURES = 5000
MAX_CATEGORIES = 200
_MOSTLY = 0.9
_LEAST_ROWS = 2
_OTHERS = "(others)"

Note = Callable[[str], None]


@dataclass(frozen=True)
class Feature:
    """A column of numbers, whose gaps get the `median` and a flag; or one of `categories`, each a 0 or a 1."""

    column: str
    median: float | None = None
    categories: Sequence[str] = ()

    @property
    def width(self) -> int:
        return len(self.categories) if self.median is None else 2

    def encoded(self, column: Column, on_note: Note) -> sparse.csr_array:
        if self.median is None:
            known = {key: k for k, key in enumerate(self.categories)}
            places = np.array([known.get(key, -1) for key in column.keys], np.int32)[column.codes]
            if (seen := places >= 0).mean() < 0.5 and len(places) > 20:
                on_note(f"Most values were not in the training rows, such as {column.where(~seen)}.")
            ends = np.r_[0, seen.cumsum()].astype(np.int32)
            return sparse.csr_array((np.ones(seen.sum()), places[seen], ends), (len(places), self.width))
        gaps = np.isnan(numbers := column.numbers)
        if (words := gaps & ~column.is_empty).any():
            if words.mean() > 2 * (1 - _MOSTLY):
                raise InputError(f"A number is needed, not {column.where(words)}. Mend it, or leave the cell empty.")
            on_note(f"{words.sum():,} cell(s) with no number count as empty, such as {column.where(words)}.")
        return sparse.csr_array(np.c_[np.where(gaps, self.median, numbers), gaps])


def choose_features(table: Table, left_out: Sequence[str], rows: np.ndarray, on_note: Note) -> list[Feature]:
    """Learned from these rows alone. A column with no name is taken for row numbers."""
    skipped, features = {table.index(name) for name in left_out}, []
    for name in (name for k, name in enumerate(table.names) if name and k not in skipped):
        column = Column.of(table, name)
        numbers = column.numbers[rows][~column.is_empty[rows]]
        if len(numbers) and np.isfinite(numbers).mean() >= _MOSTLY:
            features.append(Feature(name, float(np.nanmedian(numbers))))
            continue
        counts = _counts(column, rows)
        common = sorted((key for key in counts if counts[key] >= _LEAST_ROWS), key=lambda key: (-counts[key], key))[
            :MAX_CATEGORIES
        ]
        if len(counts) > MAX_CATEGORIES and sum(counts[key] for key in common) < len(rows) / 2:
            on_note(f"The column {name!r} is left out: its {len(counts):,} values are too many to be categories.")
        elif common:
            features.append(Feature(name, categories=common))
    if not 0 < (width := sum(each.width for each in features)) <= MAX_FEATURES:
        advice = "Drop some columns." if width else "It needs a column to learn from, beside the label."
        raise InputError(f"{table.path} gives {width:,} features, and from 1 to {MAX_FEATURES:,} are needed. {advice}")
    return features


def encode(table: Table, features: Sequence[Feature], on_note: Note) -> sparse.csr_array:
    return sparse.hstack([each.encoded(Column.of(table, each.column), on_note) for each in features], "csr")


def _counts(column: Column, rows: np.ndarray) -> Counter[str]:
    counts = Counter[str]()
    for key, count in zip(
        column.keys, np.bincount(column.codes[rows], minlength=len(column.cells)).tolist(), strict=True
    ):
        counts[key] += count
    return +counts


def _spellings(column: Column) -> dict[str, str]:
    """For each key, how it is most often written."""
    return {
        column.keys[k]: " ".join(column.cells[k].split()) for k in np.argsort(np.bincount(column.codes), kind="stable")
    }


def choose_classes(column: Column, positive: str | None) -> dict[str, str]:
    """Each key's spelling, the positive class second: by default the larger number, or the later word."""
    spellings = _spellings(column)
    counts = _counts(column, np.flatnonzero(~column.is_empty))
    if len(counts) != 2:
        found = {0: "no value", 1: "only one class"}.get(len(counts), f"{len(counts):,} classes")
        examples = ", ".join(repr(spellings[key]) for key, _ in counts.most_common(6))
        raise InputError(f"The label {column.name!r} in {column.table.path} has {found} ({examples}), and needs two.")
    sizes = {
        key: np.nan_to_num(column.numbers[(np.array(column.keys) == key)[column.codes].argmax()]) for key in counts
    }
    keys = sorted(counts, key=lambda key: (sizes[key], key))
    if positive is not None:
        if not (named := [key for key in keys if folded(positive) in (key, folded(spellings[key]))]):
            raise unknown("class", positive, [spellings[key] for key in keys])
        keys.sort(key=named.__contains__)
    return {key: spellings[key] for key in keys}


def labels_of(column: Column, classes: dict[str, str], on_note: Note) -> np.ndarray:
    """0 or 1, and −1 for a row with no label."""
    known = {key: k for k, key in enumerate(classes)}
    labels = np.array([known.get(key, -1) for key in column.keys])[column.codes]
    if (strange := (labels < 0) & ~column.is_empty).any():
        raise InputError(
            f"The classes are {' and '.join(map(repr, classes.values()))}, but there is {column.where(strange)}."
        )
    if (labels < 0).all():
        raise InputError(f"No row of {column.table.path} has a label in the column {column.name!r}.")
    if (labels < 0).any():
        on_note(f"{(labels < 0).sum():,} row(s) with no label are left out, such as {column.where(labels < 0)}.")
    return labels


def group_names(column: Column, rows: np.ndarray, least_rows: int) -> dict[str, str]:
    """By key. Those with fewer than `least_rows` among these rows are one group."""
    spellings = _spellings(column) | {"": MISSING}
    return {key: spellings[key] if count >= least_rows else _OTHERS for key, count in _counts(column, rows).items()}


def groups_of(column: Column, names: dict[str, str], merges: bool) -> np.ndarray:
    """A value that `names` lacks is a group of its own, unless rare ones are merged."""
    own = _spellings(column) | {"": MISSING}
    return np.array([names.get(key, _OTHERS if merges else own[key]) for key in column.keys], object)[column.codes]
