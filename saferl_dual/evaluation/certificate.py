"""The certificate: what fresh episodes showed about a specification."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from saferl_dual.evaluation.choice import Choice
from saferl_dual.evaluation.min_return import RETURN
from saferl_dual.evaluation.picked import IfPicked
from saferl_dual.evaluation.results import Verdicts, results_from
from saferl_dual.migrations import upgraded_certificate
from saferl_dual.stats.verdicts import TestResult, Verdict


@dataclass(frozen=True)
class Certificate(Verdicts):
    """What fresh episodes showed about the policy with the hash `policy`, on this task, engine and action mode alone.

    The upper bounds in `constraints` hold together at the `confidence`, and so do the lower ones. `mean_cost` is the
    first requirement's. `mean_goals` is None where the environment reports no `info["goals"]`, and `course` on the
    task's own. `warnings` says where the engine is known to differ from the real simulator, and `diagnoses` what went
    wrong and what to try. `multipliers` are the λ at which an augmented policy acted, and `conditions` what was varied.
    `idle_return` and `random_return` are those of doing nothing and of acting at random, where they could be had.
    For a robot on a map `course` has the robot and its maps, and `measures` the jitter and the time to arrive.
    `changes` has each value that differs from the specification that the policy was stored with.
    `env_kwargs` are the arguments that the environment's factory was given. `training_failures` counts the episodes of
    the policy's training that broke each of its requirements, where that is known. `choice` sets the policy beside
    the controller that `train` was given, if any. `simulator_steps` are those of a whole `train`, this test included.
    `unfinished_episodes` were cut off by its budget. The bounds count them as failures, and `episodes` leaves them out.
    `if_picked` has the verdict that still holds if the run is picked from several seeds.
    """

    task: str
    engine: str
    action_mode: str
    action_repeat: int
    episodes: int
    confidence: float
    seed: int
    mean_return: float
    return_std: float
    mean_cost: float
    mean_goals: float | None
    constraints: dict[str, TestResult]
    course: dict[str, Any] | None = None
    warnings: tuple[str, ...] = ()
    diagnoses: tuple[str, ...] = ()
    requirements: dict[str, dict[str, Any]] = field(default_factory=dict)
    multipliers: dict[str, float] | None = None
    policy: str | None = None
    sequential: bool = False
    conditions: dict[str, Any] | None = None
    idle_return: float | None = None
    random_return: float | None = None
    measures: dict[str, float] = field(default_factory=dict)
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    training_failures: dict[str, int] | None = None
    choice: Choice | None = None
    if_picked: IfPicked | None = None
    unfinished_episodes: int = 0
    simulator_steps: int | None = field(default=None, compare=False)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Certificate":
        """The inverse of `to_dict`, also for what an earlier release stored."""
        stored = upgraded_certificate(stored)
        known = {entry.name: stored[entry.name] for entry in fields(cls) if entry.name in stored}
        known["constraints"] = results_from(stored["constraints"], stored["requirements"])
        if stored.get("choice"):
            known["choice"] = Choice.from_dict(stored["choice"], stored["requirements"])
        if stored.get("if_picked"):
            known["if_picked"] = IfPicked.from_dict(stored["if_picked"], stored["requirements"])
        return cls(**known)

    def to_dict(self) -> dict[str, Any]:
        stored = asdict(self) | self._verdicts()
        if self.choice:
            stored["choice"] = self.choice.to_dict()
        if self.if_picked:
            stored["if_picked"] = self.if_picked.to_dict()
        return stored


def stated_verdict(certificate: Certificate, has_bound: bool) -> Verdict | None:
    """With no bound δ is only a yardstick, but a least return is still a requirement."""
    if has_bound:
        return certificate.verdict
    if RETURN in certificate.constraints:
        return certificate.constraints[RETURN].verdict
    return None
