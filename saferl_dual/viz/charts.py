"""The charts of a training and of a frontier."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from saferl_dual.stats.binomial import lower_bound, upper_bound
from saferl_dual.viz.figures import BLUE, GREY, ORANGE, RED, figure, logarithmic
from saferl_dual.viz.sentences import point_name

_CURVE_POINTS = 120
_BINS = 10


def frontier_chart(task: str, points: Sequence[Mapping[str, Any]]) -> Figure:
    """Return against measured risk, a mark for each run. The points of one δ or penalty stand together."""
    # A risk of 0 has no place on a logarithmic axis.
    floor = min(max(each["lower"], each["upper"] / 10) for each in points) / 1.5
    with figure(width=7.2, height=4.2) as (drawn, [axes]):
        for (delta, label), group in groupby(points, lambda each: (each["delta"], point_name(each))):
            keys = ("estimate", "lower", "upper", "mean_return", "return_margin")
            risk, lower, upper, reward, margin = np.array([[each[key] for key in keys] for each in group]).T
            risk, lower = risk.clip(floor), lower.clip(floor)
            style = {"fmt": "o"} if delta else {"fmt": "s", "markerfacecolor": "white"}
            marks = axes.errorbar(risk, reward, margin, [risk - lower, upper - risk], label=label, **style)
            if delta:
                axes.axvline(delta, color=marks[0].get_color(), linestyle="--", linewidth=1)
        logarithmic(axes.xaxis)
        axes.set(title=task, xlabel="Measured chance of a collision in an episode (dashed: δ)", ylabel="Mean return")
        drawn.legend(loc="outside right upper")
    return drawn


def _curve(axes: Any, steps: np.ndarray, values: np.ndarray, label: str) -> None:
    """Means over stretches, since a rare risk is noise in one rollout."""
    rows = np.c_[steps, values][np.isfinite(values)]
    if len(rows):
        means = np.array([part.mean(0) for part in np.array_split(rows, min(len(rows), _CURVE_POINTS))])
        axes.plot(*means.T, marker="." if len(means) < 10 else None, color=BLUE, label=label)


def learning_chart(steps: np.ndarray, during: np.ndarray, validated: np.ndarray) -> Figure:
    with figure(width=8.8, height=2.8) as (drawn, [axes]):
        _curve(axes, steps, during, "training, sampled actions")
        if np.isfinite(validated).any():
            axes.plot(steps, validated, "o", color=ORANGE, label="validation")
        axes.set(xlabel="Steps", ylabel="Mean return")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        if axes.lines:
            axes.legend(loc="lower right")
    return drawn


def requirement_chart(
    name: str, steps: np.ndarray, risk: np.ndarray, multiplier: np.ndarray | None, bound: float, target: float | None
) -> Figure:
    """Without `multiplier` and `target`, there was no dual update."""
    with figure(1 if multiplier is None else 2) as (drawn, [left, *right]):
        _curve(left, steps, risk, "measured")
        left.axhline(bound, color=RED, linestyle="--", label=f"bound, {bound:g}")
        if target is not None:
            left.axhline(target, color=GREY, linestyle=":", label=f"target, {target:.3g}")
        if bound > 0:
            logarithmic(left.yaxis)
        left.set(title=f"{name} against its bound", xlabel="Steps")
        left.legend()
        if multiplier is not None:
            _curve(right[0], steps, multiplier, "λ")
            right[0].set(title=f"λ of {name}", xlabel="Steps", ylim=(0, None))
        for axes in (left, *right):
            axes.xaxis.set_major_formatter(lambda x, _: f"{x / 1e6:g}M" if steps.max(initial=0) > 1e6 else f"{x:,.0f}")
    return drawn


def calibration_chart(expected: np.ndarray, came: np.ndarray) -> Figure:
    """Equally many forecasts in each bin, with 90% intervals on what came."""
    with figure() as (drawn, [axes]):
        for rows in np.array_split(np.argsort(expected), min(_BINS, len(expected))):
            count, share = (int(came[rows].sum()), len(rows)), came[rows].mean()
            reach = [[share - lower_bound(*count, 0.95)], [upper_bound(*count, 0.95) - share]]
            axes.errorbar(expected[rows].mean(), share, reach, fmt="o", color=BLUE)
        top = max(axes.get_xlim()[1], axes.get_ylim()[1])
        axes.plot([0, top], [0, top], color=GREY, linestyle=":")
        axes.set(xlabel="Chance that the critic gave", ylabel="Share with a collision after")
    return drawn
