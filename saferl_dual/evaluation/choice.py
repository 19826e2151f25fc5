"""The choice between a trained policy and the user's controller, as a certificate holds it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from saferl_dual.evaluation.results import Verdicts, results_from
from saferl_dual.stats.verdicts import TestResult

Conclusion = Literal["better", "repaired", "keep_controller", "too_close", "neither"]


@dataclass(frozen=True)
class Interval:
    """A mean, and its two-sided interval from Student's t."""

    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Candidate(Verdicts):
    """The policy or the controller. Its test took `episodes`, and `mean_return` is over the choice's pairs."""

    episodes: int
    mean_return: Interval
    constraints: dict[str, TestResult]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], requirements: Mapping[str, Any]) -> "Candidate":
        results = results_from(stored["constraints"], requirements)
        return cls(stored["episodes"], Interval(**stored["mean_return"]), results)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | self._verdicts()


@dataclass(frozen=True)
class Choice:
    """Which of the two to use: the `conclusion`, and as sentences the `advice`.

    Each candidate is tested at `each_confidence`, so that both verdicts hold together at the certificate's confidence.
    `gain` is the policy's return minus the controller's, over the first `pairs` episodes of each. `paired` says whether
    each pair had one seed, which narrows the interval.
    """

    conclusion: Conclusion
    advice: str
    controller_name: str
    controller_hash: str | None
    each_confidence: float
    pairs: int
    paired: bool
    gain: Interval
    policy: Candidate
    controller: Candidate

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], requirements: Mapping[str, Any]) -> "Choice":
        known = dict(stored)
        known["gain"] = Interval(**stored["gain"])
        known["policy"] = Candidate.from_dict(stored["policy"], requirements)
        known["controller"] = Candidate.from_dict(stored["controller"], requirements)
        return cls(**known)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"policy": self.policy.to_dict(), "controller": self.controller.to_dict()}
