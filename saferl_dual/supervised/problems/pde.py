"""Equations whose solutions are known, so that the error can be told."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
import torch
from scipy.interpolate import RegularGridInterpolator
from torch import Tensor

from saferl_dual.errors import InputError
from saferl_dual.files.fields import Number, Whole, between, one_of
from saferl_dual.supervised.pde.sines import Domain, SineNetwork
from saferl_dual.supervised.pde.solver import FORMS, RULE, Condition, Residual, gradient, solve_pde, worst_residual
from saferl_dual.supervised.problems.common import Common, Outcome, Progress
from saferl_dual.viz.figures import figure

_VISCOSITY, _GROWTH = 3.0, 5.0


class Equation(NamedTuple):
    residual: Residual
    domain: Domain
    conditions: Sequence[Condition]
    truth: Callable[[Tensor], Tensor]
    waves: Sequence[float]
    periodic: Sequence[int] = ()


def convection(speeds: Sequence[float]) -> Equation:
    """u_t + β·u_x = 0 from sin x. With two speeds, β is a third coordinate that runs between them."""

    def speed(points: Tensor) -> Tensor:
        return points[:, 2] if len(speeds) > 1 else points.new_tensor(speeds[0])

    def residual(u: Tensor, points: Tensor) -> Tensor:
        u_x, u_t, *_ = gradient(u, points)
        return (u_t + speed(points) * u_x) / (1 + speed(points).abs())

    def truth(points: Tensor) -> Tensor:
        return (points[:, 0] - speed(points) * points[:, 1]).sin()

    swings = max(1, 1.4 * max(map(abs, speeds)) / math.tau)
    domain = [(0.0, math.tau), (0.0, 1.0), *[tuple(speeds)] * (len(speeds) > 1)]
    # A family fits its points too closely unless it begins smooth.
    waves = [1, swings / 8, swings / 8] if len(speeds) > 1 else [1, swings]
    return Equation(residual, domain, [Condition(1, 0, lambda u, points: u - truth(points))], truth, waves, [0])


def _bump(x: Tensor) -> Tensor:
    return (-((x - math.pi) ** 2) / (2 * (math.pi / 4) ** 2)).exp()


def _by_strang_splitting(points: Tensor, cells: int = 256, steps: int = 1000) -> Tensor:
    """Half a step of logistic growth, a step of diffusion in Fourier space, and half a step of growth."""
    x, growth = np.linspace(0, math.tau, cells + 1), math.exp(_GROWTH / steps / 2)
    decay = np.exp(-_VISCOSITY * np.arange(cells // 2 + 1) ** 2 / steps)
    rows = [_bump(torch.tensor(x[:-1])).numpy()]
    for _ in range(steps):
        u = np.fft.irfft(decay * np.fft.rfft(rows[-1] * growth / (1 + rows[-1] * (growth - 1))))
        rows.append(u * growth / (1 + u * (growth - 1)))
    table = np.array(rows)[:, [*range(cells), 0]].T
    at = RegularGridInterpolator((x, np.linspace(0, 1, steps + 1)), table, bounds_error=False, fill_value=None)
    return points.new_tensor(at(points.numpy()))


def reaction_diffusion() -> Equation:
    """u_t = 3·u_xx + 5·u(1 − u), from a Gaussian bump."""

    def residual(u: Tensor, points: Tensor) -> Tensor:
        u_x, u_t = gradient(u, points)
        return (u_t - _VISCOSITY * gradient(u_x, points)[0]) / _GROWTH - u * (1 - u)

    start = Condition(1, 0, lambda u, points: u - _bump(points[:, 0]))
    return Equation(residual, [(0, math.tau), (0, 1)], [start], _by_strang_splitting, [1, 0.5], [0])


def helmholtz() -> Equation:
    """Δu + u = q on [−1, 1]² with u = 0 on the edge, where q makes the solution sin(πx)·sin(4πy)."""
    steepness = 17 * math.pi**2

    def truth(points: Tensor) -> Tensor:
        return (math.pi * points[:, 0]).sin() * (4 * math.pi * points[:, 1]).sin()

    def residual(u: Tensor, points: Tensor) -> Tensor:
        u_x, u_y = gradient(u, points)
        return (gradient(u_x, points)[0] + gradient(u_y, points)[1] + u - (1 - steepness) * truth(points)) / steepness

    edges = [Condition(axis, at, lambda u, _: u) for axis in (0, 1) for at in (-1, 1)]
    return Equation(residual, [(-1, 1), (-1, 1)], edges, truth, [1, 4])


_OTHERS = {"reaction_diffusion": reaction_diffusion, "helmholtz": helmholtz}


@dataclass(frozen=True)
class Settings(Common):
    equation: Annotated[str, one_of(("convection", *_OTHERS))] = "convection"
    beta: tuple[Annotated[Number, between(-1000, 1000)], ...] = (30.0,)
    form: Annotated[str, one_of(FORMS)] = "pointwise"
    bound: Annotated[Number, between(1e-12, 1000)] = 0.02
    penalty: Annotated[Number, between(0, 10**9)] | None = None
    stiffness: Annotated[Number, between(1e-6, 10**9)] = RULE.rate
    hidden: tuple[Annotated[Whole, between(1, 4096)], ...] = (64, 64)
    points: Annotated[Whole, between(16, 10**7)] = 8192
    steps: Annotated[Whole, between(1, 10**8)] = 15_000
    batch_size: Annotated[Whole, between(1, 10**6)] = 512
    learning_rate: Annotated[Number, between(1e-8, 10)] = 5e-3


def solve(settings: Settings, progress: Progress) -> Outcome:
    if len(settings.beta) not in (1, 2):
        raise InputError("beta must list one speed, or the least and the greatest of a family, such as [1, 30].")
    equation = _OTHERS[settings.equation]() if settings.equation in _OTHERS else convection(settings.beta)
    residual, domain, conditions, truth, waves, periodic = equation
    model = SineNetwork(domain, waves, periodic, settings.hidden)
    keys = ("form", "penalty", "points", "relax", "steps", "batch_size", "learning_rate", "seed")
    options = {key: getattr(settings, key) for key in keys}
    rule = replace(RULE, rate=settings.stiffness)
    solution = solve_pde(
        model, residual, domain, conditions, settings.bound, rule=rule, checks=10, progress=progress, **options
    )

    sizes = [201, 201] if len(domain) == 2 else [64, 101, 30]
    grid = torch.cartesian_prod(
        *(torch.linspace(low, high, size) for (low, high), size in zip(domain, sizes, strict=True))
    )
    with torch.no_grad():
        # As [first coordinate, second, member of the family].
        found, true = (each(grid).reshape(*sizes[:2], -1) for each in (model, truth))
    errors = (found - true).norm(dim=(0, 1)) / true.norm(dim=(0, 1))
    with figure(2) as (drawn, axes):
        which = f", β = {settings.beta[-1]:g}" if settings.equation == "convection" else ""
        for each, title, values in zip(axes, ["Solution", "Error"], [found, found - true], strict=True):
            reach = values[..., -1].abs().max().item() or math.ulp(1)
            image = each.imshow(
                values[..., -1].T.numpy(),
                "RdBu_r",
                origin="lower",
                aspect="auto",
                extent=[*domain[0], *domain[1]],
                vmin=-reach,
                vmax=reach,
            )
            each.set(title=title + which, xlabel="x", ylabel="y" if settings.equation == "helmholtz" else "t")
            each.grid(False)
            drawn.colorbar(image)
    findings = {"relative_error": errors.max().item(), "worst_residual_found": worst_residual(model, residual, domain)}
    return Outcome(solution.objective, solution.constraints, findings, drawn)
