"""A log's column, and the patterns in its values that tell steps from episodes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saferl_dual.files.logs.names import Role, role_of
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import Table

# As spreadsheets and people write them.
YES = {"true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si", "vero", "waar"}
NO = {"false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "onwaar", "nee"}
_TIME_OF_DAY = re.compile(r"(\d{1,2}):(\d\d):(\d\d(?:\.\d+)?)")
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}(?![\d_])|20\d\d[01]\d[0-3]\d$")


@dataclass(eq=False)
class LogColumn:
    """A log's column. `codes` has each row's index into the distinct `cells`; "7" and " 7.0" are the same cell."""

    name: str
    cells: list[str]
    codes: np.ndarray
    # The numeric value of each of the cells, or NaN.
    values: np.ndarray

    @classmethod
    def of(cls, name: str, texts: np.ndarray) -> "LogColumn":
        seen: dict[str, int] = {}
        codes = [seen.setdefault(text.strip().removesuffix(".0"), len(seen)) for text in texts.tolist()]
        return cls(name, list(seen), np.array(codes), np.array([_number(cell) for cell in seen]))

    def take(self, rows: np.ndarray) -> "LogColumn":
        """Return these rows of the column, in this order."""
        return LogColumn(self.name, self.cells, self.codes[rows], self.values)

    @property
    def label(self) -> str:
        if not self.name:
            return "the index"
        return f"the column {self.name!r}"

    @cached_property
    def role(self) -> Role:
        return role_of(self.name)

    @property
    def numbers(self) -> np.ndarray:
        """Each row's number, with NaN where there is none."""
        return self.values[self.codes]

    @cached_property
    def is_blank(self) -> np.ndarray:
        """For each row, whether its cell is blank."""
        return np.array([cell.lower() in ("", "nan", "none", "<na>", "nat") for cell in self.cells])[self.codes]

    @cached_property
    def is_numeric(self) -> bool:
        return bool(np.isfinite(self.numbers).mean() >= 0.8)

    @cached_property
    def is_whole(self) -> bool:
        return self.is_numeric and not (self.values[np.isfinite(self.values)] % 1).any()

    @cached_property
    def has_digit(self) -> np.ndarray:
        """For each row, whether its cell has a digit."""
        return np.array([bool(re.search(r"\d", cell)) for cell in self.cells])[self.codes]

    @property
    def could_be_id(self) -> bool:
        """Whether it holds whole numbers, or codes such as "run_07". Dates, words and measurements are not ids."""
        if _DATE.match(self.cells[0]) or self.seconds is not None:
            return False
        if self.is_numeric:
            return self.is_whole
        return bool(self.has_digit.mean() >= 0.8)

    @cached_property
    def flags(self) -> np.ndarray | None:
        """Each row's bool, if the column holds only yes and no, or 1 and 0. A blank is a no."""
        cells = [cell.lower() for cell in self.cells]
        is_set = np.array([cell in YES for cell in cells]) | (self.values == 1)
        is_clear = np.array([cell in NO for cell in cells]) | (self.values == 0)
        if ((is_set | is_clear)[self.codes] | self.is_blank).all():
            return is_set[self.codes]
        return None

    @cached_property
    def seconds(self) -> np.ndarray | None:
        """Each row's time in seconds, if the column holds times of day, or Unix times in seconds, ms, µs or ns."""
        if self.is_numeric:
            for unit in (1, 1e3, 1e6, 1e9):
                if np.nanmin(self.values) > 1e9 * unit and np.nanmax(self.values) < 2.5e9 * unit:
                    return self.numbers / unit
            return None
        if not _TIME_OF_DAY.search(self.cells[0]):
            return None
        return np.array([_seconds_of_day(cell) for cell in self.cells])[self.codes]

    @cached_property
    def changes(self) -> np.ndarray:
        """The differences between successive numbers, where they differ."""
        differences = np.diff(self.numbers[np.isfinite(self.numbers)])
        return differences[differences != 0]

    @property
    def turns(self) -> int:
        """How often a rise follows a fall, or a fall a rise."""
        return int(np.count_nonzero(np.diff(np.sign(self.changes))))

    @property
    def only_rises(self) -> bool:
        return self.is_numeric and len(self.changes) > 1 and bool((self.changes > 0).all())

    @property
    def is_sorted(self) -> bool:
        """Whether the rows of each value lie together."""
        return np.count_nonzero(np.diff(self.codes)) == len(self.cells) - 1

    @property
    def is_serial(self) -> bool:
        """Whether each row has a whole number or a time of its own. Sorting a log cuts these into rising stretches."""
        return len(self.cells) == len(self.codes) and (self.is_whole or self.seconds is not None)

    @cached_property
    def period(self) -> float | None:
        """The amount by which the numbers rise, if they mostly rise and by about the same amount."""
        rises = self.changes[self.changes > 0]
        if not self.is_numeric or len(self.cells) < 3 or len(rises) < 0.6 * max(len(self.changes), 1):
            return None
        period = float(np.median(rises))
        is_near = abs(rises - period) <= 0.25 * period
        if is_near.mean() < 0.9:
            return None
        return period

    @cached_property
    def falls(self) -> np.ndarray:
        """By row: whether the number is lower than that of the row before."""
        return np.diff(self.numbers, prepend=-np.inf) < 0

    @property
    def is_at_start(self) -> np.ndarray:
        """By row: whether a counter is at its first or second value."""
        return self.numbers <= np.nanmin(self.values) + 1.25 * (self.period or 0)

    @property
    def restarts(self) -> bool:
        """Whether it counts up and falls back to its start."""
        if self.period is None or self.is_serial or not self.falls.any():
            return False
        return bool(self.is_at_start[self.falls].mean() >= 0.9)

    @property
    def is_gradual(self) -> bool:
        """Whether it rises and falls with far fewer turns than independent values take (the turning-point test)."""
        count = len(self.changes) + 1
        if not self.is_numeric or self.is_serial or count < 20:
            return False
        expected = 2 * (count - 2) / 3
        deviation = math.sqrt((16 * count - 29) / 90)
        return bool(0 < self.turns < min(expected - 5 * deviation, 0.85 * expected))

    @property
    def is_clustered(self) -> bool:
        """Whether most values repeat, each within a far shorter stretch of the log than chance would give it."""
        counts = np.bincount(self.codes)
        repeats = counts > 1
        if len(counts) < 3 or counts[repeats].sum() < 0.8 * len(self.codes):
            return False
        first, last = first_and_last_rows(self.codes)
        by_chance = len(self.codes) * (counts - 1) / (counts + 1)
        return bool(np.median((last - first)[repeats] / by_chance[repeats]) < 0.45)


