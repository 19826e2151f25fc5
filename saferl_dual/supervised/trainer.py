"""The primal-dual loop: a gradient step on the Lagrangian, a dual step, and periodic checks on all the data."""

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Adam, Optimizer

from saferl_dual.errors import InputError, TrainingWarning, check_amount, check_count
from saferl_dual.supervised.batches import Data
from saferl_dual.supervised.problem import Problem, Values
from saferl_dual.supervised.requirements import Measure, Require, Status, missing_range
from saferl_dual.supervised.seeding import seeded
from saferl_dual.supervised.solution import Check, Solution


def quasi_newton(parameters: Iterable[Tensor], iterations: int = 50) -> Optimizer:
    """Make L-BFGS, for small, smooth problems with no minibatches. With `Augmented` it is the method of multipliers."""
    return LBFGS(
        parameters,
        lr=1,
        max_iter=iterations,
        tolerance_grad=1e-12,
        tolerance_change=1e-16,
        history_size=20,
        line_search_fn="strong_wolfe",
    )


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
    :param optimizer: a function of the parameters that makes an optimiser to use in place of Adam.
    :param penalty: fix every λ at this value, as a baseline. Pointwise and equality penalties are then quadratic.
    :param checks: how many times the objective and the requirements are evaluated on all their data.
    :param draws: if the data is a function, how many of its batches a check evaluates.
    :param keep_best: end at the check with the least objective among the feasible, or else with the least excess. With
        a `penalty`, or with resilience, whose bounds move, the last iterate is kept.
    :param progress: print each check on standard error, or call this with it.
    :param assess: gives the objective and each requirement's value at a check, in place of a pass over the data.
    """
    check_count("steps", steps, 10**9)
    check_count("checks", checks, 10**6)
    if batch_size is not None:
        check_count("batch_size", batch_size, 10**12)
    check_amount("learning_rate", learning_rate, positive=True)
    if penalty is not None:
        check_amount("penalty", penalty)
    check_count("draws", draws, 10**9)
    with seeded(seed):
        problem = Problem(model, objective, data, requirements, batch_size, penalty, steps, draws)
    for name in problem.without_range():
        warnings.warn(missing_range(name), TrainingWarning, stacklevel=2)

    if optimizer is None:
        # λ changes the scale of the loss, so Adam's second moment needs a short memory.
        primal: Optimizer = Adam(model.parameters(), lr=learning_rate, betas=(0.9, 0.99), fused=True)
    else:
        primal = optimizer(model.parameters())
    if penalty is not None or any(each.relax for each in requirements.values()):
        keep_best = False
    evaluate = assess or problem.values

    def run_check(step: int) -> Check:
        check = _restate(_check(problem, step, steps, *evaluate()))
        if progress is True:
            print(check, file=sys.stderr)
        elif progress:
            progress(check)
        return check

    with seeded(seed), torch.enable_grad():
        history, kept, kept_weights = _optimise(problem, primal, steps, checks, keep_best, run_check)

    suspects = []
    if penalty is None and not kept.feasible:
        suspects = [name for name, each in requirements.items() if not each.relax and _looks_infeasible(history, name)]

    def is_feasible_alone(name: str) -> bool:
        model.load_state_dict(kept_weights)
        alone = train(
            model,
            objective,
            data,
            {name: requirements[name]},
            steps=max(1, steps // len(suspects)),
            batch_size=batch_size,
            learning_rate=learning_rate,
            optimizer=optimizer,
            checks=min(checks, 5),
            draws=draws,
            seed=seed,
            assess=assess,
        )
        return alone.feasible

    infeasible = _narrow_down(suspects, is_feasible_alone)
    model.eval()
    model.load_state_dict(kept_weights)
    # The multipliers come from the last check, since an earlier λ has not converged.
    last = history[-1].constraints
    statuses = {
        name: replace(status, multiplier=last[name].multiplier, looks_infeasible=name in infeasible)
        for name, status in kept.constraints.items()
    }
    with seeded(seed):
        fingerprints = problem.fingerprints()
    return Solution(
        model, kept.objective, statuses, kept.step, history, requirements, problem.constraints, fingerprints
    )


def _optimise(
    problem: Problem, primal: Optimizer, steps: int, checks: int, keep_best: bool, run_check: Callable[[int], Check]
) -> tuple[list[Check], Check, dict[str, Any]]:
    """Run the loop. Return every check, the check to keep, and the model's state at that check."""
    model = problem.model
    initial_rates = [group["lr"] for group in primal.param_groups]
    steps_with_check = {math.ceil(steps * (index + 1) / checks) for index in range(checks)}
    history = []
    kept = None
    model.train()
    for step in range(1, steps + 1):
        if isinstance(primal, LBFGS):
            _minimise_lagrangian(problem, primal)
        else:
            for group, rate in zip(primal.param_groups, initial_rates, strict=True):
                group["lr"] = rate * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
            primal.zero_grad()
            problem.lagrangian(problem.draw()).backward()
            primal.step()
        problem.dual.step()
        if step not in steps_with_check:
            continue

        model.eval()
        check = run_check(step)
        history.append(check)
        if kept is None or not keep_best or check.rank <= kept.rank:
            kept = check
            kept_weights = deepcopy(model.state_dict())
        is_past_first_third = 3 * step > steps
        if keep_best and is_past_first_third and not isinstance(primal, LBFGS):
            problem.tighten_targets(check.constraints)
        model.train()
    assert kept is not None
    return history, kept, kept_weights


