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

# The corner of min(0, ·) is rounded over these shares of λ, in turn. Any a still gives a true lower bound.
_ROUNDINGS = np.geomspace(0.3, 1e-5, 10)
# The intercept is a coefficient with this small ridge, which costs no support.
_INTERCEPT_RIDGE = 1e-2
_NEWTON_STEPS = 50
_MAX_CURVES = 5000
_PRECISE = {"maxiter": 2000, "maxcor": 30, "ftol": 1e-15, "gtol": 1e-10}


class _Dual:
    """`signed` is y·x on cells of equal `width`, and `signs` is y, or 0 with no intercept."""

    def __init__(self, signed: np.ndarray, signs: np.ndarray, support: float, ridge: float, relax: float) -> None:
        self.signed = signed
        self.signs = signs
        self.support = support
        self.ridge = ridge
        self.relax = relax
        self.width = 1 / signed.shape[1]

    def worth(self, a: np.ndarray) -> np.ndarray:
        """v²/2ρ: what a unit of support at each cell would save."""
        return (a @ self.signed) ** 2 / (2 * self.ridge)

    def price(self, worth: np.ndarray, rounding: float) -> float:
        """The λ at which the cells that are worth it fill the support."""

        def excess(price: float) -> float:
            used = expit((worth - price) / rounding) if rounding else worth > price
            return used.mean() - self.support - self.relax * price

        top = worth.max() + 40 * rounding
        return brentq(excess, 0, top, xtol=1e-14 * top, maxiter=500) if excess(0) > 0 else 0.0

    def value(self, a: np.ndarray, rounding: float = 0.0) -> float:
        price = self.price(worth := self.worth(a), rounding)
        saved = rounding * np.logaddexp(0, (worth - price) / rounding) if rounding else (worth - price).clip(0)
        paid = price * self.support + self.relax * price**2 / 2 + (a @ self.signs) ** 2 / (2 * _INTERCEPT_RIDGE)
        return (entr(a) + entr(1 - a)).sum() - saved.mean() - paid

    def improved(self, a: np.ndarray, rounding: float) -> np.ndarray:
        """Newton's steps, with λ at its best throughout. They are taken in the logits of a, which keeps it inside."""
        for _ in range(_NEWTON_STEPS):
            slopes, worth = (a @ self.signed) / self.ridge, self.worth(a)
            used = expit((worth - (price := self.price(worth, rounding))) / rounding)
            margins = self.signed @ (used * slopes) * self.width + self.signs * (a @ self.signs) / _INTERCEPT_RIDGE
            ascent, edge = -logit(a) - margins, used * (1 - used) * self.width / rounding
            bend = (self.signed * (used * self.width / self.ridge + edge * slopes**2)) @ self.signed.T
            bend += np.outer(self.signs, self.signs) / _INTERCEPT_RIDGE
            if price > 0 and (give := edge.sum() + self.relax) > 0:
                bend -= np.outer(pull := self.signed @ (edge * slopes), pull) / give
            spread = np.sqrt(a * (1 - a))
            step = np.linalg.solve(np.eye(len(a)) + spread[:, None] * bend * spread, spread * ascent) / spread
            before = self.value(a, rounding)
            trials = (expit((logit(a) + 0.5**k * step).clip(-200, 30)) for k in range(40))
            a = next((each for each in trials if self.value(each, rounding) > before), a)
            if self.value(a, rounding) - before < 1e-11 * (1 + abs(before)):
                break
        return a

    def fitted_on(self, cells: np.ndarray) -> tuple[float, np.ndarray, float]:
        """The objective, θ and the intercept of the best model with this support."""
        sizes = np.r_[np.full(len(cells), np.sqrt(self.width / self.ridge)), _INTERCEPT_RIDGE**-0.5]
        design = np.c_[self.signed[:, cells], self.signs] * sizes

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            margins = design @ weights
            return np.logaddexp(0, -margins).sum() + weights @ weights / 2, weights - expit(-margins) @ design

        found = minimize(objective, np.zeros(len(sizes)), jac=True, method="L-BFGS-B", options=_PRECISE)
        theta = np.zeros(self.signed.shape[1])
        theta[cells] = (found.x * sizes)[:-1] / self.width
        loosened = max(0, len(cells) * self.width - self.support) ** 2 / (2 * self.relax) if self.relax else 0
        return found.fun + loosened, theta, found.x[-1] * sizes[-1]


class SparseFunctionalClassifier(BinaryClassifier):
    """Each row of X is a curve, sampled evenly over [0, 1]. At most the share `support` of that interval is used.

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
        cells, signs = X.shape[1], 2.0 * labels - 1
        if self.support * cells < 1 - 1e-9 and not self.relax:
            raise InputError(
                f"A support of {self.support:g} cannot be met on {cells} feature(s): one is already {1 / cells:.3g} of "
                "the curve. Raise it, or sample the curves more finely."
            )
        centre = X.mean(0) * self.fit_intercept
        dual = _Dual(signs[:, None] * (X - centre), signs * self.fit_intercept, self.support, self.ridge, self.relax)
        a, orders = np.full(len(X), 0.5), []
        for share in _ROUNDINGS:
            worth = dual.worth(a)
            a = dual.improved(a, share * (np.quantile(worth, 1 - self.support) or worth.max() or 1.0))
            orders.append(np.argsort(-dual.worth(a), kind="stable"))

        self.dual_value_, self.multiplier_ = dual.value(a), dual.price(dual.worth(a), 0.0)
        allowed = min(1, self.support + self.relax * self.multiplier_) * cells
        # On a grid, cells tie for the last places, and each rounding breaks the ties in another way.
        supports = {tuple(sorted(order[: int(allowed + 1e-9)])) for order in orders}
        self.objective_, self.coef_, intercept = min(
            (dual.fitted_on(np.array(each, int)) for each in sorted(supports)), key=lambda fit: fit[0]
        )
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
        return validate_data(self, X, reset=False, dtype=np.float64) @ self.coef_ / len(self.coef_) + self.intercept_
