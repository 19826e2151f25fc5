"""Rows that sum up the others, such as a spreadsheet's totals."""

import re

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.logs.columns import LogColumn
from saferl_dual.files.logs.names import Role, words_of
from saferl_dual.files.tables.reading import Table

_TOTALS = {"total", "totals", "subtotal", "sum", "summary", "summe", "zwischensumme", "gesamt", "gesamtergebnis"}
_TOTALS |= {"somme", "totale", "totaal", "suma", "итого", "всего", "合計", "合计", "总计"}
# These are also ordinary values: an "average" difficulty, an operator called Max.
_STATISTICS = {"mean", "average", "avg", "median", "std", "stdev", "min", "max", "minimum", "maximum", "count", "all"}
_STATISTICS |= {"overall", "rate", "mittelwert", "durchschnitt", "anzahl", "moyenne", "media", "promedio"}
_QUARTILES = {"25%", "50%", "75%"}


def summary_rows(table: Table, columns: list[LogColumn], cost: LogColumn, costs: np.ndarray) -> np.ndarray:
    """Mark the rows that are certainly summaries.

    A row is one if a word such as "Mean" stands in a column of numbers or dates, or if it has no id and says "Total".
    """
    is_summary = np.zeros(len(table), bool)
    is_total = np.zeros(len(table), bool)
    has_id = _has_id(columns)
    for column in columns:
        labels = _has_word(column, _TOTALS | _STATISTICS)
        if not labels.any() or labels.all():
            continue
        totals = _has_word(column, _TOTALS)
        if column.has_digit[~labels].mean() >= 0.9 and (column.is_numeric or column is columns[0]):
            is_summary |= labels & (~column.has_digit | (totals & column.is_numeric))
        if totals.mean() < 0.5:
            only_total = [cell.lower().removeprefix("grand ").rstrip(":") in _TOTALS for cell in column.cells]
            is_summary |= np.array(only_total)[column.codes] & ~has_id
        if (is_summary & labels).any():
            is_summary |= np.array([cell in _QUARTILES for cell in column.cells])[column.codes] & _is_described(column)
        is_total |= totals

    says_yes = (costs > 0) & ~cost.has_digit
    is_summary &= ~says_yes
    too_high = is_summary & is_total & (costs > 1.01 * np.nansum(costs[~is_summary]))
    if too_high.any():
        raise InputError(
            f"The total on line {table.lines[too_high.argmax()]} of {table.path} is more than the sum of "
            f"{cost.label}, so some collisions have no row. Add their rows, or delete that line if it is wrong."
        )
    return is_summary


def possible_summary(table: Table, columns: list[LogColumn], cost: LogColumn, costs: np.ndarray) -> str | None:
    """Say why one of the rows may be a summary, where that is not certain."""
    for column in columns:
        if column.role is Role.EPISODE or (column.only_rises and column.period == 1):
            lacks_number = ~column.has_digit
            if 0 < lacks_number.mean() < 0.5:
                return f"line {table.lines[lacks_number.argmax()]} has no number in {column.label}"

    has_id = _has_id(columns)
    is_odd = _odd_rows(columns)
    for column in columns:
        totals = _has_word(column, _TOTALS)
        statistics = _has_word(column, _STATISTICS)
        is_lone_last = (np.flatnonzero(statistics).tolist() == [len(table) - 1]) and len(table) > 1
        suspects = (totals | (statistics & (is_odd | is_lone_last))) & ~has_id
        if 0 < suspects.mean() < 0.5:
            row = suspects.argmax()
            return f"line {table.lines[row]} has {column.cells[column.codes[row]][:40]!r} in {column.label}"

    sums_up = _sums_up_every_column(columns, is_odd)
    if sums_up.any():
        return f"line {table.lines[sums_up.argmax()]} holds the sum or the mean of every column of numbers"
    return _possible_cost_summary(table, cost, costs, has_id)


def _sums_up_every_column(columns: list[LogColumn], is_odd: np.ndarray) -> np.ndarray:
    """Mark rows of sums or means. The middle one of numbered rows is their mean too, so a mean must be an odd row."""
    numeric = [column for column in columns if column.is_numeric and column.name]
    if not any(len(column.cells) >= 10 for column in numeric):
        return np.zeros(len(is_odd), bool)
    is_sum = np.ones(len(is_odd), bool)
    is_mean = is_odd.copy()
    for column in numeric:
        is_sum &= np.isclose(2 * column.numbers, np.nansum(column.numbers), rtol=1e-4)
        is_mean &= np.isclose(column.numbers, np.nanmean(column.numbers), rtol=1e-4)
    return is_sum | is_mean


def _possible_cost_summary(table: Table, cost: LogColumn, costs: np.ndarray, has_id: np.ndarray) -> str | None:
    for row in (len(table) - 1, 0):
        others = np.delete(costs, row)
        if len(others) < 10 or has_id[row]:
            continue
        is_sum = np.count_nonzero(others) > 1 and np.isclose(costs[row], others.sum())
        is_mean = costs[row] > 0 and np.isclose(costs[row], others.mean(), rtol=0.02)
        is_only_number = cost.has_digit[row] and cost.has_digit.sum() == 1
        if is_sum or is_only_number or (is_mean and not (costs == costs[row]).sum() > 1):
            return f"line {table.lines[row]} may hold the sum or the mean of {cost.label}"
    return None


def _has_word(column: LogColumn, words: set[str]) -> np.ndarray:
    """Mark the rows whose cell has one of these words."""
    found = np.zeros(len(column.cells), bool)
    for place in np.flatnonzero(np.isnan(column.values)):
        found[place] = not words.isdisjoint(words_of(column.cells[place]))
    return found[column.codes]


def _is_described(column: LogColumn) -> bool:
    """Tell whether the column has the labels of pandas' `describe`."""
    return {"count", "mean", "std"} <= set(column.cells)


def _has_id(columns: list[LogColumn]) -> np.ndarray:
    """Mark the rows that have an episode's id."""
    has_id = np.zeros(len(columns[0].codes), bool)
    for column in columns:
        if column.role is Role.EPISODE and column.is_numeric:
            has_id |= column.numbers % 1 == 0
        elif column.role is Role.EPISODE:
            has_id |= np.array([bool(re.fullmatch(r"\S*\d\S*", cell)) for cell in column.cells])[column.codes]
    return has_id


def _odd_rows(columns: list[LogColumn]) -> np.ndarray:
    """Mark the rows that have a blank or a fraction in a column where nearly all other rows have none."""
    is_odd = np.zeros(len(columns[0].codes), bool)
    for column in columns:
        for is_unusual in (column.is_blank, column.numbers % 1 > 0):
            if is_unusual.mean() < 0.2:
                is_odd |= is_unusual
    return is_odd
