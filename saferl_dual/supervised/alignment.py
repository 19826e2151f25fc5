"""Inputs are matched by position, so pandas inputs whose indexes disagree are refused."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from saferl_dual.errors import InputError


def check_aligned(**inputs: Any) -> None:
    """Refuse Series and data frames whose indexes disagree. An input may also be a mapping of columns."""
    indexes = {}
    for name, given in inputs.items():
        if isinstance(given, Mapping):
            columns = {f"{name}[{title!r}]": column for title, column in given.items()}
        else:
            columns = {name: given}
        for label, column in columns.items():
            if hasattr(column, "iloc"):
                indexes[label] = column.index
    for first, second in combinations(indexes, 2):
        if _disagree(indexes[first], indexes[second]):
            raise InputError(
                f"The index of {second} differs from that of {first}, so their rows may not belong together. To match "
                f"them by index, pass {second}.loc[{first}.index]; to match them by position, pass {second}.to_numpy()."
            )


def _disagree(first: Any, second: Any) -> bool:
    """Return whether two indexes conflict. One that was reset to 0, 1, 2, ... conflicts only with a shuffle of it."""
    if len(first) != len(second) or first.equals(second):
        return False
    has_same_labels = first.isin(second).all() and second.isin(first).all()
    return has_same_labels or not (_was_reset(first) or _was_reset(second))


def _was_reset(index: Any) -> bool:
    return np.array_equal(index, np.arange(len(index)))
