"""What every command shares."""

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
