"""A log that is in memory, as the same table of text that its CSV file would give."""

from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.tables.reading import Table, folded

NamedColumns = list[tuple[Any, list[Any]]]


def table_of(frame: Any, cost: str) -> Table:
    columns = _columns_of(frame, cost)
    if not any(cells for _, cells in columns):
        raise InputError("The log has no rows. It needs at least one episode.")
    first_name, first_cells = columns[0]
    for name, cells in columns:
        if len(cells) != len(first_cells):
            raise InputError(
                f"The log's column {name!r} has {len(cells):,} rows, but {first_name!r} has {len(first_cells):,}. "
                "Give each column a value for every row."
            )
    names = [str(name) for name, _ in columns]
    texts = [np.array(list(map(_text, cells)), np.dtypes.StringDType()) for _, cells in columns]
    lines = np.arange(len(first_cells)) + 1
    return Table(Path("the log"), names, texts, lines, separator=",", is_plain_utf8=True, decimal=".")


def _columns_of(frame: Any, cost: str) -> NamedColumns:
    if hasattr(frame, "reset_index"):
        return _from_pandas(frame, cost)
    if hasattr(frame, "column_names"):
        return [(name, np.asarray(frame[name]).tolist()) for name in frame.column_names]
    if hasattr(frame, "columns"):
        return [(name, list(frame[name])) for name in frame.columns]
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return [(name, list(frame[name])) for name in frame.dtype.names]
    if hasattr(frame, "keys"):
        return _from_dict(dict(frame), cost)
    if _is_column(frame) and not hasattr(frame, "read"):
        return _from_rows(list(frame), cost)
    raise InputError(
        "A log is the path of a CSV file, a data frame, a Series, a dict of columns or a list of records, "
        f"not a {type(frame).__name__}."
    )


def _from_pandas(frame: Any, cost: str) -> NamedColumns:
    """Read a DataFrame or a Series with its index, since it may hold the episode's id or the word "Total"."""
    if frame.ndim == 2:
        columns = [(name, cells.tolist()) for name, cells in frame.items()]
    elif isinstance(frame.name, str) and cost != "cost":
        columns = [(frame.name, frame.tolist())]
    else:
        columns = [(cost, frame.tolist())]
    taken = [name for name, _ in columns]
    levels = []
    for level, name in enumerate(frame.index.names):
        if name not in taken:
            levels.append((name or f"level_{level}_of_index", frame.index.get_level_values(level).tolist()))
    if frame.index.names == [None]:
        return [("", frame.index.tolist()), *columns]
    return levels + columns


def _from_dict(frame: dict[Any, Any], cost: str) -> NamedColumns:
    """Read a dict of columns, or any of the layouts of pandas' `to_dict`."""
    if {"columns", "data"} <= frame.keys():
        rows = frame["data"]
        if any(not _is_column(row) or len(row) != len(frame["columns"]) for row in rows):
            raise InputError("Each row of the log's 'data' needs one value for each of its 'columns'.")
        columns = []
        for place, name in enumerate(frame["columns"]):
            columns.append((name, [row[place] for row in rows]))
        if "index" in frame:
            return [("", list(frame["index"])), *columns]
        return columns

    has_cost = any(folded(str(name)) == folded(cost) for name in frame)
    if frame and all(hasattr(value, "keys") for value in frame.values()):
        return _from_nested(frame, cost, has_cost)
    if not has_cost and not any(map(_is_column, frame.values())):
        return [("", list(frame)), (cost, list(frame.values()))]
    for name, cells in frame.items():
        if not _is_column(cells) or isinstance(cells, Mapping):
            raise InputError(f"The log's column {name!r} is a {type(cells).__name__}. Give a list of its rows' values.")
    return [(name, list(cells)) for name, cells in frame.items()]


def _from_nested(frame: dict[Any, Any], cost: str, has_cost: bool) -> NamedColumns:
    """Read columns by name, each a dict or a Series by row label; or rows by label, each a dict by column name."""
    first = next(iter(frame.values()))
    labels = list(first.keys())
    if not has_cost and all(isinstance(label, str) for label in labels):
        return [("", list(frame)), *_from_rows([dict(row) for row in frame.values()], cost)]
    if all(list(cells.keys()) == labels for cells in frame.values()):
        columns = [(name, _cells_of(cells)) for name, cells in frame.items()]
        return [("", labels), *columns]
    if any(len(set(cells.keys())) < len(cells) for cells in frame.values()):
        raise InputError("The log's columns have different row labels, and some repeat. Give them the same index.")
    labels = _all_keys(frame.values())
    columns = [(name, list(map(cells.get, labels))) for name, cells in frame.items()]
    return [("", labels), *columns]


def _cells_of(column: Any) -> list[Any]:
    """Return the values of a dict or a Series."""
    return [cell for _, cell in column.items()]


def _all_keys(mappings: Iterable[Any]) -> list[Any]:
    """Return every key of these dicts or Series once, in the order of their first appearance."""
    keys: dict[Any, None] = {}
    for mapping in mappings:
        keys.update(dict.fromkeys(mapping.keys()))
    return list(keys)


def _from_rows(rows: Sequence[Any], cost: str) -> NamedColumns:
    records = [_as_record(row) for row in rows]
    if all(record is None for record in records):
        return [(cost, list(rows))]
    if None in records:
        raise InputError(f"Row {records.index(None) + 1} of the log is not a record. Give a dict for every row.")
    filled = [record for record in records if record is not None]
    columns = []
    for name in _all_keys(filled):
        columns.append((name, [record.get(name) for record in filled]))
    return columns


def _as_record(row: Any) -> dict[Any, Any] | None:
    if hasattr(row, "keys"):
        return dict(row)
    if hasattr(row, "_asdict"):
        return row._asdict()
    if hasattr(row, "__dataclass_fields__"):
        return {name: getattr(row, name) for name in row.__dataclass_fields__}
    return None


def _is_column(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Set) and getattr(value, "ndim", 1) > 0


def _text(cell: Any) -> str:
    if cell is None:
        return ""
    if hasattr(cell, "shape") and not isinstance(cell, np.generic):
        # An array, such as an observation. Printing each in full would take minutes.
        if np.prod(cell.shape) != 1:
            return "[several values]"
        return str(cell.item())
    return str(cell)
