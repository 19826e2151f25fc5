"""The groups of rows that one or several columns define."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from saferl_dual.errors import InputError

MISSING = "(missing)"
MAX_GROUPS = 200
_MAX_COMBINATIONS = 2000


@dataclass(frozen=True)
class Groups:
    """Each row has one combination of the columns' values. `masks` marks each group's combinations, by its name."""

    combination_of_row: np.ndarray
    masks: dict[str, np.ndarray]

    @classmethod
    def of(cls, columns: Any, rows: int, intersect: bool = False) -> "Groups":
        """Read a column, a table of them or a mapping. With None there are no groups."""
        if columns is None:
            return cls(np.zeros(rows, np.int64), {})
        combinations, combination_of_row = _combinations(*_titles_and_columns(columns, rows))
        return cls(combination_of_row, _group_masks(combinations, intersect))


def _name(value: Any) -> str:
    if isinstance(value, str):
        return value
    if str(value) in ("None", "nan", "<NA>"):
        return MISSING
    return str(value)


def _factorised(column: Any) -> tuple[list[str], np.ndarray]:
    """Return the column's distinct names, sorted, and each row's index among them."""
    first_seen: dict[Any, int] = {}
    codes = np.fromiter((first_seen.setdefault(_name(each), len(first_seen)) for each in column.tolist()), np.int64)
    names, order = np.unique(np.array(list(first_seen), object), return_inverse=True)
    return names.tolist(), order[codes]


def _titles_and_columns(given: Any, rows: int) -> tuple[list[str], np.ndarray]:
    """Return a unique title for each group column, and the values as [columns, rows]."""
    if isinstance(given, Mapping):
        labels: Any = list(given)
        table = np.array(list(given.values()), object).T
    else:
        labels = getattr(given, "columns", None)
        table = np.asarray(given, object)
    if table.ndim not in (1, 2) or len(table) != rows:
        raise InputError(f"The groups need an entry, or a row of them, for each of the {rows} rows, not {table.shape}.")
    columns = table.reshape(rows, -1).T
    if labels is None:
        labels = range(len(columns))
    labels = [str(label) for label in labels]
    titles = []
    for number, label in enumerate(labels, start=1):
        if labels.count(label) > 1:
            label = f"{label} (column {number})"
        titles.append(label)
    return titles, columns


def _combinations(titles: list[str], columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the combinations of values that occur, as names in [columns, combinations], and each row's index."""
    has_several_columns = len(columns) > 1
    limit = _MAX_COMBINATIONS if has_several_columns else MAX_GROUPS
    factorised = [_factorised(column) for column in columns]
    combination_of_row = np.zeros(columns.shape[1], np.int64)
    for names, codes in factorised:
        combined_codes = combination_of_row * len(names) + codes
        _, first_rows, combination_of_row = np.unique(combined_codes, return_index=True, return_inverse=True)
        _check_group_count(len(first_rows), limit)
    combinations = []
    for title, (names, codes) in zip(titles, factorised, strict=True):
        if has_several_columns:
            names = [f"{title} = {name}" for name in names]
        combinations.append([names[code] for code in codes[first_rows]])
    return np.array(combinations, object), combination_of_row


def _group_masks(combinations: np.ndarray, intersect: bool) -> dict[str, np.ndarray]:
    """Return, by each group's name, a mask of the combinations that belong to it."""
    column_count, combination_count = combinations.shape
    named_masks = []
    for names in combinations:
        for name in sorted(set(names)):
            named_masks.append((name, names == name))
    if intersect and column_count > 1:
        for index, names in enumerate(combinations.T):
            named_masks.append((", ".join(names), np.arange(combination_count) == index))
    masks = dict(named_masks)
    if len(masks) < len(named_masks):
        raise InputError('Two groups would have one name. Take " = " and ", " out of their columns and values.')
    _check_group_count(len(masks), MAX_GROUPS)
    return masks


def _check_group_count(count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"There are {count:,} groups, and the limit is {limit:,}. Merge the rare ones, or put numbers in bands."
        )
