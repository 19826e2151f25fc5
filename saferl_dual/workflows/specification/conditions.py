"""The task and its conditions: the stored ones, with the changes that the user has named."""

from collections.abc import Mapping
from typing import Any

from saferl_dual.envs.engines import Engine, is_built_in, resolve
from saferl_dual.envs.factories import names_module
from saferl_dual.errors import InputError
from saferl_dual.evaluation.specification import Specification, differing_values
from saferl_dual.runs.loading import CONDITION_KEYS, engine_of, with_flags, without_bound
from saferl_dual.tasks.navigation.maps import read_maps
from saferl_dual.workflows.specification.changes import Changes


def check_same_task(trained: str | None, other: str, transfer: bool) -> None:
    if trained not in (None, other) and not transfer:
        raise InputError(
            f"This policy was trained on {trained!r}, not on {other!r}. If you mean that, add --transfer (in Python, "
            "transfer=True)."
        )


def check_is_named(task: str, env: Any) -> None:
    if env is None and names_module(task):
        raise InputError(
            f"This policy was trained on {task!r}, and opening its files never causes an import. If you trust that "
            "module, name it again with --env."
        )


def engine_for(stored: Specification, changes: Changes, copies: int | None) -> Engine:
    """`changes` has had its env read. `copies` is the size of a batch in training, if that is known."""
    if changes.env is None and stored.task is None:
        raise InputError("Say where the policy is to act, with --env ID or --env MODULE:FACTORY.")
    if stored.task:
        check_is_named(stored.task, changes.env)
    source = stored.task if changes.env is None else changes.env
    name = changes.settings.get("certificate", {}).get("engine") or changes.settings.get("engine")
    if isinstance(source, str) and is_built_in(source):
        check_same_task(stored.task, source, changes.transfer)
        return _built_in_engine(stored, changes, source, name)

    for key in CONDITION_KEYS:
        if changes.settings.get(key):
            raise InputError(
                f"[{key}] changes one of this package's own tasks, named by its id, its map or its config. For an "
                "environment of your own, make the change in its factory."
            )
    is_own_task = isinstance(source, str) and source == stored.task
    engine = resolve(source, name, processes=changes.processes, copies=copies if is_own_task else None)
    _check_environment(stored, changes, engine, is_named=isinstance(source, str))
    return engine


def _built_in_engine(stored: Specification, changes: Changes, task: str, name: str | None) -> Engine:
    is_own_task = task == stored.task
    tables = _stored_tables(stored) if is_own_task else {}
    named = {key: changes.settings[key] for key in CONDITION_KEYS if key in changes.settings}
    if name is None and is_own_task:
        name = stored.engine
    config = without_bound({"task": task, "engine": name} | with_flags(_unless_replaced(tables, named), **named))
    engine = engine_of(config)

    has_lost_its_maps = "maps" in stored.conditions and not stored.files and changes.env is None
    if has_lost_its_maps and engine.conditions["maps"] != stored.conditions["maps"]:
        raise InputError(f"This policy's file holds no map. Give the one of {stored.conditions['maps']}, with --map.")
    return engine


def _stored_tables(stored: Specification) -> dict[str, Any]:
    tables = {key: dict(stored.conditions[key]) for key in CONDITION_KEYS if key in stored.conditions}
    if stored.files:
        tables["world"] |= stored.files
    return tables


def _unless_replaced(tables: dict[str, Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Without the stored keys that a named one takes the place of."""
    robot = named.get("robot")
    if "robot" in tables and isinstance(robot, Mapping) and (robot.get("radius") or robot.get("footprint")):
        del tables["robot"]["radius"], tables["robot"]["footprint"]
    world = tables.get("world", {})
    named_world = named.get("world")
    # A keep-out mask belongs to its map.
    if world.get("keepout") and isinstance(named_world, Mapping) and "maps" in named_world:
        maps = without_bound({"task": "navigation", "world": {"maps": named_world["maps"]}}).world
        if maps and _digests(maps.maps) != _digests(world["maps"]):
            del world["keepout"]
    return tables


def _digests(paths: tuple[str, ...]) -> list[str]:
    return [each.digest for each in read_maps(paths)]


def _check_environment(stored: Specification, changes: Changes, engine: Engine, is_named: bool) -> None:
    """Its conditions cannot be set from here, so they must be the stored ones, or named by the user."""
    if engine.task == stored.task and not engine.is_built_in:
        return
    wrapped = engine.wrapped_task
    inner = wrapped.engine if wrapped else engine
    if is_named or inner.is_built_in:
        check_same_task(stored.task, inner.task, changes.transfer)
    if inner.task != stored.task or not inner.is_built_in:
        return

    named = wrapped.settings if wrapped else {}
    for table in CONDITION_KEYS:
        differences = differing_values(stored.conditions.get(table, {}), inner.conditions.get(table, {}))
        for key, values in differences.items():
            if table in stored.conditions and not _names(named.get(table, {}), key):
                raise InputError(
                    f"This policy was trained with {table}.{key} = {values['stored']}, and this environment has "
                    f"{values['judged']}. Make the environment from the run's config.toml, or state that key in making "
                    "it, or give the task's id or map in its place."
                )


def _names(table: Mapping[str, Any], key: str) -> bool:
    """A robot's radius and its footprint take each other's place."""
    shape = {"radius", "footprint"}
    return key in table or (key in shape and not shape.isdisjoint(table))
