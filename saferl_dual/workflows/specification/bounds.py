"""The requirements: the stored ones, with the changes that the user has named, and those that the task adds."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from saferl_dual.envs.own_environment import OwnTask
from saferl_dual.envs.task import Task
from saferl_dual.errors import InputError
from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.evaluation.specification import Specification
from saferl_dual.files.schema import build
from saferl_dual.rl.requirement_sets import (
    check_requirements,
    collision_bound,
    delta_name,
    with_cost_limit,
    with_delta,
    with_own_requirements,
    with_worst_cost,
)
from saferl_dual.rl.requirements import DEFAULT_DELTA, Chance, Requirement
from saferl_dual.runs.settings import requirement_settings
from saferl_dual.runs.tables import Bounds
from saferl_dual.workflows.specification.changes import Changes

Requirements = Mapping[str, Requirement]


def stated_requirements(stored: Specification, changes: Changes) -> Requirements:
    """The stored ones, under those that the environment's config names, under the user's arguments."""
    stated = stored.stated if changes.requirements is None else {}
    stated = _with_settings(stated, changes.env_settings, stored)
    if changes.requirements is not None:
        stated = _with_given(stated, changes.requirements)
    stated = _with_settings(stated, changes.settings, stored)
    return _on_cost(stated, changes.cost)


def _with_given(stated: Requirements, given: Requirements) -> Requirements:
    """A given requirement takes the place of one that has its name, or that bounds the same thing."""
    check_requirements(given)
    others = {
        name: each
        for name, each in stated.items()
        if name not in given and not any(each.is_like(other) for other in given.values())
    }
    return {**given, **others}


def _with_settings(stated: Requirements, settings: Mapping[str, Any], stored: Specification) -> Requirements:
    known = {**stored.requirements, **stored.stated, **stated}
    named = _checked(settings, known)
    stated = dict(stated)
    for name, table in named.requirements.items():
        stated[name] = table.build(name)
        if name in known and "cost" not in settings["requirements"][name]:
            # No table can hold a cost that is a function.
            stated[name] = replace(stated[name], cost=known[name].cost)
    if named.delta is not None:
        stated = with_delta(stated or _yardstick(stored), named.delta)
    if named.cost_limit is not None:
        stated = with_cost_limit(stated, named.cost_limit)
    if named.worst_cost is not None:
        stated = with_worst_cost(stated, named.worst_cost)
    return _failing_on(stated, named.fail_on)


def _checked(settings: Mapping[str, Any], known: Requirements) -> Bounds:
    """A table that names a known requirement changes only the keys that it has."""
    keys = requirement_settings(settings)
    tables = keys.get("requirements")
    if isinstance(tables, Mapping):
        keys["requirements"] = {name: _completed_table(table, known.get(name)) for name, table in tables.items()}
    return build(Bounds, keys)


def _completed_table(table: Any, known: Requirement | None) -> Any:
    if known is None or not isinstance(table, Mapping) or table.get("kind", known.kind) != known.kind:
        return table
    values = {entry.name: getattr(known, entry.name) for entry in fields(known) if entry.name not in ("cost", "target")}
    return {"kind": known.kind, **values, **table}


def _yardstick(stored: Specification) -> Requirements:
    """What is measured where no requirement is stated."""
    if not stored.stated and "collision" in stored.requirements:
        return {"collision": stored.requirements["collision"]}
    return {"collision": Chance(DEFAULT_DELTA)}


def _failing_on(requirements: Requirements, signal: str | None) -> Requirements:
    """`fail_on` says what the collision of δ is, and leaves every other requirement alone."""
    if signal is None or not requirements:
        return requirements
    name = delta_name(requirements)
    if not isinstance(requirements.get(name), Chance):
        raise InputError(f'fail_on goes with δ. Give --delta, or set cost = "{signal}" in a named requirement.')
    return {**requirements, name: replace(requirements[name], cost=signal)}


def _on_cost(requirements: Requirements, signal: str | None) -> Requirements:
    """A named cost is that of a lone requirement, or else of those that read `info["cost"]`."""
    if signal is None or not requirements:
        return requirements
    names = [name for name, each in requirements.items() if each.cost in ("cost", signal) or len(requirements) == 1]
    if not names:
        raise InputError(f"Each of {', '.join(requirements)} has a cost of its own. Leave {signal!r} out.")
    return {**requirements, **{name: replace(requirements[name], cost=signal) for name in names}}


def judged_requirements(stored: Specification, changes: Changes, stated: Requirements, task: Task) -> Requirements:
    """The stated ones, or else the yardstick, and then the task's own."""
    named = changes.all_settings
    requirements = stated or _on_cost(_failing_on(_yardstick(stored), named.get("fail_on")), changes.cost)
    if not isinstance(task, OwnTask):
        # Where no requirement is named "collision" any more, δ is still the one that was named or stored.
        delta = collision_bound(requirements, named.get("delta") or collision_bound(stored.requirements))
        return with_own_requirements(requirements, task.own_requirements(delta))
    if changes.requirements is not None:
        return requirements
    # A user's own simulator of the stored task must report that task's own costs too.
    own = {name: each for name, each in stored.requirements.items() if name not in {*stored.stated, "collision"}}
    return {**requirements, **{name: each for name, each in own.items() if name not in requirements}}


def return_requirement(stored: Specification, changes: Changes) -> MinReturn | None:
    named = changes.all_settings
    bound = named.get("min_return")
    worst = named.get("worst_return")
    if stored.min_return:
        bound = named.get("min_return", stored.min_return.bound)
        worst = named.get("worst_return", stored.min_return.worst)
    if bound is not None:
        return MinReturn(bound, worst)
    if worst is not None:
        raise InputError("--worst-return goes with --min-return, the mean return that you require.")
    return None
