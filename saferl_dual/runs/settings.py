"""A user's settings, before they are a config: from a task's name, a TOML file or a map, and from flags."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from glob import escape
from importlib import import_module
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from saferl_dual.envs.registry import task_types
from saferl_dual.errors import InputError, check_format
from saferl_dual.files.schema import read_toml
from saferl_dual.files.settings import value_at, with_keys
from saferl_dual.migrations import upgraded_config_file
from saferl_dual.runs.config import CONFIG_FORMAT
from saferl_dual.runs.tables import Bounds
from saferl_dual.runs.task_configs import config_types
from saferl_dual.tasks import ROS_ROBOT_FILES

REQUIREMENT_KEYS = tuple(entry.name for entry in fields(Bounds))


def read_settings(task_or_path: str | PathLike[str]) -> dict[str, Any]:
    path = Path(task_or_path)
    if _is_map(path):
        return on_map({}, [str(path)])
    if path.suffix.lower() != ".toml":
        return {"task": str(task_or_path)}
    given = read_toml(path)
    check_format(path, given.get("format"), CONFIG_FORMAT)
    return with_paths_from(path.parent, upgraded_config_file(given))


def names_file(source: Any) -> bool:
    """Whether it is the path of a config or of a map."""
    return isinstance(source, str | PathLike) and (Path(source).suffix.lower() == ".toml" or _is_map(Path(source)))


def _is_map(path: Path) -> bool:
    return any(path.suffix.lower() in each.map_suffixes for each in config_types().values())


def on_map(settings: Mapping[str, Any], maps: Sequence[str] | None) -> dict[str, Any]:
    """With these maps, which imply the task that takes maps."""
    if not maps:
        return dict(settings)
    folder, config_type = next((folder, each) for folder, each in config_types().items() if each.map_suffixes)
    task, *_ = task_types()[folder].names()
    return with_keys({"task": task, **settings}, {config_type.path_keys[0]: list(maps)})


def with_paths_from(folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """With its paths as seen from here. One path may stand for a list of one."""
    keys = {}
    for config_type in config_types().values():
        for key in config_type.path_keys:
            paths = value_at(given, key)
            if isinstance(paths, str | PathLike):
                paths = [paths]
            if isinstance(paths, list | tuple) and all(isinstance(each, str | PathLike) for each in paths):
                keys[key] = [_path_from(folder, each) for each in paths]
    return with_keys(given, keys)


def _path_from(folder: Path, pattern: str | PathLike[str]) -> str:
    if (folder / pattern).exists():
        return str(folder / pattern)
    # A bracket in the folder's name is no pattern.
    return str(Path(escape(str(folder))) / pattern)


def with_flags(settings: Mapping[str, Any], /, **flags: Any) -> dict[str, Any]:
    """Flags that are None are not given. A name may have dots, as in ppo.gamma."""
    given = dict(settings)
    if any(flags.get(key) not in (None, given.get(key)) for key in ("delta", "cost_limit")):
        # The file's target was chosen for the file's bound.
        given.pop("target", None)
    if flags.get("steps") is not None:
        # A run's own config has this beside the steps that its budget left.
        given.pop("fill_budget", None)
    return with_keys(given, flags)


def with_robot_files(
    settings: Mapping[str, Any],
    robot: str | PathLike[str] | None,
    bag: str | PathLike[str] | None,
    flags: Mapping[str, Any],
    on_note: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """With the values of Nav2's parameter file and of a bag, where those are given, and then with the flags."""
    if robot is not None or bag is not None:
        if "" in (robot, bag):
            raise InputError("The path of the robot's file or of its bag is empty.")
        paths = [each and fspath(each) for each in (robot, bag)]
        settings = import_module(ROS_ROBOT_FILES).with_robot_files(settings, *paths, with_keys({}, flags), on_note)
    return with_flags(settings, **flags)


def with_keywords(settings: Mapping[str, Any], /, **keywords: Any) -> dict[str, Any]:
    """As `with_flags`, but `robot` may be the path of Nav2's parameter file, and `bag` is the path of a bag."""
    robot = None
    if isinstance(keywords.get("robot"), str | PathLike):
        robot = keywords.pop("robot")
    bag = keywords.pop("bag", None)
    if not isinstance(bag, str | PathLike | None):
        raise InputError(f"bag must be a path, not {bag!r}.")
    return with_robot_files(settings, robot, bag, keywords)


def requirement_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: settings[key] for key in REQUIREMENT_KEYS if key in settings}
