"""The arrays and data frames that a classifier is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import _safe_indexing

from saferl_dual.errors import InputError
from saferl_dual.supervised.classification.groups import MAX_GROUPS, Groups
from saferl_dual.supervised.classification.network import dense
from saferl_dual.supervised.repeats import fingerprints


def encoder_for(X: Any) -> Any:
    """Return a one-hot encoder for a data frame's text and categorical columns, or None if X has none."""
    if not hasattr(X, "select_dtypes"):
        return None
    categorical = X.infer_objects().select_dtypes(exclude=["number", "bool"]).columns.tolist()
    if not categorical:
        return None
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_GROUPS)
    positions = np.flatnonzero(X.columns.isin(categorical))
    return make_column_transformer((one_hot, positions), remainder="passthrough").fit(X)


def columns_of(X: Any, group_columns: Sequence[int | str]) -> Any:
    try:
        if not hasattr(X, "shape"):
            X = np.asarray(X)
        return dense(_safe_indexing(X, np.atleast_1d(group_columns).tolist(), axis=1))
    except (ValueError, IndexError, KeyError) as error:
        raise InputError(f"X has no group_columns {group_columns!r}: {error}") from error


def class_indices(name: str, given: Any, classes: np.ndarray, rows: int) -> np.ndarray:
    """Return the index of each row's class."""
    index_of = {each: index for index, each in enumerate(classes.tolist())}
    indices = np.array([index_of.get(each, -1) for each in np.asarray(given).ravel().tolist()], np.int64)
    if len(indices) != rows or (indices < 0).any():
        raise InputError(f"{name} must have one of the classes {classes.tolist()} for each of the {rows} rows.")
    return indices


def with_groups(X: Any, groups: Groups) -> Any:
    """Return X with the groups as one more column, unless its features determine the groups already."""
    if not groups.masks:
        return X
    group_column = groups.combination_of_row[:, None] + 1
    widened = sparse.hstack([sparse.csr_array(X), sparse.csr_array(group_column)], "csr")
    if len(np.unique(fingerprints(widened))) == len(np.unique(fingerprints(X))):
        return X
    return widened
