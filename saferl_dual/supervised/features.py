"""From a table to features, labels and groups, in a way that can be stored and applied to new rows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from saferl_dual.errors import InputError, unknown
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import Table, folded
from saferl_dual.supervised.fairness.groups import MISSING

MAX_FEATURES = 5000
MAX_CATEGORIES = 200
_MOST_NEW_WORDS = 0.2
# Numbers are cut off this many times the width of their middle 98% beyond it.
_FAR = 10
_LEAST_ROWS = 2
_OTHERS = "(others)"
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]\d+)?")

Note = Callable[[str], None]


@dataclass(frozen=True)
class Feature:
    """A column of numbers, whose gaps get the `median` and a flag; or one of `categories`, each a 0 or a 1.

    Numbers are held within their `limits`, and their `categories` are the words that stood for gaps in training.
    """

    column: str
    median: float | None = None
    categories: Sequence[str] = ()
    limits: Sequence[float] | None = None

    @property
    def width(self) -> int:
        return len(self.categories) if self.median is None else 2

    def encoded(self, column: Column, on_note: Note) -> sparse.csr_array:
        return self._categories(column, on_note) if self.median is None else self._numbers(column, self.median, on_note)

    def _categories(self, column: Column, on_note: Note) -> sparse.csr_array:
        known = {key: k for k, key in enumerate(self.categories)}
        # A stored classifier may know as text, such as "r$5", what is now read as a number.
        pairs = zip(column.keys, column.folded_cells, strict=True)
        places = np.array([known.get(key, known.get(text, -1)) for key, text in pairs], np.int32)[column.codes]
        if not (seen := places >= 0).all():
            on_note(
                f"{(~seen).sum():,} cell(s) have a value too rare in training to count, such as {column.where(~seen)}."
            )
        ends = np.r_[0, seen.cumsum()].astype(np.int32)
        return sparse.csr_array((np.ones(seen.sum()), places[seen], ends), (len(places), self.width))

    def _numbers(self, column: Column, median: float, on_note: Note) -> sparse.csr_array:
        gaps = np.isnan(numbers := column.numbers)
        if (words := gaps & ~column.is_empty).any():
            new = words & ~np.isin(column.keys, self.categories)[column.codes]
            if new.mean() > _MOST_NEW_WORDS:
                raise InputError(f"A number is needed, not {column.where(new)}. Mend it, or leave the cell empty.")
            on_note(f"{words.sum():,} cell(s) with no number count as empty, such as {column.where(words)}.")
        held = numbers.clip(min(self.limits), max(self.limits)) if self.limits else numbers
        if (far := ~gaps & (held != numbers)).any():
            on_note(f"{far.sum():,} number(s) far from all the others are brought nearer, such as {column.where(far)}.")
        return sparse.csr_array(np.c_[np.where(gaps, median, held), gaps])


def _numeric(column: Column, rows: np.ndarray) -> Feature:
    """One slip of the finger would otherwise set the column's scale, and drown it."""
    gaps = np.isnan(numbers := column.numbers[rows])
    if gaps.all():
        return Feature(column.name, 0.0)
    low, high = np.quantile(numbers[~gaps], 0.01, method="higher"), np.quantile(numbers[~gaps], 0.99, method="lower")
    limits = [float(low - _FAR * (high - low)), float(high + _FAR * (high - low))] if high > low else None
    words = Counter(column.keys[code] for code in column.codes[rows[gaps & ~column.is_empty[rows]]])
    return Feature(column.name, float(np.median(numbers[~gaps])), [key for key, _ in words.most_common(10)], limits)


def choose_features(table: Table, left_out: Sequence[str], rows: np.ndarray, on_note: Note) -> list[Feature]:
    """Learned from these rows alone. A column with no name is taken for row numbers."""
    skipped, features = {table.index(name) for name in left_out}, []
    for name in (name for k, name in enumerate(table.names) if name and k not in skipped):
        column = Column.of(table, name)
        if column.is_numeric:
            features.append(_numeric(column, rows))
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


def as_numbers(table: Table, left_out: Sequence[str], as_text: Sequence[str] = ()) -> np.ndarray:
    """The named columns as a matrix in which cells that mean the same are equal, for finding equal rows.

    Text that differs in every row is a row's serial number, and is left out too. The columns `as_text` are not read
    as numbers.
    """
    unread = {table.index(name) for name in as_text}
    skipped = {table.index(name) for name in left_out}
    columns = []
    for index, name in enumerate(table.names):
        if not name or index in skipped:
            continue
        column = Column.of(table, name)
        if len(column.cells) == len(table) and not column.is_numeric:
            continue
        keys = np.array(column.folded_cells if index in unread else column.keys, object)
        codes = np.unique(keys, return_inverse=True)[1] + 1
        # 0 stays 0, by which one-hot columns are known.
        codes[keys == "0"] = 0
        columns.append(codes[column.codes].astype(np.float32))
    return np.column_stack(columns or [np.zeros(len(table))])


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
    keys = sorted(counts, key=lambda key: (float(key) if _PLAIN_NUMBER.fullmatch(key) else key == "+", key))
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
    column.check_codes_differ()
    spellings = _spellings(column) | {"": MISSING}
    return {key: spellings[key] if count >= least_rows else _OTHERS for key, count in _counts(column, rows).items()}


def groups_of(column: Column, names: dict[str, str], merges: bool) -> np.ndarray:
    """A value that `names` lacks is a group of its own, unless rare ones are merged."""
    own = _spellings(column) | {"": MISSING}
    return np.array([names.get(key, _OTHERS if merges else own[key]) for key in column.keys], object)[column.codes]
