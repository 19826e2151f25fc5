"""The certificate: fresh episodes, a rule for their number that is fixed beforehand, and exact bounds."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from numbers import Real
from typing import Any

from saferl_dual.errors import InputError, check_confidence
from saferl_dual.evaluation.episodes import EvaluationSettings, Progress, Source, run_all, run_episodes, take
from saferl_dual.evaluation.freshness import REMEDY, is_replay, is_varied, repetition
from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.table import Episodes, Stopping, sequential_test
from saferl_dual.evaluation.usefulness import Baselines, run_baselines, uselessness
from saferl_dual.rl.diagnosis import AT_CAP, STILL, UNREACHABLE, standing_still, too_few_episodes
from saferl_dual.rl.requirements import Requirement
from saferl_dual.stats.verdicts import AtLeast, TestResult, Verdict, each_confidence, joint_verdict

_MEASURED_EPISODES = 500
_FOUND = ("estimate", "lower", "upper", "bound")
# The kind of the requirement named "return".
MIN_RETURN = "min_return"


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
        constraints = {
            name: {
                key: None if (value := getattr(found, key)) in (math.inf, -math.inf) else value
                for key in (*_FOUND, "verdict")
            }
            for name, found in self.constraints.items()
        }
        return {"constraints": constraints, "verdict": self.verdict}


@dataclass(frozen=True)
class Certificate(Verdicts):
    """What fresh episodes showed about the policy with the hash `policy`, on this task, engine and action mode alone.

    The upper bounds in `constraints` hold together at the `confidence`, and so do the lower ones. `mean_cost` is the
    first requirement's. `mean_goals` is None where the environment reports no `info["goals"]`, and `course` on the
    task's own. `warnings` says where the engine is known to differ from the real simulator, and `diagnoses` what went
    wrong and what to try. `multipliers` are the λ at which an augmented policy acted, and `conditions` what was varied.
    `idle_return` and `random_return` are those of doing nothing and of acting at random, where they could be had.
    On the navigation task `course` has the robot and its maps, and `measures` the jitter and the time to arrive.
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

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Certificate":
        """The inverse of `to_dict`. The earliest certificates name no requirements, and bound a chance."""
        requirements = stored.get("requirements") or {
            name: {"kind": "chance", "budget": 0} for name in stored["constraints"]
        }
        found = {}
        for name, each in stored["constraints"].items():
            lower, upper = (
                sign * math.inf if each[key] is None else each[key] for key, sign in (("lower", -1), ("upper", 1))
            )
            kind = AtLeast if requirements[name]["kind"] == MIN_RETURN else TestResult
            found[name] = kind(each["estimate"], lower, upper, each["bound"])
        known = {entry.name: stored[entry.name] for entry in fields(cls) if entry.name in stored}
        known |= {"constraints": found, "requirements": requirements}
        return cls(**known)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | self._verdicts()


def stated_verdict(certificate: Certificate, has_bound: bool) -> Verdict | None:
    """With no bound δ is only a yardstick, but a least return is still a requirement."""
    if has_bound:
        return certificate.verdict
    return certificate.constraints["return"].verdict if "return" in certificate.constraints else None


def check_same_task(trained: str | None, other: str, transfer: bool, flag: str) -> None:
    if trained not in (None, other) and not transfer:
        raise InputError(f"This policy was trained on {trained!r}, not on {other!r}. If you mean that, add {flag}.")


def doubt_about(table: Episodes, policy: Policy, settings: EvaluationSettings) -> str | None:
    """Why the episodes cannot be shown to be fresh, if they cannot."""
    if table.randomness is None:
        return None
    starts, traces = table.fingerprints
    cause = repetition(starts, traces, table.copies, table.randomness)
    if not cause and table.first_seed is None and settings.engine.instance is None and is_varied(traces):
        # A simulator that seeds itself when it is built gives every evaluation the episodes that selection saw.
        other = replace(
            settings, first_seed=settings.first_seed + settings.episodes, episodes=min(len(table), table.copies)
        )
        if is_replay(run_all(policy, other).fingerprints[1], traces):
            cause = "it gives the same episodes whatever its seed"
    return cause and f"The episodes are not fresh, so nothing can be met: {cause}. {REMEDY}"


