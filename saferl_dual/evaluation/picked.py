"""The verdict on a run that still holds if it is picked from several, after their certificates have been seen."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from saferl_dual.evaluation.results import Verdicts, results_from
from saferl_dual.stats.verdicts import TestResult


@dataclass(frozen=True)
class IfPicked(Verdicts):
    """Each of the `candidates` is tested at `each_confidence`, so that all their verdicts hold together (Bonferroni).

    `episodes` are those of this test. If it is sequential, it may take more than the run's own.
    """

    candidates: int
    each_confidence: float
    episodes: int
    constraints: dict[str, TestResult]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], requirements: Mapping[str, Any]) -> "IfPicked":
        results = results_from(stored["constraints"], requirements)
        return cls(stored["candidates"], stored["each_confidence"], stored["episodes"], results)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | self._verdicts()
