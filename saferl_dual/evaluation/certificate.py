"""The certificate: fresh episodes, a count fixed beforehand, and exact bounds."""

import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from saferl_dual.envs.engines import EnvSource, resolve
from saferl_dual.envs.seeds import Purpose
from saferl_dual.errors import InputError, check_confidence
from saferl_dual.evaluation.episodes import Episodes, EvaluationSettings, Progress, run_all
from saferl_dual.evaluation.policies import Policy, policy_of
from saferl_dual.rl.diagnosis import STILL, UNREACHABLE, standing_still, too_few_episodes
from saferl_dual.rl.requirement_sets import completed, rarest, with_delta
from saferl_dual.rl.requirements import CONFIDENCE, Requirement
from saferl_dual.stats.verdicts import TestResult, Verdict, each_confidence, joint_verdict

_FOUND = ("estimate", "lower", "upper", "bound")


@dataclass(frozen=True)
class Certificate:
    """What fresh episodes showed about a policy. It covers this task, engine and action mode, and nothing else.

    `mean_goals` is None where the environment reports no `info["goals"]`. `course` is None on the task's own course.
    `warnings` says where the engine is known to differ from the real simulator, and `diagnoses` what went wrong and
    what to try. All the bounds in `constraints` hold together at the `confidence`. `estimate`, `lower`, `upper` and
    `mean_cost` are those of the first requirement. `multipliers` are the λ at which an augmented policy acted.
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

    @property
    def verdict(self) -> Verdict:
        return joint_verdict(self.constraints.values())

    @property
    def approximate(self) -> bool:
        """Whether a mean or a CVaR was judged with no cost range."""
        return any(found.approximate for found in self.constraints.values())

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

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Certificate":
        """The inverse of `to_dict`. The earliest certificates name no requirements, and bound a chance."""
        requirements = stored.get("requirements") or {
            name: {"kind": "chance", "budget": 0} for name in stored["constraints"]
        }
        found = {
            name: TestResult(
                **{key: each[key] for key in _FOUND}, approximate=requirements[name].get("approximate", False)
            )
            for name, each in stored["constraints"].items()
        }
        known = {entry.name: stored[entry.name] for entry in fields(cls) if entry.name in stored}
        known |= {"constraints": found, "requirements": requirements}
        return cls(**known)

    def to_dict(self) -> dict[str, Any]:
        constraints = {
            name: {key: getattr(found, key) for key in (*_FOUND, "verdict")} for name, found in self.constraints.items()
        }
        requirements = {
            name: each | {"approximate": self.constraints[name].approximate} for name, each in self.requirements.items()
        }
        judged = {"constraints": constraints, "requirements": requirements, "approximate": self.approximate}
        return asdict(self) | judged | {"verdict": self.verdict}


def check_same_task(trained: str | None, other: str, transfer: bool, flag: str) -> None:
    if trained not in (None, other) and not transfer:
        raise InputError(f"This policy was trained on {trained!r}, not on {other!r}. If you mean that, add {flag}.")


def certify(
    model: Any,
    make_env: EnvSource,
    delta: float | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    *,
    requirements: Mapping[str, Requirement] | None = None,
    confidence: float = CONFIDENCE,
    action_mode: str = "mean",
    engine: str | None = None,
    transfer: bool = False,
    processes: bool | None = None,
    on_progress: Progress | None = None,
) -> Certificate:
    """Test the requirements on fresh episodes; for one, whether P(any collision in an episode) ≤ delta.

    Each call is one look. Calling again with other seeds until it says "met" voids the confidence.

    :param model: a `LagrangianPPO`, another SB3 model, or what `load_policy` returns.
    :param make_env: whatever `LagrangianPPO` accepts. An environment that you have made is reset, and left open.
    :param delta: the bound on the chance of a collision; by default the model's own.
    :param episodes: by default max(10,000, 100/δ) on the native engine and 50/δ elsewhere.
    :param seed: chooses the episodes, from a range that training and validation don't use. By default it is drawn.
    :param requirements: by default the model's own.
    :param action_mode: "mean" takes the policy's mean or likeliest action; "sample" draws one, as training does.
    :param engine: "native" or "mujoco" for a Safety-Gymnasium id; by default the fastest.
    :param transfer: allow an id other than the one that the model was trained on.
    :param processes: whether copies of your own environment run in other processes. By default those of an id do.
    :param on_progress: called with the episodes finished and their total.
    """
    policy, resolved = policy_of(model), resolve(make_env, engine, processes=processes)
    if isinstance(make_env, str) or resolved.is_suite:
        check_same_task(policy.task, resolved.task, transfer, "transfer=True")
    requirements = policy.requirements if requirements is None else completed(requirements)
    requirements = requirements if delta is None else with_delta(requirements, delta)
    if not requirements:
        raise InputError("This model has no δ of its own. Pass one: certify(model, make_env, delta=0.05).")
    check_confidence(confidence)
    episodes = resolved.certificate_episodes(rarest(requirements)) if episodes is None else episodes
    seed = secrets.randbits(32) if seed is None else seed
    settings = EvaluationSettings.of(resolved, requirements, episodes, seed, Purpose.CERTIFICATE, action_mode)
    return certificate_of(run_all(policy, settings, on_progress), policy, settings, requirements, confidence, seed)


def certificate_of(
    table: Episodes,
    policy: Policy,
    settings: EvaluationSettings,
    requirements: Mapping[str, Requirement],
    confidence: float,
    seed: int,
) -> Certificate:
    engine, count, own = settings.engine, len(table.length), each_confidence(confidence, len(requirements))
    costs = dict(zip(requirements, table.cost.T, strict=True))
    found = {name: each.judge(costs[name], own) for name, each in requirements.items()}

    still = standing_still(table.mean_goals, table.moving_share)
    from_training = dict(policy.diagnoses)
    # These episodes know better than training's whether the policy moves.
    if still or table.mean_goals:
        from_training.pop(STILL, None)
    for name in (name for name in found if found[name].verdict == "met"):
        from_training.pop(UNREACHABLE + name, None)
    diagnoses = [*from_training.values(), *filter(None, [still])]
    for name in (name for name in found if found[name].verdict == "undecided"):
        diagnoses.append(too_few_episodes(name, requirements[name], found[name], count, own))
    return Certificate(
        task=engine.task,
        engine=engine.name,
        action_mode=settings.action_mode,
        action_repeat=policy.action_repeat or 1,
        episodes=count,
        confidence=float(confidence),
        seed=int(seed),
        mean_return=float(table.reward.mean()),
        return_std=float(table.reward.std()),
        mean_cost=float(table.cost[:, 0].mean()),
        mean_goals=table.mean_goals,
        constraints=found,
        course=asdict(engine.course) if engine.course else None,
        warnings=engine.warnings,
        diagnoses=tuple(diagnoses),
        requirements={
            name: each.to_dict() | {"mean_cost": float(costs[name].mean())} for name, each in requirements.items()
        },
        multipliers=policy.multipliers,
    )
