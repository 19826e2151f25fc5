"""An equation whose solution is known, so that the error can be told."""

import math
from dataclasses import dataclass, replace

import torch

from saferl_dual.errors import InputError
from saferl_dual.recipes.schema import among, within
from saferl_dual.supervised.pde.sines import SineNetwork
from saferl_dual.supervised.pde.solver import FORMS, RULE, solve_pde, worst_residual
from saferl_dual.viz.figures import figure
from saferl_dual.workflows.problems.parts.equations import convection, helmholtz, reaction_diffusion
from saferl_dual.workflows.problems.parts.shared import Common, Outcome, Progress

_OTHERS = {"reaction_diffusion": reaction_diffusion, "helmholtz": helmholtz}


@dataclass(frozen=True)
class Settings(Common):
    equation: str = among("convection", ("convection", *_OTHERS))
    beta: tuple[float, ...] = within((30.0,), -1000, 1000)
    form: str = among("pointwise", FORMS)
    bound: float = within(0.02, 1e-12, 1000)
    penalty: float | None = within(None, 0, 10**9)
    stiffness: float = within(RULE.rate, 1e-6, 10**9)
    hidden: tuple[int, ...] = within((64, 64), 1, 4096)
    points: int = within(8192, 16, 10**7)
    steps: int = within(15_000, 1, 10**8)
    batch_size: int = within(512, 1, 10**6)
    learning_rate: float = within(5e-3, 1e-8, 10)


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
