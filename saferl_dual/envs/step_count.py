"""Counting the steps that simulators take, other than those of training, which a learner counts itself.

Within `spending`, each of those steps is also taken from a budget, before the simulator is asked for it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from saferl_dual.errors import InputError


@dataclass
class StepCount:
    """Simulator steps so far. An action that is held for several steps counts as that many."""

    steps: int = 0


class OutOfSteps(InputError):
    """The next step would exceed the budget, so it was not taken."""


@dataclass
class StepBudget:
    """The most steps that simulators may be asked for, training's included, and how many they have been."""

    limit: int
    spent: int = 0
    _kept: int = 0

    @property
    def left(self) -> int:
        return max(self.limit - self.spent - self._kept, 0)

    @contextmanager
    def keeping(self, steps: int) -> Iterator[None]:
        """Within the block, these steps cannot be spent."""
        self._kept += steps
        try:
            yield
        finally:
            self._kept -= steps

    def spend(self, steps: int) -> None:
        if steps > self.left:
            raise OutOfSteps(f"The budget of {self.limit:,} steps has run out. Train again with a larger --budget.")
        self.spent += steps


_OPEN_COUNTS: ContextVar[tuple[StepCount, ...]] = ContextVar("open_counts", default=())
_BUDGET: ContextVar[StepBudget | None] = ContextVar("budget", default=None)


@contextmanager
def counting_steps(is_separate: bool = False) -> Iterator[StepCount]:
    """Counts the steps of every check and evaluation within the block. Blocks may be nested.

    :param is_separate: keep these steps out of the counts of the blocks around it. A budget still pays for them.
    """
    count = StepCount()
    outer = () if is_separate else _OPEN_COUNTS.get()
    token = _OPEN_COUNTS.set((*outer, count))
    try:
        yield count
    finally:
        _OPEN_COUNTS.reset(token)


@contextmanager
def spending(budget: StepBudget | None) -> Iterator[None]:
    """Within the block, a check or an evaluation raises `OutOfSteps` rather than exceed the budget."""
    token = _BUDGET.set(budget)
    try:
        yield
    finally:
        _BUDGET.reset(token)


def take_steps(steps: int) -> None:
    """Call it just before a simulator is asked for these steps."""
    budget = _BUDGET.get()
    if budget:
        budget.spend(steps)
    add_steps(steps)


def add_steps(steps: int) -> None:
    """Counts steps that any budget has paid for already."""
    for count in _OPEN_COUNTS.get():
        count.steps += steps


def current_count() -> StepCount:
    """The count of the innermost open block, or else one that stays at 0."""
    counts = _OPEN_COUNTS.get()
    if not counts:
        return StepCount()
    return counts[-1]


def current_budget() -> StepBudget | None:
    return _BUDGET.get()
