"""Invariance on points whose class is the sign of x·y. Half a turn keeps the class, and a mirror reverses it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from saferl_dual.dual import Metropolis
from saferl_dual.errors import InputError
from saferl_dual.files.fields import Number, Whole, between, one_of
from saferl_dual.supervised.invariance import train_invariant
from saferl_dual.supervised.problems.common import Common, Outcome, Progress, draw_checks
from saferl_dual.supervised.worst_case import mistakes
from saferl_dual.viz.figures import figure

_FRESH_ROWS = 20_000
_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "half_turn": lambda points: -points,
    "swap": lambda points: points.flip(1),
    "mirror": lambda points: points * points.new_tensor([-1, 1]),
}


@dataclass(frozen=True)
class Settings(Common):
    invariances: tuple[Annotated[str, one_of(_TRANSFORMS)], ...] = ("half_turn",)
    bound: Annotated[Number, between(0, 1000)] = 0.2
    max_loss: Annotated[Number, between(1e-9, 10**9)] | None = None
    rows: Annotated[Whole, between(10, 10**7)] = 2000
    search_steps: Annotated[Whole, between(0, 1000)] = 5
    temperature: Annotated[Number, between(0, 1000)] = 0.0
    steps: Annotated[Whole, between(1, 10**8)] = 1000


def quadrants(count: int) -> tuple[Tensor, Tensor]:
    points = torch.randn(count, 2)
    return points + 0.2 * points.sign(), (points.prod(1) > 0).long()


def solve(settings: Settings, progress: Progress) -> Outcome:
    if not settings.invariances:
        raise InputError(f"invariances must list some of {', '.join(_TRANSFORMS)}.")
    model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))
    invariances = {name: [torch.clone, _TRANSFORMS[name]] for name in settings.invariances}
    search = Metropolis(settings.search_steps, settings.temperature)
    solution = train_invariant(
        model,
        quadrants(settings.rows),
        invariances,
        settings.bound,
        search=search,
        relax=settings.relax,
        max_loss=settings.max_loss or math.inf,
        progress=progress,
        steps=settings.steps,
        seed=settings.seed,
    )

    statuses = solution.constraints.values()
    x, y = quadrants(_FRESH_ROWS)
    with figure(3) as (drawn, [left, *others]):
        left.bar_label(left.bar(list(invariances), [each.relaxation for each in statuses]), fmt="{:.3g}")
        left.set(title="Relaxation that each received")
        draw_checks(others, solution.history)
    findings = {"test_error": mistakes(model(x), y).mean().item()}
    return Outcome(solution.objective, solution.constraints, findings, drawn, solution.judge((x, y)))
