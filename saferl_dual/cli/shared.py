"""What every command shares."""

import re
import sys
from argparse import Namespace
from collections.abc import Sequence

STATUS = {"met": 0, "not_met": 3, "undecided": 4, None: 0}


def given(arguments: Namespace, *names: str) -> dict:
    """Return those of the named arguments that are not None."""
    values = {name: getattr(arguments, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _printable(cell: str) -> str:
    """Escape a cell that would move the cursor or break a line."""
    if cell.isprintable():
        return cell
    return repr(cell)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Return the rows as a table of left-aligned columns."""
    cells = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join(lines)


def print_note(note: str) -> None:
    print(harmless(note), file=sys.stderr)


def harmless(text: str) -> str:
    """Escape the control codes that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
