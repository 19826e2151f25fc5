"""Equations whose solutions are known, so that the error can be measured."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.interpolate import RegularGridInterpolator
from torch import Tensor

from saferl_dual.errors import InputError
from saferl_dual.files.fields import Number, Whole, between, one_of
from saferl_dual.supervised.pde.sines import Domain, SineNetwork
from saferl_dual.supervised.pde.solver import FORMS, RULE, Condition, Residual, gradient, solve_pde, worst_residual
from saferl_dual.supervised.problems.common import Common, Outcome, Progress
from saferl_dual.viz.figures import figure

_VISCOSITY = 3.0
_GROWTH = 5.0


class Equation(NamedTuple):
    residual: Residual
    domain: Domain
    conditions: Sequence[Condition]
    truth: Callable[[Tensor], Tensor]
    waves: Sequence[float]
    periodic: Sequence[int] = ()


def convection(speeds: Sequence[float]) -> Equation:
    """u_t + β·u_x = 0 from sin x. With two speeds, β is a third coordinate that runs between them."""
    is_family = len(speeds) > 1

    def speed(points: Tensor) -> Tensor:
        if is_family:
            return points[:, 2]
        return points.new_tensor(speeds[0])

    def residual(u: Tensor, points: Tensor) -> Tensor:
        u_x, u_t, *_ = gradient(u, points)
        return (u_t + speed(points) * u_x) / (1 + speed(points).abs())

    def truth(points: Tensor) -> Tensor:
        return (points[:, 0] - speed(points) * points[:, 1]).sin()

    oscillations = max(1, 1.4 * max(map(abs, speeds)) / math.tau)
    domain: list[Sequence[float]] = [(0.0, math.tau), (0.0, 1.0)]
    if is_family:
        domain.append(tuple(speeds))
        # A family overfits its points unless it starts smooth.
        waves = [1, oscillations / 8, oscillations / 8]
    else:
        waves = [1, oscillations]
    start = Condition(1, 0, lambda u, points: u - truth(points))
    return Equation(residual, domain, [start], truth, waves, periodic=[0])


def _bump(x: Tensor) -> Tensor:
    return (-((x - math.pi) ** 2) / (2 * (math.pi / 4) ** 2)).exp()


def _by_strang_splitting(points: Tensor, cells: int = 256, steps: int = 1000) -> Tensor:
    """Solve reaction-diffusion. Each step diffuses in Fourier space between two half steps of growth."""
    x = np.linspace(0, math.tau, cells + 1)
    t = np.linspace(0, 1, steps + 1)
    growth = math.exp(_GROWTH / steps / 2)
    decay = np.exp(-_VISCOSITY * np.arange(cells // 2 + 1) ** 2 / steps)

    def grow(u: np.ndarray) -> np.ndarray:
        return u * growth / (1 + u * (growth - 1))

    def diffuse(u: np.ndarray) -> np.ndarray:
        return np.fft.irfft(decay * np.fft.rfft(u))

    states = [_bump(torch.tensor(x[:-1])).numpy()]
    for _ in range(steps):
        states.append(grow(diffuse(grow(states[-1]))))
    values = np.array(states).T
    # The solution is periodic, so its value at x = 2π is that at 0.
    values = np.vstack([values, values[0]])
    interpolate = RegularGridInterpolator((x, t), values, bounds_error=False, fill_value=None)
    return points.new_tensor(interpolate(points.numpy()))


def reaction_diffusion() -> Equation:
    """u_t = 3·u_xx + 5·u(1 − u), from a Gaussian bump."""

    def residual(u: Tensor, points: Tensor) -> Tensor:
        u_x, u_t = gradient(u, points)
        u_xx, _ = gradient(u_x, points)
        return (u_t - _VISCOSITY * u_xx) / _GROWTH - u * (1 - u)

    start = Condition(1, 0, lambda u, points: u - _bump(points[:, 0]))
    return Equation(residual, [(0, math.tau), (0, 1)], [start], _by_strang_splitting, waves=[1, 0.5], periodic=[0])


def helmholtz() -> Equation:
    """Δu + u = q on [−1, 1]² with u = 0 on the edge, where q makes the solution sin(πx)·sin(4πy)."""
    eigenvalue = 17 * math.pi**2

    def truth(points: Tensor) -> Tensor:
        return (math.pi * points[:, 0]).sin() * (4 * math.pi * points[:, 1]).sin()

    def residual(u: Tensor, points: Tensor) -> Tensor:
        u_x, u_y = gradient(u, points)
        laplacian = gradient(u_x, points)[0] + gradient(u_y, points)[1]
        source = (1 - eigenvalue) * truth(points)
        return (laplacian + u - source) / eigenvalue

    edges = [Condition(axis, at, lambda u, _: u) for axis in (0, 1) for at in (-1, 1)]
    return Equation(residual, [(-1, 1), (-1, 1)], edges, truth, waves=[1, 4])


_FIXED_EQUATIONS = {"reaction_diffusion": reaction_diffusion, "helmholtz": helmholtz}


@dataclass(frozen=True)
class Settings(Common):
    equation: Annotated[str, one_of(("convection", *_FIXED_EQUATIONS))] = "convection"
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
    if settings.equation == "convection":
        equation = convection(settings.beta)
    else:
        equation = _FIXED_EQUATIONS[settings.equation]()
    model = SineNetwork(equation.domain, equation.waves, equation.periodic, settings.hidden)
    solution = solve_pde(
        model,
        equation.residual,
        equation.domain,
        equation.conditions,
        settings.bound,
        form=settings.form,
        points=settings.points,
        rule=replace(RULE, rate=settings.stiffness),
        relax=settings.relax,
        seed=settings.seed,
        penalty=settings.penalty,
        steps=settings.steps,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        checks=10,
        progress=progress,
    )

    predicted = _on_grid(model, equation.domain)
    true = _on_grid(equation.truth, equation.domain)
    errors = predicted - true
    relative_errors = errors.norm(dim=(0, 1)) / true.norm(dim=(0, 1))
    findings = {
        "relative_error": relative_errors.max().item(),
        "worst_residual_found": worst_residual(model, equation.residual, equation.domain),
    }
    drawn = _plot(settings, equation.domain, {"Solution": predicted[..., -1], "Error": errors[..., -1]})
    return Outcome(solution.objective, solution.constraints, findings, drawn)


@torch.no_grad()
def _on_grid(function: Callable[[Tensor], Tensor], domain: Domain) -> Tensor:
    """Return the function's values as [first coordinate, second coordinate, member of the family]."""
    sizes = [201, 201] if len(domain) == 2 else [64, 101, 30]
    axes = [torch.linspace(low, high, size) for (low, high), size in zip(domain, sizes, strict=True)]
    return function(torch.cartesian_prod(*axes)).reshape(sizes[0], sizes[1], -1)


def _plot(settings: Settings, domain: Domain, panels: dict[str, Tensor]) -> Figure:
    second_coordinate = "y" if settings.equation == "helmholtz" else "t"
    with figure(2) as (drawn, all_axes):
        for axes, (title, values) in zip(all_axes, panels.items(), strict=True):
            if settings.equation == "convection":
                title += f", β = {settings.beta[-1]:g}"
            limit = values.abs().max().item()
            if limit == 0:
                limit = math.ulp(1)
            extent = [*domain[0], *domain[1]]
            image = axes.imshow(
                values.T.numpy(), "RdBu_r", origin="lower", aspect="auto", extent=extent, vmin=-limit, vmax=limit
            )
            axes.set(title=title, xlabel="x", ylabel=second_coordinate)
            axes.grid(False)
            drawn.colorbar(image)
    return drawn
