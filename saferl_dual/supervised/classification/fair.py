"""The constrained classifier whose one requirement is fairness."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from saferl_dual.errors import check_choice, check_probability
from saferl_dual.migrations import upgraded_fair_classifier
from saferl_dual.supervised.classes import BinaryClassifier, two_classes
from saferl_dual.supervised.classification.audit import ScoredRows
from saferl_dual.supervised.classification.classifier import ConstrainedClassifier
from saferl_dual.supervised.classification.requirements import CRITERIA, Requirement


class FairClassifier(ConstrainedClassifier, BinaryClassifier):
    """A binary `ConstrainedClassifier` with |a group's rate − the overall rate| ≤ `bound` on the training rows.

    The groups are `fit`'s `sensitive_features`, or the `group_columns` of X; with neither, nothing is required. The
    positive class is the second of `classes_`. `fit` also sets `gap_`, the largest gap on its rows, or NaN without
    groups. The other arguments are those of `ConstrainedClassifier`.

    :param criterion: "demographic_parity" compares rates among all rows, "equal_opportunity" among the truly positive,
        and "equalized_odds" among the truly positive and among the truly negative.
    """

    positive = None
    objective = "accuracy"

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

    def _check_parameters(self) -> None:
        check_probability("bound", self.bound)
        check_choice("criterion", self.criterion, CRITERIA)
        super()._check_parameters()

    def _stated_requirements(self) -> list[Requirement]:
        return [Requirement(self.criterion, self.bound)]

    def _trained_requirements(self, has_groups: bool) -> list[Requirement]:
        if not has_groups:
            return []
        return self._stated_requirements()

    def _classes_in(self, y: np.ndarray) -> np.ndarray:
        return two_classes(y)[0]

    def _review_training(self, rows: ScoredRows) -> None:
        super()._review_training(rows)
        self.gap_ = np.nan
        if rows.measures:
            self.gap_ = rows.describe(self.threshold_).gap

    def _sign_of_reuse(self, matrix: Any, rows: ScoredRows) -> str | None:
        # A pickle from an earlier release knows only its training gap.
        if not self._used_rows and self.gap_ > 0 and math.isclose(rows.describe(self.threshold_).gap, self.gap_):
            return "their gap is exactly that of training"
        return super()._sign_of_reuse(matrix, rows)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_fair_classifier(state))
