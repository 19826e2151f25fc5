"""From what a user names to a task and an engine. The tasks' folders are imported here, and by name alone."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import gymnasium as gym

from saferl_dual.envs.arguments import split_factory
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.factories import is_instance, name_of, names_module
from saferl_dual.envs.own_environment import GymnasiumEngine, OwnTask
from saferl_dual.envs.task import Task
from saferl_dual.errors import InputError, check_choice, unknown
from saferl_dual.tasks import FOLDERS

# An id, module:factory, a factory, or an environment of any kind.
EnvSource = Any


@cache
def task_types() -> dict[str, type[Task]]:
    """By the name of their folder."""
    return {folder: import_module(f"saferl_dual.tasks.{folder}.task").TASK for folder in FOLDERS}


def folder_of(name: str) -> str | None:
    """Of the task with this name, if it is one of this package's."""
    for folder, task_type in task_types().items():
        if name in task_type.names():
            return folder
    return None


def resolve(source: EnvSource, name: str | None = None, processes: bool | None = None) -> Engine:
    """The engine of this name if it can run the task, and by default the fastest that can.

    :param processes: whether a user's single environments run in workers. By default those of a name do.
    """
    if isinstance(source, Engine):
        return same_task_on(source, name)
    if is_instance(source):
        return _engine_around(source, name)
    if callable(source):
        split = split_factory(source)
        task = OwnTask(name_of(source))
        engine = GymnasiumEngine(task, factory=split.factory, arguments=split.storable, processes=bool(processes))
        return same_task_on(engine, name)
    if not isinstance(source, str):
        raise InputError(f"Expected an environment, its id, or a function that makes a new one, not {source!r}.")
    named = engine_for(task_named(source), name)
    if isinstance(named, GymnasiumEngine) and processes is not None:
        return replace(named, processes=processes)
    return named


def task_named(name: str) -> Task:
    """With its default conditions."""
    folder = folder_of(name)
    if folder:
        return task_types()[folder](name)
    if names_module(name) or name in gym.registry:
        return OwnTask(name)
    known: list[str] = []
    for task_type in task_types().values():
        task_type.refuse_unsupported(name)
        known += task_type.names()
    advice = "Give one of this package's tasks (see `saferl-dual train --help`), a Gymnasium id, or module:factory."
    raise unknown("task", name, [*known, *gym.registry], advice)


def engine_for(task: Task, name: str | None = None) -> Engine:
    """By default the fastest."""
    engine_types = task.engine_types()
    for engine_type in engine_types:
        if name in (None, engine_type.name):
            return engine_type(task)
    check_choice("engine", name, _engine_names())
    raise InputError(f"The {name} engine cannot run {task.name}. Leave the engine out, to use {engine_types[0].name}.")


def same_task_on(engine: Engine, name: str | None) -> Engine:
    if name in (None, engine.name):
        return engine
    return engine_for(engine.task, name)


def _engine_names() -> list[str]:
    names = {GymnasiumEngine.name}
    for task_type in task_types().values():
        for task_name in task_type.names():
            names.update(each.name for each in task_type(task_name).engine_types())
    return sorted(names)


def _engine_around(env: Any, name: str | None) -> Engine:
    for task_type in task_types().values():
        engine = task_type.engine_around(env)
        if engine and name != GymnasiumEngine.name:
            if name not in (None, engine.name):
                raise InputError(f"This environment runs on the {engine.name} engine. For another, give its task's id.")
            return engine
    return same_task_on(GymnasiumEngine(OwnTask(name_of(env)), instance=env), name)
