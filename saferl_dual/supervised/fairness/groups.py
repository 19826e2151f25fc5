"""Groups of rows, and the gaps between a group's rate of positive predictions and everyone's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.special import ndtri

from saferl_dual.errors import InputError, check_choice, check_confidence
from saferl_dual.stats.binomial import lower_bound, upper_bound
from saferl_dual.stats.difference import Count, difference_bounds
from saferl_dual.stats.verdicts import TestResult, Verdict, each_confidence, joint_verdict

# For each criterion, the sets of true labels among which the rates are compared.
CRITERIA: dict[str, list[tuple[int, ...]]] = {
    "demographic_parity": [(0, 1)],
    "equal_opportunity": [(1,)],
    "equalized_odds": [(1,), (0,)],
}
MISSING = "(missing)"
MAX_GROUPS = 200
_MAX_COMBINATIONS = 2000
# `plan` aims for an audit to be "met" with this probability.
_MET_SHARE = 0.9
# The part of a gap's error probability that is spent on estimating the group's share of the population.
_ERROR_FOR_SHARE = 0.05
_AMONG = {(0, 1): "all", (1,): "positives", (0,): "negatives"}


def _name(value: Any) -> str:
    if isinstance(value, str):
        return value
    if str(value) in ("None", "nan", "<NA>"):
        return MISSING
    return str(value)


def _factorised(column: Any) -> tuple[list[str], np.ndarray]:
    """Return the column's distinct names, sorted, and each row's index among them."""
    first_seen: dict[Any, int] = {}
    codes = np.fromiter((first_seen.setdefault(_name(each), len(first_seen)) for each in column.tolist()), np.int64)
    names, order = np.unique(np.array(list(first_seen), object), return_inverse=True)
    return names.tolist(), order[codes]


def _titles_and_columns(given: Any, rows: int) -> tuple[list[str], np.ndarray]:
    """Return a unique title for each group column, and the values as [columns, rows]."""
    if isinstance(given, Mapping):
        labels: Any = list(given)
        table = np.array(list(given.values()), object).T
    else:
        labels = getattr(given, "columns", None)
        table = np.asarray(given, object)
    if table.ndim not in (1, 2) or len(table) != rows:
        raise InputError(f"The groups need an entry, or a row of them, for each of the {rows} rows, not {table.shape}.")
    columns = table.reshape(rows, -1).T
    if labels is None:
        labels = range(len(columns))
    labels = [str(label) for label in labels]
    titles = []
    for number, label in enumerate(labels, start=1):
        if labels.count(label) > 1:
            label = f"{label} (column {number})"
        titles.append(label)
    return titles, columns


def _combinations(titles: list[str], columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the combinations of values that occur, as names in [columns, combinations], and each row's index."""
    has_several_columns = len(columns) > 1
    limit = _MAX_COMBINATIONS if has_several_columns else MAX_GROUPS
    factorised = [_factorised(column) for column in columns]
    combination_of_row = np.zeros(columns.shape[1], np.int64)
    for names, codes in factorised:
        combined_codes = combination_of_row * len(names) + codes
        _, first_rows, combination_of_row = np.unique(combined_codes, return_index=True, return_inverse=True)
        _check_group_count(len(first_rows), limit)
    combinations = []
    for title, (names, codes) in zip(titles, factorised, strict=True):
        if has_several_columns:
            names = [f"{title} = {name}" for name in names]
        combinations.append([names[code] for code in codes[first_rows]])
    return np.array(combinations, object), combination_of_row


def _group_masks(combinations: np.ndarray, intersect: bool) -> dict[str, np.ndarray]:
    """Return, by each group's name, a mask of the combinations that belong to it."""
    column_count, combination_count = combinations.shape
    named_masks = []
    for names in combinations:
        for name in sorted(set(names)):
            named_masks.append((name, names == name))
    if intersect and column_count > 1:
        for index, names in enumerate(combinations.T):
            named_masks.append((", ".join(names), np.arange(combination_count) == index))
    masks = dict(named_masks)
    if len(masks) < len(named_masks):
        raise InputError('Two groups would have one name. Take " = " and ", " out of their columns and values.')
    _check_group_count(len(masks), MAX_GROUPS)
    return masks


def _check_group_count(count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"There are {count:,} groups, and the limit is {limit:,}. Merge the rare ones, or put numbers in bands."
        )


