"""Figures in one style, without pyplot and its global state."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator

BLUE = "#1f6fb2"
ORANGE = "#d9822b"
GREEN = "#2e8b57"
RED = "#c0392b"
GREY = "#6b7280"
PURPLE = "#7b4fa3"
_STYLE: Any = {
    "axes.prop_cycle": cycler("color", [BLUE, ORANGE, GREEN, RED, GREY, PURPLE, "#1aa3a3"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "legend.fontsize": 9,
    # A $ in a user's text does not start a formula.
    "text.parse_math": False,
}


@contextmanager
def figure(columns: int = 1, width: float = 4.4, height: float = 3.3, rows: int = 1) -> Iterator[tuple[Figure, Any]]:
    """Yield a figure and its axes, row after row. Draw inside the block."""
    with matplotlib.rc_context(_STYLE):
        drawn = Figure((columns * width, rows * height), layout="constrained")
        yield drawn, drawn.subplots(rows, columns, squeeze=False).ravel()


def logarithmic(axis: Any) -> None:
    """Make an axis logarithmic, with plain numbers at its ticks."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    low, high = axis.get_view_interval()
    if high <= 4 * low:
        axis.set_major_locator(LogLocator(subs=range(1, 10)))
    elif high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def to_png(drawn: Figure) -> bytes:
    picture = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawn.savefig(picture, format="png", dpi=140, metadata={"Software": None})
    return picture.getvalue()
