"""A classifier whose rate of positive predictions is alike in every group."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from saferl_dual.dual import PI
from saferl_dual.errors import InputError, check_amount, check_confidence, check_count, check_probability
from saferl_dual.migrations import upgraded_fair_classifier
from saferl_dual.supervised.alignment import check_aligned
from saferl_dual.supervised.classes import BinaryClassifier, two_classes
from saferl_dual.supervised.fairness.groups import MAX_GROUPS, Audit, Groups
from saferl_dual.supervised.fairness.problem import FairProblem, Network, dense, scores_of
from saferl_dual.supervised.freshness import TrainingRows
from saferl_dual.supervised.repeats import fingerprints, one_row_per_person
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.seeding import seeded
from saferl_dual.supervised.trainer import train

_LEAST_CHECKS = 12
_ROWS_TO_CHECK = 600_000
_RULE = PI(kp=1.0, ki=0.2, memory=0.0)
_DEFAULT_AUDIT_SHARE = 3 / 7
_LEAST_SHARE_OF_BOUND = 0.1
_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def _encoder_for(X: Any) -> Any:
    """Return a one-hot encoder for a data frame's text and categorical columns, or None if X has none."""
    if not hasattr(X, "select_dtypes"):
        return None
    categorical = X.infer_objects().select_dtypes(exclude=["number", "bool"]).columns.tolist()
    if not categorical:
        return None
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_GROUPS)
    positions = np.flatnonzero(X.columns.isin(categorical))
    return make_column_transformer((one_hot, positions), remainder="passthrough").fit(X)


def _with_groups(X: Any, groups: Groups) -> Any:
    """Return X with the groups as one more column, unless its features determine the groups already."""
    group_column = groups.cells[:, None] // 2 + 1
    widened = sparse.hstack([sparse.csr_array(X), sparse.csr_array(group_column)], "csr")
    if len(np.unique(fingerprints(widened))) == len(np.unique(fingerprints(X))):
        return X
    return widened


