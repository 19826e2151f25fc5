"""Logistic regression on curves, with a bound on the measure of the coefficient function's support.

Minimise Σ log(1 + exp(−yₙ∫θxₙ)) + (ρ/2)∫θ² with |support of θ| ≤ s. That is not convex, but over a continuum it has
no duality gap. The dual maximises Σ H(aₙ) − λs + ∫ min(0, λ − v²/2ρ) over a ∈ [0, 1]ᴺ and λ ≥ 0, where v = Σ aₙyₙxₙ.
"""

import warnings
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import entr, expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from saferl_dual.errors import InputError, check_amount
from saferl_dual.supervised.alignment import check_aligned
from saferl_dual.supervised.classes import BinaryClassifier, two_classes

# The corner of min(0, ·) is smoothed over these shares of λ, in turn. Any a still gives a true lower bound.
_SMOOTHING_SHARES = np.geomspace(0.3, 1e-5, 10)
# The intercept is a coefficient with this small ridge, which costs no support.
_INTERCEPT_RIDGE = 1e-2
_NEWTON_STEPS = 50
_BACKTRACKING_STEPS = 40
_MAX_CURVES = 5000
_LBFGS_OPTIONS = {"maxiter": 2000, "maxcor": 30, "ftol": 1e-15, "gtol": 1e-10}


