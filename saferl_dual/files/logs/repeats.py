"""Rows that were written twice. Two episodes may also agree by chance, as in a log of only a map and a yes or no."""

import math

import numpy as np

from saferl_dual.files.logs.columns import LogColumn, combined_codes, first_and_last_rows
from saferl_dual.files.logs.names import Role
from saferl_dual.files.tables.reading import Table

_CHANCE = 1e-6


def repeated_row(table: Table, columns: list[LogColumn], cost: LogColumn) -> str | None:
    """Say which line repeats which, if chance does not explain that."""
    # A frame's index is renumbered when frames are joined, so equal rows may differ in it.
    named = [column for column in columns if column.name]
    for compared in (columns, named):
        rows = combined_codes(compared, len(table))
        first_rows = first_and_last_rows(rows)[0]
        is_repeat = first_rows[rows] != np.arange(len(table))
        if not is_repeat.any():
            continue
        others = [column for column in compared if column is not cost]
        row = _unexplained_repeat(rows, is_repeat, others)
        if row is not None:
            return f"line {table.lines[row]} repeats line {table.lines[first_rows[rows[row]]]}"
    return None


def _unexplained_repeat(rows: np.ndarray, is_repeat: np.ndarray, columns: list[LogColumn]) -> int | None:
    if any(_identifies_rows(column, ~is_repeat) for column in columns):
        return int(is_repeat.argmax())
    measurements = [column for column in columns if column.role not in (Role.SETTING, Role.DATE) and column.is_numeric]
    if not any(len(column.cells) >= 10 for column in measurements):
        return None
    counts = np.bincount(rows)
    if len(counts) >= 20 and np.gcd.reduce(counts) > 1:
        return int(is_repeat.argmax())
    return _repeated_stretch(rows)


def _identifies_rows(column: LogColumn, is_original: np.ndarray) -> bool:
    """Tell whether two episodes could hardly share a value: an id, a time, a row number or a long decimal."""
    if column.role is Role.EPISODE:
        return True
    count = int(is_original.sum())
    if len(column.cells) < count or count < 5 or column.role in (Role.SETTING, Role.WORKER):
        return False
    if column.role is Role.RUN or column.seconds is not None:
        return True
    if not column.is_numeric:
        return column.could_be_id
    if column.role in (Role.TOTAL, Role.DURATION, Role.DATE) and column.is_whole:
        return False
    is_row_number = column.is_whole and (np.diff(column.numbers[is_original]) == 1).all()
    repeated_cells = [column.cells[code] for code in np.unique(column.codes[~is_original])]
    is_long = all(sum(map(str.isdigit, cell)) >= 4 + 2 * math.log10(count) for cell in repeated_cells)
    is_clock = column.role is Role.TIME and (np.diff(column.numbers[is_original]) > 0).all()
    return bool(is_row_number or is_long or is_clock)


def _repeated_stretch(rows: np.ndarray) -> int | None:
    """Return the first row of a stretch that occurred before, and is too long and varied to do so by chance."""
    shares = np.bincount(rows) / len(rows)
    chance_of_a_match = float(shares @ shares)
    length = math.ceil(math.log(_CHANCE / len(rows) ** 2) / math.log(chance_of_a_match))
    if length > 100:
        return None
    seen = set()
    for start in range(len(rows) - length + 1):
        stretch = tuple(rows[start : start + length].tolist())
        if stretch in seen and 2 * len(set(stretch)) > length:
            return start
        seen.add(stretch)
    return None
