"""The encoding of a table's columns as features, which can be stored and applied to new rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from saferl_dual.errors import InputError
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import Table

MAX_FEATURES = 5000
MAX_CATEGORIES = 200
# A numeric column is refused if more than this share of its cells are words that training did not see.
_MAX_SHARE_OF_NEW_WORDS = 0.2
# Numbers are clipped at this many times the width of their middle 98%, on either side of it.
_OUTLIER_WIDTHS = 10
_LEAST_ROWS_OF_A_CATEGORY = 2
_MOST_KEPT_CELLS = 100_000

Note = Callable[[str], None]


class Columns:
    """A table's columns by name. Each is parsed once, unless its distinct cells would fill the memory."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._kept: dict[int, Column] = {}

    def __getitem__(self, name: str) -> Column:
        index = self.table.index(name)
        if index in self._kept:
            return self._kept[index]
        column = Column.of(self.table, name)
        if column.plain_numbers is not None or len(column.cells) <= _MOST_KEPT_CELLS:
            self._kept[index] = column
        return column


@dataclass(frozen=True)
class Feature:
    """The encoding of one column. It is numeric if it has a `median`, and otherwise one-hot over its `categories`.

    A numeric column becomes two: the number, clipped to its `limits` or imputed with the median, and a flag for a
    missing value. Its `categories` are the words that stood for missing values in training.
    """

    column: str
    median: float | None = None
    categories: Sequence[str] = ()
    limits: Sequence[float] | None = None

    @property
    def width(self) -> int:
        if self.median is None:
            return len(self.categories)
        return 2

    def encoded(self, column: Column, on_note: Note) -> sparse.csr_array:
        if self.median is None:
            return self._one_hot(column, on_note)
        return self._numbers(column, self.median, on_note)

    def _one_hot(self, column: Column, on_note: Note) -> sparse.csr_array:
        index_of = {key: index for index, key in enumerate(self.categories)}
        # A stored classifier may know as text, such as "r$5", what is now read as a number.
        pairs = zip(column.keys, column.folded_cells, strict=True)
        cell_indices = [index_of.get(key, index_of.get(text, -1)) for key, text in pairs]
        indices = np.array(cell_indices, np.int32)[column.codes]
        is_known = indices >= 0
        if not is_known.all():
            on_note(
                f"{(~is_known).sum():,} cell(s) have a value too rare in training to count, such as "
                f"{column.where(~is_known)}."
            )
        row_starts = np.r_[0, is_known.cumsum()].astype(np.int32)
        return sparse.csr_array((np.ones(is_known.sum()), indices[is_known], row_starts), (len(indices), self.width))

    def _numbers(self, column: Column, median: float, on_note: Note) -> sparse.csr_array:
        numbers = column.numbers
        is_missing = np.isnan(numbers)
        is_word = is_missing & ~column.is_empty
        if is_word.any():
            is_new_word = is_word & ~np.isin(column.keys, self.categories)[column.codes]
            if is_new_word.mean() > _MAX_SHARE_OF_NEW_WORDS:
                raise InputError(
                    f"A number is needed, not {column.where(is_new_word)}. Correct it, or leave the cell empty."
                )
            on_note(f"{is_word.sum():,} cell(s) with no number count as empty, such as {column.where(is_word)}.")
        clipped = numbers
        if self.limits:
            clipped = numbers.clip(min(self.limits), max(self.limits))
        is_outlier = ~is_missing & (clipped != numbers)
        if is_outlier.any():
            on_note(
                f"{is_outlier.sum():,} number(s) far from all the others are clipped, such as "
                f"{column.where(is_outlier)}."
            )
        return sparse.csr_array(np.c_[np.where(is_missing, median, clipped), is_missing])


def _numeric_feature(column: Column, rows: np.ndarray) -> Feature:
    numbers = column.numbers[rows]
    is_missing = np.isnan(numbers)
    if is_missing.all():
        return Feature(column.name, 0.0)
    present = numbers[~is_missing]
    rows_with_words = rows[is_missing & ~column.is_empty[rows]]
    word_counts = Counter(column.keys[column.codes[row]] for row in rows_with_words)
    words = [key for key, _ in word_counts.most_common(10)]
    return Feature(column.name, float(np.median(present)), words, _outlier_limits(present))


