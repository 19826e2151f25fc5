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
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from saferl_dual.errors import InputError, check_amount
from saferl_dual.hardware import usable_memory
from saferl_dual.supervised.kernels.general import through_the_dual
from saferl_dual.supervised.kernels.green import sobolev_kernel

_ENTRIES_AT_ONCE = 2**18
# Relative to the largest label, how far a hard point may be missed.
_HOLDS_WITHIN = 1e-6
# Shares of the diagonal that are added where rounding has made the matrix singular.
_JITTERS = (0.0, 1e-14, 1e-12, 1e-10)
_REFINEMENTS = 3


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
            self.dual_coef_, self.multipliers_ = through_the_dual(self, y.astype(float), hard, gammas)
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
        size = max(1, _ENTRIES_AT_ONCE // len(self.points_))
        return (slice(start, start + size) for start in range(0, count, size))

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


def soft_path(machine: KernelMachine, X: Any, y: Any, mus: Sequence[float], hard: Any = None) -> np.ndarray:
    """For each μ, how far the soft solution is from the hard one, at the worst point. It falls as 1/μ.

    With `hard`, only those points harden, and the others keep the machine's own weight.
    """
    limit, *path = (
        clone(machine).set_params(**{"mu" if hard is None else "hard_mu": mu}).fit(X, y, hard).predict(X)
        for mu in (math.inf, *mus)
    )
    return np.array([np.abs(each - limit).max() for each in path])
