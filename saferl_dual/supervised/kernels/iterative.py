"""A kernel machine with the user's own constraint or loss. It has no closed form, so the trainer solves it."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor, nn

from saferl_dual.dual import Augmented
from saferl_dual.errors import InputError
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.trainer import quasi_newton, train

MAX_POINTS = 4000
_DUAL_STEPS = 25
# How far the constraint may be from 0, relative to the largest label.
_TOLERANCE = 1e-5
# A larger gradient of the Lagrangian means that the search has not converged.
_STATIONARY = 1e-3


def squared_loss(f: Tensor, y: Tensor) -> Tensor:
    return (f - y).square() / 2


@dataclass(frozen=True)
class IterativeProblem:
    """The points and the settings of a `KernelMachine`, with its Gram matrix and a γ for each output."""

    X: np.ndarray
    y: np.ndarray
    hard: np.ndarray
    gram: np.ndarray
    gammas: np.ndarray
    mu: float
    hard_mu: float
    loss: Callable[[Tensor, Tensor], Tensor]
    constraint: Callable[[Tensor, Tensor], Tensor] | None

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every point's coefficient, and the hard points' multipliers.

        With G = BBᵀ and f = Bw, the norm of f is that of w. The search is over z, where w = Pz for a preconditioner P.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(self.gram)
        is_kept = eigenvalues > 1e-15 * eigenvalues.max()
        eigenvectors = eigenvectors[:, is_kept]
        roots = np.sqrt(eigenvalues[is_kept])
        basis = eigenvectors * roots

        dual_rate = 1e4 * self.gammas.mean() / self.gram.diagonal().mean()
        point_weights = self._point_weights(dual_rate)
        # P whitens the Hessian of the problem with a squared loss, so that a few quasi-Newton steps suffice.
        hessian = self.gammas.mean() * np.eye(len(roots)) + basis.T * point_weights @ basis
        preconditioner = np.linalg.inv(np.linalg.cholesky(hessian)).T

        z, multipliers = self._search(preconditioner, basis @ preconditioner, point_weights, dual_rate)
        return (eigenvectors / roots) @ preconditioner @ z, multipliers

    def _point_weights(self, dual_rate: float) -> np.ndarray:
        """Return the weight of each point's squared error in the augmented Lagrangian."""
        hard_weight = min(dual_rate, self.hard_mu / max(1, self.hard.sum()))
        soft_weight = self.mu / max(1, (~self.hard).sum())
        return np.where(self.hard, hard_weight, soft_weight)

    def _search(
        self, preconditioner: np.ndarray, value_map: np.ndarray, point_weights: np.ndarray, dual_rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return z and the multipliers, by the method of multipliers. `value_map` takes z to f at the points."""
        to_weights = torch.tensor(preconditioner)
        to_values = torch.tensor(value_map)
        gammas = torch.tensor(self.gammas.copy())
        X = torch.tensor(self.X)
        y = torch.tensor(self.y)
        is_hard = torch.tensor(self.hard)
        # It starts at the linear solution, which chooses among the branches of a constraint such as f² = 1.
        start = to_values.T * torch.tensor(point_weights) @ y
        model = nn.ParameterList([start.contiguous()])

        def objective(model: nn.ParameterList) -> Tensor:
            f = (to_values @ model[0])[~is_hard]
            losses = self.loss(f, y[~is_hard])
            if losses.shape[:1] != f.shape[:1]:
                raise InputError('The loss must give a value for each point, and no mean. Use reduction="none".')
            squared_norm = (gammas * (to_weights @ model[0]).square()).sum()
            return squared_norm / 2 + self.mu * losses.sum() / max(1, len(f))

        def residuals(model: nn.ParameterList) -> Tensor:
            f = (to_values @ model[0])[is_hard]
            if self.constraint is None:
                return f - y[is_hard]
            return self.constraint(X[is_hard], f)

        requirements = {}
        if self.hard.any():
            shape = residuals(model).shape
            requirements["hard"] = Require(
                lambda model: residuals(model).reshape(1, -1),
                [0.0] * math.prod(shape),
                equality=True,
                tolerance=_TOLERANCE * max(1.0, np.abs(self.y).max()),
                rule=Augmented(dual_rate),
                relax=self.hard.sum() / self.hard_mu,
            )
        optimizer = partial(quasi_newton, iterations=100)
        solution = train(model, objective, (), requirements, steps=_DUAL_STEPS, optimizer=optimizer, checks=1)

        multipliers = np.zeros(0)
        lagrangian = objective(model)
        if requirements:
            status = solution.constraints["hard"]
            if not status.satisfied:
                raise self._infeasible(np.reshape(status.value, shape))
            multipliers = np.reshape(status.multiplier, shape)
            lagrangian = lagrangian + (torch.tensor(multipliers) * residuals(model)).sum()
        [gradient] = torch.autograd.grad(lagrangian, model[0])
        if gradient.norm() > _STATIONARY * (1 + abs(solution.objective)) ** 0.5:
            message = "The search stopped short of the optimum. Is the loss smooth?"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return model[0].detach().numpy(), multipliers

    def _infeasible(self, residuals: np.ndarray) -> InputError:
        residuals = np.atleast_1d(residuals)
        sizes = np.abs(residuals).reshape(len(residuals), -1).max(1)
        worst = np.flatnonzero(sizes > sizes.max() / 2)[:10]
        points = np.flatnonzero(self.hard)[worst]
        return InputError(
            f"The constraint cannot be met at the hard points {points.tolist()}: it stays {sizes.max():.3g} from 0. "
            "They may conflict: make some soft, or give a finite hard_mu. Or the loss or the constraint is not smooth, "
            "or is flat at the labels, where the search begins."
        )
