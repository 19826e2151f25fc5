"""An estimate, its confidence bounds, and what they say about a requirement."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from saferl_dual.migrations import moved_names

Verdict = Literal["met", "not_met", "undecided"]
_WORST_FIRST: tuple[Verdict, ...] = ("not_met", "undecided", "met")


@dataclass(frozen=True)
class TestResult:
    """The requirement "at most `bound`", measured. `lower` and `upper` are one-sided confidence bounds."""

    # For pytest, which would take the name for a test's.
    __test__ = False

    estimate: float
    lower: float
    upper: float
    bound: float

    @property
    def verdict(self) -> Verdict:
        if self.upper <= self.bound:
            return "met"
        if self.lower > self.bound:
            return "not_met"
        return "undecided"

    def distance(self, allowed: float) -> "TestResult":
        """Return the result for the requirement |quantity − bound| ≤ `allowed`."""
        below = self.lower - self.bound
        estimate = self.estimate - self.bound
        above = self.upper - self.bound
        return TestResult(abs(estimate), max(below, -above, 0.0), max(above, -below), allowed)


class AtLeast(TestResult):
    """The requirement "at least `bound`", measured."""

    @property
    def verdict(self) -> Verdict:
        return TestResult(-self.estimate, -self.upper, -self.lower, -self.bound).verdict


def each_confidence(confidence: float, count: int) -> float:
    """Return the confidence that each of `count` one-sided bounds needs for all to hold together (Bonferroni)."""
    if count == 1:
        return confidence
    return 1 - (1 - confidence) / count


def worst(verdicts: Iterable[str | None]) -> Verdict | None:
    """Return the worst of the verdicts, or None if there is nothing to judge."""
    given = set(verdicts)
    return next((each for each in _WORST_FIRST if each in given), None)


def joint_verdict(results: Iterable[TestResult]) -> Verdict | None:
    return worst(result.verdict for result in results)


__getattr__ = moved_names(__name__)
