"""A CSV file's rows, encoded and split into those for training and those for the test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from saferl_dual.errors import InputError, check_confidence, check_count, check_seed
from saferl_dual.files.tables.reading import folded, read_table
from saferl_dual.supervised.classification.overlap import overlap
from saferl_dual.supervised.features import Columns, Feature, Note, as_numbers, choose_features, encode
from saferl_dual.supervised.labels import choose_classes, group_names, groups_of, labels_of, predictions_of
from saferl_dual.supervised.repeats import one_row_per_person

_TEST_SHARE = 0.3
_LEAST_ROWS = 10


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags that `classify` and `fair` share."""

    file: Path
    label: str
    group: Sequence[str] = ()
    test: Path | None = None
    drop: Sequence[str] = ()
    positive: str | None = None
    intersect: bool = False
    merge_rare: int = 0
    hide_group: bool = False
    hidden: Sequence[int] = ()
    confidence: float = 0.95
    seed: int = 0
    out: Path | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        check_confidence(self.confidence)
        check_seed(self.seed)
        check_count("--merge-rare", self.merge_rare, 10**9, least=0)


@dataclass(frozen=True)
class Rows:
    """`labels` and the older model's predictions, `previous`, are indices of classes."""

    X: Any
    labels: np.ndarray
    groups: dict[str, np.ndarray]
    previous: np.ndarray | None

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        groups = {name: each[rows] for name, each in self.groups.items()}
        previous = None if self.previous is None else self.previous[rows]
        return Rows(self.X[rows], self.labels[rows], groups, previous)


@dataclass(frozen=True)
class Split:
    """The encoded training and test rows, and their encoding. A positive class is the last of `classes`.

    If copies were dropped, `with_copies` is all the labelled rows of the file that `test` is from.
    """

    labelled_count: int
    train: Rows
    test: Rows
    with_copies: Rows | None
    features: list[Feature]
    classes: list[str]


def read_split(request: Request, on_note: Note, most_classes: int, previous: str | None = None) -> Split:
    """Read the files. `previous` names the column with an older model's predictions, which is no feature."""
    answers = [request.label]
    if previous is not None:
        answers.append(previous)
    expected = [*answers, *request.group]
    columns = Columns(read_table(request.file, expected, request.encoding, request.decimal))
    if len({columns.table.index(name) for name in expected}) < len(expected):
        raise InputError("--label, each --group and any --previous must name different columns.")
    classes = choose_classes(columns[request.label], request.positive, most_classes)
    class_names = list(classes.values())
    labels = labels_of(columns[request.label], classes, on_note)
    labelled = np.flatnonzero(labels >= 0)
    labelled_count = len(labelled)
    _check_enough_rows(labels[labelled], class_names, request)
    if request.test:
        train_rows = labelled
    else:
        people = _without_copies(columns, labelled, request, on_note)
        train_rows, test_rows = _hold_out(people, labels, class_names, request)

    names_by_column = _group_names_by_column(columns, labelled, request)
    left_out = [*answers, *request.drop]
    if request.hide_group:
        left_out.extend(request.group)
    features = choose_features(columns, left_out, train_rows, on_note)

    def encoded(columns: Columns, labels: np.ndarray) -> Rows:
        groups = {
            title: groups_of(columns[title], names, merges_rare=request.merge_rare > 0)
            for title, names in names_by_column.items()
        }
        predictions = None
        if previous is not None:
            predictions = predictions_of(columns[previous], classes, labels >= 0)
        return Rows(encode(columns, features, on_note), labels, groups, predictions)

    all_rows = encoded(columns, labels)
    if request.test:
        train = all_rows[train_rows]
        # From here on, the rows are those of the test file.
        columns = Columns(read_table(request.test, expected, request.encoding, request.decimal))
        labels = labels_of(columns[request.label], classes, on_note)
        labelled = np.flatnonzero(labels >= 0)
        all_rows = encoded(columns, labels)
        _refuse_overlap(train, all_rows[labelled], request)
        people = _without_copies(columns, labelled, request, on_note)
        test_rows = people
    else:
        # The text takes more memory than all that follows.
        del columns
        train = all_rows[train_rows]
    with_copies = None
    if len(people) < len(labelled):
        with_copies = all_rows[labelled]
    return Split(labelled_count, train, all_rows[test_rows], with_copies, features, class_names)


def _check_enough_rows(labels: np.ndarray, classes: list[str], request: Request) -> None:
    if len(labels) < _LEAST_ROWS:
        raise InputError(f"{request.file} needs at least {_LEAST_ROWS} rows with a label, and 2 of each class.")
    counts = np.bincount(labels)
    if counts.min() < 2:
        raise InputError(
            f"{request.file} has only one row of the class {classes[counts.argmin()]!r}, and needs 2 of each class. "
            "Correct its label, or remove it."
        )


def _without_copies(columns: Columns, rows: np.ndarray, request: Request, on_note: Note) -> np.ndarray:
    """Return one of these rows for each person.

    Dropped columns can show that two rows are one person's, as an id does, but never that they are two people's.
    """
    groups = {folded(name) for name in request.group}
    dropped = [name for name in request.drop if columns.table.has(name) and folded(name) not in groups]
    kept = rows[one_row_per_person(as_numbers(columns, [request.label], as_text=dropped)[rows])]
    if dropped:
        kept = kept[one_row_per_person(as_numbers(columns, [request.label, *dropped])[kept])]
    if len(kept) < len(rows):
        on_note(f"{len(rows) - len(kept):,} row(s) of {columns.table.path} are copies of others, which count once.")
    return kept


def _hold_out(
    people: np.ndarray, labels: np.ndarray, classes: list[str], request: Request
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows and the test rows. The split is not stratified, so the test rows are independent."""
    shuffled = np.random.default_rng(request.seed).permutation(people)
    test_rows, train_rows = np.split(shuffled, [math.ceil(_TEST_SHARE * len(people))])
    counts = np.bincount(labels[train_rows], minlength=len(classes))
    if counts.min() == 0:
        raise InputError(
            f"The training part of {request.file} lacks the class {classes[counts.argmin()]!r}. Give more distinct "
            "rows of it."
        )
    return train_rows, test_rows


def _group_names_by_column(columns: Columns, rows: np.ndarray, request: Request) -> dict[str, dict[str, str]]:
    by_column = {title: group_names(columns[title], rows, request.merge_rare) for title in request.group}
    for title, names in by_column.items():
        distinct = set(names.values())
        if len(distinct) < 2:
            advice = "Lower --merge-rare." if len(names) > 1 else "Name another column."
            raise InputError(f"The column {title!r} has only one group, {distinct.pop()!r}. {advice}")
    return by_column


def _refuse_overlap(train: Rows, test: Rows, request: Request) -> None:
    sign = overlap(train.X, test.X)
    if sign:
        raise InputError(
            f"The rows of {request.test} are training rows too: {sign}. A verdict needs new ones. Give other rows, "
            "or leave --test out to hold some back."
        )
