"""A kernel machine on noisy points with a few hard ones, and how its soft solutions approach the hard one."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from matplotlib.figure import Figure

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
    hard_mu = math.inf
    if settings.relax:
        hard_mu = hard.sum() / settings.relax
    machine = KernelMachine(settings.order, settings.length_scale, settings.gamma, settings.mu, hard_mu=hard_mu)
    machine.fit(X, y, hard)
    paths = {"all soft": soft_path(machine, X, y, _MUS), "mixed": soft_path(machine, X, y, _MUS, hard)}

    f = machine.predict(X)
    constraints = {}
    for row, multiplier in zip(np.flatnonzero(hard), machine.multipliers_.tolist(), strict=True):
        relaxation = settings.relax * multiplier + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        satisfied = bool(abs(f[row] - y[row] - relaxation) < 1e-6)
        constraints[f"point_{row}"] = Status(f[row].item(), y[row].item(), multiplier, satisfied, relaxation)
    objective = settings.gamma / 2 * machine.dual_coef_ @ f + settings.mu / 2 * np.mean((f - y)[~hard] ** 2)
    slopes = {name: _final_log_log_slope(distances) for name, distances in paths.items()}
    return Outcome(objective, constraints, {"path_slopes": slopes}, _plot(machine, X, y, hard, paths))


def _final_log_log_slope(distances: np.ndarray) -> float:
    return np.log(distances[-1] / distances[-3]) / np.log(_MUS[-1] / _MUS[-3])


def _plot(
    machine: KernelMachine, X: np.ndarray, y: np.ndarray, hard: np.ndarray, paths: dict[str, np.ndarray]
) -> Figure:
    grid = np.linspace(0, math.tau, 300)
    with figure(2) as (drawn, [left, right]):
        left.plot(grid, machine.predict(grid[:, None]))
        left.plot(X[~hard], y[~hard], "o", color=GREY, label="soft")
        left.plot(X[hard], y[hard], "s", color=RED, label="hard")
        left.set(xlabel="x", title="f")
        left.legend()
        for name, distances in paths.items():
            right.plot(_MUS, distances, ".-", label=name)
        right.plot(_MUS, np.reciprocal(_MUS), ":", color=GREY, label="1/μ")
        logarithmic(right.xaxis)
        logarithmic(right.yaxis)
        right.set(xticks=_MUS[::4], xlabel="μ", title="Distance from the hard limit")
        right.legend()
    return drawn