def _outlier_limits(numbers: np.ndarray) -> list[float] | None:
    """Return the limits for clipping. Without them, one typing error would set the scale of the whole column."""
    low = np.quantile(numbers, 0.01, method="higher")
    high = np.quantile(numbers, 0.99, method="lower")
    if high <= low:
        return None
    margin = _OUTLIER_WIDTHS * (high - low)
    return [float(low - margin), float(high + margin)]


def _categorical_feature(column: Column, rows: np.ndarray, on_note: Note) -> Feature | None:
    counts = key_counts(column, rows)
    repeated = [key for key in counts if counts[key] >= _LEAST_ROWS_OF_A_CATEGORY]
    repeated.sort(key=lambda key: (-counts[key], key))
    categories = repeated[:MAX_CATEGORIES]
    rows_covered = sum(counts[key] for key in categories)
    if len(counts) > MAX_CATEGORIES and rows_covered < len(rows) / 2:
        on_note(f"The column {column.name!r} is left out: its {len(counts):,} values are too many to be categories.")
        return None
    if not categories:
        return None
    return Feature(column.name, categories=categories)


def choose_features(columns: Columns, left_out: Sequence[str], rows: np.ndarray, on_note: Note) -> list[Feature]:
    """Learn the features from these rows alone. A column with no name is taken for row numbers, and left out."""
    table = columns.table
    skipped = {table.index(name) for name in left_out}
    features = []
    for index, name in enumerate(table.names):
        if not name or index in skipped:
            continue
        column = columns[name]
        if column.is_numeric:
            features.append(_numeric_feature(column, rows))
            continue
        feature = _categorical_feature(column, rows, on_note)
        if feature is not None:
            features.append(feature)
    width = sum(each.width for each in features)
    problem = f"{table.path} gives {width:,} features, and from 1 to {MAX_FEATURES:,} are needed."
    if width == 0:
        raise InputError(f"{problem} It needs a column to learn from, beside the label.")
    if width > MAX_FEATURES:
        raise InputError(f"{problem} Drop some columns.")
    return features


def encode(columns: Columns, features: Sequence[Feature], on_note: Note) -> sparse.csr_array:
    return sparse.hstack([each.encoded(columns[each.column], on_note) for each in features], "csr")


def as_numbers(columns: Columns, left_out: Sequence[str], as_text: Sequence[str] = ()) -> np.ndarray:
    """Return the named columns as a matrix in which cells that mean the same are equal, for finding equal rows.

    Text that differs in every row is a row's serial number, and is left out too. The columns `as_text` are not read
    as numbers.
    """
    table = columns.table
    text_columns = {table.index(name) for name in as_text}
    skipped = {table.index(name) for name in left_out}
    coded = []
    for index, name in enumerate(table.names):
        if not name or index in skipped:
            continue
        column = columns[name]
        if not column.is_numeric and len(column.cells) == len(table):
            continue
        if index in text_columns:
            coded.append(_codes(np.array(column.folded_cells, object), "0")[column.codes])
        elif column.plain_numbers is not None:
            coded.append(_codes(column.plain_numbers, 0))
        else:
            coded.append(_codes(np.array(column.keys, object), "0")[column.codes])
    if not coded:
        return np.zeros((len(table), 1))
    return np.column_stack(coded)


def _codes(values: np.ndarray, zero: object) -> np.ndarray:
    """Number the distinct values. Zero stays 0, so that one-hot columns are recognised."""
    codes = np.unique(values, return_inverse=True)[1] + 1
    codes[values == zero] = 0
    return codes.astype(np.float32)


def key_counts(column: Column, rows: np.ndarray) -> Counter[str]:
    """Return how often each of the column's keys occurs among these rows. Keys that never do are left out."""
    cell_counts = np.bincount(column.codes[rows], minlength=len(column.cells))
    counts = Counter[str]()
    for key, count in zip(column.keys, cell_counts.tolist(), strict=True):
        counts[key] += count
    return Counter({key: count for key, count in counts.items() if count})
