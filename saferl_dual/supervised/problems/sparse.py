"""A sparse classifier of noisy curves whose classes differ only in two short stretches, or of the user's curves."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from saferl_dual.files.fields import Number, Whole, between
from saferl_dual.supervised.problems.common import Common, Outcome, Progress, read_points
from saferl_dual.supervised.requirements import Status
from saferl_dual.supervised.sparse import SparseFunctionalClassifier
from saferl_dual.viz.figures import BLUE, GREEN, ORANGE, figure


@dataclass(frozen=True)
class Settings(Common):
    data: str | None = None
    label: str = "label"
    rows: Annotated[Whole, between(10, 5000)] = 200
    cells: Annotated[Whole, between(2, 20_000)] = 4000
    support: Annotated[Number, between(1e-9, 1)] = 0.15
    ridge: Annotated[Number, between(1e-12, 10**9)] = 0.01


def curves(count: int, cells: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return curves and their labels. A seed gives the same curves for any number of cells."""
    rng = np.random.default_rng(seed)
    t = (np.arange(cells) + 0.5) / cells
    labels = np.arange(count) % 2
    waves = np.arange(1, 21)[:, None]
    noise = rng.normal(size=(count, len(waves))) @ (np.cos(np.pi * waves * t) / np.sqrt(waves))
    bumps = np.exp(-(((t - 0.3) / 0.04) ** 2)) - np.exp(-(((t - 0.7) / 0.04) ** 2))
    return 0.5 * noise + 0.6 * (2 * labels[:, None] - 1) * bumps, labels


def solve(settings: Settings, progress: Progress) -> Outcome:
    if settings.data:
        X, y = read_points(settings.data, settings.label)
    else:
        X, y = curves(settings.rows, settings.cells, settings.seed)
    rows = np.random.default_rng(settings.seed).permutation(np.flatnonzero(y >= 0))
    train_rows, test_rows = np.split(rows, [int(0.7 * len(rows))])
    model = SparseFunctionalClassifier(settings.support, settings.ridge, relax=settings.relax)
    model.fit(X[train_rows], y[train_rows])

    t = np.linspace(0, 1, X.shape[1])
    with figure(2) as (drawn, [left, right]):
        for row in train_rows[:30]:
            left.plot(t, X[row], color=(BLUE, ORANGE)[y[row]], linewidth=0.7, alpha=0.6)
        left.fill_between(t, 0, 1, model.coef_ != 0, color=GREEN, alpha=0.15, transform=left.get_xaxis_transform())
        left.set(title="Curves of both classes, and the support", xlabel="t")
        right.plot(t, model.coef_)
        right.set(title="θ", xlabel="t")
    relaxation = settings.relax * model.multiplier_
    satisfied = model.support_ <= settings.support + relaxation + 1e-9
    status = Status(model.support_, settings.support, model.multiplier_, satisfied, relaxation)
    findings = {
        "dual_value": model.dual_value_,
        "duality_gap": model.duality_gap_,
        "test_accuracy": model.score(X[test_rows], y[test_rows]),
    }
    return Outcome(model.objective_, {"support": status}, findings, drawn)
