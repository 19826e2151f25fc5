"""The class labels and the groups in a table's columns."""

import re

import numpy as np

from saferl_dual.errors import InputError, unknown
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import folded
from saferl_dual.supervised.classification.groups import MISSING
from saferl_dual.supervised.features import Note, key_counts

_OTHERS = "(others)"
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]\d+)?")


def _spellings(column: Column) -> dict[str, str]:
    """Return how each key is most often written."""
    spellings = {}
    rarest_first = np.argsort(np.bincount(column.codes), kind="stable")
    for code in rarest_first:
        spellings[column.keys[code]] = " ".join(column.cells[code].split())
    return spellings


def _class_order(key: str) -> tuple[float, str]:
    """Sort numbers by value, words by alphabet, and "+" after "-"."""
    if _PLAIN_NUMBER.fullmatch(key):
        return float(key), key
    return float(key == "+"), key


def choose_classes(column: Column, positive: str | None, most: int = 2) -> dict[str, str]:
    """Return the classes' spellings by key. The positive one is last: by default the larger number or later word."""
    spellings = _spellings(column)
    counts = key_counts(column, np.flatnonzero(~column.is_empty))
    if not 2 <= len(counts) <= most:
        found = {0: "no value", 1: "only one class"}.get(len(counts), f"{len(counts):,} classes")
        examples = ", ".join(repr(spellings[key]) for key, _ in counts.most_common(6))
        needed = "two" if most == 2 else f"from 2 to {most}"
        raise InputError(
            f"The label {column.name!r} in {column.table.path} has {found} ({examples}), and needs {needed}."
        )
    if most > 2:
        column.check_codes_differ()
    keys = sorted(counts, key=_class_order)
    if positive is not None:
        matches = [key for key in keys if folded(positive) in (key, folded(spellings[key]))]
        if not matches:
            raise unknown("class", positive, [spellings[key] for key in keys])
        keys.sort(key=lambda key: key in matches)
    return {key: spellings[key] for key in keys}


def _class_indices(column: Column, classes: dict[str, str]) -> np.ndarray:
    """Return the index of each row's class, or −1 for an empty cell."""
    index_of = {key: index for index, key in enumerate(classes)}
    indices = np.array([index_of.get(key, -1) for key in column.keys])[column.codes]
    is_unknown_class = (indices < 0) & ~column.is_empty
    if is_unknown_class.any():
        names = " and ".join(map(repr, classes.values()))
        raise InputError(f"The classes are {names}, but there is {column.where(is_unknown_class)}.")
    return indices


def predictions_of(column: Column, classes: dict[str, str], is_needed: np.ndarray) -> np.ndarray:
    """Return the class that an older model predicts for each row. The rows that are needed must have one."""
    predictions = _class_indices(column, classes)
    is_missing = (predictions < 0) & is_needed
    if is_missing.any():
        raise InputError(f"A prediction is needed, not {column.where(is_missing)}. Fill it in, or remove the row.")
    return predictions


def labels_of(column: Column, classes: dict[str, str], on_note: Note) -> np.ndarray:
    """Return the index of each row's class, or −1 if it has none."""
    labels = _class_indices(column, classes)
    is_unlabelled = labels < 0
    if is_unlabelled.all():
        raise InputError(f"No row of {column.table.path} has a label in the column {column.name!r}.")
    if is_unlabelled.any():
        on_note(f"{is_unlabelled.sum():,} row(s) with no label are left out, such as {column.where(is_unlabelled)}.")
    return labels


def group_names(column: Column, rows: np.ndarray, least_rows: int) -> dict[str, str]:
    """Return the groups' names by key. Groups with fewer than `least_rows` among these rows are merged into one."""
    column.check_codes_differ()
    spellings = _spellings(column) | {"": MISSING}
    names = {}
    for key, count in key_counts(column, rows).items():
        if count >= least_rows:
            names[key] = spellings[key]
        else:
            names[key] = _OTHERS
    return names


def groups_of(column: Column, names: dict[str, str], merges_rare: bool) -> np.ndarray:
    """Return each row's group. A value that `names` lacks is a group of its own, unless rare groups are merged."""
    if merges_rare:
        fallbacks = dict.fromkeys(column.keys, _OTHERS)
    else:
        fallbacks = _spellings(column) | {"": MISSING}
    return np.array([names.get(key, fallbacks[key]) for key in column.keys], object)[column.codes]
