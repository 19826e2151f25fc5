"""Two policies on the same episodes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from saferl_dual.evaluation.certification import doubt_about
from saferl_dual.evaluation.episodes import EvaluationSettings, Progress, run_all
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.specification import Specification
from saferl_dual.stats.means import Range, judge_mean
from saferl_dual.stats.planning import student_margin


class Difference(NamedTuple):
    """A quantity's mean under each policy, and a two-sided interval for that of b minus that of a."""

    a: float
    b: float
    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Comparison:
    """`risks` has each requirement's chance, or else its mean cost. Each interval holds by itself at the `confidence`.

    `paired` says whether each episode had the same seed under both policies, which narrows the intervals. `table` has
    a column of each episode's values, by name. `course`, `requirements` and `changes` are as in a `Certificate`.
    """

    task: str
    engine: str
    action_mode: str
    episodes: int
    confidence: float
    seed: int
    policies: tuple[str, str]
    paired: bool
    mean_return: Difference
    risks: dict[str, Difference]
    warnings: tuple[str, ...]
    course: dict[str, Any] | None
    requirements: dict[str, dict[str, Any]]
    changes: dict[str, dict[str, Any]]
    table: dict[str, np.ndarray] = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        risks = {name: each._asdict() for name, each in self.risks.items()}
        known = {name: value for name, value in vars(self).items() if name != "table"}
        return known | {"mean_return": self.mean_return._asdict(), "risks": risks}


def _difference(a: np.ndarray, b: np.ndarray, confidence: float, limits: Range | None = None) -> Difference:
    """Valid for values within `limits`, and otherwise by Student's t."""
    differences = b - a
    estimate = float(differences.mean())
    one_sided = (1 + confidence) / 2
    width = limits[1] - limits[0] if limits else math.inf
    if math.isfinite(width):
        result = judge_mean(differences, 0.0, one_sided, (-width, width))
        return Difference(float(a.mean()), float(b.mean()), estimate, result.lower, result.upper)
    margin = student_margin(differences, one_sided)
    return Difference(float(a.mean()), float(b.mean()), estimate, estimate - margin, estimate + margin)


def comparison_of(
    policies: tuple[Policy, Policy],
    specification: Specification,
    changes: Mapping[str, dict[str, Any]],
    settings: EvaluationSettings,
    seed: int,
    on_progress: Progress | None,
) -> Comparison:
    count = settings.episodes
    report = on_progress or (lambda *_: None)
    requirements = specification.requirements
    confidence = float(specification.confidence)
    identities = policies[0].identity(), policies[1].identity()
    a = run_all(policies[0], settings, lambda finished, _: report(finished, 2 * count))
    b = run_all(policies[1], settings, lambda finished, _: report(count + finished, 2 * count))

    risks = {}
    for k, (name, each) in enumerate(requirements.items()):
        limits = getattr(each, "cost_range", each.limits)
        risks[name] = _difference(each.values(a.cost[:, k]), each.values(b.cost[:, k]), confidence, limits)
    doubts = dict.fromkeys(filter(None, map(doubt_about, (a, b), policies, (settings, settings))))
    return Comparison(
        task=str(specification.task),
        engine=str(specification.engine),
        action_mode=specification.action_mode,
        episodes=count,
        confidence=confidence,
        seed=int(seed),
        policies=identities,
        paired=a.first_seed is not None,
        mean_return=_difference(a.reward, b.reward, confidence),
        risks=risks,
        warnings=(*(f"The intervals are too narrow: {each}" for each in doubts), *settings.engine.warnings),
        course=specification.course,
        requirements={name: each.to_dict() for name, each in requirements.items()},
        changes=dict(changes),
        table=_side_by_side(a.columns(requirements), b.columns(requirements)),
    )


def _side_by_side(a: Mapping[str, np.ndarray], b: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    table = {}
    for name in a:
        if name in ("episode", "seed"):
            table[name] = a[name]
        else:
            table[f"{name}_a"] = a[name]
            table[f"{name}_b"] = b[name]
    return table