class _Dual:
    """The dual problem on a grid. `signed` is y·x on cells of equal `width`, and `signs` is y, or 0 with no intercept.

    With a `smoothing` above 0, a softplus of that width replaces the corner of min(0, ·).
    """

    def __init__(self, signed: np.ndarray, signs: np.ndarray, support: float, ridge: float, relax: float) -> None:
        self.signed = signed
        self.signs = signs
        self.support = support
        self.ridge = ridge
        self.relax = relax
        self.width = 1 / signed.shape[1]

    def gains(self, a: np.ndarray) -> np.ndarray:
        """Return v²/2ρ for each cell, which is by how much a unit of support there would lower the objective."""
        return (a @ self.signed) ** 2 / (2 * self.ridge)

    def multiplier(self, gains: np.ndarray, smoothing: float) -> float:
        """Return the λ at which the cells whose gain is above λ just fill the support."""

        def excess_support(multiplier: float) -> float:
            if smoothing:
                used = expit((gains - multiplier) / smoothing)
            else:
                used = gains > multiplier
            return used.mean() - self.support - self.relax * multiplier

        if excess_support(0) > 0:
            highest = gains.max() + 40 * smoothing
            return brentq(excess_support, 0, highest, xtol=1e-14 * highest, maxiter=500)
        return 0.0

    def value(self, a: np.ndarray, smoothing: float = 0.0) -> float:
        """Return the dual function at a, with the best λ."""
        gains = self.gains(a)
        multiplier = self.multiplier(gains, smoothing)
        if smoothing:
            net_gains = smoothing * np.logaddexp(0, (gains - multiplier) / smoothing)
        else:
            net_gains = (gains - multiplier).clip(0)
        entropy = (entr(a) + entr(1 - a)).sum()
        support_term = multiplier * self.support + self.relax * multiplier**2 / 2
        intercept_term = (a @ self.signs) ** 2 / (2 * _INTERCEPT_RIDGE)
        return entropy - net_gains.mean() - (support_term + intercept_term)

    def maximise(self, a: np.ndarray, smoothing: float) -> np.ndarray:
        """Run Newton's method from a, with backtracking. It steps in the logits of a, which keeps a within (0, 1)."""
        value = self.value(a, smoothing)
        for _ in range(_NEWTON_STEPS):
            previous_value = value
            direction = self._newton_direction(a, smoothing)
            for halvings in range(_BACKTRACKING_STEPS):
                trial = expit((logit(a) + 0.5**halvings * direction).clip(-200, 30))
                trial_value = self.value(trial, smoothing)
                if trial_value > value:
                    a = trial
                    value = trial_value
                    break
            if value - previous_value < 1e-11 * (1 + abs(previous_value)):
                break
        return a

    def _newton_direction(self, a: np.ndarray, smoothing: float) -> np.ndarray:
        """Return the Newton step in the logits of a, with λ at its best for every a."""
        theta = (a @ self.signed) / self.ridge
        gains = self.gains(a)
        multiplier = self.multiplier(gains, smoothing)
        used = expit((gains - multiplier) / smoothing)
        margins = self.signed @ (used * theta) * self.width + self.signs * (a @ self.signs) / _INTERCEPT_RIDGE
        gradient = -logit(a) - margins

        # The negative Hessian, without the entropy's part.
        used_slope = used * (1 - used) * self.width / smoothing
        curvature = (self.signed * (used * self.width / self.ridge + used_slope * theta**2)) @ self.signed.T
        curvature += np.outer(self.signs, self.signs) / _INTERCEPT_RIDGE
        multiplier_curvature = used_slope.sum() + self.relax
        if multiplier > 0 and multiplier_curvature > 0:
            # The Schur complement, since λ moves with a.
            coupling = self.signed @ (used_slope * theta)
            curvature -= np.outer(coupling, coupling) / multiplier_curvature

        # At this scale the entropy's part is the identity.
        scale = np.sqrt(a * (1 - a))
        return np.linalg.solve(np.eye(len(a)) + scale[:, None] * curvature * scale, scale * gradient) / scale

    def primal_on(self, cells: np.ndarray) -> tuple[float, np.ndarray, float]:
        """Return the objective, θ and the intercept of the best model whose support is these cells."""
        scales = np.r_[np.full(len(cells), np.sqrt(self.width / self.ridge)), _INTERCEPT_RIDGE**-0.5]
        design = np.c_[self.signed[:, cells], self.signs] * scales

        def objective_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            margins = design @ weights
            objective = np.logaddexp(0, -margins).sum() + weights @ weights / 2
            return objective, weights - expit(-margins) @ design

        start = np.zeros(len(scales))
        result = minimize(objective_and_gradient, start, jac=True, method="L-BFGS-B", options=_LBFGS_OPTIONS)
        coefficients = result.x * scales
        theta = np.zeros(self.signed.shape[1])
        theta[cells] = coefficients[:-1] / self.width
        objective = result.fun
        if self.relax:
            relaxation = max(0, len(cells) * self.width - self.support)
            objective += relaxation**2 / (2 * self.relax)
        return objective, theta, coefficients[-1]

    def solve(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Maximise with ever less smoothing. Return a, and after each stage the cells in order of falling gain."""
        a = np.full(len(self.signed), 0.5)
        rankings = []
        for share in _SMOOTHING_SHARES:
            a = self.maximise(a, share * self._rough_multiplier(a))
            rankings.append(np.argsort(-self.gains(a), kind="stable"))
        return a, rankings

    def _rough_multiplier(self, a: np.ndarray) -> float:
        """Return about the size of λ, but never 0."""
        gains = self.gains(a)
        for size in (np.quantile(gains, 1 - self.support), gains.max()):
            if size > 0:
                return size
        return 1.0


class SparseFunctionalClassifier(BinaryClassifier):
    """Logistic regression on curves, whose coefficient function θ is nonzero on at most the share `support` of them.

    Each row of X is a curve, sampled evenly over [0, 1].
    After `fit`, `coef_` is θ and `support_` the share that it uses. The best possible objective lies from `dual_value_`
    to `objective_`, and `duality_gap_` is their difference. `multiplier_` is what a unit of support is worth.

    :param ridge: ρ. Without it, a spike could do the work of any interval.
    :param relax: resilience. The support grows by relax·λ.
    """

    def __init__(
        self, support: float = 0.2, ridge: float = 1e-3, *, fit_intercept: bool = True, relax: float = 0.0
    ) -> None:
        self.support = support
        self.ridge = ridge
        self.fit_intercept = fit_intercept
        self.relax = relax

    def fit(self, X: Any, y: Any) -> Self:
        check_amount("support", self.support, positive=True)
        check_amount("ridge", self.ridge, positive=True)
        check_amount("relax", self.relax)
        check_aligned(X=X, y=y)
        X, y = validate_data(self, X, y, dtype=np.float64)
        self.classes_, labels = two_classes(y)
        if len(X) > _MAX_CURVES or self.support > 1:
            raise InputError(
                f"support is a share of the curve, at most 1, and there may be {_MAX_CURVES:,} curves at most."
            )
        cells = X.shape[1]
        if self.support * cells < 1 - 1e-9 and not self.relax:
            raise InputError(
                f"A support of {self.support:g} cannot be met on {cells} feature(s): one is already {1 / cells:.3g} of "
                "the curve. Raise it, or sample the curves more finely."
            )
        signs = 2.0 * labels - 1
        if self.fit_intercept:
            centre = X.mean(0)
            intercept_signs = signs
        else:
            centre = np.zeros(cells)
            intercept_signs = np.zeros(len(X))
        dual = _Dual(signs[:, None] * (X - centre), intercept_signs, self.support, self.ridge, self.relax)
        a, rankings = dual.solve()
        self.dual_value_ = dual.value(a)
        self.multiplier_ = dual.multiplier(dual.gains(a), 0.0)

        allowed_share = min(1, self.support + self.relax * self.multiplier_)
        allowed_cells = int(allowed_share * cells + 1e-9)
        # On a grid, cells tie for the last places, and each stage of smoothing breaks the ties in another way.
        supports = {tuple(sorted(ranking[:allowed_cells])) for ranking in rankings}
        fits = [dual.primal_on(np.array(support, int)) for support in sorted(supports)]
        self.objective_, self.coef_, intercept = min(fits, key=lambda fit: fit[0])
        self.intercept_ = intercept - centre @ self.coef_ / cells
        self.support_ = float((self.coef_ != 0).mean())
        self.duality_gap_ = self.objective_ - self.dual_value_
        if self.duality_gap_ > max(1.0, self.objective_):
            warnings.warn(
                f"The duality gap is {self.duality_gap_:.3g}, so this may be far from the best support. Bring the "
                "curves nearer to 1, or raise ridge.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64)
        return X @ self.coef_ / len(self.coef_) + self.intercept_
