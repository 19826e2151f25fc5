"""The primal-dual loop: a step down the Lagrangian, a dual step, and now and then a look at the true values."""

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Adam, Optimizer

from saferl_dual.errors import InputError, TrainingWarning, check_amount, check_count
from saferl_dual.supervised.batches import Data
from saferl_dual.supervised.problem import Problem
from saferl_dual.supervised.requirements import Measure, Require, Status, missing_range
from saferl_dual.supervised.solution import Check, Solution

Values = tuple[float, Mapping[str, Tensor]]


def quasi_newton(parameters: Iterable[Tensor], iterations: int = 50) -> Optimizer:
    """For small, smooth problems with no minibatches. With `Augmented` it is the method of multipliers."""
    return LBFGS(parameters, 1, iterations, None, 1e-12, 1e-16, history_size=20, line_search_fn="strong_wolfe")


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """The caller's random numbers go on as if nothing had happened."""
    with torch.random.fork_rng(
        range(torch.cuda.device_count() * torch.cuda.is_initialized()), enabled=seed is not None
    ):
        if seed is not None:
            check_count("seed", seed, 2**63, least=0)
            torch.manual_seed(seed)
        yield


def train(
    model: nn.Module,
    objective: Measure,
    data: Data,
    requirements: Mapping[str, Require],
    *,
    steps: int = 1000,
    batch_size: int | None = 256,
    learning_rate: float = 0.01,
    optimizer: Callable[[Iterable[Tensor]], Optimizer] | None = None,
    penalty: float | None = None,
    checks: int = 20,
    draws: int = 16,
    keep_best: bool = True,
    seed: int | None = 0,
    progress: bool | Callable[[Check], None] = False,
    assess: Callable[[], Values] | None = None,
    _restate: Callable[[Check], Check] = lambda check: check,
) -> Solution:
    """Minimise the mean of `objective(model, *batch)` under the requirements. The model is changed in place.

    :param data: tensors with a row for each sample, a Dataset, a DataLoader, a function that draws a batch, or ().
    :param batch_size: for tensors and a Dataset. None is all the rows.
    :param learning_rate: Adam's. It falls to 0 along a cosine, as that of any optimiser but L-BFGS does.
    :param optimizer: a function of the parameters that makes another.
    :param penalty: for comparison, hold every λ here. A pointwise requirement or an equality then pays for its square.
    :param checks: how often everything is measured on all its data.
    :param draws: how many of a function's batches count as all its data.
    :param keep_best: end at the check with the least objective among the feasible, or else with the least excess. With
        a `penalty`, or with resilience, whose bounds move, the last iterate is kept.
    :param progress: print each check on standard error, or call this with it.
    :param assess: gives the objective and each requirement's value at a check, in place of a pass over the data.
    """
    check_count("steps", steps, 10**9)
    check_count("checks", checks, 10**6)
    check_count("batch_size", 1 if batch_size is None else batch_size, 10**12)
    check_amount("learning_rate", learning_rate, positive=True)
    check_amount("penalty", penalty or 0)
    check_count("draws", draws, 10**9)
    with seeded(seed):
        problem = Problem(model, objective, data, requirements, batch_size, penalty, steps, draws)
    for name in problem.without_range():
        warnings.warn(missing_range(name), TrainingWarning, stacklevel=2)
    # λ changes the loss's scale, so Adam must soon forget the size of old gradients.
    descent = (optimizer or partial(Adam, lr=learning_rate, betas=(0.9, 0.99), fused=True))(model.parameters())
    rates = [group["lr"] for group in descent.param_groups]
    due = {math.ceil(steps * (k + 1) / checks) for k in range(checks)}
    keep_best = keep_best and penalty is None and not any(each.relax for each in requirements.values())
    tell = partial(print, file=sys.stderr) if progress is True else progress
    history: list[Check] = []
    best: tuple[Check, dict[str, Any]] | None = None

    with seeded(seed), torch.enable_grad():
        model.train()
        for step in range(1, steps + 1):
            if isinstance(descent, LBFGS):
                _solve_primal(problem, descent)
            else:
                for group, rate in zip(descent.param_groups, rates, strict=True):
                    group["lr"] = rate * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
                descent.zero_grad()
                problem.lagrangian(problem.draw()).backward()
                descent.step()
            problem.dual.step()
            if step in due:
                model.eval()
                history.append(check := _restate(_check(problem, step, steps, *(assess or problem.values)())))
                if best is None or not keep_best or check.rank <= best[0].rank:
                    best = check, deepcopy(model.state_dict())
                if keep_best and 3 * step > steps and not isinstance(descent, LBFGS):
                    problem.tighten_targets(check.constraints)
                if tell:
                    tell(check)
                model.train()

    assert best
    # Only the end of a training tells what a requirement costs, and whether it can be met at all.
    kept, last = best[0], history[-1].constraints
    pressed = [name for name, each in requirements.items() if penalty is None and not each.relax and not kept.feasible]
    hopeless = [name for name in pressed if last[name].looks_infeasible or _has_stalled(history, name)]

    def is_met_alone(name: str) -> bool:
        model.load_state_dict(best[1])
        options: dict[str, Any] = {"batch_size": batch_size, "learning_rate": learning_rate, "optimizer": optimizer}
        options |= {"steps": max(1, steps // len(hopeless)), "draws": draws, "seed": seed, "assess": assess}
        return train(model, objective, data, {name: requirements[name]}, checks=min(checks, 5), **options).feasible

    if len(hopeless) > 1:
        # One that cannot be met drags others over their bounds. If each can be met alone, they conflict.
        hopeless = [name for name in hopeless if not is_met_alone(name)] or hopeless
    model.eval().load_state_dict(best[1])
    statuses = {
        name: replace(status, multiplier=last[name].multiplier, looks_infeasible=name in hopeless)
        for name, status in kept.constraints.items()
    }
    with seeded(seed):
        seen = problem.fingerprints()
    return Solution(model, kept.objective, statuses, kept.step, history, requirements, problem.constraints, seen)


def _has_stalled(history: Sequence[Check], name: str) -> bool:
    """Whether the second half of the training left it well over its bound, and hardly nearer."""
    middle, last = (history[index].constraints[name] for index in ((len(history) - 1) // 2, -1))
    before, after = (np.subtract(each.value, each.bound).max() for each in (middle, last))
    return len(history) > 1 and not last.satisfied and bool(after > max(0.9 * before, 0.1 * np.abs(last.bound).max()))


def _solve_primal(problem: Problem, descent: LBFGS) -> None:
    """Only where the search ends is measured for λ."""
    drawn = problem.draw()

    def closure() -> Tensor:
        descent.zero_grad()
        (loss := problem.lagrangian(drawn)).backward()
        return loss

    # The curvature that it has learned is that of the last λ's problem.
    descent.state.clear()
    problem.dual.eval()
    descent.step(closure)
    problem.dual.train()
    problem.lagrangian(drawn)


def _check(problem: Problem, step: int, steps: int, objective: float, values: Mapping[str, Tensor]) -> Check:
    for name, value in {"the objective": torch.tensor(objective), **values}.items():
        if not value.isfinite().all():
            raise InputError(
                f"The value of {name} is not finite after {step:,} steps. Lower the learning rate or the rule's gains, "
                "or bring the data nearer to 1."
            )
    statuses, worst = {}, 0.0
    for name, each in problem.requirements.items():
        constraint, value = problem.constraints[name], values[name]
        excess, price = each.excess(value, constraint.relaxation.cpu()), constraint.price
        satisfied, worst = bool(excess.max() <= 0), max(worst, float(excess.max()))
        shown = (
            value[(value - each.bounds).abs().argmax() if each.equality else value.argmax()]
            if each.pointwise
            else value
        )
        statuses[name] = Status(
            shown.tolist(),
            each.bounds.tolist(),
            price.multiplier,
            satisfied,
            price.relaxation,
            price.looks_infeasible and not satisfied,
        )
    return Check(step, steps, objective, statuses, worst)
