"""A classifier whose rate of positive predictions is alike in every group."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from saferl_dual.dual import PI
from saferl_dual.errors import InputError, check_amount, check_count, check_probability
from saferl_dual.supervised.classes import BinaryClassifier, two_classes
from saferl_dual.supervised.fairness.groups import Audit, Groups
from saferl_dual.supervised.fairness.problem import FairProblem, Network, dense, scores_of
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.trainer import seeded, train

_LEAST_CHECKS, _ROWS_TO_CHECK = 12, 1_200_000
_RULE = PI(kp=1.0, ki=0.2, memory=0.0)
_NEW_SHARE = 3 / 7
_LEAST_SHARE_OF_BOUND = 0.1
_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class FairClassifier(BinaryClassifier):
    """Logistic regression or a perceptron with |a group's rate − the overall rate| ≤ `bound` on the training rows.

    The groups are `fit`'s `sensitive_features`, or the `group_columns` of X; with neither, nothing is required.
    `predict` needs only X, and draws no random number. The positive class is the second of `classes_`. The
    requirement shifts the scores, so `predict_proba` is not calibrated.

    :param criterion: "demographic_parity" compares rates among all rows, "equal_opportunity" among the truly positive,
        and "equalized_odds" among the truly positive and among the truly negative.
    :param group_columns: their names or positions. They remain features too.
    :param intersect: with several columns, every combination of their values is a group as well.
    :param hidden: the widths of hidden layers.
    :param tighten: train under a smaller bound, so that the gap on new rows keeps to `bound` about 19 times in 20.
    :param alpha: the weights' squared norm, times alpha / 2, is added to the sum of the losses.
    """

    def __init__(
        self,
        bound: float = 0.02,
        criterion: str = "demographic_parity",
        *,
        group_columns: Sequence[int | str] | None = None,
        intersect: bool = False,
        hidden: Sequence[int] = (),
        tighten: bool = False,
        alpha: float = 1.0,
        steps: int = 300,
        random_state: Any = 0,
    ) -> None:
        self.bound = bound
        self.criterion = criterion
        self.group_columns = group_columns
        self.intersect = intersect
        self.hidden = hidden
        self.tighten = tighten
        self.alpha = alpha
        self.steps = steps
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sensitive_features: Any = None) -> Self:
        """Sets `gap_`, the largest on these rows, and `layers_`, each layer's (weights, bias)."""
        check_probability("bound", self.bound)
        check_amount("alpha", self.alpha)
        if np.ndim(self.hidden) != 1:
            raise InputError(f"hidden must list the widths of the layers, such as (64,), not {self.hidden!r}.")
        for width in self.hidden:
            check_count("A hidden layer's width", width, 4096)
        columns = self._group_columns(X, sensitive_features)
        X, y = validate_data(self, X, y, **_INPUT)
        self.classes_, labels = two_classes(y)
        groups = Groups(np.zeros(len(y)) if columns is None else columns, labels, self.criterion, self.intersect)
        if columns is not None and len({name for name, _ in groups.names}) < 2:
            raise InputError(
                "All the rows that count are in one group, so there is nothing to compare. Give other groups."
            )
        bounds = self._tightened(groups) if self.tighten else np.full(len(groups.names), self.bound)

        with seeded(int(check_random_state(self.random_state).randint(2**31))):
            fit = FairProblem(X, groups, bounds, network := Network(X, self.hidden), self.alpha)
            gap = Require(fit.gaps, np.tile(bounds, 2).tolist(), tolerance=0.0, rule=_RULE)
            # Little momentum: its lag would set λ and the rates swinging.
            adam = partial(torch.optim.Adam, lr=0.01 if self.hidden else 0.1, betas=(0.5, 0.99), fused=True)
            # Where rows are few, checks are cheap, and it takes many to catch every small group within its bound.
            checks = max(_LEAST_CHECKS, _ROWS_TO_CHECK // len(y))
            train(
                network,
                fit.loss,
                fit.draw,
                {"gap": gap},
                steps=self.steps,
                optimizer=adam,
                checks=checks,
                seed=None,
                assess=fit.assess,
            )
        self.layers_, self.threshold_ = network.layers(), float(network.threshold)
        predicted = scores_of(X, self.layers_) > self.threshold_
        self.gap_ = groups.audit(predicted, self.bound, 0.95).gap
        if columns is not None and predicted.all() == predicted.any():
            warnings.warn(
                "The best that keeps to the bound is one answer for everyone. Loosen it, or merge the smallest groups.",
                stacklevel=2,
            )
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        scores = scores_of(validate_data(self, X, reset=False, **_INPUT), self.layers_)
        return np.nan_to_num(scores - self.threshold_, posinf=1e6, neginf=-1e6)

    def audit(self, X: Any, y: Any, sensitive_features: Any = None, confidence: float = 0.95) -> Audit:
        """Accuracy, each group's rate, and a verdict on the gaps. Give it rows that `fit` never saw."""
        predicted, y = self.decision_function(X) > 0, np.asarray(y).ravel()
        if (columns := self._group_columns(X, sensitive_features)) is None:
            raise InputError("An audit needs the groups. Pass sensitive_features.")
        if len(y) != len(predicted) or not np.isin(y, self.classes_).all():
            raise InputError(
                f"y must have one of the classes {self.classes_.tolist()} for each of the {len(predicted)} rows."
            )
        groups = Groups(columns, (y == self.classes_[1]).astype(int), self.criterion, self.intersect)
        return groups.audit(predicted, self.bound, confidence)

    def _group_columns(self, X: Any, given: Any) -> Any:
        if given is not None or self.group_columns is None:
            return given
        try:
            table = X if hasattr(X, "shape") else np.asarray(X)
            return dense(_safe_indexing(table, np.atleast_1d(self.group_columns).tolist(), axis=1))
        except (ValueError, IndexError, KeyError) as error:
            raise InputError(f"X has no group_columns {self.group_columns!r}: {error}") from error

    def _tightened(self, groups: Groups) -> np.ndarray:
        # Among one label, the rate of positive predictions is not near that of positive labels.
        rate = groups.sizes[1::2].sum() / groups.sizes.sum() if self.criterion == "demographic_parity" else 0.5
        tightened = self.bound - groups.margins(rate, 0.95, _NEW_SHARE)
        least = _LEAST_SHARE_OF_BOUND * self.bound
        if small := sorted({name for (name, _), each in zip(groups.names, tightened, strict=True) if each < least}):
            warnings.warn(
                f"No tightening can make the bound hold on new data for {', '.join(small)}: chance alone moves so "
                "small a group's rate further. Loosen the bound, merge groups, or gather more rows.",
                stacklevel=3,
            )
        # A rate moves in steps of one row.
        return np.maximum(tightened, np.minimum(self.bound, np.maximum(least, 2 / groups.rows)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
