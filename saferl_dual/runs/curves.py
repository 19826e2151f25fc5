"""The learning curves of several seeds on one grid of steps, with their interquartile means."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from saferl_dual.stats.aggregate import aggregate

_MOST_POINTS = 50

Metrics = Mapping[str, np.ndarray]


class Curve(NamedTuple):
    """One column of the metrics, at P points. A value is NaN until a seed, or for `aggregates` every seed, has one."""

    steps: np.ndarray  # [P]
    seeds: np.ndarray  # [P, seeds]
    aggregates: np.ndarray  # [P, 3]: the interquartile mean, and the ends of its interval


def curve_of(runs: Sequence[Metrics], column: str, confidence: float, is_total: bool = False) -> Curve:
    """Each point is the mean of the rollouts since the point before. A run that has ended keeps its last value.

    :param is_total: the column is a running total, so a point is its latest value.
    """
    # Validations have rows too, with no λ.
    multiplier = next(name for name in runs[0] if name.startswith("multiplier"))
    longest = max((run["steps"][np.isfinite(run[multiplier])] for run in runs), key=lambda each: each.max(initial=0))
    parts = np.array_split(longest, np.clip(len(longest), 1, _MOST_POINTS))
    steps = np.array([part.max(initial=0) for part in parts])

    seeds = np.stack([_on_grid(run["steps"], run[column], steps, is_total) for run in runs], 1)
    aggregates = np.full((len(steps), 3), np.nan)
    for point in np.flatnonzero(np.isfinite(seeds).all(1)):
        aggregates[point] = aggregate(seeds[point], confidence)
    return Curve(steps, seeds, aggregates)


def _on_grid(steps: np.ndarray, values: np.ndarray, grid: np.ndarray, is_total: bool) -> np.ndarray:
    points = np.searchsorted(grid, steps)
    result = np.empty(len(grid))
    latest = np.nan
    for point in range(len(grid)):
        inside = values[(points == point) & np.isfinite(values)]
        if len(inside):
            latest = inside[-1] if is_total else inside.mean()
        result[point] = latest
    return result


def curves_csv(curves: Mapping[str, Curve], seeds: Sequence[int]) -> bytes:
    """A row for each quantity and point. No cell begins with a user's text, so a spreadsheet finds no formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["quantity", "steps", "iqm", "lower", "upper", *(f"seed{seed}" for seed in seeds)])
    for quantity, curve in curves.items():
        for steps, values in zip(curve.steps, np.c_[curve.aggregates, curve.seeds], strict=True):
            writer.writerow([quantity, int(steps), *map(_cell, values)])
    return text.getvalue().encode()


def _cell(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.8g}"