def columns_of(table: Table) -> list[LogColumn]:
    return [LogColumn.of(name, texts) for name, texts in zip(table.names, table.columns, strict=True)]


def costs_of(column: Column) -> np.ndarray:
    """Return each row's cost: a yes is 1, a no is 0, and a cell that is blank or not understood is NaN."""
    words = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
    said = np.array([words.get(cell, np.nan) for cell in column.folded_cells])[column.codes]
    return np.where(np.isnan(said), column.numbers, said)


def combined_codes(columns: Sequence[LogColumn], rows: int) -> np.ndarray:
    """Return a code from 0 up for each row, which two rows share if they agree in all these columns."""
    codes = np.zeros(rows, int)
    for column in columns:
        codes = np.unique(codes * len(column.cells) + column.codes, return_inverse=True)[1]
    return codes


def first_and_last_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first = np.unique(codes, return_index=True)[1]
    from_the_end = np.unique(codes[::-1], return_index=True)[1]
    return first, len(codes) - 1 - from_the_end


def _number(cell: str) -> float:
    """Parse a cell, or return NaN. Only patterns are read from these numbers, so a comma is always a decimal mark."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    if math.isinf(value):
        return math.nan
    return value


def _seconds_of_day(cell: str) -> float:
    match = _TIME_OF_DAY.search(cell)
    if match is None:
        return math.nan
    return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
