"""A CSV file as people save it, as named columns of text; and writing one that a spreadsheet takes as text."""

import codecs
import csv
import gzip
import io
import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from saferl_dual.errors import InputError, unknown

MAX_BYTES = 1_000_000_000
MAX_COLUMNS = 2000
MAX_CELLS = 100_000_000
# The last is what Excel's plain "CSV" is in the West.
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
_ENCODING_ADVICE = "Save it as CSV UTF-8, or name its --encoding."
_SEPARATORS = ",;\t|"
_HEAD_ROWS = 200
_ROWS_AT_ONCE = 20_000
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d.,\s$€£]*(?:[eE][+-]?\d+|%)?\s*$))")
_TEXT = np.dtypes.StringDType()


def folded(text: str) -> str:
    """Without the differences that mean nothing: letter case, spaces, and how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass(frozen=True)
class Table:
    """`lines` has the line of the file on which each row ends."""

    path: Path
    names: list[str]
    columns: list[np.ndarray]
    lines: np.ndarray
    separator: str
    is_plain_utf8: bool

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.names)

    def index(self, name: str) -> int:
        found = [k for k, each in enumerate(self.names) if folded(each) == folded(name)]
        if not found:
            raise InputError(f"{self.path}: {unknown('column', name, self.names[:50])}")
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name!r}. Give each a name of its own.")
        return found[0]

    def rows(self) -> Iterator[Sequence[str]]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from zip(*(column[start : start + _ROWS_AT_ONCE].tolist() for column in self.columns), strict=True)


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size <= MAX_BYTES:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
                if len(content := file.read(MAX_BYTES + 1)) <= MAX_BYTES:
                    return content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Give a sample of its rows.")


def _encoding(path: Path, content: bytes) -> str:
    # A table is not prose, so none is ruled out for how its text looks, and the order of the list decides.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    possible = {each.encoding for each in matches}
    if not possible or (b"\0" in content and "utf_16" not in possible):
        raise InputError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252. {_ENCODING_ADVICE}")
    return min(possible, key=_ENCODINGS.index)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _layout(head: Sequence[str], expected: set[str]) -> tuple[str, int]:
    """The separator, and how many records stand above the header.

    The header is the first row with most of the expected names, or with none, the first about as full as the others.
    """
    best: tuple[tuple[int, int, int], str, int] = (0, 0, 0), ",", 0
    for separator in _SEPARATORS:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
        if widths := Counter(len(row) for row in rows if _filled(row) > 1):
            (width, agreeing), *_ = widths.most_common(1)
            fullest = max(map(_filled, rows))
            named = [len(expected & set(map(folded, row))) * (_filled(row) > 1) for row in rows]
            header = (
                named.index(max(named))
                if any(named)
                else next(k for k, row in enumerate(rows) if 2 * _filled(row) > fullest)
            )
            best = max(best, ((max(named), agreeing, width), separator, header), key=lambda each: each[0])
    if not any(best[0]):
        return ",", next((k for k, line in enumerate(head) if folded(line).strip('"') in expected), 0)
    return best[1:]


def read_table(path: Path, expected: Iterable[str] = (), encoding: str | None = None) -> Table:
    """Titles, empty rows and empty columns with no name are left out. `expected` names help to find the header."""
    content = _content(path)
    encoding = encoding or _encoding(path, content)
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig" if is_utf8 else encoding, newline="")
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Give a name such as utf-8, cp1251 or shift_jis.") from error
    reader = csv.reader([])
    try:
        separator, above = _layout(head := list(islice(text, _HEAD_ROWS)), set(map(folded, expected)))
        reader = csv.reader(chain(head, text), delimiter=separator, skipinitialspace=True, strict=True)
        header = [cell.strip() for cell in next(islice(reader, above, None), [])]
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{path} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. Remove some.")
        records = ((reader.line_num, row) for row in reader if "".join(row).strip())
        blocks, lines = [], list[int]()
        while block := list(islice(records, _ROWS_AT_ONCE)):
            kept = [
                (line, row if len(row) == len(header) else _fitted(path, line, row, header))
                for line, row in block
                if row != header
            ]
            lines += [line for line, _ in kept]
            if len(lines) * len(header) > MAX_CELLS:
                raise InputError(f"{path} has over {MAX_CELLS:,} cells, which is the limit. Give a sample of its rows.")
            blocks.append([np.array([row[k] for _, row in kept], _TEXT) for k in range(len(header))])
    except UnicodeError as error:
        raise InputError(f"{path} is not in the encoding {encoding}. {_ENCODING_ADVICE}") from error
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be read as CSV at line {max(1, reader.line_num)}: {error}. Check its quotes."
        ) from error
    if not lines:
        raise InputError(f"{path} has no rows under its header. It needs a line of column names, and then the data.")

    names, columns = [], []
    for name in header:
        column = np.concatenate([block.pop(0) for block in blocks])
        if name or np.strings.str_len(np.strings.strip(column)).any():
            names.append(name)
            columns.append(column)
    return Table(path, names, columns, np.array(lines), separator, is_utf8 and not content.startswith(codecs.BOM_UTF8))


def _fitted(path: Path, line: int, row: list[str], header: list[str]) -> list[str]:
    """Some programs leave out the empty cells at a row's end, and some add more."""
    if _filled(row[len(header) :]):
        raise InputError(
            f"{path} has {len(row)} cells on line {line}, but {len(header)} column names. Put quotes around a cell "
            "that holds the separator."
        )
    return row[: len(header)] + [""] * (len(header) - len(row))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula. A signed number is no formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def to_csv(rows: Iterable[Sequence[str]], like: Table) -> bytes:
    """With the table's separator. Unless that was plain UTF-8, with the mark by which Excel knows UTF-8."""
    text = io.TextIOWrapper(content := io.BytesIO(), "utf-8" if like.is_plain_utf8 else "utf-8-sig", newline="")
    csv.writer(text, delimiter=like.separator, lineterminator="\r\n").writerows(map(_as_text, row) for row in rows)
    text.flush()
    return content.getvalue()
