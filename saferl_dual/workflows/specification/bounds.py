"""The requirements: the stored ones, with the changes that the user has named, and those that the task adds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saferl_dual.envs.own_environment import OwnTask
from saferl_dual.envs.task import Task
from saferl_dual.errors import InputError
from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.evaluation.specification import Specification
from saferl_dual.rl.requirement_sets import (
    check_requirements,
    with_cost_limit,
    with_delta,
    with_own_requirements,
    with_worst_cost,
)
from saferl_dual.rl.requirements import DEFAULT_DELTA, Chance, Requirement
from saferl_dual.runs.tables import Bounds
from saferl_dual.workflows.specification.changes import Changes

Requirements = Mapping[str, Requirement]


def stated_requirements(stored: Specification, changes: Changes, named: Bounds) -> Requirements:
    """`named` has the values of `changes.settings`, checked."""
    stated = dict(stored.stated)
    if changes.requirements is not None:
        check_requirements(changes.requirements)
        stated = dict(changes.requirements)
    stated |= {name: each.build(name) for name, each in named.requirements.items()}
    if named.delta is not None:
        stated = with_delta(stated or _yardstick(stored), named.delta)
    if named.cost_limit is not None:
        stated = with_cost_limit(stated, named.cost_limit)
    if named.worst_cost is not None:
        stated = with_worst_cost(stated, named.worst_cost)
    return _on_signal(stated, changes)


def _yardstick(stored: Specification) -> Requirements:
    """What is measured where no requirement is stated."""
    if not stored.stated and "collision" in stored.requirements:
        return {"collision": stored.requirements["collision"]}
    return {"collision": Chance(DEFAULT_DELTA)}


def _on_signal(requirements: Requirements, changes: Changes) -> Requirements:
    """A named signal is that of a lone requirement, or else of those that read `info["cost"]`."""
    signal = changes.cost or changes.settings.get("fail_on")
    if signal is None or not requirements:
        return requirements
    names = [name for name, each in requirements.items() if each.cost in ("cost", signal) or len(requirements) == 1]
    if not names:
        raise InputError(f"Each of {', '.join(requirements)} has a cost of its own. Leave {signal!r} out.")
    return {name: replace(each, cost=signal) if name in names else each for name, each in requirements.items()}


def judged_requirements(stored: Specification, changes: Changes, stated: Requirements, task: Task) -> Requirements:
    """The stated ones, or else the yardstick, and then the task's own."""
    requirements = stated or _on_signal(_yardstick(stored), changes)
    if not isinstance(task, OwnTask):
        return with_own_requirements(requirements, task)
    if changes.requirements is not None:
        return requirements
    # A user's own simulator of the stored task must report that task's own costs too.
    own = {name: each for name, each in stored.requirements.items() if name not in {*stored.stated, "collision"}}
    return {**requirements, **own}


def return_requirement(stored: Specification, named: Bounds) -> MinReturn | None:
    values: dict[str, Any] = vars(stored.min_return).copy() if stored.min_return else {}
    if named.min_return is not None:
        values["bound"] = named.min_return
    if named.worst_return is not None:
        values["worst"] = named.worst_return
    if values and "bound" not in values:
        raise InputError("--worst-return goes with --min-return, the mean return that you require.")
    return MinReturn(**values) if values else None
