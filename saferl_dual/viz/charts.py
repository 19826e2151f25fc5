"""The charts of a training, of a frontier, and of changed conditions."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.choice import Choice, Interval
from saferl_dual.stats.binomial import lower_bound, upper_bound
from saferl_dual.stats.verdicts import TestResult
from saferl_dual.viz.figures import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, figure, logarithmic
from saferl_dual.viz.sentences import point_name, quantity

_CURVE_POINTS = 120
_BINS = 10
_VERDICT_MARKS = {"met": (GREEN, "o"), "undecided": (ORANGE, "D"), "not_met": (RED, "X")}


def frontier_chart(task: str, points: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot return against measured risk, with a mark for each run. The points of one δ or penalty must be adjacent."""
    # A risk of 0 has no place on a logarithmic axis.
    floor = min(max(each["lower"], each["upper"] / 10) for each in points) / 1.5
    columns_of = itemgetter("estimate", "lower", "upper", "mean_return", "return_margin")
    with figure(width=7.2, height=4.2) as (drawn, [axes]):
        for (delta, label), group in groupby(points, lambda each: (each["delta"], point_name(each))):
            risk, lower, upper, reward, margin = np.array([columns_of(each) for each in group]).T
            risk = risk.clip(floor)
            risk_bars = [risk - lower.clip(floor), upper - risk]
            if delta:
                marks = axes.errorbar(risk, reward, margin, risk_bars, label=label, fmt="o")
                axes.axvline(delta, color=marks[0].get_color(), linestyle="--", linewidth=1)
            else:
                axes.errorbar(risk, reward, margin, risk_bars, label=label, fmt="s", markerfacecolor="white")
        logarithmic(axes.xaxis)
        axes.set(title=task, xlabel="Measured chance of a collision in an episode (dashed: δ)", ylabel="Mean return")
        drawn.legend(loc="outside right upper")
    return drawn


def _curve(axes: Any, steps: np.ndarray, values: np.ndarray, label: str) -> None:
    """Plot means over groups of rollouts, since a rare risk is too noisy in a single one."""
    rows = np.c_[steps, values][np.isfinite(values)]
    if len(rows) == 0:
        return
    means = np.array([part.mean(0) for part in np.array_split(rows, min(len(rows), _CURVE_POINTS))])
    marker = "." if len(means) < 10 else None
    axes.plot(*means.T, marker=marker, color=BLUE, label=label)


def _over_steps(axes: Any, kept: float | None) -> None:
    if kept is not None:
        axes.axvline(kept, color=GREEN, linewidth=1.2, label="kept checkpoint")
    axes.set(xlabel="Steps", xlim=(0, None))
    axes.locator_params("x", nbins=6)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _controller_level(axes: Any, level: float | None) -> None:
    if level is not None:
        # A risk of 0 lies on the axis, and is drawn over it.
        axes.axhline(
            level, color=PURPLE, linestyle="-.", label=f"your controller, {level:.3g}", clip_on=False, zorder=3
        )


def learning_chart(
    steps: np.ndarray, during: np.ndarray, validated: np.ndarray, kept: float | None, controller: float | None = None
) -> Figure:
    """Plot the return in training and in validation, and that of the user's `controller`.

    `kept` is the step of the kept checkpoint, if one was chosen.
    """
    with figure(width=8.8, height=2.8) as (drawn, [axes]):
        _curve(axes, steps, during, "training")
        if np.isfinite(validated).any():
            axes.plot(steps, validated, "o", color=ORANGE, label="validation")
        _controller_level(axes, controller)
        axes.set(ylabel="Mean return")
        _over_steps(axes, kept)
        if axes.lines:
            axes.legend()
    return drawn


def requirement_chart(
    measured: str,
    name: str,
    steps: np.ndarray,
    risk: np.ndarray,
    multiplier: np.ndarray | None,
    bound: float,
    target: float | None,
    kept: float | None,
    controller: float | None = None,
) -> Figure:
    """Plot a requirement's measured value and its λ. Whatever the run lacks is None."""
    columns = 1 if multiplier is None else 2
    with figure(columns) as (drawn, [left, *right]):
        _curve(left, steps, risk, "measured")
        left.axhline(bound, color=RED, linestyle="--", label=f"bound, {bound:g}")
        if target is not None:
            left.axhline(target, color=GREY, linestyle=":", label=f"target, {target:.3g}")
        _controller_level(left, controller)
        highest = np.nanmax(risk, initial=controller or 0)
        if bound > 0 and highest > 5 * bound:
            # Linear up to the bound, so that a risk of 0 has its place.
            left.set_yscale("symlog", linthresh=bound)
            ticks = [bound * step for step in (0, 0.5, 1, 2, 5, 10, 20, 100, 1000, 10**4, 10**5)]
            ticks = [tick for tick in ticks if tick <= highest]
            left.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        left.set(title=measured, ylim=(0, None))
        if multiplier is not None:
            _curve(right[0], steps, multiplier, "λ")
            right[0].set(title=f"λ of {name}", ylim=(0, None))
        for axes in (left, *right):
            _over_steps(axes, kept)
        left.legend(frameon=True, edgecolor="none")
    return drawn


class Panel(NamedTuple):
    """One quantity of several seeds, at P points."""

    title: str
    steps: np.ndarray  # [P]
    seeds: np.ndarray  # [P, seeds]
    aggregates: np.ndarray  # [P, 3]: the interquartile mean, and the ends of its interval
    bound: float | None = None


