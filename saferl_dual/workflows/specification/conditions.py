"""The task and its conditions: the stored ones, with the changes that the user has named."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saferl_dual.envs.arguments import stored_form
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.factories import names_module
from saferl_dual.envs.own_environment import GymnasiumEngine
from saferl_dual.envs.registry import engine_for, folder_of, resolve
from saferl_dual.envs.task import Task
from saferl_dual.errors import InputError
from saferl_dual.evaluation.specification import Specification, differing_values
from saferl_dual.files.settings import merged, value_at
from saferl_dual.runs.env_kwargs import as_stored
from saferl_dual.runs.task_configs import config_type_of, specification_keys, without_bound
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


def changed_engine(stored: Specification, changes: Changes, batch_size: int | None) -> Engine:
    """`changes` has had its env read. `batch_size` is that of a batched environment in training, if it is known."""
    if changes.env is None and stored.task is None:
        raise InputError("Say where the policy is to act, with --env ID or --env MODULE:FACTORY.")
    if stored.task:
        check_is_named(stored.task, changes.env)
    source = stored.task if changes.env is None else changes.env
    is_stored_task = isinstance(source, str) and source == stored.task
    name = value_at(changes.all_settings, "certificate.engine") or changes.all_settings.get("engine")

    if isinstance(source, str) and folder_of(source):
        _check_is_stored_task(stored, source, changes.transfer)
        if name is None and is_stored_task:
            name = stored.engine
        return engine_for(_changed_task(stored, source, changes.all_settings), name)

    engine = resolve(source, name, changes.processes)
    if is_stored_task and isinstance(engine, GymnasiumEngine):
        return replace(engine, batch_size=batch_size)
    return engine


def judged_env_kwargs(stored: Specification, changes: Changes, engine: Engine) -> dict[str, Any]:
    """The stored arguments go to the stored factory alone. A partial's go over them, and then the named ones."""
    named = as_stored(changes.all_settings.get("env_kwargs", {}))
    if not isinstance(engine, GymnasiumEngine) or engine.instance is not None:
        return named
    env_kwargs = stored_form(engine.arguments)
    if engine.task.name == stored.task:
        env_kwargs = dict(stored.env_kwargs) | env_kwargs
    return merged(env_kwargs, named)


def _check_is_stored_task(stored: Specification, name: str, transfer: bool) -> None:
    if name != stored.wrapped_task:
        check_same_task(stored.task, name, transfer)


def _changed_task(stored: Specification, name: str, named: Mapping[str, Any]) -> Task:
    """One of this package's own."""
    own_keys = {key: named[key] for key in specification_keys() if key in named}
    if name not in (stored.task, stored.wrapped_task):
        return without_bound({"task": name} | own_keys).built_task
    settings = config_type_of(name).stored_settings(stored, named)
    config = without_bound({"task": name} | merged(settings, own_keys))
    config.check_nothing_is_lost(stored, named)
    return config.built_task


def judged_task(stored: Specification, changes: Changes, engine: Engine) -> Task:
    """The task whose conditions and own requirements are judged. Inside a user's wrappers, it is the wrapped one.

    The conditions of an environment that the user has made cannot be set from here. So they must be the stored ones, or
    have been named in making it.
    """
    is_named = changes.env is None or isinstance(changes.env, str)
    if is_named and engine.traits.is_built_in:
        return engine.task
    wrapped = engine.survey.wrapped_task
    task = wrapped.task if wrapped else engine.task
    is_built_in = folder_of(task.name) is not None
    if engine.task.name != stored.task and (is_named or is_built_in):
        _check_is_stored_task(stored, task.name, changes.transfer)
    if not is_built_in:
        _refuse_task_keys(changes.all_settings)
        return task

    named = merged(wrapped.settings if wrapped else {}, changes.all_settings)
    expected = _changed_task(stored, task.name, named)
    for key, values in differing_values(expected.conditions(), task.conditions()).items():
        raise InputError(
            f"This policy is to be judged with {key} = {values['stored']}, and this environment has "
            f"{values['judged']}. Make the environment from the run's config.toml, or state that key in making it, or "
            "give the task's id or map in its place."
        )
    return expected


def _refuse_task_keys(named: Mapping[str, Any]) -> None:
    for key in specification_keys():
        if key in named:
            raise InputError(
                f"{key} changes one of this package's own tasks, named by its id, its map or its config. For an "
                "environment of your own, make the change in its factory."
            )
