"""Reads a CSV file, as people save it, into named columns of text. Writes one that a spreadsheet takes as text."""

import codecs
import csv
import gzip
import io
import math
import re
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from saferl_dual.errors import InputError, unknown

MAX_BYTES = 1_000_000_000
MAX_COLUMNS = 2000
MAX_CELLS = 100_000_000
# The last is what Excel's plain "CSV" is in the West.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ENCODING_ADVICE = "Save it as CSV UTF-8, or name its --encoding."
_SEPARATORS = ",;\t|"
_HEAD_ROWS = 200
_ROWS_AT_ONCE = 20_000
_BYTES_AT_ONCE = 2**20
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![\d.,\s$€£]*(?:[eE][+-]?\d+|%)?\s*$))")
# Stable-Baselines3's Monitor writes such a line above its header.
_JSON_COMMENT = re.compile(r'#\s*\{(".*)?\}\s*$')
_TEXT = np.dtypes.StringDType()


def folded(text: str) -> str:
    """Normalise text for comparison: its letter case, its spaces, and how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass(frozen=True)
class Table:
    """Named columns of text. `lines` has the line of the file on which each row ends.

    Two kinds of line under the header are not rows: `empty_rows` have every cell, all empty; `blank_lines` do not.
    """

    path: Path
    names: list[str]
    columns: list[np.ndarray]
    lines: np.ndarray
    separator: str
    is_plain_utf8: bool
    decimal: str | None = None
    blank_lines: tuple[int, ...] = ()
    empty_rows: tuple[int, ...] = ()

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

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, columns=[column[rows] for column in self.columns], lines=self.lines[rows])

    def rows(self) -> Iterator[Sequence[str]]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from zip(*(column[start : start + _ROWS_AT_ONCE].tolist() for column in self.columns), strict=True)


def _content(path: Path) -> bytes:
    """Return the file's bytes, unzipped if its name ends in .gz."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        _check_bytes(path, path.stat().st_size)
        with open_file(path, "rb") as file:
            # One read of the most that is allowed would first set that much memory aside.
            pieces = iter(lambda: file.read(_BYTES_AT_ONCE), b"")
            content = b"".join(islice(pieces, MAX_BYTES // _BYTES_AT_ONCE + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    _check_bytes(path, len(content))
    return content


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Give a sample of its rows.")


def _encoding(path: Path, content: bytes) -> str:
    # A table is not prose. With a sample of one character and no threshold, how its text looks plays no part, so a
    # file that is valid UTF-8 is never taken for Windows-1252.
    match = from_bytes(
        content, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None:
        raise _not_text(path)
    return match.encoding


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252. {_ENCODING_ADVICE}")


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


class _Layout(NamedTuple):
    separator: str
    rows_above_header: int
    # Compared in this order: expected names in the header, rows of the commonest width, and that width.
    score: tuple[int, int, int] = (0, 0, 0)


def _layout_with(separator: str, head: Sequence[str], expected: set[str]) -> _Layout | None:
    """Find the header under this separator. Return None if it splits no row.

    The header is the first row with the most expected names, or with none, the first about as full as the others.
    """
    rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
    split_rows = {number: row for number, row in enumerate(rows) if _filled(row) > 1}
    if not split_rows:
        return None
    [(width, rows_of_width)] = Counter(map(len, split_rows.values())).most_common(1)
    matches = {number: len(expected & set(map(folded, row))) for number, row in split_rows.items()}
    most_matches = max(matches.values())
    if most_matches:
        header = next(number for number, count in matches.items() if count == most_matches)
    else:
        fullest = max(map(_filled, rows))
        header = next(number for number, row in enumerate(rows) if 2 * _filled(row) > fullest)
    return _Layout(separator, header, (most_matches, rows_of_width, width))


def _layout(head: Sequence[str], expected: set[str]) -> _Layout:
    """Choose the separator and the header from the file's first lines."""
    candidates = [_layout_with(separator, head, expected) for separator in _SEPARATORS]
    layouts = [layout for layout in candidates if layout is not None]
    if layouts:
        return max(layouts, key=lambda layout: layout.score)
    # The file has one column.
    for number, line in enumerate(head):
        if folded(line).strip('"') in expected:
            return _Layout(",", number)
    return _Layout(",", 0)


def _without_json_comments(lines: Iterable[str]) -> Iterator[str]:
    """Blank such lines, so that the others keep their numbers."""
    for line in lines:
        if _JSON_COMMENT.match(line):
            yield "\n"
        else:
            yield line


def read_table(
    path: Path, expected: Iterable[str] = (), encoding: str | None = None, decimal: str | None = None
) -> Table:
    """Read a CSV file, without its titles, empty rows and unnamed empty columns.

    :param expected: column names, which help to find the header.
    """
    content = _content(path)
    if not encoding:
        encoding = _encoding(path, content)
        if encoding != "utf_16" and b"\0" in content:
            raise _not_text(path)
        if encoding == "cp1252":
            warnings.warn(
                f"{path} is not valid UTF-8, so all of it was read as Windows-1252. If it is in another encoding, or "
                f"in several, its accented letters come out wrong. {_ENCODING_ADVICE}",
                stacklevel=1,
            )
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig" if is_utf8 else encoding, newline="")
    except LookupError as error:
        raise InputError(f"Unknown encoding {encoding!r}. Give a name such as utf-8, cp1251 or shift_jis.") from error

    reader = csv.reader([])
    blank_lines: list[int] = []
    empty_rows: list[int] = []
    try:
        text_lines = _without_json_comments(text)
        head = list(islice(text_lines, _HEAD_ROWS))
        separator, rows_above_header, _ = _layout(head, set(map(folded, expected)))
        # Spaces in front of a cell are kept, unless they would hide its quotes.
        is_spaced = bool(re.search(re.escape(separator.encode()) + rb'\0?(?: \0?)+"', content))
        reader = csv.reader(chain(head, text_lines), delimiter=separator, skipinitialspace=is_spaced, strict=True)
        header_row = next(islice(reader, rows_above_header, None), [])
        header = [cell.strip() for cell in header_row]
        _check_size(path, content, separator, len(header))
        records = _records(path, reader, header, blank_lines, empty_rows)
        names, columns, lines = _as_columns(path, records, header)
    except UnicodeError as error:
        raise InputError(f"{path} is not in the encoding {encoding}. {_ENCODING_ADVICE}") from error
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be read as CSV at line {max(1, reader.line_num)}: {error}. Check its quotes."
        ) from error
    is_plain_utf8 = is_utf8 and not content.startswith(codecs.BOM_UTF8)
    return Table(path, names, columns, lines, separator, is_plain_utf8, decimal, tuple(blank_lines), tuple(empty_rows))


def _as_columns(
    path: Path, records: Iterator[tuple[int, list[str]]], header: list[str]
) -> tuple[list[str], list[np.ndarray], np.ndarray]:
    """Return the names, the columns and each row's line. Rows are packed in blocks, which saves memory."""
    lines: list[int] = []
    blocks = []
    while True:
        block = list(islice(records, _ROWS_AT_ONCE))
        if not block:
            break
        lines += [line for line, _ in block]
        if len(lines) * len(header) > MAX_CELLS:
            raise _too_many_cells(path)
        block_columns = []
        for index in range(len(header)):
            block_columns.append(np.array([row[index] for _, row in block], _TEXT))
        blocks.append(block_columns)
    if not lines:
        raise InputError(f"{path} has no rows under its header. It needs a line of column names, and then the data.")

    names = []
    columns = []
    for name in header:
        column = np.concatenate([block_columns.pop(0) for block_columns in blocks])
        if name or np.strings.str_len(np.strings.strip(column)).any():
            names.append(name)
            columns.append(column)
    return names, columns, np.array(lines)


def _check_size(path: Path, content: bytes, separator: str, width: int) -> None:
    """Refuse a table that is too large, before its rows are read.

    Of the two estimates of its cells the smaller counts, since quotes may hide separators or line ends, seldom both.
    """
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Remove some.")
    lines = max(content.count(b"\n"), content.count(b"\r"))
    if min((lines - 1) * width, content.count(separator.encode()) + lines) > MAX_CELLS:
        raise _too_many_cells(path)


def _too_many_cells(path: Path) -> InputError:
    return InputError(f"{path} has over {MAX_CELLS:,} cells, which is the limit. Give a sample of its rows.")


def _records(
    path: Path, reader: Any, header: list[str], blank_lines: list[int], empty_rows: list[int]
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's last line and its cells, as many as the header has. Lines with no text go in the two lists.

    Some programs leave out the empty cells at a row's end. They do so always, so any other short row has lost a cell.
    """
    width = len(header)
    line = reader.line_num
    short_lines: list[int] = []
    writes_empty_ends = False
    has_tabs = reader.dialect.delimiter == "\t"
    for row in reader:
        first = line + 1
        line = reader.line_num
        if not "".join(row).strip():
            if len(row) >= width:
                empty_rows.append(line)
            else:
                blank_lines.append(line)
            continue
        # Files that were joined repeat their header.
        if [row[0].strip()] == header[:1] and [cell.strip() for cell in row] == header:
            continue
        # Programs that write tabs seldom quote, so a cell may just begin with one.
        if line > first and has_tabs and "".join(row).count("\t") >= max(width - 1, 2) * (line - first):
            raise InputError(
                f"{path}: a quote on line {first} swallows the rows up to line {line}. Close or remove it."
            )
        if len(row) > width and _filled(row[width:]):
            raise InputError(
                f"{path} has {len(row)} cells on line {line}, but {width} column names. Put quotes around a cell "
                "that holds the separator."
            )
        if len(row) >= width:
            if header[-1] and not row[width - 1]:
                writes_empty_ends = True
        elif _filled(row) > 1 and any(header[len(row) :]):
            short_lines.append(line)
        if len(row) != width:
            row = row[:width] + [""] * (width - len(row))
        yield line, row
    if len(short_lines) == 1 or (short_lines and writes_empty_ends):
        raise InputError(
            f"{path} has fewer than {width} cells on line {short_lines[0]}, and it is unclear which is missing. "
            "Give an empty cell its separator."
        )


def _as_text(cell: str) -> str:
    """Escape a cell that a spreadsheet would run as a formula. A signed number is left as it is."""
    if _FORMULA.match(cell):
        return f"'{cell}"
    return cell


def to_csv(rows: Iterable[Sequence[str]], like: Table) -> bytes:
    """Return the rows in UTF-8, with the separator of `like`. Unless that was plain UTF-8, add a BOM for Excel."""
    content = io.BytesIO()
    text = io.TextIOWrapper(content, "utf-8" if like.is_plain_utf8 else "utf-8-sig", newline="")
    csv.writer(text, delimiter=like.separator, lineterminator="\r\n").writerows(map(_as_text, row) for row in rows)
    text.flush()
    return content.getvalue()
