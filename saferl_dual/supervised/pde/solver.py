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
from saferl_dual.supervised.seeding import seeded
from saferl_dual.supervised.solution import Check, Solution
from saferl_dual.supervised.trainer import train

# A function of the solution's values, [N], and their points, [N, dimensions]. It returns N numbers that should be 0.
Residual = Callable[[Tensor, Tensor], Tensor]
FORMS = ("pointwise", "weak")
RULE = Fading(5.0, share=0.05)
_FACE_POINTS = 128
_MAX_POINTS = 10**7
_EVALUATION_PAIRS = 8


class Condition(NamedTuple):
    """A boundary or initial condition: where coordinate `axis` equals `at`, `error(u, points)` should be 0."""

    axis: int
    at: float
    error: Residual


def gradient(u: Tensor, points: Tensor) -> tuple[Tensor, ...]:
    """Return ∂u/∂x for each coordinate, as in `u_x, u_t = gradient(u, points)`. Repeat it for second derivatives."""
    [slopes] = torch.autograd.grad(u.sum(), points, create_graph=True, materialize_grads=True)
    return slopes.unbind(1)


def _evaluated(function: Residual, model: nn.Module, points: Tensor) -> Tensor:
    """Evaluate a residual. Autograd is on even in the trainer's checks, since the residual takes derivatives."""
    with torch.enable_grad():
        if not points.requires_grad:
            points = points.detach().requires_grad_()
        values = function(model(points).reshape(len(points)), points)
    if getattr(values, "shape", None) != (len(points),):
        raise InputError(
            f"A residual or a condition must give one number for each of its {len(points)} points, not "
            f"{getattr(values, 'shape', values)!r}. Take a coordinate as points[:, 0]."
        )
    return values


def _weak(residual: Residual, radius: Tensor, model: nn.Module, centres: Tensor) -> Tensor:
    """Return the weak residual ∫ ψ·residual, where ψ is Π(1 − z²) on a box around each centre and integrates to 1.

    The nodes are drawn anew each time, in antithetic pairs. A network would learn to hide its residual from fixed ones.
    """
    pairs = 1 if model.training else _EVALUATION_PAIRS
    # The median of three uniform numbers has the density ψ.
    shares = torch.rand(3, len(centres), pairs, len(radius)).median(0).values
    offsets = ((2 * shares - 1) * radius).to(centres)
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
    if not conditions or not all(_is_inside(condition, domain) for condition in conditions):
        raise InputError("Give at least one Condition(axis, at, error), each with its face inside the domain.")

    if form == "weak":
        radius = (high - low) * min(0.25, points ** (-1 / len(low)))
        signed_residual = partial(_weak, residual, radius)
    else:
        radius = torch.zeros_like(low)
        signed_residual = partial(_evaluated, residual)
    sobol = torch.quasirandom.SobolEngine(len(low), scramble=True, seed=seed)
    collocation_points = (low + radius).lerp(high - radius, sobol.draw(points))

    optimizer = partial(Soap, lr=training.pop("learning_rate", 5e-3))
    training = {
        "steps": 15_000,
        "batch_size": 512,
        "optimizer": optimizer,
        "keep_best": False,
        "seed": seed,
        **training,
    }
    if isinstance(rule, Fading):
        batch_size = training["batch_size"] or points
        updates_of_each_point = training["steps"] * min(1, batch_size / points)
        # With a target or resilience, the optimal multipliers are not 0, so they must not fade.
        fades_within = 0.0 if target or relax else bound / 2
        rule = replace(rule, updates=updates_of_each_point, tolerance=fades_within)
    options: dict[str, Any] = {"data": [collocation_points], "pointwise": True, "rule": rule, "relax": relax}
    if target:
        requirement = Require(lambda *batch: signed_residual(*batch).abs(), bound, target=target, **options)
    else:
        requirement = Require(signed_residual, 0.0, equality=True, tolerance=bound, **options)

    def draw_faces() -> list[Tensor]:
        faces = low.lerp(high, torch.rand(len(conditions), _FACE_POINTS, len(low)))
        for face, condition in zip(faces, conditions, strict=True):
            face[:, condition.axis] = condition.at
        return list(faces)

    def boundary_error(model: nn.Module, *faces: Tensor) -> Tensor:
        errors = [_evaluated(condition.error, model, face) for condition, face in zip(conditions, faces, strict=True)]
        return torch.cat(errors).square()

    def as_a_bound(check: Check) -> Check:
        """Report the equality with its tolerance as |residual| ≤ bound."""
        status = check.constraints["residual"]
        status = replace(status, value=abs(float(np.max(status.value))), bound=bound)
        return replace(check, constraints={"residual": status})

    return train(model, boundary_error, draw_faces, {"residual": requirement}, _restate=as_a_bound, **training)


def _is_inside(condition: Condition, domain: Domain) -> bool:
    if not 0 <= condition.axis < len(domain):
        return False
    low, high = domain[condition.axis]
    return low <= condition.at <= high


def worst_residual(model: nn.Module, residual: Residual, domain: Domain, starts: int = 4096, seed: int = 1) -> float:
    """Return the largest |residual| that PGD finds from fresh points. The true largest is at least that."""
    low, high = corners(domain).to(next(model.parameters()))
    low = low.expand(starts, -1)
    high = high.expand(starts, -1)

    def size(points: Tensor) -> Tensor:
        return _evaluated(residual, model, points).abs()

    with seeded(seed):
        fresh = low.lerp(high, torch.rand_like(low))
        attacked = PGD(10, 0.002)(size, low, high, fresh)
        return max(size(fresh).max().item(), size(attacked).max().item())
