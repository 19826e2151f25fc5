"""Kernel machines with hard and soft pointwise constraints, after Gnecco, Gori, Melacci and Sanguineti.

Minimise (γ/2)‖f‖² + (μ/|S|)·Σ_S ½(f − y)² with f = y on H. Then f = Σ aᵢ·g(x, xᵢ), and (G + D)a = y.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpotrs
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from saferl_dual.dual import Augmented
from saferl_dual.errors import InputError, check_amount
from saferl_dual.hardware import usable_memory
from saferl_dual.supervised.alignment import check_aligned
from saferl_dual.supervised.kernels.green import sobolev_kernel
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.trainer import quasi_newton, train

_ENTRIES_AT_ONCE = 2**18
# Relative to the largest label, how far a hard point may be missed.
_HOLDS_WITHIN = 1e-6
# Shares of the diagonal that are added where rounding has made the matrix singular.
_JITTERS = (0.0, 1e-14, 1e-12, 1e-10)
_REFINEMENTS = 3
_MAX_DUAL_POINTS = 4000
_DUAL_STEPS = 25
# Relative to the largest label.
_TOLERANCE = 1e-5
_STATIONARY = 1e-3


class KernelMachine(RegressorMixin, BaseEstimator):
    """The smoothest function that passes through the hard points and near the soft ones.

    After `fit`, `multipliers_` has each hard point's reaction λ, with the sign of the Lagrangian's term λ·(f − y), and
    `dual_coef_` the coefficient a of every point.

    :param order: of the Sobolev norm, above half the dimension; or a kernel of your own, as `kernel`.
    :param gamma: the weight of the norm: one, or one for each output.
    :param mu: the weight of the soft points. With infinity they are all hard.
    :param kernel: a function of [n, d] and [m, d] arrays that gives [n, m].
    :param hard_mu: a finite one softens the hard points, with a weight of their own.
    :param constraint: φ(X, f) in torch, on the hard points, in place of f − y. Every entry of its result must be 0.
    :param loss: of (f, y) in torch, for each soft point, in place of ½(f − y)². It and φ must be smooth.
    """

    def __init__(
        self,
        order: float = 2,
        length_scale: float = 1.0,
        gamma: float | Sequence[float] = 1.0,
        mu: float = 1.0,
        *,
        kernel: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
        hard_mu: float = math.inf,
        constraint: Callable[[Tensor, Tensor], Tensor] | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        self.order = order
        self.length_scale = length_scale
        self.gamma = gamma
        self.mu = mu
        self.kernel = kernel
        self.hard_mu = hard_mu
        self.constraint = constraint
        self.loss = loss

    def fit(self, X: Any, y: Any, hard: Any = None) -> Self:
        """X is [points, dimensions], y is [points] or [points, outputs], and `hard` marks points with True."""
        check_aligned(X=X, y=y, hard=hard)
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype=np.float64, copy=True)
        hard = np.zeros(len(X), bool) if hard is None else np.asarray(hard)
        targets = y.reshape(len(y), -1).astype(float)
        if hard.shape != (len(X),) or not np.isin(hard, (0, 1)).all():
            raise InputError(f"hard must have True or False for each of the {len(X)} points, and no row numbers.")
        hard = hard.astype(bool)
        for name in ("kernel", "constraint", "loss"):
            if not ((given := getattr(self, name)) is None or callable(given)):
                raise InputError(f"{name} must be a function, not {given!r}.")
        if np.size(self.gamma) not in (1, targets.shape[1]):
            raise InputError(f"gamma must be one number, or one for each of the {targets.shape[1]} outputs.")
        for name, values in {"gamma": self.gamma, "mu": self.mu, "hard_mu": self.hard_mu}.items():
            for value in np.ravel(values).tolist():
                check_amount(name, value if name == "gamma" or value != math.inf else 1, positive=True)
        if (needed := 8.0 * len(X) ** 2) > (usable := usable_memory(torch.device("cpu"))):
            raise InputError(
                f"{len(X):,} points need {needed / 1e9:,.1f} GB of memory for their kernel matrix, and there are "
                f"{usable / 1e9:,.1f} to use. Give at most {math.isqrt(int(usable / 8)):,}."
            )

        self.points_ = X
        gammas = np.broadcast_to(np.ravel(self.gamma).astype(float), targets.shape[1:])
        # How far each point gives way for each unit of its reaction.
        give = np.where(hard, hard.sum() / self.hard_mu, (~hard).sum() / self.mu)
        if self.constraint or self.loss:
            self.dual_coef_, self.multipliers_ = _through_the_dual(self, y.astype(float), hard, gammas)
            return self
        coefficients = np.empty_like(targets)
        for gamma in np.unique(gammas):
            coefficients[:, gammas == gamma] = self._closed_form(targets[:, gammas == gamma], gamma * give)
        self.dual_coef_ = coefficients.reshape(y.shape)
        self.multipliers_ = (-gammas * coefficients).reshape(y.shape)[hard | (self.mu == math.inf)]
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._values(validate_data(self, X, reset=False, dtype=np.float64), self.dual_coef_)

    def _kernel(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if not (own := self.kernel or (self.order if callable(self.order) else None)):
            return sobolev_kernel(first, second, self.order, self.length_scale)
        values = np.asarray(own(first, second), float)
        if values.shape != (len(first), len(second)) or not np.isfinite(values).all():
            raise InputError(
                f"The kernel must give finite values in the shape {len(first), len(second)}, not {values.shape}."
            )
        return values

    def _blocks(self, count: int) -> Iterator[slice]:
        return gen_batches(count, max(1, _ENTRIES_AT_ONCE // len(self.points_)))

    def _values(self, X: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return np.concatenate([self._kernel(X[rows], self.points_) @ coefficients for rows in self._blocks(len(X))])

    def _closed_form(self, targets: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        X, allowed = self.points_, _HOLDS_WITHIN * np.abs(targets).max()
        # Hard points at one place become one, and share its reaction.
        places = np.c_[X, np.where(diagonal > 0, np.arange(len(X)), -1)]
        _, first, place, copies = np.unique(places, axis=0, return_index=True, return_inverse=True, return_counts=True)
        if (clashes := np.abs(targets - targets[first[place]]).max(1) > allowed).any():
            raise self._conflict(first[place[row := int(clashes.argmax())]], row, targets)

        def solved(values: np.ndarray) -> np.ndarray:
            return (dpotrs(factor, values[first], lower=True)[0] / copies[:, None])[place]

        factor = self._factor(X[first], diagonal[first])
        coefficients = np.zeros_like(targets)
        missed = targets
        for _ in range(_REFINEMENTS):
            coefficients += solved(missed)
            missed = targets - self._values(X, coefficients) - diagonal[:, None] * coefficients
            if np.abs(missed).max() <= 1e-6 * allowed:
                break
        if (misses := np.abs(missed).max(1) * (diagonal == 0)).max() > allowed:
            row = int(misses.argmax())
            distances = np.where((diagonal == 0) & (place != place[row]), np.linalg.norm(X - X[row], axis=1), np.inf)
            raise self._conflict(row, int(distances.argmin()), targets)
        return coefficients

    def _factor(self, X: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """Cholesky's, in place in the only matrix that is held."""
        matrix = np.zeros((len(X), len(X)))
        for jitter in _JITTERS:
            for rows in self._blocks(len(X)):
                matrix[rows, rows.start :] = self._kernel(X[rows], X[rows.start :])
            np.fill_diagonal(matrix, matrix.diagonal() + jitter * matrix.diagonal().max() + diagonal)
            factor, failed = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                return factor
        raise InputError("The kernel is not positive definite on these points. Give one that is.")

    def _conflict(self, first: int, second: int, targets: np.ndarray) -> InputError:
        first, second = sorted((int(first), int(second)))
        return InputError(
            f"The hard points {first} and {second} conflict: they are {math.dist(*self.points_[[first, second]]):.3g} "
            f"apart and ask for {targets[first].squeeze()} and {targets[second].squeeze()}, which this kernel cannot "
            "meet in float64. Make one of them soft, or if they are apart, lower the order or the length scale."
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # With the default weights, the norm outweighs the soft points.
        tags.target_tags.multi_output = tags.regressor_tags.poor_score = True
        return tags


def _through_the_dual(
    machine: KernelMachine, y: np.ndarray, hard: np.ndarray, gammas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and the multipliers with the user's own constraint or loss, which has no closed form.

    With G = BBᵀ and f = Bw, the norm of f is that of w.
    """
    if len(y) > _MAX_DUAL_POINTS or machine.mu == math.inf:
        raise InputError(f"Your own constraint or loss takes at most {_MAX_DUAL_POINTS:,} points, and a finite mu.")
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


def soft_path(machine: KernelMachine, X: Any, y: Any, mus: Sequence[float], hard: Any = None) -> np.ndarray:
    """For each μ, how far the soft solution is from the hard one, at the worst point. It falls as 1/μ.

    With `hard`, only those points harden, and the others keep the machine's own weight.
    """
    limit, *path = (
        clone(machine).set_params(**{"mu" if hard is None else "hard_mu": mu}).fit(X, y, hard).predict(X)
        for mu in (math.inf, *mus)
    )
    return np.array([np.abs(each - limit).max() for each in path])
