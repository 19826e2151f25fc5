"""A test result for each requirement: the verdict that follows, and their form in JSON."""

import math
from collections.abc import Mapping
from typing import Any

from saferl_dual.evaluation.min_return import MIN_RETURN
from saferl_dual.stats.verdicts import AtLeast, TestResult, Verdict, joint_verdict

_FOUND = ("estimate", "lower", "upper", "bound")


def _finite_or_none(value: float) -> float | None:
    return None if math.isinf(value) else value


class Verdicts:
    """What follows from a test result for each requirement. `estimate`, `lower` and `upper` are the first one's."""

    constraints: dict[str, TestResult]

    @property
    def verdict(self) -> Verdict:
        return joint_verdict(self.constraints.values()) or "undecided"

    @property
    def estimate(self) -> float:
        return self._first.estimate

    @property
    def lower(self) -> float:
        return self._first.lower

    @property
    def upper(self) -> float:
        return self._first.upper

    @property
    def _first(self) -> TestResult:
        return next(iter(self.constraints.values()))

    def _verdicts(self) -> dict[str, Any]:
        """For JSON, which has no infinity."""
        constraints = {}
        for name, result in self.constraints.items():
            numbers = {key: _finite_or_none(getattr(result, key)) for key in _FOUND}
            constraints[name] = numbers | {"verdict": result.verdict}
        return {"constraints": constraints, "verdict": self.verdict}


def results_from(stored: Mapping[str, Any], requirements: Mapping[str, Any]) -> dict[str, TestResult]:
    """From the `constraints` and the `requirements` of a certificate's JSON."""
    results = {}
    for name, each in stored.items():
        lower = -math.inf if each["lower"] is None else each["lower"]
        upper = math.inf if each["upper"] is None else each["upper"]
        kind = AtLeast if requirements[name]["kind"] == MIN_RETURN else TestResult
        results[name] = kind(each["estimate"], lower, upper, each["bound"])
    return results
