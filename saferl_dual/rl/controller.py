"""From finished episodes to the multipliers."""

from collections.abc import Mapping
from dataclasses import dataclass

from saferl_dual.dual import Constraint, Dual, Rule
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.statistics import EpisodeStatistics

# The rules divide by the target, and a cost limit may be 0.
_LEAST_TARGET = 1e-6


@dataclass(frozen=True)
class Reading:
    """A requirement after a rollout. `value` is None until every environment has finished an episode."""

    value: float | None
    threshold: float


def constraint_for(requirement: Requirement, rule: Rule, initial: float, cap: float | None) -> Constraint:
    assert requirement.target is not None
    target = max(requirement.target / requirement.unit, _LEAST_TARGET)
    cap = cap or max(initial, requirement.usual_cap(target))
    return Constraint(target, rule, initial=min(initial, cap), cap=cap, shared=False)


def steer(dual: Dual, requirements: Mapping[str, Requirement], ledger: EpisodeStatistics) -> dict[str, Reading]:
    """Measure each requirement and move its λ. With no newly finished episode there is no evidence, and no step."""
    latest, readings = ledger.latest(), {}
    for k, ((name, requirement), (_, constraint)) in enumerate(zip(requirements.items(), dual.items(), strict=True)):
        many = ledger.latest(requirement.threshold_episodes) if requirement.threshold_episodes else None
        threshold = requirement.threshold(many.cost[:, k] if many else None)
        value = requirement.measure(latest.cost[:, k], threshold) if latest else None
        if value is not None and ledger.fresh:
            constraint.record(value / requirement.unit, weight=min(1.0, ledger.fresh / requirement.full_evidence))
        readings[name] = Reading(None if value is None else float(value), threshold)
    dual.step()
    return readings