@dataclass(frozen=True)
class GroupRate:
    """A group's rate of positive predictions `among` its rows, with its interval, and its `gap` to the overall rate."""

    group: str
    among: str
    rows: int
    rate: float
    lower: float
    upper: float
    gap: TestResult
    too_small: bool  # its interval is so wide that even no gap at all would not be "met"


@dataclass(frozen=True)
class Audit:
    """A classifier's accuracy and each group's rate on a set of rows, with a verdict on the gaps.

    `reasons` says why these rows cannot give "met" whatever their gaps, such as that they are training rows.
    """

    accuracy: float
    rates: list[GroupRate]
    reasons: tuple[str, ...] = ()

    @property
    def gap(self) -> float:
        return max((each.gap.estimate for each in self.rates), default=0.0)

    @property
    def verdict(self) -> Verdict:
        """The verdict on all the gaps together. With fewer than two groups it is "undecided"."""
        if len({each.group for each in self.rates}) < 2:
            return "undecided"
        verdict = joint_verdict(each.gap for each in self.rates)
        if verdict is None or (verdict == "met" and self.reasons):
            return "undecided"
        return verdict

    def with_reason(self, reason: str) -> "Audit":
        return replace(self, reasons=(*self.reasons, reason))

    def requiring(self, comparisons: Iterable[tuple[str, str]]) -> "Audit":
        """Return the audit with a reason added if one of these (group, among) comparisons has no row in it."""
        tested = {(each.group, each.among) for each in self.rates}
        missing = sorted({group for group, among in comparisons if (group, among) not in tested})
        if not missing:
            return self
        return self.with_reason(f"Too small to judge, with no test row: {', '.join(missing)}.")


def _rest_share_bounds(rows: int, rest_rows: int, confidence: float) -> tuple[float, float]:
    """Return bounds on the share of the population that is outside a group."""
    share_confidence = 1 - _ERROR_FOR_SHARE * (1 - confidence)
    all_rows = rows + rest_rows
    return lower_bound(rest_rows, all_rows, share_confidence), upper_bound(rest_rows, all_rows, share_confidence)


def gap_bounds(group: Count, rest: Count, confidence: float) -> tuple[float, float]:
    """Return one-sided bounds on |a group's rate − the overall rate|, from its counts and those of the other rows.

    That gap is |its rate − the rest's rate| times the rest's share of the population. Both are estimated.
    """
    least_share, most_share = _rest_share_bounds(group[1], rest[1], confidence)
    low, high = difference_bounds(group, rest, 1 - (1 - _ERROR_FOR_SHARE) * (1 - confidence))
    return least_share * max(low, -high, 0.0), most_share * max(high, -low)


