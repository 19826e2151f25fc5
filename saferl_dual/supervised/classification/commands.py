"""The commands `classify` and `fair`: train a classifier on a CSV file, and test it beside an unconstrained one."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from saferl_dual.dual.rates import CLASS_RATES, event_and_condition
from saferl_dual.errors import InputError, check_probability
from saferl_dual.files.disk import check_new, check_unused, to_json, versions, write_output
from saferl_dual.supervised.classification.audit import Audit, ScoredRows
from saferl_dual.supervised.classification.classifier import MAX_CLASSES, ConstrainedClassifier
from saferl_dual.supervised.classification.diagnosis import TOO_FEW
from saferl_dual.supervised.classification.fair import FairClassifier
from saferl_dual.supervised.classification.network import Threshold, classes_of, scores_of
from saferl_dual.supervised.classification.predict import MODEL, Scorer
from saferl_dual.supervised.classification.requirements import parse_all
from saferl_dual.supervised.classification.split import Request, Rows, Split, read_split
from saferl_dual.supervised.features import Note

RESULT = "result.json"
_RESULT_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class ClassifyRequest(Request):
    require: Sequence[str]
    previous: str | None = None
    objective: str = "auto"
    no_tighten: bool = False
    no_calibrate: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        requirements = parse_all(self.require)
        about_groups = [each for each in requirements if each.needs_groups]
        has_churn = any(each.name == "churn" for each in requirements)
        if about_groups and not self.group:
            raise InputError(f'"{about_groups[0]}" needs the groups. Name their column with --group.')
        if self.group and not about_groups:
            raise InputError(f'No requirement is about --group. Write one such as "{requirements[0]} for each group".')
        if has_churn and self.previous is None:
            raise InputError("Churn needs the older model's predictions. Name their column with --previous.")
        if self.previous is not None and not has_churn:
            raise InputError('No requirement is about --previous. Add one such as "churn <= 0.05".')


@dataclass(frozen=True, kw_only=True)
class FairRequest(Request):
    bound: float
    criterion: str = "demographic_parity"
    tighten: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability("--bound", self.bound)


class _Run:
    """A classifier and an unconstrained one, trained on a split. `names` is what they call each of its classes."""

    def __init__(self, model: ConstrainedClassifier, split: Split, names: np.ndarray, request: Request) -> None:
        self._split = split
        self._names = names
        self._request = request
        X, y, groups, previous = self._arguments(split.train)
        model.set_params(
            intersect=request.intersect,
            hidden=request.hidden,
            audit_rows=len(split.test.labels),
            confidence=request.confidence,
            random_state=request.seed,
        )
        self.model = model.fit(X, y, groups, previous=previous)
        self._plain = ConstrainedClassifier(hidden=request.hidden, random_state=request.seed).fit(X, y)

    def scored(self, rows: Rows) -> ScoredRows:
        return self.model.scored_rows(*self._arguments(rows))[0]

    def test_rows(self) -> ScoredRows:
        if self._request.test:
            return self.model.held_out_rows(*self._arguments(self._split.test))
        # Our own split needs no search for training rows.
        return self.scored(self._split.test)

    def unconstrained(self, scored: ScoredRows, rows: Rows) -> ScoredRows:
        return replace(scored, scores=scores_of(rows.X, self._plain.layers_))

    def counting_copies(self, audit: Audit) -> Audit:
        """Withhold "met" if the rows that were dropped as copies would break a bound."""
        if self._split.with_copies is None or audit.verdict != "met":
            return audit
        for result in self.scored(self._split.with_copies).describe(self.model.threshold_).requirements:
            if result.is_past_bound:
                return audit.with_reason(
                    f"If the equal rows are different people, the {result.name} is {result.estimate:.3f}. If they are "
                    "one person's, delete the copies."
                )
        return audit

    def finish(self, findings: dict[str, Any]) -> dict[str, Any]:
        """Return the whole result. With `--out`, save it there with the model."""
        request = self._request
        result = {
            "rows": self._split.labelled_count,
            **findings,
            "confidence": request.confidence,
            "seed": request.seed,
            "features": [each.column for each in self._split.features],
        }
        if request.out:
            spelling_of = dict(zip(self._names.tolist(), self._split.classes, strict=True))
            classes = [spelling_of[name] for name in self.model.classes_.tolist()]
            Scorer(self._split.features, classes, self.model.layers_, self.model.threshold_).save(request.out)
            write_output(request.out / RESULT, to_json({"format": _RESULT_FORMAT, **result, "versions": versions()}))
        return result

    def _arguments(self, rows: Rows) -> tuple[Any, np.ndarray, Any, np.ndarray | None]:
        previous = None if rows.previous is None else self._names[rows.previous]
        return rows.X, self._names[rows.labels], rows.groups or None, previous


def _check_out(request: Request) -> None:
    if request.out:
        check_unused(request.out)
        check_new(request.out / MODEL)


@contextmanager
def _recorded_warnings(on_note: Note | None = None) -> Iterator[list[str]]:
    """Collect the warnings of training. With `on_note`, also show each at once."""
    messages: list[str] = []

    def show_warning(message: Warning | str, *_: Any) -> None:
        messages.append(str(message))
        if on_note:
            on_note(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield messages


def classify(request: ClassifyRequest, on_note: Note) -> dict[str, Any]:
    """Return the result as JSON data. With `request.out`, save it there with the model."""
    _check_out(request)
    split = read_split(request, on_note, MAX_CLASSES, request.previous)
    positive = None
    if len(split.classes) == 2 or request.positive is not None:
        positive = split.classes[-1]
    model = ConstrainedClassifier(
        request.require, positive=positive, objective=request.objective, tighten=not request.no_tighten
    )
    with _recorded_warnings() as training_warnings:
        run = _Run(model, split, np.array(split.classes, object), request)
    test = run.test_rows()
    if request.no_calibrate:
        audit = test.audit(model.threshold_, request.confidence)
    else:
        audit = model.calibrate_on(test)
    is_calibrated = audit.verdict == "met" and not request.no_calibrate
    audit = run.counting_copies(audit)
    rows_needed = None
    if audit.verdict == "undecided" and not audit.reasons:
        rows_needed = test.rows_to_decide(audit, request.confidence)
    if audit.verdict == "met":
        training_warnings = [each for each in training_warnings if not each.startswith(TOO_FEW)]

    positive_index = None if positive is None else model.classes_.tolist().index(positive)

    def summary(rows: ScoredRows, threshold: Threshold, audit: Audit | None = None) -> dict[str, Any]:
        audit = audit or rows.describe(threshold)
        return {
            "rows": len(rows.scores),
            "accuracy": audit.accuracy,
            **_class_rates(rows, threshold, positive_index),
            "requirements": _requirement_results(audit),
        }

    findings = {
        "verdict": audit.verdict,
        "requirements": [str(each) for each in parse_all(request.require)],
        "objective": model.objective_,
        "train": summary(run.scored(split.train), model.threshold_),
        "test": summary(test, model.threshold_, audit),
        "before": {"test": summary(run.unconstrained(test, split.test), 0.0)},
        "calibrated": is_calibrated,
        "test_rows_needed": rows_needed,
        "conflict": model.conflict_,
        "classes": split.classes,
        "positive": positive,
        "warnings": [*training_warnings, *audit.reasons],
    }
    return run.finish(findings)


def _class_rates(rows: ScoredRows, threshold: Threshold, positive: int | None) -> dict[str, float | None]:
    """Return the rates of the positive class, if there is one. A rate of no rows is None."""
    if positive is None:
        return {}
    predicted = classes_of(rows.scores, threshold)
    labels = rows.cells.labels[rows.cells.of_row]
    rates: dict[str, float | None] = {}
    for name in CLASS_RATES:
        event, condition = event_and_condition(name, predicted, labels, None, positive)
        counted = event[np.broadcast_to(condition, event.shape)]
        rates[name] = float(counted.mean()) if len(counted) else None
    return rates


def _requirement_results(audit: Audit) -> list[dict[str, Any]]:
    results = []
    for each in audit.requirements:
        estimate = None if math.isnan(each.estimate) else each.estimate
        results.append(asdict(each) | {"estimate": estimate, "verdict": each.verdict})
    return results


def fair(request: FairRequest, on_note: Note) -> dict[str, Any]:
    """Return the result as JSON data. With `request.out`, save it there with the fair model."""
    _check_out(request)
    split = read_split(request, on_note, most_classes=2)
    model = FairClassifier(request.bound, request.criterion, tighten=request.tighten)
    # The warning of too few rows comes before training, so it is shown at once.
    with _recorded_warnings(on_note) as training_warnings:
        run = _Run(model, split, np.arange(2), request)
    train = run.scored(split.train)
    test = run.test_rows()
    audit = run.counting_copies(test.audit(model.threshold_, request.confidence))
    findings = {
        "train": _gap_summary(train.describe(model.threshold_)),
        "test": _gap_summary(audit),
        "verdict": audit.verdict,
        "before": {
            "train": _gap_summary(run.unconstrained(train, split.train).describe(0.0)),
            "test": _gap_summary(run.unconstrained(test, split.test).audit(0.0, request.confidence)),
        },
        "bound": request.bound,
        "criterion": request.criterion,
        "positive": split.classes[1],
        "warnings": [*training_warnings, *audit.reasons],
    }
    return run.finish(findings)


def _gap_summary(audit: Audit) -> dict[str, Any]:
    groups = [asdict(each) | {"verdict": each.gap.verdict} for each in audit.rates]
    return {"accuracy": audit.accuracy, "gap": audit.gap, "groups": groups}