class FairClassifier(BinaryClassifier):
    """Logistic regression or a perceptron with |a group's rate − the overall rate| ≤ `bound` on the training rows.

    The groups are `fit`'s `sensitive_features`, or the `group_columns` of X; with neither, nothing is required.
    `predict` needs only X, and draws no random number. The positive class is the second of `classes_`. The
    requirement shifts the scores, so `predict_proba` is not calibrated.

    :param criterion: "demographic_parity" compares rates among all rows, "equal_opportunity" among the truly positive,
        and "equalized_odds" among the truly positive and among the truly negative.
    :param group_columns: the names or positions of the columns with the groups. They remain features too.
    :param intersect: with several columns, every combination of their values is a group as well.
    :param hidden: the widths of hidden layers.
    :param tighten: train under a smaller bound, so that an `audit` at `confidence` is met nine times in ten or more.
    :param audit_rows: how many new rows that audit will have; by default 3 for every 7 that are trained on.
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
        audit_rows: int | None = None,
        confidence: float = 0.95,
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
        self.audit_rows = audit_rows
        self.confidence = confidence
        self.alpha = alpha
        self.steps = steps
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sensitive_features: Any = None, sample_weight: Any = None) -> Self:
        """Train the classifier. `sample_weight` weighs the errors; in a group's rate every row counts once.

        It sets `gap_`, the largest gap on these rows or NaN without groups, and `layers_`, a list of (weights, bias).
        """
        self._check_parameters()
        check_aligned(X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight)
        columns = self._group_columns(X, sensitive_features)
        self._encoder = _encoder_for(X)
        X, y = validate_data(self, self._encoded(X), y, **_INPUT)
        weights = _check_sample_weight(sample_weight, X, dtype=float, ensure_non_negative=True)
        self.classes_, labels = two_classes(y)
        has_groups = columns is not None
        if not has_groups:
            # All rows form one group, whose gap is always 0.
            columns = np.zeros(len(y))
        groups = Groups(columns, labels, self.criterion, self.intersect)
        if has_groups and len({name for name, _ in groups.names}) < 2:
            raise InputError(
                "All the rows that count are in one group, so there is nothing to compare. Give other groups."
            )
        bounds = np.full(len(groups.names), self.bound)
        if self.tighten and has_groups:
            bounds = self._tightened_bounds(groups)

        network = self._train_network(X, groups, bounds, weights)
        self.layers_ = network.layers()
        self.threshold_ = float(network.threshold)
        self._training_rows: TrainingRows | None = TrainingRows.of(X)
        if not has_groups:
            self.gap_ = np.nan
            self._comparisons = []
            return self

        predicted = scores_of(X, self.layers_) > self.threshold_
        self.gap_ = groups.describe(predicted, self.bound).gap
        self._comparisons = groups.names
        if predicted.all() or not predicted.any():
            warnings.warn(
                "The best classifier within the bound gives everyone the same answer. Loosen the bound, or merge the "
                "smallest groups.",
                stacklevel=2,
            )
        return self

    def _check_parameters(self) -> None:
        check_confidence(self.confidence)
        if self.audit_rows is not None:
            check_count("audit_rows", self.audit_rows, 10**12)
        check_probability("bound", self.bound)
        check_amount("alpha", self.alpha)
        if np.ndim(self.hidden) != 1:
            raise InputError(f"hidden must list the widths of the layers, such as (64,), not {self.hidden!r}.")
        for width in self.hidden:
            check_count("A hidden layer's width", width, 4096)

    def _train_network(self, X: Any, groups: Groups, bounds: np.ndarray, weights: np.ndarray) -> Network:
        learning_rate = 0.01 if self.hidden else 0.1
        # Little momentum, since its lag would make λ and the rates oscillate.
        adam = partial(torch.optim.Adam, lr=learning_rate, betas=(0.5, 0.99), fused=True)
        # Where rows are few, checks are cheap, and it takes many to catch every small group within its bound.
        checks = max(_LEAST_CHECKS, _ROWS_TO_CHECK // X.shape[0])
        seed = int(check_random_state(self.random_state).randint(2**31))
        with seeded(seed):
            network = Network(X, self.hidden)
            problem = FairProblem(X, groups, bounds, network, self.alpha, weights)
            gap = Require(problem.gaps, np.tile(bounds, 2).tolist(), tolerance=0.0, rule=_RULE, value_range=(-1, 1))
            train(
                network,
                problem.loss,
                problem.draw,
                {"gap": gap},
                steps=self.steps,
                optimizer=adam,
                checks=checks,
                seed=None,
                assess=problem.assess,
            )
        return network

    def decision_function(self, X: Any) -> np.ndarray:
        scores = scores_of(self._matrix(X), self.layers_)
        return np.nan_to_num(scores - self.threshold_, posinf=1e6, neginf=-1e6)

    def audit(self, X: Any, y: Any, sensitive_features: Any = None, confidence: float = 0.95) -> Audit:
        """Return the accuracy, each group's rate, and a verdict on the gaps.

        The verdict needs rows that `fit` never saw. With training rows it is "undecided", and `reasons` says so.
        """
        check_confidence(confidence)
        check_aligned(X=X, y=y, sensitive_features=sensitive_features)
        matrix = self._matrix(X)
        predicted = scores_of(matrix, self.layers_) > self.threshold_
        groups = self._audited_groups(X, np.asarray(y).ravel(), sensitive_features, len(predicted))
        described = groups.describe(predicted, self.bound)
        sign = self._sign_of_reuse(matrix, described)
        if sign:
            return described.with_reason(f"These rows include training rows: {sign}. A verdict needs new ones.")

        sure = one_row_per_person(_with_groups(matrix, groups))
        if self._training_rows:
            sure &= ~self._training_rows.may_include(matrix)
        audit = groups.audit(predicted, self.bound, confidence, sure)
        # An audit by entirely different groups need not cover those of training.
        if set(groups.names).isdisjoint(self._comparisons):
            return audit
        return audit.requiring(self._comparisons)

    def _audited_groups(self, X: Any, y: np.ndarray, sensitive_features: Any, rows: int) -> Groups:
        columns = self._group_columns(X, sensitive_features)
        if columns is None:
            raise InputError("An audit needs the groups. Pass sensitive_features.")
        if len(y) != rows or not np.isin(y, self.classes_).all():
            raise InputError(f"y must have one of the classes {self.classes_.tolist()} for each of the {rows} rows.")
        return Groups(columns, (y == self.classes_[1]).astype(int), self.criterion, self.intersect)

    def _sign_of_reuse(self, matrix: Any, described: Audit) -> str | None:
        if self._training_rows:
            return self._training_rows.sign_of_reuse(matrix)
        # A pickle from an earlier release knows only its training gap.
        if 0 < described.gap == self.gap_:
            return "their gap is exactly that of training"
        return None

    def _matrix(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, self._encoded(X), reset=False, **_INPUT)

    def _encoded(self, X: Any) -> Any:
        if self._encoder is None:
            return X
        return self._encoder.transform(X)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_fair_classifier(state))

    def _group_columns(self, X: Any, given: Any) -> Any:
        if given is not None or self.group_columns is None:
            return given
        try:
            if not hasattr(X, "shape"):
                X = np.asarray(X)
            return dense(_safe_indexing(X, np.atleast_1d(self.group_columns).tolist(), axis=1))
        except (ValueError, IndexError, KeyError) as error:
            raise InputError(f"X has no group_columns {self.group_columns!r}: {error}") from error

    def _tightened_bounds(self, groups: Groups) -> np.ndarray:
        """Return each comparison's bound for training, low enough that an audit is likely to be met."""
        if self.criterion == "demographic_parity":
            # The rate of positive predictions is near that of positive labels.
            rate = groups.sizes[1::2].sum() / groups.sizes.sum()
        else:
            # Among one label it is unknown, so take the rate with the largest variance.
            rate = 0.5
        audit_share = _DEFAULT_AUDIT_SHARE
        if self.audit_rows:
            audit_share = self.audit_rows / groups.sizes.sum()
        scales, margins = groups.plan(rate, self.confidence, audit_share)
        self._warn_of_small_groups(groups, scales, margins)
        tightened = scales * self.bound - margins
        # A rate moves in steps of one row.
        floor = np.maximum(_LEAST_SHARE_OF_BOUND * self.bound, 2 / groups.rows)
        return np.maximum(tightened, np.minimum(self.bound, floor))

    def _warn_of_small_groups(self, groups: Groups, scales: np.ndarray, margins: np.ndarray) -> None:
        # The smallest bound at which each tightened bound would still be above its floor.
        least_bounds = margins / np.maximum(scales - _LEAST_SHARE_OF_BOUND, _LEAST_SHARE_OF_BOUND)
        # A margin falls with the square root of the number of rows.
        needed = np.ceil(groups.rows * (least_bounds / self.bound) ** 2).astype(int)
        small = [
            f"{name} would need about {enough:,} and has {rows:,}"
            for (name, _), enough, rows in zip(groups.names, needed, groups.rows, strict=True)
            if enough > rows
        ]
        if small:
            warnings.warn(
                f"The rows are too few to make a verdict of met likely: of training rows, {'; '.join(small)}, with the "
                f"test rows in proportion. As they are, the least bound is about {least_bounds.max():.3g}. "
                "Loosen the bound, merge groups, or gather rows.",
                stacklevel=4,
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
