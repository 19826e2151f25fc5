"""What every command shares."""

import re
from argparse import Namespace
from collections.abc import Sequence

STATUS = {"met": 0, "not_met": 3, "undecided": 4, None: 0}


def given(arguments: Namespace, *names: str) -> dict:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A user's text cannot move the cursor or break a line."""
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def harmless(text: str) -> str:
    """With the codes that a terminal would obey spelled out."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