class Groups:
    """The comparisons of rates that a criterion makes on a set of rows. `names[k]` is comparison k's (group, among).

    Rows are counted in cells. Cell 2·c + y has the rows with combination c of the columns' values and the label y.
    `cells` is each row's cell, and `sizes` each cell's number of rows. `members[k]` marks the cells of comparison k's
    group, and `everyone[k]` those of all rows with its labels.
    """

    def __init__(self, columns: Any, labels: np.ndarray, criterion: str, intersect: bool) -> None:
        check_choice("criterion", criterion, CRITERIA)
        titles, columns = _titles_and_columns(columns, len(labels))
        combinations, combination_of_row = _combinations(titles, columns)
        masks = _group_masks(combinations, intersect)
        label_of_cell = np.tile([0, 1], combinations.shape[1])
        self.cells = 2 * combination_of_row + labels
        self.sizes = np.bincount(self.cells, minlength=len(label_of_cell))

        self.names: list[tuple[str, str]] = []
        members = []
        everyone = []
        for among, (name, mask) in product(CRITERIA[criterion], masks.items()):
            has_label = np.isin(label_of_cell, among)
            is_member = mask.repeat(2) & has_label
            if self.sizes @ is_member > 0:
                self.names.append((name, _AMONG[among]))
                members.append(is_member)
                everyone.append(has_label)
        shape = (len(self.names), len(self.sizes))
        self.members = np.reshape(members, shape)
        self.everyone = np.reshape(everyone, shape)
        self.rows = self.members @ self.sizes
        self.all_rows = self.everyone @ self.sizes
        # This matrix times the cells' counts of positive predictions is each comparison's signed gap.
        self.contrasts = self.members / self.rows[:, None] - self.everyone / self.all_rows[:, None]

    def plan(self, rate: float, confidence: float, new_share: float) -> tuple[np.ndarray, np.ndarray]:
        """Return (scales, margins) for an audit on `new_share` times as many rows.

        The audit is likely to be met if each training gap is within scale · bound − margin. A margin is the audit's
        upper bound when the rates are equal, plus how far a gap may drift between the two sets of rows. A scale allows
        for the uncertain size of the group.
        """
        gap_confidence = self._each_confidence(confidence)
        scales = []
        half_widths = []
        for rows, all_rows in zip(self.rows.tolist(), self.all_rows.tolist(), strict=True):
            inside = max(1, round(new_share * rows))
            outside = max(1, round(new_share * (all_rows - rows)))
            scale = outside / (inside + outside) / _rest_share_bounds(inside, outside, gap_confidence)[1]
            _, upper = gap_bounds((round(rate * inside), inside), (round(rate * outside), outside), gap_confidence)
            scales.append(scale)
            half_widths.append(scale * upper)
        variance = rate * (1 - rate) * (1 / self.rows - 1 / self.all_rows) * (1 + 1 / new_share)
        drift = ndtri(each_confidence(_MET_SHARE, len(self.names))) * np.sqrt(variance)
        return np.array(scales), np.array(half_widths) + drift

    def describe(self, predicted: np.ndarray, bound: float) -> Audit:
        """Return the rates and gaps of these rows. Nothing is inferred about new ones, so each interval is 0 to 1."""
        rates = []
        for (name, among), (group, rest) in zip(self.names, self._counts(predicted), strict=True):
            rate = group[0] / group[1]
            overall = (group[0] + rest[0]) / (group[1] + rest[1])
            gap = TestResult(abs(rate - overall), 0.0, 1.0, bound)
            rates.append(GroupRate(name, among, group[1], rate, 0.0, 1.0, gap, too_small=False))
        return Audit(float((predicted == self.cells % 2).mean()), rates)

    def audit(self, predicted: np.ndarray, bound: float, confidence: float, sure: np.ndarray | None = None) -> Audit:
        """Return the rates and gaps with their confidence intervals. All the gaps' intervals hold together.

        `sure` marks the rows that are left if every suspected copy is dropped. The intervals then hold whether the
        other rows are copies or people of their own.
        """
        check_confidence(confidence)
        # The counts with all rows, and if some may be copies, without those.
        readings = [self._counts(predicted)]
        if sure is not None and not sure.all():
            readings.append(self._counts(predicted, sure))
        gap_confidence = self._each_confidence(confidence)
        two_sided = each_confidence(confidence, 2)
        described = self.describe(predicted, bound)
        rates = []
        for rate, *counts in zip(described.rates, *readings, strict=True):
            lowers, uppers = zip(*(gap_bounds(group, rest, gap_confidence) for group, rest in counts), strict=True)
            gap = replace(rate.gap, lower=min(lowers), upper=max(uppers))
            lower = min(lower_bound(events, rows, two_sided) for (events, rows), _ in counts)
            upper = max(upper_bound(events, rows, two_sided) for (events, rows), _ in counts)
            too_small = gap.verdict == "undecided" and gap.upper - gap.estimate > bound
            rates.append(replace(rate, lower=lower, upper=upper, gap=gap, too_small=too_small))
        return replace(described, rates=rates)

    def _each_confidence(self, confidence: float) -> float:
        return each_confidence(confidence, 2 * max(1, len(self.names)))

    def _counts(self, predicted: np.ndarray, among: np.ndarray | slice = slice(None)) -> list[tuple[Count, Count]]:
        """Return, for each comparison, (positive predictions, rows) of its group and of the rest."""
        cells = self.cells[among]
        positives = np.bincount(cells, predicted[among], len(self.sizes)).astype(int)
        by_cell = np.c_[positives, np.bincount(cells, minlength=len(self.sizes))]
        inside = self.members @ by_cell
        outside = self.everyone @ by_cell - inside
        return [(tuple(group), tuple(rest)) for group, rest in zip(inside.tolist(), outside.tolist(), strict=True)]
