"""A kernel machine on noisy points with a few hard ones, and how its soft solutions near the hard ones."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from saferl_dual.files.fields import Number, Whole, between
from saferl_dual.supervised.kernels.machine import KernelMachine, soft_path
from saferl_dual.supervised.problems.common import Common, Outcome, Progress
from saferl_dual.supervised.requirements import Status
from saferl_dual.viz.figures import GREY, RED, figure, logarithmic

_MUS = np.geomspace(1, 1e8, 17).tolist()


@dataclass(frozen=True)
class Settings(Common):
    rows: Annotated[Whole, between(5, 2000)] = 15
    order: Annotated[Number, between(0, 30)] = 2.0
    length_scale: Annotated[Number, between(1e-6, 10**6)] = 0.5
    gamma: Annotated[Number, between(1e-9, 10**9)] = 1.0
    mu: Annotated[Number, between(1e-9, 10**12)] = 30.0


def solve(settings: Settings, progress: Progress) -> Outcome:
    X = np.linspace(0, math.tau, settings.rows)[:, None]
    hard = np.arange(settings.rows) % 4 == 1
    y = np.sin(X[:, 0]) + np.random.default_rng(settings.seed).normal(0, 0.3, settings.rows)
    hard_mu = hard.sum() / settings.relax if settings.relax else math.inf
    machine = KernelMachine(settings.order, settings.length_scale, settings.gamma, settings.mu, hard_mu=hard_mu).fit(
        X, y, hard
    )
    paths = {"all soft": soft_path(machine, X, y, _MUS), "mixed": soft_path(machine, X, y, _MUS, hard)}

    with figure(2) as (drawn, [left, right]):
        left.plot(grid := np.linspace(0, math.tau, 300), machine.predict(grid[:, None]))
        left.plot(X[~hard], y[~hard], "o", color=GREY, label="soft")
        left.plot(X[hard], y[hard], "s", color=RED, label="hard")
        left.set(xlabel="x", title="f")
        left.legend()
        for name, distances in paths.items():
            right.plot(_MUS, distances, ".-", label=name)
        right.plot(_MUS, np.reciprocal(_MUS), ":", color=GREY, label="1/μ")
        for axis in (right.xaxis, right.yaxis):
            logarithmic(axis)
        right.set(xticks=_MUS[::4], xlabel="μ", title="Distance from the hard limit")
        right.legend()

    f, constraints = machine.predict(X), {}
    for row, price in zip(np.flatnonzero(hard), machine.multipliers_.tolist(), strict=True):
        eased = settings.relax * price + 0.0
        constraints[f"point_{row}"] = Status(
            f[row].item(), y[row].item(), price, bool(abs(f[row] - y[row] - eased) < 1e-6), eased
        )
    objective = settings.gamma / 2 * machine.dual_coef_ @ f + settings.mu / 2 * np.mean((f - y)[~hard] ** 2)
    slopes = {name: np.log(each[-1] / each[-3]) / np.log(_MUS[-1] / _MUS[-3]) for name, each in paths.items()}
    return Outcome(objective, constraints, {"path_slopes": slopes}, drawn)
