"""Counting the steps that simulators take, other than those of training, which a learner counts itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class StepCount:
    """Simulator steps so far. An action that is held for several steps counts as that many."""

    steps: int = 0


_OPEN_COUNTS: ContextVar[tuple[StepCount, ...]] = ContextVar("open_counts", default=())


@contextmanager
def counting_steps(is_separate: bool = False) -> Iterator[StepCount]:
    """Counts the steps of every check and evaluation within the block. Blocks may be nested.

    :param is_separate: keep these steps out of the counts of the blocks around it.
    """
    count = StepCount()
    outer = () if is_separate else _OPEN_COUNTS.get()
    token = _OPEN_COUNTS.set((*outer, count))
    try:
        yield count
    finally:
        _OPEN_COUNTS.reset(token)


def add_steps(steps: int) -> None:
    for count in _OPEN_COUNTS.get():
        count.steps += steps


def current_count() -> StepCount:
    """The count of the innermost open block, or else one that stays at 0."""
    counts = _OPEN_COUNTS.get()
    if not counts:
        return StepCount()
    return counts[-1]
