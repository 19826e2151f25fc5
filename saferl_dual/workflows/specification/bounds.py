"""The requirements: the stored ones, with the changes that the user has named, and those that the task adds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saferl_dual.envs.engines import Engine
from saferl_dual.errors import InputError
from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.evaluation.specification import Specification
from saferl_dual.rl.requirement_sets import (
    check_requirements,
    with_cost_limit,
    with_delta,
    with_known_ranges,
    with_navigation,
    with_worst_cost,
)
from saferl_dual.rl.requirements import USUAL_DELTA, Chance, Requirement
from saferl_dual.runs.config import Bounds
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
    return {"collision": Chance(USUAL_DELTA)}


def _on_signal(requirements: Requirements, changes: Changes) -> Requirements:
    """A named signal is that of a lone requirement, or else of those that read `info["cost"]`."""
    signal = changes.cost or changes.settings.get("fail_on")
    if signal is None or not requirements:
        return requirements
    names = [name for name, each in requirements.items() if each.cost in ("cost", signal) or len(requirements) == 1]
    if not names:
        raise InputError(f"Each of {', '.join(requirements)} has a cost of its own. Leave {signal!r} out.")
    return {name: replace(each, cost=signal) if name in names else each for name, each in requirements.items()}


def judged_requirements(stored: Specification, changes: Changes, stated: Requirements, engine: Engine) -> Requirements:
    requirements = stated or _on_signal(_yardstick(stored), changes)
    kept = {name: each for name, each in stored.requirements.items() if name not in {*stored.stated, "collision"}}
    wrapped = engine.wrapped_task
    task = wrapped.engine if wrapped else engine
    if task.arrival is None:
        if "arrival" in changes.settings:
            raise InputError(f"arrival is for a robot on a map, and the task is {engine.task}. Leave it out.")
        # Another simulator of the same robot must report the task's own costs too.
        is_kept = changes.requirements is None
        return with_known_ranges({**requirements, **kept} if is_kept else requirements, engine.worst_cost)

    has_masks = "keepout" in task.maps
    named = wrapped.settings if wrapped else changes.settings
    if "keepout" in kept and not has_masks and "keepout" not in named.get("world", {}):
        raise InputError(
            "This policy must keep out of zones, and there is no keep-out mask for this map. Give one, as in "
            "--set world.keepout=MASK.yaml, or say that there are no zones, with --set 'world.keepout=[]'."
        )
    arrival = 1 - kept["arrival"].bound if "arrival" in kept else task.arrival
    delta = requirements["collision"].bound if "collision" in requirements else USUAL_DELTA
    requirements = with_navigation(requirements, changes.settings.get("arrival", arrival), delta if has_masks else None)
    return with_known_ranges(requirements, engine.worst_cost)


def return_requirement(stored: Specification, named: Bounds) -> MinReturn | None:
    values: dict[str, Any] = vars(stored.min_return).copy() if stored.min_return else {}
    if named.min_return is not None:
        values["bound"] = named.min_return
    if named.worst_return is not None:
        values["worst"] = named.worst_return
    if values and "bound" not in values:
        raise InputError("--worst-return goes with --min-return, the mean return that you require.")
    return MinReturn(**values) if values else None
