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

# Among which labels the rates must be alike.
CRITERIA: dict[str, list[tuple[int, ...]]] = {
    "demographic_parity": [(0, 1)],
    "equal_opportunity": [(1,)],
    "equalized_odds": [(1,), (0,)],
}
MISSING = "(missing)"
MAX_GROUPS = 200
_MAX_COMBINATIONS = 2000
_MET_SHARE = 0.9
# Of a gap's allowed error, the part that is spent on the group's share of the population.
_ERROR_FOR_SHARE = 0.05
_AMONG = {(0, 1): "all", (1,): "positives", (0,): "negatives"}


def _name(value: Any) -> str:
    return value if isinstance(value, str) else MISSING if str(value) in ("None", "nan", "<NA>") else str(value)


def _coded(column: Any) -> tuple[list[str], np.ndarray]:
    """The column's names in order, and each row's number among them."""
    first_seen: dict[Any, int] = {}
    codes = np.fromiter((first_seen.setdefault(_name(each), len(first_seen)) for each in column.tolist()), np.int64)
    names, order = np.unique(np.array(list(first_seen), object), return_inverse=True)
    return names.tolist(), order[codes]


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
    """`reasons` says why these rows cannot give "met" whatever their gaps, such as that they are training rows."""

    accuracy: float
    rates: list[GroupRate]
    reasons: tuple[str, ...] = ()

    @property
    def gap(self) -> float:
        return max((each.gap.estimate for each in self.rates), default=0.0)

    @property
    def verdict(self) -> Verdict:
        """One group alone shows no gap, and no lack of one."""
        if len({each.group for each in self.rates}) < 2:
            return "undecided"
        verdict = joint_verdict(each.gap for each in self.rates) or "undecided"
        return "undecided" if verdict == "met" and self.reasons else verdict

    def with_reason(self, reason: str) -> "Audit":
        return replace(self, reasons=(*self.reasons, reason))

    def requiring(self, comparisons: Iterable[tuple[str, str]]) -> "Audit":
        """Each (group, among) that was trained for must have rows here too."""
        tested = {(each.group, each.among) for each in self.rates}
        missing = sorted({group for group, among in comparisons if (group, among) not in tested})
        if not missing:
            return self
        return self.with_reason(f"Too small to judge, with no test row: {', '.join(missing)}.")


def _rest_share_bounds(rows: int, rest_rows: int, confidence: float) -> tuple[float, float]:
    """Bounds on the share of the population that is outside a group."""
    own = 1 - _ERROR_FOR_SHARE * (1 - confidence)
    return lower_bound(rest_rows, rows + rest_rows, own), upper_bound(rest_rows, rows + rest_rows, own)


def gap_bounds(group: Count, rest: Count, confidence: float) -> tuple[float, float]:
    """One-sided bounds on |a group's rate − the overall rate|, from its positive predictions and those of the rest.

    That gap is |its rate − the rest's rate| times the rest's share of the population. Both are estimated.
    """
    least_share, most_share = _rest_share_bounds(group[1], rest[1], confidence)
    low, high = difference_bounds(group, rest, 1 - (1 - _ERROR_FOR_SHARE) * (1 - confidence))
    return least_share * max(low, -high, 0.0), most_share * max(high, -low)


