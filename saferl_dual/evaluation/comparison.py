"""Two policies on the same episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from saferl_dual.evaluation.certificate import doubt_about
from saferl_dual.evaluation.episodes import EvaluationSettings, Progress, run_all
from saferl_dual.evaluation.policies import Policy
from saferl_dual.rl.requirements import Requirement
from saferl_dual.stats.means import Range, judge_mean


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
    a column of each episode's values, by name.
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
    table: dict[str, np.ndarray] = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        risks = {name: each._asdict() for name, each in self.risks.items()}
        known = {name: value for name, value in vars(self).items() if name != "table"}
        return known | {"mean_return": self.mean_return._asdict(), "risks": risks}


def _difference(a: np.ndarray, b: np.ndarray, confidence: float, limits: Range | None = None) -> Difference:
    """Valid for values within `limits`, and otherwise by Student's t."""
    width = limits and limits[1] - limits[0]
    result = judge_mean(b - a, 0.0, (1 + confidence) / 2, (-width, width) if width else None)
    return Difference(float(a.mean()), float(b.mean()), result.estimate, result.lower, result.upper)


def comparison_of(
    policies: tuple[Policy, Policy],
    settings: EvaluationSettings,
    requirements: Mapping[str, Requirement],
    confidence: float,
    seed: int,
    on_progress: Progress | None,
) -> Comparison:
    count, report = settings.episodes, on_progress or (lambda *_: None)
    identities = policies[0].identity(), policies[1].identity()
    a = run_all(policies[0], settings, lambda finished, _: report(finished, 2 * count))
    b = run_all(policies[1], settings, lambda finished, _: report(count + finished, 2 * count))
    risks = {}
    for k, (name, each) in enumerate(requirements.items()):
        limits = getattr(each, "cost_range", each.limits)
        risks[name] = _difference(each.values(a.cost[:, k]), each.values(b.cost[:, k]), confidence, limits)
    doubts = dict.fromkeys(filter(None, map(doubt_about, (a, b), policies, (settings, settings))))
    warnings = (*(f"The intervals are too narrow: {each}" for each in doubts), *settings.engine.warnings)
    first, second = a.columns(requirements), b.columns(requirements)
    table: dict[str, np.ndarray] = {name: first.pop(name) for name in ("episode", "seed") if name in first}
    table |= {f"{name}_{side}": columns[name] for name in first for side, columns in (("a", first), ("b", second))}
    how = settings.engine.task, settings.engine.name, settings.action_mode, count, float(confidence), int(seed)
    returns = _difference(a.reward, b.reward, confidence)
    return Comparison(*how, identities, a.first_seed is not None, returns, risks, warnings, table)
