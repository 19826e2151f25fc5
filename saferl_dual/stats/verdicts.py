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
        return "not_met" if self.lower > self.bound else "undecided"

    def distance(self, allowed: float) -> "TestResult":
        """Of the requirement that the quantity be within `allowed` of the bound, on either side."""
        below, estimate, above = (each - self.bound for each in (self.lower, self.estimate, self.upper))
        return TestResult(abs(estimate), max(below, -above, 0.0), max(above, -below), allowed)


class AtLeast(TestResult):
    """The requirement "at least `bound`", measured."""

    @property
    def verdict(self) -> Verdict:
        return TestResult(-self.estimate, -self.upper, -self.lower, -self.bound).verdict


def each_confidence(confidence: float, count: int) -> float:
    """So that `count` bounds on one side all hold together with this confidence (Bonferroni)."""
    return confidence if count == 1 else 1 - (1 - confidence) / count


def worst(verdicts: Iterable[str | None]) -> Verdict | None:
    """With nothing to judge there is no verdict."""
    given = set(verdicts)
    return next((each for each in _WORST_FIRST if each in given), None)


def joint_verdict(results: Iterable[TestResult]) -> Verdict | None:
    return worst(result.verdict for result in results)


__getattr__ = moved_names(__name__)
