"""A fair classifier from a CSV file, beside a plain one, and its test on rows that it never saw."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from saferl_dual.errors import InputError, check_confidence, check_count, check_probability, check_seed
from saferl_dual.files.disk import check_unused, to_json, versions, write_output
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import Table, folded, read_table
from saferl_dual.supervised.fairness.classifier import FairClassifier
from saferl_dual.supervised.fairness.groups import Audit, Groups
from saferl_dual.supervised.fairness.overlap import overlap
from saferl_dual.supervised.fairness.predict import Scorer
from saferl_dual.supervised.features import (
    Note,
    as_numbers,
    choose_classes,
    choose_features,
    encode,
    group_names,
    groups_of,
    labels_of,
)
from saferl_dual.supervised.repeats import one_row_per_person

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


@dataclass(frozen=True)
class _Split:
    """`with_copies` is the labelled rows of the file that `test` is from. The scorer lacks only its weights."""

    labelled: int
    train: _Rows
    test: _Rows
    with_copies: _Rows | None
    scorer: Scorer


def _without_copies(table: Table, rows: np.ndarray, request: Request, on_note: Note) -> np.ndarray:
    """One of these rows for each person.

    Dropped columns may tell that two rows are one person's, as an id does, but never that they are two people's.
    """
    groups = {folded(name) for name in request.group}
    dropped = [name for name in request.drop if table.has(name) and folded(name) not in groups]
    kept = rows[one_row_per_person(as_numbers(table, [request.label], as_text=dropped)[rows])]
    if dropped:
        kept = kept[one_row_per_person(as_numbers(table, [request.label, *dropped])[kept])]
    if len(kept) < len(rows):
        on_note(f"{len(rows) - len(kept):,} row(s) of {table.path} are copies of others, which count once.")
    return kept


def _prepare(request: Request, on_note: Note) -> _Split:
    expected = [request.label, *request.group]
    table = read_table(request.file, expected, request.encoding, request.decimal)
    if len({table.index(name) for name in expected}) < len(expected):
        raise InputError("--label and each --group must name different columns.")
    label = Column.of(table, request.label)
    classes = choose_classes(label, request.positive)
    labels = labels_of(label, classes, on_note)
    labelled = np.flatnonzero(labels >= 0)
    count = len(labelled)
    if count < _LEAST_ROWS or np.bincount(labels[labelled]).min() < 2:
        raise InputError(f"{request.file} needs at least {_LEAST_ROWS} rows with a label, and 2 of each class.")
    learned = labelled
    if not request.test:
        # Not stratified, so that the test rows are independent draws.
        people = np.random.default_rng(request.seed).permutation(_without_copies(table, labelled, request, on_note))
        tested, learned = np.split(people, [math.ceil(_TEST_SHARE * len(people))])
        if len(set(labels[learned])) < 2:
            raise InputError(f"The training part of {request.file} lacks a class. Give more distinct rows of each.")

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

    every = rows_of(table, labels)
    train = every[learned]
    if request.test:
        table = read_table(request.test, expected, request.encoding, request.decimal)
        every = rows_of(table, labels_of(Column.of(table, request.label), classes, on_note))
        labelled = np.flatnonzero(every.y >= 0)
        sign = overlap(train.X, every.X[labelled])
        if sign:
            raise InputError(
                f"The rows of {request.test} are training rows too: {sign}. A verdict needs new ones. Give other rows, "
                "or leave --test out to hold some back."
            )
        people = _without_copies(table, labelled, request, on_note)
        tested = people
    with_copies = every[labelled] if len(people) < len(labelled) else None
    return _Split(count, train, every[tested], with_copies, Scorer(features, list(classes.values()), [], 0.0))


def _describe(model: FairClassifier, rows: _Rows) -> Audit:
    groups = Groups(rows.groups, rows.y, model.criterion, model.intersect)
    return groups.describe(model.decision_function(rows.X) > 0, model.bound)


def _test(model: FairClassifier, split: _Split, request: Request) -> Audit:
    rows = split.test
    if request.test:
        audit = model.audit(rows.X, rows.y, rows.groups, request.confidence)
    else:
        # Our own split needs no search for training rows.
        groups = Groups(rows.groups, rows.y, model.criterion, model.intersect)
        audit = groups.audit(model.decision_function(rows.X) > 0, model.bound, request.confidence)
        audit = audit.requiring(Groups(split.train.groups, split.train.y, model.criterion, model.intersect).names)
    if split.with_copies is None or audit.verdict != "met":
        return audit
    gap = _describe(model, split.with_copies).gap
    if gap <= model.bound:
        return audit
    return audit.with_reason(
        f"If the equal rows are different people, the gap is {gap:.3f}. If they are one person's, delete the copies."
    )


def _summary(audit: Audit) -> dict[str, Any]:
    groups = [asdict(each) | {"verdict": each.gap.verdict} for each in audit.rates]
    return {"accuracy": audit.accuracy, "gap": audit.gap, "groups": groups}


def fair(request: Request, on_note: Note) -> dict[str, Any]:
    if request.out:
        check_unused(request.out)
    split = _prepare(request, on_note)
    train = split.train
    scorer = split.scorer
    options = {key: getattr(request, key) for key in ("bound", "criterion", "intersect", "hidden", "tighten")}
    options |= {"audit_rows": len(split.test.y), "confidence": request.confidence}
    cautions: list[str] = []

    def caution(message: Warning | str, *_: Any) -> None:
        """At once, since too few rows are known before training."""
        cautions.append(str(message))
        on_note(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = caution  # type: ignore[assignment]
        model = FairClassifier(**options, random_state=request.seed).fit(train.X, train.y, train.groups)
    plain = FairClassifier(**options, random_state=request.seed).fit(train.X, train.y)
    audit = _test(model, split, request)
    result = {
        "rows": split.labelled,
        "train": _summary(_describe(model, train)),
        "test": _summary(audit),
        "verdict": audit.verdict,
        "before": {"train": _summary(_describe(plain, train)), "test": _summary(_test(plain, split, request))},
        **{key: getattr(request, key) for key in ("bound", "criterion", "confidence", "seed")},
        "positive": scorer.classes[1],
        "features": [each.column for each in scorer.features],
        "warnings": [*cautions, *audit.reasons],
    }
    if request.out:
        replace(scorer, layers=model.layers_, threshold=model.threshold_).save(request.out)
        write_output(request.out / RESULT, to_json({"format": _RESULT_FORMAT, **result, "versions": versions()}))
    return result
