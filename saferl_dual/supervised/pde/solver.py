"""Differential equations: the least error on the boundary, with the residual bounded everywhere inside."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.dual import PGD, Rule
from saferl_dual.dual.rules import Fading
from saferl_dual.errors import InputError, check_amount, check_choice, check_count
from saferl_dual.soap import Soap
from saferl_dual.supervised.pde.sines import Domain, corners
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.solution import Check, Solution
from saferl_dual.supervised.trainer import seeded, train

# Of the solution at some points, [N], and of those points, [N, dimensions]: N numbers that should be 0.
Residual = Callable[[Tensor, Tensor], Tensor]
FORMS = ("pointwise", "weak")
RULE = Fading(5.0, share=0.05)
_FACE_POINTS = 128
_MAX_POINTS = 10**7
_MEASURED_PAIRS = 8


class Condition(NamedTuple):
    """On the face where coordinate `axis` equals `at`, `error(u, points)` should be 0."""

    axis: int
    at: float
    error: Residual


def gradient(u: Tensor, points: Tensor) -> tuple[Tensor, ...]:
    """∂u/∂x for each coordinate, as in `u_x, u_t = gradient(u, points)`. Apply it again for second derivatives."""
    [slopes] = torch.autograd.grad(u.sum(), points, create_graph=True, materialize_grads=True)
    return slopes.unbind(1)


def _evaluated(function: Residual, model: nn.Module, points: Tensor) -> Tensor:
    """Derivatives need the graph even while the trainer only measures."""
    with torch.enable_grad():
        points = points if points.requires_grad else points.detach().requires_grad_()
        values = function(model(points).reshape(len(points)), points)
    if getattr(values, "shape", None) != (len(points),):
        raise InputError(
            f"A residual or a condition must give one number for each of its {len(points)} points, not "
            f"{getattr(values, 'shape', values)!r}. Take a coordinate as points[:, 0]."
        )
    return values


def _weak(residual: Residual, reach: Tensor, model: nn.Module, centres: Tensor) -> Tensor:
    """∫ ψ·residual, where ψ is Π(1 − z²) on a box around each centre and integrates to 1.

    The nodes are drawn anew each time, in opposite pairs. A network would learn to hide its residual from fixed ones.
    """
    # The median of three uniform numbers has the law of ψ.
    shares = torch.rand(3, len(centres), 1 if model.training else _MEASURED_PAIRS, len(reach)).median(0).values
    offsets = ((2 * shares - 1) * reach).to(centres)
    nodes = centres[:, None] + torch.cat([offsets, -offsets], 1)
    return _evaluated(residual, model, nodes.flatten(0, 1)).view(len(centres), -1).mean(1)


def solve_pde(
    model: nn.Module,
    residual: Residual,
    domain: Domain,
    conditions: Sequence[Condition],
    bound: float,
    *,
    form: str = "pointwise",
    points: int = 8192,
    target: float = 0.0,
    rule: Rule = RULE,
    relax: float = 0.0,
    seed: int = 0,
    **training: Any,
) -> Solution:
    """Fit the model to the `conditions`, with |residual| ≤ `bound` at evenly spread `points` of the box `domain`.

    Scale the residual so that its terms are about 1. For a family of equations, make its parameter a coordinate.

    :param form: "pointwise" bounds the residual itself, and "weak" its mean under a small bump around each point.
    :param target: the size that the dual update aims at. Any residual adds to the solution's error, so by default 0.
    :param rule: how each point's λ moves. The rest, such as `steps` and `penalty`, goes to `train`.
    """
    check_choice("form", form, FORMS)
    check_amount("bound", bound, positive=True)
    check_amount("target", target)
    check_count("points", points, _MAX_POINTS)
    low, high = corners(domain)
    if not conditions or not all(
        0 <= axis < len(low) and domain[axis][0] <= at <= domain[axis][1] for axis, at, _ in conditions
    ):
        raise InputError("Give at least one Condition(axis, at, error), each with its face inside the domain.")

    reach = (high - low) * min(0.25, points ** (-1 / len(low))) * (form == "weak")
    inside = (low + reach).lerp(high - reach, torch.quasirandom.SobolEngine(len(low), True, seed).draw(points))
    signed = partial(_weak, residual, reach) if form == "weak" else partial(_evaluated, residual)
    training = {"steps": 15_000, "batch_size": 512} | training
    if isinstance(rule, Fading):
        updates = training["steps"] * min(1, (training["batch_size"] or points) / points)
        # With a target or resilience, the optimum has its prices.
        rule = replace(rule, updates=updates, tolerance=0.0 if target or relax else bound / 2)
    options: dict[str, Any] = {"data": [inside], "pointwise": True, "rule": rule, "relax": relax}
    if target:
        requirement = Require(lambda *batch: signed(*batch).abs(), bound, target=target, **options)
    else:
        requirement = Require(signed, 0.0, equality=True, tolerance=bound, **options)

    def faces() -> list[Tensor]:
        drawn = low.lerp(high, torch.rand(len(conditions), _FACE_POINTS, len(low)))
        for face, condition in zip(drawn, conditions, strict=True):
            face[:, condition.axis] = condition.at
        return list(drawn)

    def boundary_error(model: nn.Module, *drawn: Tensor) -> Tensor:
        return torch.cat(
            [_evaluated(each.error, model, face) for each, face in zip(conditions, drawn, strict=True)]
        ).square()

    def as_a_bound(check: Check) -> Check:
        status = check.constraints["residual"]
        return replace(
            check, constraints={"residual": replace(status, value=abs(float(np.max(status.value))), bound=bound)}
        )

    optimizer = partial(Soap, lr=training.pop("learning_rate", 5e-3))
    usual: dict[str, Any] = {"optimizer": optimizer, "keep_best": False, "seed": seed}
    return train(model, boundary_error, faces, {"residual": requirement}, _restate=as_a_bound, **usual | training)


def worst_residual(model: nn.Module, residual: Residual, domain: Domain, starts: int = 4096, seed: int = 1) -> float:
    """The largest |residual| found by PGD from fresh points. The true largest is at least that."""
    (low, high), like = corners(domain), next(model.parameters())
    low, high = low.to(like).expand(starts, -1), high.to(like).expand(starts, -1)

    def size(points: Tensor) -> Tensor:
        return _evaluated(residual, model, points).abs()

    with seeded(seed):
        fresh = low.lerp(high, torch.rand_like(low))
        return max(size(each).max().item() for each in (fresh, PGD(10, 0.002)(size, low, high, fresh)))
