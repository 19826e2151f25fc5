"""A fair classifier from a CSV file, beside a plain one, and its test on rows that it never saw."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from saferl_dual.errors import InputError, check_confidence, check_count, check_probability, check_seed
from saferl_dual.storage.files import check_unused, to_json, versions, write_output
from saferl_dual.storage.tables.cells import Column
from saferl_dual.storage.tables.features import (
    Note,
    choose_classes,
    choose_features,
    encode,
    group_names,
    groups_of,
    labels_of,
)
from saferl_dual.storage.tables.reading import Table, read_table
from saferl_dual.supervised.fairness.classifier import FairClassifier
from saferl_dual.supervised.fairness.groups import Audit
from saferl_dual.workflows.overlap import overlap
from saferl_dual.workflows.predict import Scorer

RESULT = "result.json"
_RESULT_FORMAT = 1
_TEST_SHARE = 0.3
_LEAST_ROWS = 10


@dataclass(frozen=True)
class Request:
    """The flags of `fair`."""

    file: Path
    label: str
    group: Sequence[str]
    bound: float
    test: Path | None = None
    drop: Sequence[str] = ()
    positive: str | None = None
    criterion: str = "demographic_parity"
    intersect: bool = False
    merge_rare: int = 0
    hide_group: bool = False
    hidden: Sequence[int] = ()
    tighten: bool = False
    confidence: float = 0.95
    seed: int = 0
    out: Path | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        check_probability("--bound", self.bound)
        check_confidence(self.confidence)
        check_seed(self.seed)
        check_count("--merge-rare", self.merge_rare, 10**9, least=0)


@dataclass(frozen=True)
class _Rows:
    X: Any
    y: np.ndarray
    groups: dict[str, np.ndarray]

    def __getitem__(self, rows: np.ndarray) -> "_Rows":
        return _Rows(self.X[rows], self.y[rows], {name: each[rows] for name, each in self.groups.items()})


def _prepare(request: Request, on_note: Note) -> tuple[int, _Rows, _Rows, Scorer]:
    """The number of labelled rows, the training and test rows, and a scorer that lacks only its weights."""
    expected = [request.label, *request.group]
    table = read_table(request.file, expected, request.encoding, request.decimal)
    if len({table.index(name) for name in expected}) < len(expected):
        raise InputError("--label and each --group must name different columns.")
    classes = choose_classes(label := Column.of(table, request.label), request.positive)
    labels = labels_of(label, classes, on_note)
    learned = labelled = np.flatnonzero(labels >= 0)
    if len(labelled) < _LEAST_ROWS or np.bincount(labels[labelled]).min() < 2:
        raise InputError(f"{request.file} needs at least {_LEAST_ROWS} rows with a label, and 2 of each class.")
    if not request.test:
        learned, tested = train_test_split(
            labelled, test_size=_TEST_SHARE, random_state=request.seed, stratify=labels[labelled]
        )

    names = {name: group_names(Column.of(table, name), labelled, request.merge_rare) for name in request.group}
    for name, found in names.items():
        if len(set(found.values())) < 2:
            advice = "Lower --merge-rare." if len(found) > 1 else "Name another column."
            raise InputError(f"The column {name!r} has only one group, {next(iter(found.values()))!r}. {advice}")
    left_out = [request.label, *request.drop, *(request.group if request.hide_group else ())]
    features = choose_features(table, left_out, learned, on_note)

    def rows_of(table: Table, labels: np.ndarray) -> _Rows:
        groups = {name: groups_of(Column.of(table, name), names[name], request.merge_rare > 0) for name in names}
        return _Rows(encode(table, features, on_note), labels, groups)

    every = test = rows_of(table, labels)
    if request.test:
        table = read_table(request.test, expected, request.encoding, request.decimal)
        test = rows_of(table, labels_of(Column.of(table, request.label), classes, on_note))
        tested = np.flatnonzero(test.y >= 0)
    return len(labelled), every[learned], test[tested], Scorer(features, list(classes.values()), [], 0.0)


def _summary(audit: Audit) -> dict[str, Any]:
    groups = [asdict(each) | {"verdict": each.gap.verdict} for each in audit.rates]
    return {"accuracy": audit.accuracy, "gap": audit.gap, "groups": groups}


def fair(request: Request, on_note: Note) -> dict[str, Any]:
    if request.out:
        check_unused(request.out)
    count, train, test, scorer = _prepare(request, on_note)
    if request.test and (sign := overlap(train.X, train.y, test.X, test.y)):
        raise InputError(
            f"The rows of {request.test} are training rows too: {sign}. A verdict needs new ones. Give other rows, or "
            "leave --test out to hold some back."
        )
    options = {key: getattr(request, key) for key in ("bound", "criterion", "intersect", "hidden", "tighten")}
    options |= {"audit_rows": len(test.y), "confidence": request.confidence}
    cautions: list[str] = []

    def caution(message: Warning | str, *_: Any) -> None:
        """At once, since too few rows are known before training."""
        cautions.append(str(message))
        on_note(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = caution  # type: ignore[assignment]
        model = FairClassifier(**options, random_state=request.seed).fit(train.X, train.y, train.groups)
    plain = FairClassifier(**options, random_state=request.seed).fit(train.X, train.y)
    audits = [
        [each.audit(rows.X, rows.y, rows.groups, request.confidence) for rows in (train, test)]
        for each in (model, plain)
    ]
    after, before = ({"train": _summary(first), "test": _summary(second)} for first, second in audits)

    verdict = audits[0][1].verdict
    learned, tested = ({(each.group, each.among) for each in audit.rates} for audit in audits[0])
    if unseen := sorted({group for group, _ in learned - tested}):
        cautions.append(f"Too small to judge, with no test row: {', '.join(unseen)}.")
        verdict = "undecided" if verdict == "met" else verdict
    result = {
        "rows": count,
        **after,
        "verdict": verdict,
        "before": before,
        **{key: getattr(request, key) for key in ("bound", "criterion", "confidence", "seed")},
        "positive": scorer.classes[1],
        "features": [each.column for each in scorer.features],
        "warnings": cautions,
    }
    if request.out:
        replace(scorer, layers=model.layers_, threshold=model.threshold_).save(request.out)
        write_output(request.out / RESULT, to_json({"format": _RESULT_FORMAT, **result, "versions": versions()}))
    return result