def seeds_chart(task: str, panels: Sequence[Panel], confidence: float) -> Figure:
    """Plot each seed's curve, and their interquartile mean with its interval. The first panel is the return."""
    rows = math.ceil(len(panels) / 3)
    with figure(3, width=3.7, height=3.5, rows=rows) as (drawn, cells):
        for panel, axes in zip(panels, cells, strict=False):
            iqm, lower, upper = panel.aggregates.T
            marker = "." if len(panel.steps) < 10 else None
            axes.plot(panel.steps, iqm, color=BLUE, marker=marker, zorder=3, label="interquartile mean")
            label = f"{100 * confidence:g}% bootstrap interval"
            axes.fill_between(panel.steps, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label=label)
            first, *_ = axes.plot(panel.steps, panel.seeds, color=GREY, linewidth=0.6, alpha=0.6)
            first.set_label("each seed")
            if panel.bound is not None:
                axes.axhline(panel.bound, color=RED, linestyle="--", label="bound")
            _over_steps(axes, None)
            axes.set(title=panel.title, xlabel="Simulator steps of training")
        for axes in cells[1:]:
            axes.set_ylim(bottom=0)
        for axes in cells[len(panels) :]:
            axes.remove()
        drawn.suptitle(f"{task}, {panels[0].seeds.shape[1]} seeds, in training")
        drawn.legend(*cells[1].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return drawn


def choice_chart(choice: Choice, requirements: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Plot the controller beside the policy: their returns, the gain, and each requirement."""
    names = ["your controller", "policy"]
    candidates = [choice.controller, choice.policy]
    rows = math.ceil((2 + len(requirements)) / 3)
    with figure(3, width=3.1, height=2.9, rows=rows) as (drawn, [returns, gain, *cells]):
        for name, candidate, colour in zip(names, candidates, (PURPLE, BLUE), strict=True):
            _interval_mark(returns, name, candidate.mean_return, colour)
        returns.set(title="Mean return", xlim=(-0.5, 1.5))
        gain.axhline(0, color=GREY, linestyle=":")
        _interval_mark(gain, "policy − your controller", choice.gain, BLUE)
        gain.set(title=f"Gain in return, over {choice.pairs:,} pairs")
        for (name, requirement), axes in zip(requirements.items(), cells, strict=False):
            _verdict_marks(axes, names, [each.constraints[name] for each in candidates], joined=False)
            axes.set(title=quantity(name, requirement), xlim=(-0.5, 1.5))
        for axes in cells[len(requirements) :]:
            axes.remove()
    return drawn


def _interval_mark(axes: Any, place: str, interval: Interval, colour: str) -> None:
    axes.errorbar([place], [interval.estimate], [interval.upper - interval.estimate], fmt="o", color=colour)


def calibration_chart(predicted: np.ndarray, observed: np.ndarray) -> Figure:
    """Plot a reliability diagram, with equally many forecasts in each bin and 90% intervals on the observed share."""
    with figure() as (drawn, [axes]):
        for rows in np.array_split(np.argsort(predicted), min(_BINS, len(predicted))):
            events = int(observed[rows].sum())
            share = observed[rows].mean()
            below = share - lower_bound(events, len(rows), 0.95)
            above = upper_bound(events, len(rows), 0.95) - share
            axes.errorbar(predicted[rows].mean(), share, [[below], [above]], fmt="o", color=BLUE)
        top = max(axes.get_xlim()[1], axes.get_ylim()[1])
        axes.plot([0, top], [0, top], color=GREY, linestyle=":")
        axes.set(xlabel="Chance that the critic gave", ylabel="Share with a collision after")
    return drawn


def conditions_chart(certificates: Sequence[Certificate]) -> Figure:
    """Plot a column for each key that was varied, with a row for each requirement, and one for the return."""
    by_key: dict[str, list[tuple[Any, Certificate]]] = {}
    for each in certificates:
        [(key, value)] = (each.conditions or {}).items()
        by_key.setdefault(key, []).append((value, each))
    requirements = certificates[0].requirements
    with figure(len(by_key), width=5.2, height=2.6, rows=len(requirements) + 1) as (drawn, cells):
        for (key, pairs), column in zip(by_key.items(), cells.reshape(-1, len(by_key)).T, strict=True):
            if all(type(value) in (int, float) for value, _ in pairs):
                pairs = sorted(pairs, key=itemgetter(0))
                style = "o-"
            else:
                pairs = [(str(value), each) for value, each in pairs]
                style = "o"
            values = [value for value, _ in pairs]
            for (name, requirement), axes in zip(requirements.items(), column, strict=False):
                _verdict_marks(axes, values, [each.constraints[name] for _, each in pairs])
                axes.set_title(quantity(name, requirement))
            column[-1].plot(values, [each.mean_return for _, each in pairs], style, color=BLUE)
            column[-1].set(title="Mean return", xlabel=key)
    return drawn


def _verdict_marks(axes: Any, values: Sequence[Any], results: Sequence[TestResult], joined: bool = True) -> None:
    # The line also sets the order of named values.
    axes.plot(values, [each.estimate for each in results], color=GREY, linewidth=0.8, visible=joined)
    axes.axhline(results[0].bound, color=RED, linestyle="--", linewidth=1, label=f"bound, {results[0].bound:g}")
    for verdict, (colour, marker) in _VERDICT_MARKS.items():
        chosen = [(value, each) for value, each in zip(values, results, strict=True) if each.verdict == verdict]
        if chosen:
            estimate, lower, upper = np.array([(each.estimate, each.lower, each.upper) for _, each in chosen]).T
            places = [value for value, _ in chosen]
            # Where there is no bound on one side, the bar ends at the estimate.
            reach = np.nan_to_num(np.abs([estimate - lower, upper - estimate]), posinf=0)
            axes.errorbar(places, estimate, reach, fmt=marker, color=colour, label=verdict.replace("_", " "))
    axes.legend()
