"""The equations that `solve` knows, each with its true solution."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import RegularGridInterpolator
from torch import Tensor

from saferl_dual.supervised.pde.sines import Domain
from saferl_dual.supervised.pde.solver import Condition, Residual, gradient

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
