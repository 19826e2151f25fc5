"""Each task's subclass of `Config`, and building the right one from settings."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from saferl_dual.envs.registry import folder_of
from saferl_dual.errors import InputError
from saferl_dual.files.schema import build, keys_at
from saferl_dual.migrations import without_other_tasks_defaults
from saferl_dual.runs.config import Config
from saferl_dual.tasks import FOLDERS

# The tables to which a task may add keys.
_EXTENDED_TABLES: tuple[list[str], ...] = ([], ["policy"])


@cache
def config_types() -> dict[str, type[Config]]:
    """By the name of their task's folder."""
    return {folder: import_module(f"saferl_dual.tasks.{folder}.config").CONFIG for folder in FOLDERS}


def config_type_of(task: Any) -> type[Config]:
    folder = folder_of(task) if isinstance(task, str) else None
    return config_types()[folder] if folder else Config


def specification_keys() -> list[str]:
    """Those of every task."""
    return [key for config_type in config_types().values() for key in config_type.specification_keys]


def build_config(given: Mapping[str, Any]) -> Config:
    config_type = config_type_of(given.get("task"))
    own_keys = [".".join([*path, key]) for path in _EXTENDED_TABLES for key in keys_at(config_type, path)]
    given = without_other_tasks_defaults(given, own_keys)
    if "task" in given:
        _refuse_other_tasks_keys(given, config_type)
    return build(config_type, given)


def without_bound(given: Mapping[str, Any]) -> Config:
    """For settings that are not to be trained with, and so need no bound."""
    return build_config({**given, "penalty": 0.0, "augmented": False})


def _refuse_other_tasks_keys(given: Mapping[str, Any], config_type: type[Config]) -> None:
    for path in _EXTENDED_TABLES:
        table = given.get(path[0]) if path else given
        if not isinstance(table, Mapping):
            continue
        for key in table.keys() - set(keys_at(config_type, path)):
            for other in config_types().values():
                if key in keys_at(other, path):
                    name = ".".join([*path, key])
                    raise InputError(f"{name} is for {other.title}, and the task is {given['task']}. Leave it out.")