def _minimise_lagrangian(problem: Problem, primal: LBFGS) -> None:
    """Run L-BFGS with λ fixed. The dual step sees only the point at which the search ends."""
    minibatches = problem.draw()

    def closure() -> Tensor:
        primal.zero_grad()
        loss = problem.lagrangian(minibatches)
        loss.backward()
        return loss

    # Its curvature estimate belongs to the previous λ.
    primal.state.clear()
    problem.dual.eval()
    primal.step(closure)
    problem.dual.train()
    problem.lagrangian(minibatches)


def _check(problem: Problem, step: int, steps: int, objective: float, values: Mapping[str, Tensor]) -> Check:
    for name, value in {"the objective": torch.tensor(objective), **values}.items():
        if not value.isfinite().all():
            raise InputError(
                f"The value of {name} is not finite after {step:,} steps. Lower the learning rate or the rule's gains, "
                "or bring the data nearer to 1."
            )
    statuses = {}
    largest_excess = 0.0
    for name, requirement in problem.requirements.items():
        constraint = problem.constraints[name]
        excess = float(requirement.excess(values[name], constraint.relaxation.cpu()).max())
        largest_excess = max(largest_excess, excess)
        satisfied = excess <= 0
        price = constraint.price
        statuses[name] = Status(
            value=_reported_value(requirement, values[name]).tolist(),
            bound=requirement.bounds.tolist(),
            multiplier=price.multiplier,
            satisfied=satisfied,
            relaxation=price.relaxation,
            looks_infeasible=price.looks_infeasible and not satisfied,
        )
    return Check(step, steps, objective, statuses, largest_excess)


def _reported_value(requirement: Require, value: Tensor) -> Tensor:
    """Return the mean as it is, or the worst row of a pointwise requirement."""
    if not requirement.pointwise:
        return value
    if requirement.equality:
        return value[(value - requirement.bounds).abs().argmax()]
    return value[value.argmax()]


def _looks_infeasible(history: Sequence[Check], name: str) -> bool:
    """Return whether the dual core says so, or the second half of training hardly reduced a large violation."""
    last = history[-1].constraints[name]
    if last.looks_infeasible:
        return True
    if len(history) == 1 or last.satisfied:
        return False
    middle = history[(len(history) - 1) // 2].constraints[name]
    violation_before = np.subtract(middle.value, middle.bound).max()
    violation_after = np.subtract(last.value, last.bound).max()
    return bool(violation_after > max(0.9 * violation_before, 0.1 * np.abs(last.bound).max()))


def _narrow_down(suspects: list[str], is_feasible_alone: Callable[[str], bool]) -> list[str]:
    """Return the requirements to blame, since one that is infeasible drags the others over their bounds too."""
    if len(suspects) <= 1:
        return suspects
    infeasible_alone = [name for name in suspects if not is_feasible_alone(name)]
    if infeasible_alone:
        return infeasible_alone
    # Each can be met alone, so they conflict.
    return suspects
