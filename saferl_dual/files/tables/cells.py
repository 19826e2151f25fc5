"""What a column's text means: numbers as they are written here and there, or categories."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.tables.reading import Table, folded

_NO_VALUE = {"", "na", "n/a", "nan", "null", "?", "-", "<na>"} | {
    f"#{error}" for error in ("n/a", "div/0!", "value!", "ref!", "num!", "name?", "null!")
}
_SAME = {"true": "1", "false": "0"}
_CURRENCIES = "".join(sign for sign in map(chr, range(0x20D0)) if unicodedata.category(sign) == "Sc")
_CURRENCY = rf"(?:^[a-z]{{1,3}})?[{_CURRENCIES}]|(?<![^\W\d])(?:usd|eur|gbp|chf|kr|zł|kč|lei|руб)(?![^\W\d])\.?"
# Between two digits, a space or an apostrophe can only set off thousands.
_DECORATION = re.compile(rf"{_CURRENCY}|(?<!\d)[\s'’]|[\s'’](?!\d)|[\s'’](?=\d{{3}}(?!\d))")
_STYLES = {
    point: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\{group}\d{{3}})+)(?:\{point}\d*)?|\{point}\d+)(?:e[+-]?\d+)?", re.ASCII
    )
    for point, group in (".,", ",.")
}
_LOOKED_AT = 2000
_MOSTLY = 0.9
# A few words among this many different numbers stand for gaps. Several that fill most rows are categories.
_FEW_WORDS, _MANY_NUMBERS = 3, 10


def _number(text: str, point: str) -> float:
    """Of folded text, with this decimal mark. NaN if it is none."""
    text = _DECORATION.sub("", text).replace("−", "-")
    text = f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text
    if not _STYLES[point].fullmatch(digits := text.removesuffix("%")):
        return np.nan
    value = float(digits.replace("," if point == "." else ".", "").replace(",", ".")) / (1 if digits == text else 100)
    return value if abs(value) < 1e38 else np.nan


@dataclass
class Column:
    """Each distinct cell is read once. `codes` has every row's number among the `cells`."""

    table: Table
    name: str
    cells: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, table: Table, name: str) -> "Column":
        index, seen = table.index(name), dict[str, int]()
        codes = np.fromiter((seen.setdefault(cell, len(seen)) for cell in table.columns[index].tolist()), np.int32)
        return cls(table, table.names[index], list(seen), codes)

    @cached_property
    def folded_cells(self) -> list[str]:
        return [folded(cell) for cell in self.cells]

    @cached_property
    def _empty(self) -> np.ndarray:
        """Beside a plus, a minus is a value."""
        no_value = _NO_VALUE - ({"-"} if "+" in self.folded_cells else set())
        return np.array([cell in no_value for cell in self.folded_cells])

    @property
    def is_empty(self) -> np.ndarray:
        """By row."""
        return self._empty[self.codes]

    @cached_property
    def is_numeric(self) -> bool:
        """With either decimal mark."""
        read = np.array([any(not math.isnan(_number(cell, point)) for point in _STYLES) for cell in self.folded_cells])
        words = {self.folded_cells[k] for k in np.flatnonzero(~read & ~self._empty)}
        share = read[self.codes].sum() / max(1, (~self.is_empty).sum())
        has_gap_words = len(words) <= (_FEW_WORDS if share > 0.5 else 1) and read.sum() >= _MANY_NUMBERS
        return bool(share >= _MOSTLY or has_gap_words)

    @cached_property
    def _numbers(self) -> np.ndarray:
        point = self._decimal_mark()
        return np.array([_number(cell, point) for cell in self.folded_cells])

    @property
    def numbers(self) -> np.ndarray:
        """By row, with NaN where there is none."""
        return self._numbers[self.codes]

    @cached_property
    def keys(self) -> list[str]:
        """What each of the `cells` is as a category. Those that mean the same have the same."""
        try:
            numbers = self._numbers.tolist()
        except InputError:
            if self.is_numeric:
                raise
            numbers = [math.nan if "." in cell or "," in cell else _number(cell, ".") for cell in self.folded_cells]
        pairs = zip(self.folded_cells, numbers, strict=True)
        return [_SAME.get(cell, cell) if number != number else f"{number + 0:.15g}" for cell, number in pairs]

    def check_codes_differ(self) -> None:
        """As codes, 1.1 and 1.10 may be two things, and so may 01 and 1, or 1e3 and 1000."""
        seen: dict[str, str] = {}
        for key, cell in zip(self.keys, self.folded_cells, strict=True):
            code = re.sub(r"[.,]0+$", "", cell)
            if key != "" and cell not in _SAME and (first := seen.setdefault(key, code)) != code:
                raise InputError(
                    f"It is unclear whether {self._place_of(cell)} is the same group as {first!r}. Write them alike, "
                    "or put a letter in front of each."
                )

    def where(self, rows: np.ndarray) -> str:
        """The first of the marked rows, for a message."""
        row = int(rows.argmax())
        cell, line = self.cells[self.codes[row]][:40], self.table.lines[row]
        return f"{cell!r} in the column {self.name!r} on line {line} of {self.table.path}"

    def _place_of(self, cell: str) -> str:
        return self.where((np.array(self.folded_cells) == cell)[self.codes])

    def _decimal_mark(self) -> str:
        """The user decides; then the column's cells; then the file's; then its separator, if that is a comma."""
        if self.table.decimal:
            return self.table.decimal
        marks, doubtful = _marks(self.folded_cells)
        if doubtful and not marks:
            marks = _marks([folded(cell) for column in self.table.columns for cell in column[:_LOOKED_AT].tolist()])[0]
            marks = marks if len(marks) == 1 or self.table.separator != "," else {"."}
        may_be_fraction = not marks and doubtful and "," not in doubtful and self.table.separator != ";"
        # 1.026 is a fraction, unless the likes of 822 stand beside it.
        if may_be_fraction and not any(cell.isdecimal() and len(cell) <= 3 and int(cell) for cell in self.folded_cells):
            return "."
        if len(marks) > 1 or (doubtful and not marks):
            example = doubtful or next(cell for cell in self.folded_cells if _marks([cell])[0] == {","})
            raise InputError(
                f"It is unclear whether the mark in {self._place_of(example)} is a "
                "decimal one. Save the numbers with a decimal point and no separator between thousands, or name the "
                "--decimal mark."
            )
        return marks.pop() if marks else "."


def _marks(cells: list[str]) -> tuple[set[str], str]:
    """The decimal marks that these cells prove, and one cell that could be read either way."""
    marks, doubtful = set(), ""
    for mark in ".,":
        for cell in islice((each for each in cells if mark in each), _LOOKED_AT):
            readings = [point for point in _STYLES if not np.isnan(_number(cell, point))]
            if len(readings) == 1:
                marks.add(readings[0])
            elif readings:
                doubtful = cell
    return marks, doubtful