@dataclass(frozen=True)
class Certification:
    """All that decides a certificate. If it is `sequential`, the settings have the most episodes that it may take."""

    policy: Policy
    settings: EvaluationSettings
    requirements: Mapping[str, Requirement]
    confidence: float
    sequential: bool
    seed: int
    min_return: float | None = None
    baselines: bool = True
    conditions: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.min_return is not None:
            if not isinstance(self.min_return, Real) or not math.isfinite(self.min_return):
                raise InputError(f"min_return must be a finite number, not {self.min_return!r}.")
            if "return" in self.requirements:
                raise InputError('min_return is the requirement named "return". Give yours another name.')
        check_confidence(self.confidence)
        self._stopping()

    @property
    def _each_confidence(self) -> float:
        return each_confidence(self.confidence, len(self.requirements) + (self.min_return is not None))

    def _stopping(self) -> Stopping | None:
        return (
            Stopping(
                self.requirements,
                self._each_confidence,
                None if self.min_return is None else MinReturn(self.min_return),
            )
            if self.sequential
            else None
        )

    def _results(self, table: Episodes, stop: Stopping | None, is_doubted: bool) -> dict[str, TestResult]:
        found: dict[str, TestResult] = {}
        for (name, each), costs in zip(self.requirements.items(), table.cost.T, strict=True):
            result = (
                sequential_test(name, each, each.bound, self._each_confidence).judge(each.values(costs))
                if stop
                else each.judge(costs, self._each_confidence)
            )
            found[name] = replace(result, upper=each.limits[1] if each.limits else math.inf) if is_doubted else result
        if self.min_return is not None:
            result = MinReturn(self.min_return).judge(table.reward, self._each_confidence, self.sequential)
            found["return"] = replace(result, lower=-math.inf) if is_doubted else result
        return found

    def run(self, on_progress: Progress | None = None, source: Source = run_episodes) -> tuple[Certificate, Episodes]:
        policy, engine, identity = self.policy, self.settings.engine, self.policy.identity()
        table = take(source(policy, self.settings), self.settings, stop := self._stopping(), on_progress)
        found = self._results(table, stop, bool(doubt := doubt_about(table, policy, self.settings)))
        baselines = run_baselines(policy, self.settings, table, self.seed) if self.baselines else Baselines()
        stated = {
            name: each.to_dict() | {"mean_cost": float(costs.mean())}
            for (name, each), costs in zip(self.requirements.items(), table.cost.T, strict=True)
        }
        if self.min_return is not None:
            stated["return"] = {"kind": MIN_RETURN, "bound": float(self.min_return)}
        certificate = Certificate(
            task=engine.task,
            engine=engine.name,
            action_mode=self.settings.action_mode,
            action_repeat=table.action_repeat,
            episodes=len(table),
            confidence=float(self.confidence),
            seed=self.seed,
            mean_return=float(table.reward.mean()),
            return_std=float(table.reward.std()),
            mean_cost=float(table.cost[:, 0].mean()),
            mean_goals=table.mean_goals,
            constraints=found,
            course=engine.description,
            warnings=engine.warnings,
            diagnoses=(doubt,) if doubt else self._diagnoses(table, found, baselines),
            requirements=stated,
            multipliers=policy.multipliers,
            policy=identity,
            sequential=self.sequential,
            conditions=self.conditions,
            idle_return=baselines.idle and float(baselines.idle.reward.mean()),
            random_return=baselines.random and float(baselines.random.reward.mean()),
            measures=self._measures(len(table)),
        )
        return certificate, table

    def _measures(self, episodes: int) -> dict[str, float]:
        if not (costs := self.settings.engine.measured_costs):
            return {}
        table = run_all(self.policy, replace(self.settings, signals=costs, episodes=min(episodes, _MEASURED_EPISODES)))
        return dict(self.settings.engine.measures(table.length, table.goals, table.cost))

    def _diagnoses(self, table: Episodes, found: Mapping[str, TestResult], baselines: Baselines) -> tuple[str, ...]:
        still = standing_still(table.mean_goals, table.moving_share)
        from_training = dict(self.policy.diagnoses)
        # These episodes know better than training's whether the policy moves.
        if still or table.mean_goals:
            from_training.pop(STILL, None)
        for name in (name for name in found if found[name].verdict == "met"):
            from_training.pop(UNREACHABLE + name, None)
            from_training.pop(AT_CAP + name, None)
        is_safe = all(found[name].verdict != "not_met" for name in self.requirements)
        useless = still or uselessness(table, baselines, self.requirements, is_safe)
        diagnoses = [*from_training.values(), *filter(None, [useless])]
        # A sequential test ends at the first requirement that is not met, whatever the others still need.
        if len(table) == self.settings.episodes:
            for name in (
                name for name in found if found[name].verdict == "undecided" and math.isfinite(found[name].upper)
            ):
                diagnoses.append(
                    too_few_episodes(name, self.requirements.get(name), found[name], len(table), self._each_confidence)
                )
        return tuple(diagnoses)
