"""Two moons with one label each, or the user's points, most of them without a label."""

from dataclasses import dataclass

import numpy as np
from matplotlib.collections import LineCollection
from sklearn.datasets import make_moons

from saferl_dual.files.fields import within
from saferl_dual.supervised.manifold.fit import fit_smooth
from saferl_dual.supervised.problems.common import Common, Outcome, Progress, read_points
from saferl_dual.viz.figures import GREY, figure


@dataclass(frozen=True)
class Settings(Common):
    data: str | None = None
    label: str = "label"
    rows: int = within(500, 10, 50_000)
    noise: float = within(0.08, 0, 10)
    neighbours: int = within(10, 1, 100)
    sharpness: float = within(6.0, 0, 12)
    tolerance: float = within(0.05, 0, 1000)
    bound: float | None = within(None, 0, 10**12)
    steps: int = within(40, 1, 10**6)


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
