"""From finished episodes to the multipliers, and what that says about how training is going."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from saferl_dual.dual import Constraint, Dual, Rule
from saferl_dual.rl.episodes import Ledger
from saferl_dual.rl.requirements import Chance, CVaR, Requirement

# A dual step has its full length once the new episodes would hold this many collisions at the target,
_FULL_EVIDENCE = 4.0
# or for a mean, once there are this many of them.
_EPISODES_FOR_A_MEAN = 8
# λ is the return that a unit of risk buys, which is seldom above return / risk. Far beyond that it only winds up.
_CAP_TIMES_TARGET = 10.0
_CAP_OF_A_MEAN = 300.0
# The rules divide by the target, and a cost limit may be 0.
_LEAST_TARGET = 1e-6
_EPISODES_IN_TAIL = 20


@dataclass(frozen=True)
class Reading:
    """A requirement after a rollout. `value` is None until every environment has finished an episode."""

    value: float | None
    threshold: float


def constraint_for(requirement: Requirement, rule: Rule, initial: float, cap: float | None) -> Constraint:
    assert requirement.target is not None
    target = max(requirement.target / requirement.unit, _LEAST_TARGET)
    usual_cap = _CAP_TIMES_TARGET / target if isinstance(requirement, Chance) else _CAP_OF_A_MEAN
    cap = cap or max(initial, usual_cap)
    return Constraint(target, rule, initial=min(initial, cap), cap=cap)


def _evidence(requirement: Requirement, episodes: int) -> float:
    if isinstance(requirement, Chance | CVaR):
        rare = requirement.tail if isinstance(requirement, CVaR) else requirement.target or 0.0
        return min(1.0, episodes * rare / _FULL_EVIDENCE)
    return min(1.0, episodes / _EPISODES_FOR_A_MEAN)


def steer(dual: Dual, requirements: Mapping[str, Requirement], ledger: Ledger) -> dict[str, Reading]:
    """Measure each requirement and move its λ. With no newly finished episode there is no evidence, and no step."""
    latest, readings = ledger.latest(), {}
    for k, ((name, requirement), (_, constraint)) in enumerate(zip(requirements.items(), dual.items(), strict=True)):
        # A quantile of one rollout's few episodes would be biased.
        many = ledger.latest(math.ceil(_EPISODES_IN_TAIL / requirement.tail)) if isinstance(requirement, CVaR) else None
        threshold = requirement.threshold(many.cost[:, k] if many else None)
        value = requirement.measure(latest.cost[:, k], threshold) if latest else None
        if value is not None and ledger.fresh:
            constraint.record(value / requirement.unit, weight=_evidence(requirement, ledger.fresh))
        readings[name] = Reading(None if value is None else float(value), threshold)
    dual.step()
    return readings
