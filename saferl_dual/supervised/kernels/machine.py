"""Kernel machines with hard and soft pointwise constraints, after Gnecco, Gori, Melacci and Sanguineti.

Minimise (γ/2)‖f‖² + (μ/|S|)·Σ_S ½(f − y)² with f = y on H. Then f = Σ aᵢ·g(x, xᵢ), and (G + D)a = y.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpotrs
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from saferl_dual.errors import InputError, check_amount
from saferl_dual.hardware import usable_memory
from saferl_dual.supervised.alignment import check_aligned
from saferl_dual.supervised.kernels.green import sobolev_kernel
from saferl_dual.supervised.kernels.iterative import MAX_POINTS, IterativeProblem, squared_loss

_ENTRIES_AT_ONCE = 2**18
# Relative to the largest label, how far a hard point may be missed.
_HOLDS_WITHIN = 1e-6
# Shares of the diagonal that are added where rounding has made the matrix singular.
_JITTERS = (0.0, 1e-14, 1e-12, 1e-10)
_REFINEMENTS = 3


class KernelMachine(RegressorMixin, BaseEstimator):
    """The smoothest function that passes through the hard points and near the soft ones.

    After `fit`, `multipliers_` has each hard point's λ, with the sign of the Lagrangian's term λ·(f − y), and
    `dual_coef_` the coefficient a of every point.

    :param order: the order of the Sobolev norm, above half the dimension. A function here acts as `kernel`.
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
        """Fit X, [points, dimensions], to y, [points] or [points, outputs]. `hard` marks the hard points with True."""
        check_aligned(X=X, y=y, hard=hard)
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype=np.float64, copy=True)
        hard = _hard_mask(hard, len(X))
        targets = y.reshape(len(y), -1).astype(float)
        self._check_parameters(outputs=targets.shape[1])
        _check_memory(len(X))

        self.points_ = X
        gammas = np.broadcast_to(np.ravel(self.gamma).astype(float), targets.shape[1:])
        if self.constraint or self.loss:
            self.dual_coef_, self.multipliers_ = self._solve_iteratively(y.astype(float), hard, gammas)
            return self
        # D is γ times these. A hard point's is 0, unless hard_mu is finite.
        inverse_weights = np.where(hard, hard.sum() / self.hard_mu, (~hard).sum() / self.mu)
        coefficients = np.empty_like(targets)
        for gamma in np.unique(gammas):
            outputs = gammas == gamma
            coefficients[:, outputs] = self._closed_form(targets[:, outputs], gamma * inverse_weights)
        self.dual_coef_ = coefficients.reshape(y.shape)
        self.multipliers_ = (-gammas * coefficients).reshape(y.shape)
        if self.mu != math.inf:
            self.multipliers_ = self.multipliers_[hard]
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._values(validate_data(self, X, reset=False, dtype=np.float64), self.dual_coef_)

    def _check_parameters(self, outputs: int) -> None:
        for name, function in {"kernel": self.kernel, "constraint": self.constraint, "loss": self.loss}.items():
            if function is not None and not callable(function):
                raise InputError(f"{name} must be a function, not {function!r}.")
        if np.size(self.gamma) not in (1, outputs):
            raise InputError(f"gamma must be one number, or one for each of the {outputs} outputs.")
        for gamma in np.ravel(self.gamma).tolist():
            check_amount("gamma", gamma, positive=True)
        for name, weights in {"mu": self.mu, "hard_mu": self.hard_mu}.items():
            for weight in np.ravel(weights).tolist():
                if weight != math.inf:
                    check_amount(name, weight, positive=True)

    def _solve_iteratively(self, y: np.ndarray, hard: np.ndarray, gammas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(y) > MAX_POINTS or self.mu == math.inf:
            raise InputError(f"Your own constraint or loss takes at most {MAX_POINTS:,} points, and a finite mu.")
        gram = self._kernel(self.points_, self.points_)
        loss = self.loss or squared_loss
        return IterativeProblem(
            self.points_, y, hard, gram, gammas, self.mu, self.hard_mu, loss, self.constraint
        ).solve()

    def _kernel(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        kernel: Any = self.kernel or self.order
        if not callable(kernel):
            return sobolev_kernel(first, second, self.order, self.length_scale)
        values = np.asarray(kernel(first, second), float)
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
        """Solve (G + D)a = y by a Cholesky factorisation with iterative refinement."""
        X = self.points_
        tolerance = _HOLDS_WITHIN * np.abs(targets).max()
        # Hard points at the same position are merged, and share one multiplier. Each soft point has a key of its own.
        keys = np.c_[X, np.where(diagonal > 0, np.arange(len(X)), -1)]
        _, kept, merged_index, copies = np.unique(
            keys, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        representative = kept[merged_index]
        disagrees = np.abs(targets - targets[representative]).max(1) > tolerance
        if disagrees.any():
            row = int(disagrees.argmax())
            raise self._conflict(representative[row], row, targets)

        factor = self._factor(X[kept], diagonal[kept])
        coefficients = np.zeros_like(targets)
        residuals = targets
        for _ in range(_REFINEMENTS):
            correction, _ = dpotrs(factor, residuals[kept], lower=True)
            coefficients += (correction / copies[:, None])[merged_index]
            residuals = targets - self._values(X, coefficients) - diagonal[:, None] * coefficients
            if np.abs(residuals).max() <= 1e-6 * tolerance:
                break

        is_hard = diagonal == 0
        hard_residuals = np.where(is_hard, np.abs(residuals).max(1), 0)
        if hard_residuals.max() > tolerance:
            # Blame the worst point and the nearest other hard point.
            row = int(hard_residuals.argmax())
            is_other = is_hard & (merged_index != merged_index[row])
            distances = np.where(is_other, np.linalg.norm(X - X[row], axis=1), np.inf)
            raise self._conflict(row, int(distances.argmin()), targets)
        return coefficients

    def _factor(self, X: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """Return the Cholesky factor of G + D. It is computed in place, so only one n × n matrix is held."""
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
        tags.regressor_tags.poor_score = True
        tags.target_tags.multi_output = True
        return tags


def _hard_mask(hard: Any, points: int) -> np.ndarray:
    if hard is None:
        return np.zeros(points, bool)
    hard = np.asarray(hard)
    if hard.shape != (points,) or not np.isin(hard, (0, 1)).all():
        raise InputError(f"hard must have True or False for each of the {points} points, and no row numbers.")
    return hard.astype(bool)


def _check_memory(points: int) -> None:
    needed = 8.0 * points**2
    usable = usable_memory(torch.device("cpu"))
    if needed > usable:
        raise InputError(
            f"{points:,} points need {needed / 1e9:,.1f} GB of memory for their kernel matrix, and there are "
            f"{usable / 1e9:,.1f} to use. Give at most {math.isqrt(int(usable / 8)):,}."
        )


def soft_path(machine: KernelMachine, X: Any, y: Any, mus: Sequence[float], hard: Any = None) -> np.ndarray:
    """Return, for each μ, the largest distance of the soft solution from the hard one. It falls as 1/μ.

    With `hard`, only those points harden, and the others keep the machine's own weight.
    """
    parameter = "mu" if hard is None else "hard_mu"

    def predictions(mu: float) -> np.ndarray:
        return clone(machine).set_params(**{parameter: mu}).fit(X, y, hard).predict(X)

    limit = predictions(math.inf)
    return np.array([np.abs(predictions(mu) - limit).max() for mu in mus])
