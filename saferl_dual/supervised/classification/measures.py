"""What the requirements measure on a set of rows: a rate or a gap, for each class and group that they name."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from saferl_dual.dual.rates import CLASS_RATES, event_and_condition
from saferl_dual.errors import InputError, unknown
from saferl_dual.files.tables.reading import folded
from saferl_dual.stats.difference import Count
from saferl_dual.stats.verdicts import each_confidence
from saferl_dual.supervised.classification.groups import Groups
from saferl_dual.supervised.classification.requirements import CRITERIA, Requirement

MAX_MEASURES = 2000
_BOOLEANS = {"true": "1", "false": "0"}


class Cells:
    """Rows with the same groups, label and older prediction form a cell.

    Every rate follows from the table of counts [cells, predicted classes]. `of_row` is each row's cell, and `sizes`,
    `labels`, `previous` and each mask in `groups` have an entry for each cell.
    """

    def __init__(self, groups: Groups, labels: np.ndarray, previous: np.ndarray | None, class_count: int) -> None:
        if previous is None:
            previous = labels
        codes = (groups.combination_of_row * class_count + labels) * class_count + previous
        distinct, self.of_row, self.sizes = np.unique(codes, return_inverse=True, return_counts=True)
        combination_and_label, self.previous = np.divmod(distinct, class_count)
        combinations, self.labels = np.divmod(combination_and_label, class_count)
        self.groups = {name: mask[combinations] for name, mask in groups.masks.items()}
        self.class_count = class_count
        self.shape = (len(distinct), class_count)

    def table(self, predicted: np.ndarray, rows: Any = slice(None), weights: np.ndarray | None = None) -> np.ndarray:
        """Count the `rows`, whose classes are `predicted`."""
        entries = self.of_row[rows] * self.class_count + predicted
        return np.bincount(entries, weights, np.prod(self.shape)).reshape(self.shape)

    @property
    def perfect_table(self) -> np.ndarray:
        """The counts of a classifier that makes no error."""
        return self.table(self.labels[self.of_row])


@dataclass(frozen=True, eq=False)
class Measure:
    """One rate of a requirement. For fairness, it is the gap between that rate in the group and among everyone.

    The rate is P(event | condition), where both are masks [cells, classes]. `members` marks the group's cells.
    """

    requirement: Requirement
    name: str
    rate: str
    class_index: int | None
    group: str | None
    event: np.ndarray
    condition: np.ndarray
    members: np.ndarray

    @property
    def is_gap(self) -> bool:
        return self.requirement.is_fairness

    def inside(self, table: np.ndarray) -> Count:
        """Return the group's (events, rows)."""
        return self._count(table, self.members)

    def outside(self, table: np.ndarray) -> Count:
        return self._count(table, ~self.members)

    def _count(self, table: np.ndarray, cells: np.ndarray) -> Count:
        counted = table[cells] * self.condition[cells]
        return int(counted[self.event[cells]].sum()), int(counted.sum())


def confidence_of_each(confidence: float, measures: Sequence[Measure]) -> float:
    """Return the confidence that each one-sided bound needs for all to hold together. A gap has two sides."""
    return each_confidence(confidence, max(1, sum(1 + each.is_gap for each in measures)))


def measures_of(
    requirements: Sequence[Requirement], cells: Cells, classes: Sequence[Any], positive: int | None
) -> list[Measure]:
    """List the measures. A requirement that names no class is about the `positive` one, or with None about each."""
    scopes = [scope for each in requirements for scope in _scopes(each, cells.groups, classes, positive)]
    if len(scopes) > MAX_MEASURES:
        raise InputError(
            f"The requirements are about {len(scopes):,} rates, and the limit is {MAX_MEASURES:,}. Merge rare classes "
            "or groups, or name those that matter."
        )

    @cache
    def masks(rate: str, class_index: int | None) -> tuple[np.ndarray, np.ndarray]:
        labels = cells.labels[:, None]
        predicted = np.arange(cells.class_count)
        event, condition = event_and_condition(rate, predicted, labels, cells.previous[:, None], class_index)
        if rate not in CLASS_RATES and class_index is not None:
            condition = labels == class_index
        return np.broadcast_to(event, cells.shape), np.broadcast_to(condition, cells.shape)

    measures = []
    for requirement, rate, class_index, group in scopes:
        name = f"gap in {rate}" if requirement.is_fairness else rate
        members = np.ones(len(cells.sizes), bool)
        if class_index is not None:
            name += f" of class {classes[class_index]}"
        if group is not None:
            name += f" in group {group}"
            members = cells.groups.get(group, ~members)
        measures.append(Measure(requirement, name, rate, class_index, group, *masks(rate, class_index), members))
    return measures


def _scopes(
    requirement: Requirement, groups: Collection[str], classes: Sequence[Any], positive: int | None
) -> Iterator[tuple[Requirement, str, int | None, str | None]]:
    """Yield the requirement with each (rate, class, group) that it is about."""
    is_about_a_class = requirement.is_fairness or requirement.name in CLASS_RATES
    class_indices: Sequence[int | None] = [None]
    if requirement.classes.name is not None:
        class_indices = [class_named(requirement.classes.name, classes)]
    elif requirement.classes.is_each or (is_about_a_class and positive is None):
        class_indices = range(len(classes))
    elif is_about_a_class:
        class_indices = [positive]

    group_names: Collection[str | None] = [None]
    if requirement.groups.name is not None:
        # Rows that lack the group still have its measure, which is then undecided.
        group_names = groups_named(requirement.groups.name, groups) or [requirement.groups.name]
    elif requirement.needs_groups:
        group_names = groups
    rates = CRITERIA.get(requirement.name, [requirement.name])
    for rate, class_index, group in product(rates, class_indices, group_names):
        yield requirement, rate, class_index, group


def class_named(name: Any, classes: Sequence[Any]) -> int:
    """Return the index of the class with this name, or else of the one that differs only in its spelling."""
    names = [str(each) for each in classes]
    if str(name) in names:
        return names.index(str(name))
    alike = [index for index, each in enumerate(names) if _key(each) == _key(str(name))]
    if len(alike) != 1:
        raise unknown("class", name, names)
    return alike[0]


def groups_named(name: str, groups: Collection[str]) -> list[str]:
    """Return the groups that a name may mean. With several columns a group is "column = value", or just its value."""
    if name in groups:
        return [name]
    return [each for each in groups if _key(name) in (_key(each), _key(each.partition(" = ")[2]))]


def _key(name: str) -> str:
    """Make names equal that differ in letter case or spaces, or that are one value, as 1, 1.0 and True are."""
    key = folded(name).replace(" = ", "=").removesuffix(".0")
    return _BOOLEANS.get(key, key)
