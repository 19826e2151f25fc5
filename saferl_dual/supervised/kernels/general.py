"""A kernel machine with the user's own constraint or loss, which has no closed form."""

import math
import warnings
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor, nn

from saferl_dual.dual import Augmented
from saferl_dual.errors import InputError
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.trainer import quasi_newton, train

if TYPE_CHECKING:
    from saferl_dual.supervised.kernels.machine import KernelMachine

_MAX_POINTS = 4000
_DUAL_STEPS = 25
# Relative to the largest label.
_TOLERANCE = 1e-5
_STATIONARY = 1e-3


def through_the_dual(
    machine: "KernelMachine", y: np.ndarray, hard: np.ndarray, gammas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and the multipliers. With G = BBᵀ and f = Bw, the norm of f is that of w."""
    if len(y) > _MAX_POINTS or machine.mu == math.inf:
        raise InputError(f"Your own constraint or loss takes at most {_MAX_POINTS:,} points, and a finite mu.")
    values, vectors = np.linalg.eigh(gram := machine._kernel(machine.points_, machine.points_))
    kept = values > 1e-15 * values.max()
    basis = vectors[:, kept] * np.sqrt(values[kept])
    rate = 1e4 * gammas.mean() / gram.diagonal().mean()
    # In these coordinates the problem is about round, so that a few quasi-Newton steps solve it.
    stiffness = np.where(hard, min(rate, machine.hard_mu / max(1, hard.sum())), machine.mu / max(1, (~hard).sum()))
    rounding = np.linalg.inv(np.linalg.cholesky(gammas.mean() * np.eye(kept.sum()) + basis.T * stiffness @ basis)).T
    to_weights, to_values, gamma, X, labels, is_hard = map(
        torch.tensor, (rounding, basis @ rounding, gammas.copy(), machine.points_, y, hard)
    )
    # It begins at the linear solution, which chooses among the branches of a constraint such as f² = 1.
    model = nn.ParameterList([(to_values.T * torch.tensor(stiffness) @ labels).contiguous()])
    loss = machine.loss or (lambda f, y: (f - y).square() / 2)

    def objective(model: nn.ParameterList) -> Tensor:
        losses = loss(f := (to_values @ model[0])[~is_hard], labels[~is_hard])
        if losses.shape[:1] != f.shape[:1]:
            raise InputError('The loss must give a value for each point, and no mean. Use reduction="none".')
        return (gamma * (to_weights @ model[0]).square()).sum() / 2 + machine.mu * losses.sum() / max(1, len(f))

    def misses(model: nn.ParameterList) -> Tensor:
        f = (to_values @ model[0])[is_hard]
        return machine.constraint(X[is_hard], f) if machine.constraint else f - labels[is_hard]

    shape, requirements = misses(model).shape if hard.any() else (0,), {}
    tolerance = _TOLERANCE * max(1.0, np.abs(y).max())
    if hard.any():
        rule, relax = Augmented(rate), hard.sum() / machine.hard_mu
        requirements["hard"] = Require(
            lambda model: misses(model).reshape(1, -1),
            [0.0] * math.prod(shape),
            equality=True,
            tolerance=tolerance,
            rule=rule,
            relax=relax,
        )
    optimizer = partial(quasi_newton, iterations=100)
    solution = train(model, objective, (), requirements, steps=_DUAL_STEPS, optimizer=optimizer, checks=1)
    multipliers = np.reshape(solution.constraints["hard"].multiplier if requirements else [], shape)
    if not solution.feasible:
        missed = np.abs(np.reshape(solution.constraints["hard"].value, (shape[0] if shape else 1, -1))).max(1)
        worst = np.flatnonzero(hard)[np.flatnonzero(missed > missed.max() / 2)[:10]]
        raise InputError(
            f"The constraint cannot be met at the hard points {worst.tolist()}: it stays {missed.max():.3g} from 0. "
            "They may conflict: make some soft, or give a finite hard_mu. Or the loss or the constraint is not smooth, "
            "or is flat at the labels, where the search begins."
        )
    reactions = (torch.tensor(multipliers) * misses(model)).sum() if requirements else 0
    [slope] = torch.autograd.grad(objective(model) + reactions, model[0])
    if slope.norm() > _STATIONARY * (1 + abs(solution.objective)) ** 0.5:
        warnings.warn("The search stopped short of the optimum. Is the loss smooth?", ConvergenceWarning, stacklevel=3)
    return (vectors[:, kept] / np.sqrt(values[kept])) @ rounding @ model[0].detach().numpy(), multipliers
