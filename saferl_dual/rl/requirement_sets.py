"""Functions that check, complete and change a dict of named requirements."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from saferl_dual.dual import Dual
from saferl_dual.envs.signals import signal_name
from saferl_dual.envs.task import OwnRequirement
from saferl_dual.errors import InputError
from saferl_dual.rl.requirements import CONFIDENCE, DEFAULT_DELTA, Chance, MeanCost, Requirement
from saferl_dual.stats.verdicts import each_confidence

_MAX_REQUIREMENTS = 16


def rarest(requirements: Mapping[str, Requirement]) -> float:
    """Return the smallest `rarity`, which sets how many episodes training and certification need."""
    return min(each.rarity for each in requirements.values())


def check_requirements(requirements: Mapping[str, Requirement]) -> None:
    if not isinstance(requirements, Mapping) or not 1 <= len(requirements) <= _MAX_REQUIREMENTS:
        example = '{"crash": Chance(0.01, cost="crashed")}'
        raise InputError(f"requirements must be a dict of 1 to {_MAX_REQUIREMENTS} entries, such as {example}.")
    earlier: list[str] = []
    for name, each in requirements.items():
        if not re.fullmatch(r"[^\W\d_][\w -]{0,39}", str(name)) or hasattr(Dual(), name):
            raise InputError(
                f"{name!r} cannot name a requirement. Use up to 40 letters, digits, _ or -, with a letter first, and "
                "no name of a torch module's method, such as step."
            )
        if not isinstance(each, Requirement):
            raise InputError(f"The requirement {name} must be a Chance, MeanCost or CVaR, not {each!r}.")
        for other in earlier:
            if each.is_like(requirements[other]):
                raise InputError(
                    f"The requirements {other} and {name} bound the same thing: both read {signal_name(each.cost)!r}. "
                    f'Give each its own signal, as in cost = "{name}".'
                )
        earlier.append(name)


def completed(requirements: Mapping[str, Requirement], confidence: float = CONFIDENCE) -> dict[str, Requirement]:
    """Check the requirements, and return them with a default target for each that has none."""
    check_requirements(requirements)
    confidence_of_each = each_confidence(confidence, len(requirements))
    with_targets = dict(requirements)
    for name, each in requirements.items():
        if each.target is None:
            with_targets[name] = replace(each, target=each.default_target(confidence_of_each))
    return with_targets


def gathered(
    delta: float | None, target: float | None, named: Mapping[str, Requirement] | None
) -> dict[str, Requirement]:
    """Return the completed requirements: δ as the one named "collision", and then the named ones."""
    if delta is None and named is not None:
        if target is not None:
            raise InputError("target goes with delta. Give each named requirement a target of its own.")
        return completed(named)
    others = dict(named or {})
    if "collision" in others:
        raise InputError('delta is short for the requirement named "collision". Give only one of the two.')
    if delta is None:
        delta = DEFAULT_DELTA
    return completed({"collision": Chance(delta, target=target)} | others)


def collision_bound(requirements: Mapping[str, Requirement], default: float = DEFAULT_DELTA) -> float:
    """Return δ: the bound of the chance named "collision"."""
    collision = requirements.get("collision")
    if isinstance(collision, Chance):
        return collision.bound
    return default


def with_own_requirements(
    named: Mapping[str, Requirement], own_requirements: Mapping[str, OwnRequirement]
) -> dict[str, Requirement]:
    """Add a task's own requirements, except those whose costs are bounded already."""
    requirements = dict(named)
    for name, own in own_requirements.items():
        if any(each.cost == own.cost for each in named.values()):
            continue
        if name in named:
            raise InputError(f'On this task the requirement {name} has cost = "{own.cost}".')
        requirements[name] = Chance(own.bound, cost=own.cost)
    return requirements


def delta_name(requirements: Mapping[str, Requirement]) -> str:
    """Return the name of the requirement that δ refers to: the only one, or else "collision"."""
    if len(requirements) == 1:
        return next(iter(requirements))
    return "collision"


def with_delta(requirements: Mapping[str, Requirement], delta: float) -> dict[str, Requirement]:
    """δ replaces the bound of "collision", or of a lone chance. Otherwise it is one more requirement."""
    name = delta_name(requirements)
    old = requirements.get(name)
    if isinstance(old, Chance):
        return {**requirements, name: _at_bound(old, delta)}
    if "collision" in requirements:
        raise InputError('δ bounds the chance named "collision", and that name is taken by a mean or a CVaR.')
    return {"collision": Chance(delta), **requirements}


def with_cost_limit(requirements: Mapping[str, Requirement], limit: float) -> dict[str, Requirement]:
    """The limit replaces the bound of the mean named "cost". Otherwise it is one more requirement."""
    old = requirements.get("cost")
    if old is None:
        return {**requirements, "cost": MeanCost(limit)}
    if old.kind != MeanCost.kind:
        raise InputError('A cost limit bounds the mean named "cost", and that name is taken by another kind.')
    return {**requirements, "cost": _at_bound(old, limit)}


def _at_bound(requirement: Requirement, bound: float) -> Requirement:
    """Return the requirement with this bound. A new bound drops the target, which was chosen for the old one."""
    if bound == requirement.bound:
        return requirement
    return replace(requirement, bound=bound, target=None)


def with_worst_cost(requirements: Mapping[str, Requirement], worst: float) -> dict[str, Requirement]:
    """Give the range [0, worst] to each mean and CVaR that has none. If they all have one, replace those."""
    means = {name: each for name, each in requirements.items() if isinstance(each, MeanCost)}
    if not means:
        raise InputError("worst_cost is for a bound on a mean or a CVaR, such as --cost-limit. Leave it out.")
    chosen = {name: each for name, each in means.items() if each.needs_range}
    if not chosen:
        chosen = means
    ranged = {name: replace(each, cost_range=(0.0, worst)) for name, each in chosen.items()}
    return {**requirements, **ranged}


def with_known_ranges(
    requirements: Mapping[str, Requirement], worst_cost: Callable[[str], float | None]
) -> dict[str, Requirement]:
    """Fill in the missing cost ranges from `worst_cost`: the most that an episode can cost on a signal, if known."""
    known = dict(requirements)
    for name, each in requirements.items():
        if isinstance(each, MeanCost) and each.needs_range and isinstance(each.cost, str):
            worst = worst_cost(each.cost)
            if worst:
                known[name] = replace(each, cost_range=(0.0, worst))
    return known


def can_stop_early(requirements: Mapping[str, Requirement]) -> bool:
    """Return whether a sequential test can show that they are all met."""
    return all(each.limits and not each.needs_range for each in requirements.values())
