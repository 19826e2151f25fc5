"""A scikit-learn classifier under requirements on its rates."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from saferl_dual.errors import InputError, check_amount, check_choice, check_confidence, check_count, unknown
from saferl_dual.supervised.alignment import check_aligned
from saferl_dual.supervised.classes import Classifier
from saferl_dual.supervised.classification import diagnosis
from saferl_dual.supervised.classification.audit import Audit, ScoredRows
from saferl_dual.supervised.classification.ceilings import Ceilings, PlannedAudit
from saferl_dual.supervised.classification.groups import Groups
from saferl_dual.supervised.classification.inputs import class_indices, columns_of, encoder_for, with_groups
from saferl_dual.supervised.classification.measures import Cells, Measure, class_named, groups_named, measures_of
from saferl_dual.supervised.classification.network import classes_of, scores_of
from saferl_dual.supervised.classification.objective import OBJECTIVES, favoured_class, objective_in_words
from saferl_dual.supervised.classification.requirements import Requirement, parse_all
from saferl_dual.supervised.classification.training import Problem, Trained
from saferl_dual.supervised.freshness import TrainingRows
from saferl_dual.supervised.repeats import one_row_per_person

MAX_CLASSES = 200
_DEFAULT_AUDIT_SHARE = 3 / 7
_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class ConstrainedClassifier(Classifier):
    """A linear classifier or a perceptron under requirements such as "recall >= 0.95".

    `predict` needs only X, and draws no random number. The requirements shift the scores, so `predict_proba` is not
    calibrated. `fit` gives no verdict: that takes `audit` or `calibrate`, on new rows.

    :param requirements: floors and ceilings on recall, precision, false_positive_rate, accuracy, positive_rate and
        churn, each optionally "for each class", "for class NAME", "for each group" or "for group NAME"; and ceilings
        on the gaps of demographic_parity, equal_opportunity and equalized_odds.
    :param positive: the class of a requirement that names none. By default it is the second of two, or each of more.
    :param objective: "accuracy" is always the highest accuracy. "auto" is the fewest false positives if the
        requirements only ask for more positives, the highest recall if they only ask for fewer, and else the same.
    :param group_columns: the names or positions of the columns with the groups. They remain features too.
    :param intersect: with several columns, every combination of their values is a group as well.
    :param hidden: the widths of hidden layers.
    :param tighten: aim inside the bounds, so that an `audit` at `confidence` is met nine times in ten or more.
    :param audit_rows: how many new rows that audit will have; by default 3 for every 7 that are trained on.
    :param alpha: the weights' squared norm, times alpha / 2, is added to the sum of the losses.
    """

    def __init__(
        self,
        requirements: str | Sequence[str] = (),
        *,
        positive: Any = None,
        objective: str = "auto",
        group_columns: Sequence[int | str] | None = None,
        intersect: bool = False,
        hidden: Sequence[int] = (),
        tighten: bool = True,
        audit_rows: int | None = None,
        confidence: float = 0.95,
        alpha: float = 1.0,
        steps: int = 300,
        random_state: Any = 0,
    ) -> None:
        self.requirements = requirements
        self.positive = positive
        self.objective = objective
        self.group_columns = group_columns
        self.intersect = intersect
        self.hidden = hidden
        self.tighten = tighten
        self.audit_rows = audit_rows
        self.confidence = confidence
        self.alpha = alpha
        self.steps = steps
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sensitive_features: Any = None, sample_weight: Any = None, previous: Any = None
    ) -> Self:
        """Train the classifier. It warns if the rows are too few, or if the requirements cannot hold together.

        It sets `layers_`, a list of (weights, bias); `objective_`, in words; and `conflict_`, the requirements at
        fault, if any.

        :param sensitive_features: each row's group, or a table with several kinds of group.
        :param sample_weight: weighs the errors. In a rate, every row counts once.
        :param previous: an older model's predictions for these rows, for churn.
        """
        self._check_parameters()
        check_aligned(X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight, previous=previous)
        columns = self._group_columns(X, sensitive_features)
        requirements = self._trained_requirements(has_groups=columns is not None)
        self._encoder = encoder_for(X)
        X, y = validate_data(self, self._encoded(X), y, **_INPUT)
        weights = _check_sample_weight(sample_weight, X, dtype=float, ensure_non_negative=True)
        self.classes_ = self._classes_in(y)
        self._positive = self._positive_index()
        groups, cells = self._groups_and_cells(requirements, y, columns, previous, len(y))
        _check_groups(requirements, groups)
        measures = measures_of(requirements, cells, self.classes_.tolist(), self._positive)

        seed = int(check_random_state(self.random_state).randint(2**31))
        problem = Problem(X, cells, weights, self.hidden, self.alpha, self.steps, seed, cross_fits=self.tighten)
        trained = self._train(problem, measures)
        self.layers_ = trained.layers
        self.threshold_ = trained.threshold
        self._sequence = trained.sequence
        self._used_rows = [TrainingRows.of(X)]
        self._known_groups = list(dict.fromkeys(each.group for each in measures if each.group is not None))
        self._review_training(ScoredRows(scores_of(X, self.layers_), cells, measures))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        scores = scores_of(self._matrix(X), self.layers_)
        return np.nan_to_num(scores - self.threshold_, posinf=1e6, neginf=-1e6)

    def audit(
        self, X: Any, y: Any, sensitive_features: Any = None, confidence: float | None = None, previous: Any = None
    ) -> Audit:
        """Test the requirements on new rows, by default at the classifier's own `confidence`.

        With rows that `fit` or `calibrate` has seen, the verdict is "undecided", and `reasons` says so.
        """
        if confidence is None:
            confidence = self.confidence
        check_confidence(confidence)
        return self.held_out_rows(X, y, sensitive_features, previous).audit(self.threshold_, confidence)

    def calibrate(self, X: Any, y: Any, sensitive_features: Any = None, previous: Any = None) -> Audit:
        """Move the threshold as far towards the objective as these new rows certify, and return their audit.

        Use it in place of `audit`, and once. The verdict is as valid, and the classifier keeps no room for another
        test.
        """
        rows = self.held_out_rows(X, y, sensitive_features, previous)
        audit = self.calibrate_on(rows)
        if not rows.reuse:
            self._used_rows = [*self._used_rows, TrainingRows.of(self._matrix(X))]
        return audit

    def calibrate_on(self, rows: ScoredRows) -> Audit:
        """`calibrate`, on rows from `scored_rows` or `held_out_rows`."""
        threshold = rows.last_met(self._sequence or [self.threshold_], self.confidence)
        if threshold is not None:
            self.threshold_ = threshold
        audit = rows.audit(self.threshold_, self.confidence)
        if threshold is None and audit.verdict == "met":
            return audit.with_reason("The safest threshold was not met, and these rows cannot test a second one.")
        return audit

    def _check_parameters(self) -> None:
        check_choice("objective", self.objective, OBJECTIVES)
        check_confidence(self.confidence)
        if self.audit_rows is not None:
            check_count("audit_rows", self.audit_rows, 10**12)
        check_amount("alpha", self.alpha)
        check_count("steps", self.steps, 10**9)
        if np.ndim(self.hidden) != 1:
            raise InputError(f"hidden must list the widths of the layers, such as (64,), not {self.hidden!r}.")
        for width in self.hidden:
            check_count("A hidden layer's width", width, 4096)

    def _stated_requirements(self) -> list[Requirement]:
        return parse_all(self.requirements)

    def _trained_requirements(self, has_groups: bool) -> list[Requirement]:
        """`FairClassifier` may train with no groups, and then has none."""
        return self._stated_requirements()

    def _classes_in(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) == 1:
            raise InputError(f"There is only one class, {classes.tolist()[0]!r}. Give rows of two or more.")
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES}. Merge the rare ones."
            )
        return classes

    def _positive_index(self) -> int | None:
        if self.positive is not None:
            return class_named(self.positive, self.classes_.tolist())
        if len(self.classes_) == 2:
            return 1
        return None

    def _train(self, problem: Problem, measures: list[Measure]) -> Trained:
        """Train, and warn of whatever stands in the way of "met"."""
        favoured = None
        if self.objective == "auto":
            favoured = favoured_class(measures, len(self.classes_))
        self.objective_ = objective_in_words(favoured, self._positive)
        self.conflict_: list[str] = []
        row_count = len(problem.weights)
        ceilings = Ceilings(measures, problem.cells, self._planned_audit(row_count))
        _warn(diagnosis.without_rows(measures, ceilings))
        small_groups = diagnosis.small_groups(ceilings)
        _warn(small_groups)
        trained = diagnosis.train_within_reach(problem, ceilings, favoured)
        if not diagnosis.holds(trained, ceilings):
            at_fault = diagnosis.at_fault(problem, ceilings.measures)
            self.conflict_ = [str(each) for each in at_fault]
            _warn(diagnosis.conflict_in_words(at_fault))
        elif trained.choice is not None and not small_groups:
            _warn(diagnosis.too_few_rows(ceilings, trained.choice, row_count))
        return trained

    def _planned_audit(self, training_rows: int) -> PlannedAudit | None:
        if not self.tighten:
            return None
        if self.audit_rows is None:
            return PlannedAudit(self.confidence, _DEFAULT_AUDIT_SHARE)
        return PlannedAudit(self.confidence, self.audit_rows / training_rows)

    def _review_training(self, rows: ScoredRows) -> None:
        predicted = classes_of(rows.scores, self.threshold_)
        if rows.measures and not self.conflict_ and (predicted == predicted[0]).all():
            _warn(
                "The best classifier within the bounds gives everyone the same answer. Loosen them, or merge the "
                "smallest groups."
            )

    def _groups_and_cells(
        self, requirements: list[Requirement], y: Any, columns: Any, previous: Any, rows: int
    ) -> tuple[Groups, Cells]:
        """Read the labels, and the groups and the older predictions if a requirement is about them."""
        needs_groups = [each for each in requirements if each.needs_groups]
        if not needs_groups:
            columns = None
        elif columns is None:
            raise InputError(f'"{needs_groups[0]}" needs the groups. Pass sensitive_features, or set group_columns.')
        previous_labels = None
        if any(each.name == "churn" for each in requirements):
            if previous is None:
                raise InputError("Churn needs the older model's predictions for these rows. Pass previous.")
            previous_labels = class_indices("previous", previous, self.classes_, rows)
        groups = Groups.of(columns, rows, self.intersect)
        labels = class_indices("y", y, self.classes_, rows)
        return groups, Cells(groups, labels, previous_labels, len(self.classes_))

    def scored_rows(self, matrix: Any, y: Any, columns: Any, previous: Any) -> tuple[ScoredRows, Groups]:
        """Score rows, and take them for new and independent."""
        requirements = self._stated_requirements()
        groups, cells = self._groups_and_cells(requirements, y, columns, previous, matrix.shape[0])
        measures = measures_of(requirements, cells, self.classes_.tolist(), self._positive)
        known_groups = self._known_groups
        # An audit by entirely different groups need not cover those of training.
        if len(groups.masks) > 1 and groups.masks.keys().isdisjoint(known_groups):
            known_groups = []
        return ScoredRows(scores_of(matrix, self.layers_), cells, measures, known_groups=known_groups), groups

    def held_out_rows(self, X: Any, y: Any, sensitive_features: Any, previous: Any) -> ScoredRows:
        """Score rows, and search them for training rows and for copies."""
        check_aligned(X=X, y=y, sensitive_features=sensitive_features, previous=previous)
        matrix = self._matrix(X)
        rows, groups = self.scored_rows(matrix, y, self._group_columns(X, sensitive_features), previous)
        reuse = self._sign_of_reuse(matrix, rows)
        if reuse:
            return replace(rows, reuse=reuse)
        sure = one_row_per_person(with_groups(matrix, groups))
        for used in self._used_rows:
            sure &= ~used.may_include(matrix)
        return replace(rows, sure=sure)

    def _sign_of_reuse(self, matrix: Any, rows: ScoredRows) -> str | None:
        signs = (used.sign_of_reuse(matrix) for used in self._used_rows)
        return next(filter(None, signs), None)

    def _matrix(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, self._encoded(X), reset=False, **_INPUT)

    def _encoded(self, X: Any) -> Any:
        if self._encoder is None:
            return X
        return self._encoder.transform(X)

    def _group_columns(self, X: Any, given: Any) -> Any:
        if given is not None or self.group_columns is None:
            return given
        return columns_of(X, self.group_columns)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _check_groups(requirements: Sequence[Requirement], groups: Groups) -> None:
    for requirement in requirements:
        if requirement.is_fairness and len(groups.masks) < 2:
            raise InputError("All the rows are in one group, so there is nothing to compare. Give other groups.")
        name = requirement.groups.name
        if name is None:
            continue
        matches = groups_named(name, groups.masks)
        if not matches:
            raise unknown("group", name, groups.masks)
        if len(matches) > 1:
            raise InputError(f"The group {name!r} may be {' or '.join(map(repr, matches))}. Write one of those.")


def _warn(message: str | None) -> None:
    if message:
        warnings.warn(message, stacklevel=4)