class Groups:
    """A cell is the rows with one label and one value in every column. A rate is a sum over cells.

    `members[k]` marks the cells of comparison k's group, and `everyone[k]` those of all rows with its labels.
    """

    def __init__(self, columns: Any, labels: np.ndarray, criterion: str, intersect: bool) -> None:
        check_choice("criterion", criterion, CRITERIA)
        titles = list(columns) if isinstance(columns, Mapping) else getattr(columns, "columns", None)
        table = (
            np.array(list(columns.values()), object).T if isinstance(columns, Mapping) else np.asarray(columns, object)
        )
        if table.ndim not in (1, 2) or len(table) != len(labels):
            raise InputError(
                f"The groups need an entry, or a row of them, for each of the {len(labels)} rows, not {table.shape}."
            )
        coded = [_coded(column) for column in table.reshape(len(table), -1).T]
        combination = np.zeros(len(labels), np.int64)
        for names, codes in coded:
            _, examples, combination = np.unique(
                combination * len(names) + codes, return_index=True, return_inverse=True
            )
            self._check_count(len(examples), _MAX_COMBINATIONS if len(coded) > 1 else MAX_GROUPS)
        titles = [str(title) for title in (range(len(coded)) if titles is None else titles)]
        titles = [f"{title} (column {k + 1})" if titles.count(title) > 1 else title for k, title in enumerate(titles)]
        prefixes = [f"{title} = " if len(coded) > 1 else "" for title in titles]
        values = np.array(
            [
                [prefix + names[code] for code in codes[examples]]
                for prefix, (names, codes) in zip(prefixes, coded, strict=True)
            ],
            object,
        )
        named = [(name, row == name) for row in values for name in sorted(set(row))]
        if intersect and len(coded) > 1:
            named += [(", ".join(each), np.arange(len(examples)) == k) for k, each in enumerate(values.T)]
        if len(groups := dict(named)) < len(named):
            raise InputError('Two groups would have one name. Take " = " and ", " out of their columns and values.')
        self._check_count(len(groups), MAX_GROUPS)

        self.cells = 2 * combination + labels
        self.sizes = np.bincount(self.cells, minlength=2 * len(examples))
        self.names, members, everyone = [], [], []
        for among, (name, inside) in product(CRITERIA[criterion], groups.items()):
            with_label = np.tile(np.isin([0, 1], among), len(examples))
            if self.sizes @ (marks := inside.repeat(2) & with_label):
                self.names.append((name, _AMONG[among]))
                members.append(marks)
                everyone.append(with_label)
        self.members, self.everyone = (
            np.reshape(each, (len(self.names), len(self.sizes))) for each in (members, everyone)
        )
        self.rows, self.all_rows = self.members @ self.sizes, self.everyone @ self.sizes
        # Times each cell's count of positive predictions, it gives each comparison's signed gap.
        self.contrasts = self.members / self.rows[:, None] - self.everyone / self.all_rows[:, None]

    @staticmethod
    def _check_count(count: int, most: int) -> None:
        if count > most:
            raise InputError(
                f"There are {count:,} groups, and the limit is {most:,}. Merge the rare ones, or put numbers in bands."
            )

    def plan(self, rate: float, confidence: float, new_share: float) -> tuple[np.ndarray, np.ndarray]:
        """For an audit on `new_share` times as many rows to be met, keep each gap within scale · bound − margin.

        Returns (scales, margins). A margin is the audit's own bound where the rates are equal, plus what a gap may
        move between the two sets of rows. A scale allows for the uncertain size of the group.
        """
        own = self._each_confidence(confidence)
        scales = []
        half_widths = []
        for rows, all_rows in zip(self.rows.tolist(), self.all_rows.tolist(), strict=True):
            inside = max(1, round(new_share * rows))
            outside = max(1, round(new_share * (all_rows - rows)))
            scale = outside / (inside + outside) / _rest_share_bounds(inside, outside, own)[1]
            _, upper = gap_bounds((round(rate * inside), inside), (round(rate * outside), outside), own)
            scales.append(scale)
            half_widths.append(scale * upper)
        variance = rate * (1 - rate) * (1 / self.rows - 1 / self.all_rows) * (1 + 1 / new_share)
        drift = ndtri(each_confidence(_MET_SHARE, len(self.names))) * np.sqrt(variance)
        return np.array(scales), np.array(half_widths) + drift

    def describe(self, predicted: np.ndarray, bound: float) -> Audit:
        """The rates and gaps of these very rows. Nothing is inferred about new ones, so each interval is 0 to 1."""
        rates = []
        for (name, among), (group, rest) in zip(self.names, self._counts(predicted), strict=True):
            rate = group[0] / group[1]
            overall = (group[0] + rest[0]) / (group[1] + rest[1])
            gap = TestResult(abs(rate - overall), 0.0, 1.0, bound)
            rates.append(GroupRate(name, among, group[1], rate, 0.0, 1.0, gap, too_small=False))
        return Audit(float((predicted == self.cells % 2).mean()), rates)

    def audit(self, predicted: np.ndarray, bound: float, confidence: float, sure: np.ndarray | None = None) -> Audit:
        """All the gaps' intervals hold together.

        `sure` marks the rows that are left if every suspected copy is dropped. The intervals then hold whether the
        other rows are copies or people of their own.
        """
        check_confidence(confidence)
        readings = [self._counts(predicted)]
        if sure is not None and not sure.all():
            readings.append(self._counts(predicted, sure))
        own = self._each_confidence(confidence)
        two_sided = each_confidence(confidence, 2)
        described = self.describe(predicted, bound)
        rates = []
        for rate, *counts in zip(described.rates, *readings, strict=True):
            lowers, uppers = zip(*(gap_bounds(group, rest, own) for group, rest in counts), strict=True)
            gap = replace(rate.gap, lower=min(lowers), upper=max(uppers))
            lower = min(lower_bound(events, rows, two_sided) for (events, rows), _ in counts)
            upper = max(upper_bound(events, rows, two_sided) for (events, rows), _ in counts)
            too_small = gap.verdict == "undecided" and gap.upper - gap.estimate > bound
            rates.append(replace(rate, lower=lower, upper=upper, gap=gap, too_small=too_small))
        return replace(described, rates=rates)

    def _each_confidence(self, confidence: float) -> float:
        return each_confidence(confidence, 2 * max(1, len(self.names)))

    def _counts(self, predicted: np.ndarray, among: np.ndarray | slice = slice(None)) -> list[tuple[Count, Count]]:
        """For each comparison, (positive predictions, rows) of its group and of the rest."""
        cells = self.cells[among]
        positives = np.bincount(cells, predicted[among], len(self.sizes)).astype(int)
        by_cell = np.c_[positives, np.bincount(cells, minlength=len(self.sizes))]
        inside = self.members @ by_cell
        outside = self.everyone @ by_cell - inside
        return [(tuple(group), tuple(rest)) for group, rest in zip(inside.tolist(), outside.tolist(), strict=True)]
