"""Comparing two policies on the same episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from saferl_dual.evaluation.certification import doubt_about
from saferl_dual.evaluation.episodes import EvaluationSettings, Progress, ignore_progress, run_all
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.specification import Specification
from saferl_dual.rl.requirements import MeanCost, Requirement
from saferl_dual.stats.means import Range, judge_mean
from saferl_dual.stats.planning import student_margin

# With fewer pairs that differ, their mean is far from normally distributed.
_FEWEST_DIFFERING_PAIRS = 10


class Difference(NamedTuple):
    """A quantity's mean under each policy, and a two-sided interval for that of b minus that of a."""

    a: float
    b: float
    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Comparison:
    """The differences between two policies in return and in each requirement.

    `risks` has each requirement's chance, or else its mean cost. Each interval holds by itself at the `confidence`.
    `paired` says whether each episode had the same seed under both policies, which narrows the intervals. `table` has
    a column of each episode's values, by name. `course`, `requirements` and `changes` are as in a `Certificate`.

    The interval of the return, and of each risk named in `student_t`, is from Student's t. It rests on the episodes
    being typical, and a rare extreme one that was not seen could overturn it. The others hold for any distribution.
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
    student_t: tuple[str, ...]
    warnings: tuple[str, ...]
    course: dict[str, Any] | None
    requirements: dict[str, dict[str, Any]]
    changes: dict[str, dict[str, Any]]
    table: dict[str, np.ndarray] = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        risks = {name: each._asdict() for name, each in self.risks.items()}
        known = {name: value for name, value in vars(self).items() if name != "table"}
        return known | {"mean_return": self.mean_return._asdict(), "risks": risks}


def _student_difference(a: np.ndarray, b: np.ndarray, confidence: float) -> Difference:
    differences = b - a
    estimate = float(differences.mean())
    margin = student_margin(differences, (1 + confidence) / 2)
    return Difference(float(a.mean()), float(b.mean()), estimate, estimate - margin, estimate + margin)


def _valid_difference(a: np.ndarray, b: np.ndarray, confidence: float, limits: Range) -> Difference:
    """Its interval holds for any distribution within the `limits`, and is wide if they are."""
    width = limits[1] - limits[0]
    result = judge_mean(b - a, 0.0, (1 + confidence) / 2, (-width, width))
    return Difference(float(a.mean()), float(b.mean()), result.estimate, result.lower, result.upper)


def _limits_for_valid_interval(requirement: Requirement, a: np.ndarray, b: np.ndarray) -> Range | None:
    """Return the range for a distribution-free interval, or None to use Student's t.

    A mean cost takes Student's t, unless it has a range and only a few pairs of episodes differ.
    """
    if not isinstance(requirement, MeanCost):
        return requirement.limits
    if np.count_nonzero(b - a) < _FEWEST_DIFFERING_PAIRS:
        return requirement.cost_range
    return None


def comparison_of(
    policies: tuple[Policy, Policy],
    specification: Specification,
    changes: Mapping[str, dict[str, Any]],
    settings: EvaluationSettings,
    seed: int,
    on_progress: Progress | None,
) -> Comparison:
    """Run both policies with these settings, and compare them."""
    count = settings.episodes
    report = on_progress or ignore_progress
    requirements = specification.requirements
    confidence = float(specification.confidence)
    identities = policies[0].identity(), policies[1].identity()
    a = run_all(policies[0], settings, lambda finished, _: report(finished, 2 * count))
    b = run_all(policies[1], settings, lambda finished, _: report(count + finished, 2 * count))

    risks = {}
    student_t = []
    for column, (name, requirement) in enumerate(requirements.items()):
        values_a = requirement.values(a.cost[:, column])
        values_b = requirement.values(b.cost[:, column])
        limits = _limits_for_valid_interval(requirement, values_a, values_b)
        if limits:
            risks[name] = _valid_difference(values_a, values_b, confidence, limits)
        else:
            risks[name] = _student_difference(values_a, values_b, confidence)
            student_t.append(name)

    doubts = []
    for table, policy in zip((a, b), policies, strict=True):
        doubt = doubt_about(table, policy, settings)
        if doubt and doubt not in doubts:
            doubts.append(doubt)
    return Comparison(
        task=str(specification.task),
        engine=str(specification.engine),
        action_mode=specification.action_mode,
        episodes=count,
        confidence=confidence,
        seed=int(seed),
        policies=identities,
        paired=a.first_seed is not None,
        mean_return=_student_difference(a.reward, b.reward, confidence),
        risks=risks,
        student_t=tuple(student_t),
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
