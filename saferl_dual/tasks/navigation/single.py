"""One robot on a map, as a Gymnasium environment."""

from os import PathLike
from pathlib import Path
from typing import Any

from saferl_dual.envs.wrapped_task import WrappedTask
from saferl_dual.errors import InputError
from saferl_dual.runs.settings import read_settings, with_flags, with_keywords, with_paths_from
from saferl_dual.runs.task_configs import without_bound
from saferl_dual.tasks.navigation.config import NavigationConfig
from saferl_dual.tasks.navigation.env import NavigationEnv
from saferl_dual.tasks.navigation.settings import NAVIGATION


def make_navigation(source: str | PathLike[str] = NAVIGATION, **tables: Any) -> NavigationEnv:
    """Return one robot on a map, as a Gymnasium environment.

    A verdict on it, or on any wrapper around it, includes the task's own requirements, such as `arrival`. Where it is
    given to `certify` unwrapped, a policy keeps the robot that it was trained for, except in the keys that are named.

    :param source: a config with task = "navigation", or a ROS map. Without one, the default robot on generated floors.
    :param tables: changes, such as robot={"radius": 0.3}. `robot` may be the path of Nav2's parameter file, and `bag`
        that of a ROS bag.
    """
    settings = with_keywords(read_settings(source), **tables)
    if settings.get("task") == NAVIGATION:
        # A config that has no maps asks for the generated floors, and not for those of a stored policy.
        settings = with_flags({"world": {"maps": []}}, **settings)
    settings = with_paths_from(Path.cwd(), settings)
    config = without_bound(settings)
    if not isinstance(config, NavigationConfig):
        raise InputError(f'{source} stands for a robot on a map only if it has task = "{NAVIGATION}".')
    env = NavigationEnv(config.built_task.site)
    env.saferl_dual_task = WrappedTask(config.built_task, settings)
    return env
