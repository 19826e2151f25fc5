"""The `fair` command: train a fair and an unconstrained classifier on a CSV file, and test both on held-out rows."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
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
from saferl_dual.supervised.features import Feature, Note, as_numbers, choose_features, encode
from saferl_dual.supervised.labels import choose_classes, group_names, groups_of, labels_of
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
    """The encoded training and test rows, and their encoding.

    If copies were dropped, `with_copies` is all the labelled rows of the file that `test` is from.
    """

    labelled_count: int
    train: _Rows
    test: _Rows
    with_copies: _Rows | None
    features: list[Feature]
    classes: list[str]


def _without_copies(table: Table, rows: np.ndarray, request: Request, on_note: Note) -> np.ndarray:
    """Return one of these rows for each person.

    Dropped columns can show that two rows are one person's, as an id does, but never that they are two people's.
    """
    groups = {folded(name) for name in request.group}
    dropped = [name for name in request.drop if table.has(name) and folded(name) not in groups]
    kept = rows[one_row_per_person(as_numbers(table, [request.label], as_text=dropped)[rows])]
    if dropped:
        kept = kept[one_row_per_person(as_numbers(table, [request.label, *dropped])[kept])]
    if len(kept) < len(rows):
        on_note(f"{len(rows) - len(kept):,} row(s) of {table.path} are copies of others, which count once.")
    return kept


def _hold_out(people: np.ndarray, labels: np.ndarray, request: Request) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows and the test rows. The split is not stratified, so the test rows are independent."""
    shuffled = np.random.default_rng(request.seed).permutation(people)
    test_rows, train_rows = np.split(shuffled, [math.ceil(_TEST_SHARE * len(people))])
    if len(set(labels[train_rows])) < 2:
        raise InputError(f"The training part of {request.file} lacks a class. Give more distinct rows of each.")
    return train_rows, test_rows


def _group_names_by_column(table: Table, rows: np.ndarray, request: Request) -> dict[str, dict[str, str]]:
    by_column = {title: group_names(Column.of(table, title), rows, request.merge_rare) for title in request.group}
    for title, names in by_column.items():
        distinct = set(names.values())
        if len(distinct) < 2:
            advice = "Lower --merge-rare." if len(names) > 1 else "Name another column."
            raise InputError(f"The column {title!r} has only one group, {distinct.pop()!r}. {advice}")
    return by_column


def _refuse_overlap(train: _Rows, test: _Rows, request: Request) -> None:
    sign = overlap(train.X, test.X)
    if sign:
        raise InputError(
            f"The rows of {request.test} are training rows too: {sign}. A verdict needs new ones. Give other rows, "
            "or leave --test out to hold some back."
        )


def _prepare(request: Request, on_note: Note) -> _Split:
    expected = [request.label, *request.group]
    table = read_table(request.file, expected, request.encoding, request.decimal)
    if len({table.index(name) for name in expected}) < len(expected):
        raise InputError("--label and each --group must name different columns.")
    label_column = Column.of(table, request.label)
    classes = choose_classes(label_column, request.positive)
    labels = labels_of(label_column, classes, on_note)
    labelled = np.flatnonzero(labels >= 0)
    labelled_count = len(labelled)
    if labelled_count < _LEAST_ROWS or np.bincount(labels[labelled]).min() < 2:
        raise InputError(f"{request.file} needs at least {_LEAST_ROWS} rows with a label, and 2 of each class.")
    if request.test:
        train_rows = labelled
    else:
        people = _without_copies(table, labelled, request, on_note)
        train_rows, test_rows = _hold_out(people, labels, request)

    names_by_column = _group_names_by_column(table, labelled, request)
    left_out = [request.label, *request.drop]
    if request.hide_group:
        left_out.extend(request.group)
    features = choose_features(table, left_out, train_rows, on_note)

    def encoded(table: Table, labels: np.ndarray) -> _Rows:
        groups = {
            title: groups_of(Column.of(table, title), names, merges_rare=request.merge_rare > 0)
            for title, names in names_by_column.items()
        }
        return _Rows(encode(table, features, on_note), labels, groups)

    all_rows = encoded(table, labels)
    train = all_rows[train_rows]
    if request.test:
        # From here on, the rows are those of the test file.
        table = read_table(request.test, expected, request.encoding, request.decimal)
        labels = labels_of(Column.of(table, request.label), classes, on_note)
        labelled = np.flatnonzero(labels >= 0)
        all_rows = encoded(table, labels)
        _refuse_overlap(train, all_rows[labelled], request)
        people = _without_copies(table, labelled, request, on_note)
        test_rows = people
    with_copies = None
    if len(people) < len(labelled):
        with_copies = all_rows[labelled]
    return _Split(labelled_count, train, all_rows[test_rows], with_copies, features, list(classes.values()))


def _groups(model: FairClassifier, rows: _Rows) -> Groups:
    return Groups(rows.groups, rows.y, model.criterion, model.intersect)


def _describe(model: FairClassifier, rows: _Rows) -> Audit:
    return _groups(model, rows).describe(model.decision_function(rows.X) > 0, model.bound)


def _test(model: FairClassifier, split: _Split, request: Request) -> Audit:
    rows = split.test
    if request.test:
        audit = model.audit(rows.X, rows.y, rows.groups, request.confidence)
    else:
        # Our own split needs no search for training rows.
        audit = _groups(model, rows).audit(model.decision_function(rows.X) > 0, model.bound, request.confidence)
        audit = audit.requiring(_groups(model, split.train).names)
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


def _classifier(request: Request, split: _Split) -> FairClassifier:
    return FairClassifier(
        request.bound,
        request.criterion,
        intersect=request.intersect,
        hidden=request.hidden,
        tighten=request.tighten,
        audit_rows=len(split.test.y),
        confidence=request.confidence,
        random_state=request.seed,
    )


def fair(request: Request, on_note: Note) -> dict[str, Any]:
    """Return the result as JSON data. With `request.out`, save it there with the fair model."""
    if request.out:
        check_unused(request.out)
    split = _prepare(request, on_note)
    train = split.train
    training_warnings: list[str] = []

    def show_warning(message: Warning | str, *_: Any) -> None:
        """Show it at once, since the warning of too few rows comes before training."""
        training_warnings.append(str(message))
        on_note(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        model = _classifier(request, split).fit(train.X, train.y, train.groups)
    unconstrained = _classifier(request, split).fit(train.X, train.y)
    audit = _test(model, split, request)
    result = {
        "rows": split.labelled_count,
        "train": _summary(_describe(model, train)),
        "test": _summary(audit),
        "verdict": audit.verdict,
        "before": {
            "train": _summary(_describe(unconstrained, train)),
            "test": _summary(_test(unconstrained, split, request)),
        },
        "bound": request.bound,
        "criterion": request.criterion,
        "confidence": request.confidence,
        "seed": request.seed,
        "positive": split.classes[1],
        "features": [each.column for each in split.features],
        "warnings": [*training_warnings, *audit.reasons],
    }
    if request.out:
        Scorer(split.features, split.classes, model.layers_, model.threshold_).save(request.out)
        write_output(request.out / RESULT, to_json({"format": _RESULT_FORMAT, **result, "versions": versions()}))
    return result
