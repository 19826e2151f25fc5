"""Semi-supervised learning on two moons with one label each, or on the user's mostly unlabelled points."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from matplotlib.collections import LineCollection
from sklearn.datasets import make_moons

from saferl_dual.files.fields import Number, Whole, between
from saferl_dual.supervised.manifold.fit import fit_smooth
from saferl_dual.supervised.problems.common import Common, Outcome, Progress, read_points
from saferl_dual.viz.figures import GREY, figure


@dataclass(frozen=True)
class Settings(Common):
    data: str | None = None
    label: str = "label"
    rows: Annotated[Whole, between(10, 50_000)] = 500
    noise: Annotated[Number, between(0, 10)] = 0.08
    neighbours: Annotated[Whole, between(1, 100)] = 10
    sharpness: Annotated[Number, between(0, 12)] = 6.0
    tolerance: Annotated[Number, between(0, 1000)] = 0.05
    bound: Annotated[Number, between(0, 10**12)] | None = None
    steps: Annotated[Whole, between(1, 10**6)] = 40


def solve(settings: Settings, progress: Progress) -> Outcome:
    if settings.data:
        X, classes = read_points(settings.data, settings.label)
        y = np.where(classes < 0, np.nan, classes)
    else:
        X, classes = make_moons(settings.rows, noise=settings.noise, random_state=settings.seed)
        y = np.full(len(X), np.nan)
        y[classes.argmin()] = 0
        y[classes.argmax()] = 1
    fitted = fit_smooth(
        X,
        y,
        neighbours=settings.neighbours,
        sharpness=settings.sharpness,
        tolerance=settings.tolerance,
        bound=settings.bound,
        relax=settings.relax,
        steps=settings.steps,
        checks=5,
        progress=progress,
    )

    # The first two coordinates. Points with only one lie on a line.
    plane = np.c_[X, np.zeros(len(X))][:, :2]
    with figure(width=6.4, height=4.2) as (drawn, [axes]):
        axes.add_collection(LineCollection(plane[fitted.edges], colors=GREY, linewidths=0.3, alpha=0.4, zorder=1))
        dots = axes.scatter(*plane.T, s=14, c=fitted.values, cmap="coolwarm", vmin=0, vmax=1)
        drawn.colorbar(dots, label="f")
        axes.plot(*plane[~np.isnan(y)].T, "k*", markersize=13, label="labelled")
        axes.legend()
    findings: dict[str, Any] = {"unreached": int(fitted.unreached.sum())}
    if settings.data:
        findings["values"] = fitted.values.tolist()
    else:
        findings["accuracy"] = ((fitted.values > 0.5) == classes).mean()
    return Outcome(fitted.lipschitz, fitted.solution.constraints, findings, drawn)
