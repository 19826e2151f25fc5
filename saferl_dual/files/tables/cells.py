"""Reads a column's text as numbers, in the styles of different countries, or as categories."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.tables.reading import Table, folded

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
_NO_VALUE = {"", "na", "n/a", "nan", "null", "?", "-", "<na>"} | _SPREADSHEET_ERRORS
_BOOLEANS = {"true": "1", "false": "0"}
_CURRENCIES = "".join(sign for sign in map(chr, range(0x20D0)) if unicodedata.category(sign) == "Sc")
_CURRENCY = rf"(?:^[a-z]{{1,3}})?[{_CURRENCIES}]|(?<![^\W\d])(?:usd|eur|gbp|chf|kr|zł|kč|lei|руб)(?![^\W\d])\.?"
# Between two digits, a space or an apostrophe can only set off thousands.
_DECORATION = re.compile(rf"{_CURRENCY}|(?<!\d)[\s'’]|[\s'’](?!\d)|[\s'’](?=\d{{3}}(?!\d))")
# The pattern of a number for each decimal mark. The other mark may set off thousands.
_STYLES = {
    ".": re.compile(r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?", re.ASCII),
    ",": re.compile(r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?|,\d+)(?:e[+-]?\d+)?", re.ASCII),
}
_THOUSANDS_MARK = {".": ",", ",": "."}
# How many cells of a column are searched for its decimal mark.
_SAMPLED_CELLS = 2000
_NUMERIC_SHARE = 0.9
_TOO_LARGE = 1e38
# A few words among this many different numbers stand for missing values. Several that fill most rows are categories.
_FEW_WORDS = 3
_MANY_NUMBERS = 10


def _number(text: str, point: str) -> float:
    """Parse folded text with this decimal mark. Return NaN if it is not a number."""
    text = _DECORATION.sub("", text).replace("−", "-")
    # Accountants write a negative number in brackets.
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    digits = text.removesuffix("%")
    if not _STYLES[point].fullmatch(digits):
        return np.nan
    value = float(digits.replace(_THOUSANDS_MARK[point], "").replace(",", "."))
    if digits != text:
        value /= 100
    if abs(value) >= _TOO_LARGE:
        return np.nan
    return value


def _plain_numbers(text: np.ndarray, point: str) -> np.ndarray | None:
    """Parse cells that have only digits, signs, an exponent and this mark, or no value. Return None for any other."""
    is_plain = (np.strings.strip(text, f"0123456789+-eE{point}") == "") & (text != "")
    others = {folded(cell) for cell in set(text[~is_plain].tolist())}
    if not is_plain.any() or not others <= _NO_VALUE:
        return None
    digits = text[is_plain]
    if point == ",":
        digits = np.strings.replace(digits, ",", ".")
    numbers = np.full(len(text), np.nan)
    try:
        numbers[is_plain] = digits.astype(float)
    except ValueError:
        return None
    if (np.abs(numbers) >= _TOO_LARGE).any():
        return None
    return numbers


def _decimal_marks_that_fit(cell: str) -> list[str]:
    return [point for point in _STYLES if not math.isnan(_number(cell, point))]


def _is_number(cell: str) -> bool:
    return any(not math.isnan(_number(cell, point)) for point in _STYLES)


def _category_key(cell: str, number: float) -> str:
    if math.isnan(number):
        return _BOOLEANS.get(cell, cell)
    # Adding 0 turns −0 into 0.
    return f"{number + 0:.15g}"


@dataclass
class Column:
    """A column of a table. Each distinct cell is parsed once, and `codes` has every row's index into `cells`."""

    table: Table
    name: str
    text: np.ndarray

    @classmethod
    def of(cls, table: Table, name: str) -> "Column":
        index = table.index(name)
        return cls(table, table.names[index], table.columns[index])

    @cached_property
    def _cells_and_codes(self) -> tuple[list[str], np.ndarray]:
        rows = self.text.tolist()
        cells = list(dict.fromkeys(rows))
        code_of = {cell: code for code, cell in enumerate(cells)}
        return cells, np.fromiter(map(code_of.__getitem__, rows), np.int32, len(rows))

    @property
    def cells(self) -> list[str]:
        return self._cells_and_codes[0]

    @property
    def codes(self) -> np.ndarray:
        return self._cells_and_codes[1]

    @cached_property
    def plain_numbers(self) -> np.ndarray | None:
        """Each row's number if all are plain or missing, and otherwise None. That needs no pass over the `cells`."""
        for point in self.table.decimal or _STYLES:
            # The first rows spare a column of words the whole search.
            if _plain_numbers(self.text[:_SAMPLED_CELLS], point) is None:
                continue
            with_point = self.text[np.strings.find(self.text, point) >= 0][:_SAMPLED_CELLS].tolist()
            if self.table.decimal or not with_point or _proven_marks(with_point)[0] == {point}:
                return _plain_numbers(self.text, point)
        return None

    @cached_property
    def folded_cells(self) -> list[str]:
        return [folded(cell) for cell in self.cells]

    @cached_property
    def _empty(self) -> np.ndarray:
        """For each of the `cells`, whether it stands for a missing value."""
        no_value = _NO_VALUE
        # In a column that has "+", "-" is a value too.
        if "+" in self.folded_cells:
            no_value = _NO_VALUE - {"-"}
        return np.array([cell in no_value for cell in self.folded_cells])

    @property
    def is_empty(self) -> np.ndarray:
        """For each row, whether its value is missing."""
        if self.plain_numbers is not None:
            return np.isnan(self.plain_numbers)
        return self._empty[self.codes]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers, with either decimal mark."""
        if self.plain_numbers is not None:
            return True
        is_number = np.array([_is_number(cell) for cell in self.folded_cells])
        share = is_number[self.codes].sum() / max(1, (~self.is_empty).sum())
        if share >= _NUMERIC_SHARE:
            return True
        words = {self.folded_cells[k] for k in np.flatnonzero(~is_number & ~self._empty)}
        most_words = _FEW_WORDS if share > 0.5 else 1
        return bool(len(words) <= most_words and is_number.sum() >= _MANY_NUMBERS)

    @cached_property
    def _numbers(self) -> np.ndarray:
        point = self._decimal_mark()
        return np.array([_number(cell, point) for cell in self.folded_cells])

    @property
    def numbers(self) -> np.ndarray:
        """Each row's number, with NaN where there is none."""
        if self.plain_numbers is not None:
            return self.plain_numbers
        return self._numbers[self.codes]

    @cached_property
    def keys(self) -> list[str]:
        """The category of each of the `cells`. Cells that mean the same, such as 1.0 and TRUE, have the same key."""
        try:
            numbers = self._numbers.tolist()
        except InputError:
            if self.is_numeric:
                raise
            # The decimal mark is unclear, so in this column of categories a cell with a mark stays text.
            numbers = [math.nan if "." in cell or "," in cell else _number(cell, ".") for cell in self.folded_cells]
        return [_category_key(cell, number) for cell, number in zip(self.folded_cells, numbers, strict=True)]

    def check_codes_differ(self) -> None:
        """Refuse cells that are one number but may be two codes, such as 1.1 and 1.10, 01 and 1, or 1e3 and 1000."""
        first_spellings: dict[str, str] = {}
        for key, cell in zip(self.keys, self.folded_cells, strict=True):
            if key == "" or cell in _BOOLEANS:
                continue
            spelling = re.sub(r"[.,]0+$", "", cell)
            first = first_spellings.setdefault(key, spelling)
            if first != spelling:
                raise InputError(
                    f"It is unclear whether {self._place_of(cell)} is the same group as {first!r}. Write them alike, "
                    "or put a letter in front of each."
                )

    def where(self, rows: np.ndarray) -> str:
        """Describe the cell in the first of the marked rows, for a message."""
        row = int(rows.argmax())
        cell = self.text[row][:40]
        return f"{cell!r} in the column {self.name!r} on line {self.table.lines[row]} of {self.table.path}"

    def _place_of(self, cell: str) -> str:
        return self.where((np.array(self.folded_cells) == cell)[self.codes])

    def _decimal_mark(self) -> str:
        """Return the mark that the user named, or else the one that the column's cells or the file's prove."""
        if self.table.decimal:
            return self.table.decimal
        marks, ambiguous = _proven_marks(self.folded_cells)
        if not marks and not ambiguous:
            return "."
        if not marks:
            marks = self._marks_of_file()
        if len(marks) == 1:
            return marks.pop()
        if not marks and "," not in ambiguous and self.table.separator != ";" and not self._has_small_whole_number():
            # 1.026 is a fraction, unless a number such as 822 in the same column suggests thousands.
            return "."
        example = ambiguous
        if not example:
            example = next(cell for cell in self.folded_cells if _decimal_marks_that_fit(cell) == [","])
        raise InputError(
            f"It is unclear whether the mark in {self._place_of(example)} is a decimal one. Save the numbers with a "
            "decimal point and no separator between thousands, or name the --decimal mark."
        )

    def _marks_of_file(self) -> set[str]:
        """Return the marks that the file's first rows prove. If they leave it open, a comma separator means a point."""
        cells = []
        for column in self.table.columns:
            cells += [folded(cell) for cell in column[:_SAMPLED_CELLS].tolist()]
        marks, _ = _proven_marks(cells)
        if len(marks) != 1 and self.table.separator == ",":
            return {"."}
        return marks

    def _has_small_whole_number(self) -> bool:
        return any(cell.isdecimal() and len(cell) <= 3 and int(cell) > 0 for cell in self.folded_cells)


def _proven_marks(cells: list[str]) -> tuple[set[str], str]:
    """Return the decimal marks that these cells prove, and a cell that could be read either way, if there is one."""
    marks = set()
    ambiguous = ""
    for mark in ".,":
        with_mark = (cell for cell in cells if mark in cell)
        for cell in islice(with_mark, _SAMPLED_CELLS):
            fitting = _decimal_marks_that_fit(cell)
            if len(fitting) == 1:
                marks.add(fitting[0])
            elif fitting:
                ambiguous = cell
    return marks, ambiguous
