"""Two moons with one label each, or the user's points, most of them without a label."""

from dataclasses import dataclass
from typing import Annotated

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
        y[[classes.argmin(), classes.argmax()]] = 0, 1
    keys = ("neighbours", "sharpness", "tolerance", "bound", "relax", "steps")
    fitted = fit_smooth(X, y, checks=5, progress=progress, **{key: getattr(settings, key) for key in keys})

    plane = np.c_[X, np.zeros(len(X))][:, :2]
    with figure(width=6.4, height=4.2) as (drawn, [axes]):
        axes.add_collection(LineCollection(plane[fitted.edges], colors=GREY, linewidths=0.3, alpha=0.4, zorder=1))
        drawn.colorbar(axes.scatter(*plane.T, 14, fitted.values, cmap="coolwarm", vmin=0, vmax=1), label="f")
        axes.plot(*plane[~np.isnan(y)].T, "k*", markersize=13, label="labelled")
        axes.legend()
    findings = {"unreached": int(fitted.unreached.sum())}
    found = (
        {"values": fitted.values.tolist()} if settings.data else {"accuracy": ((fitted.values > 0.5) == classes).mean()}
    )
    return Outcome(fitted.lipschitz, fitted.solution.constraints, findings | found, drawn)
