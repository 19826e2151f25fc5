"""Groups of rows, and the gaps between a group's rate of positive predictions and everyone's."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.special import ndtri

from saferl_dual.errors import InputError, check_choice, check_confidence
from saferl_dual.stats.binomial import difference_bounds, lower_bound, upper_bound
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
    accuracy: float
    rates: list[GroupRate]

    @property
    def gap(self) -> float:
        return max((each.gap.estimate for each in self.rates), default=0.0)

    @property
    def verdict(self) -> Verdict:
        """One group alone shows no gap, and no lack of one."""
        compares = len({each.group for each in self.rates}) > 1
        return (joint_verdict(each.gap for each in self.rates) if compares else None) or "undecided"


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

    def margins(self, rate: float, confidence: float, new_share: float) -> np.ndarray:
        """How far under its bound each gap must be here, for `new_share` times as many new rows to show it met.

        That is the half width of their interval, and what the gap may move between the two sets of rows.
        """
        variance, count = rate * (1 - rate) * (1 / self.rows - 1 / self.all_rows), len(self.names)
        interval = ndtri(each_confidence(confidence, 2 * count)) * np.sqrt(variance / new_share)
        return interval + ndtri(each_confidence(_MET_SHARE, count)) * np.sqrt(variance * (1 + 1 / new_share))

    def audit(self, predicted: np.ndarray, bound: float, confidence: float) -> Audit:
        """All the gaps' intervals hold together. They take the groups' sizes as given."""
        check_confidence(confidence)
        positives = np.bincount(self.cells, predicted, len(self.sizes)).astype(int)
        rates = []
        own = each_confidence(confidence, 2 * max(1, len(self.names)))
        two_sided = each_confidence(confidence, 2)
        counts = zip(self.members @ positives, self.rows, self.everyone @ positives, self.all_rows, strict=True)
        for (name, among), numbers in zip(self.names, counts, strict=True):
            events, rows, all_events, all_rows = map(int, numbers)
            # A group is part of the overall rate, so its gap is a share of its difference from the rest.
            rest = (all_events - events, all_rows - rows)
            ends = (
                [rest[1] / all_rows * end for end in difference_bounds((events, rows), rest, own)]
                if rest[1]
                else [0, 0]
            )
            gap = TestResult(events / rows - all_events / all_rows, ends[0], ends[1], 0.0).distance(bound)
            interval = lower_bound(events, rows, two_sided), upper_bound(events, rows, two_sided)
            too_small = gap.verdict == "undecided" and ends[1] - ends[0] > 2 * bound
            rates.append(GroupRate(name, among, rows, events / rows, *interval, gap, too_small))
        return Audit(float((predicted == self.cells % 2).mean()), rates)
