"""A robot on a map, wherever an environment is named."""

from dataclasses import replace
from os import PathLike
from typing import Any

from saferl_dual.envs.engines import Engine, EnvSource, resolve
from saferl_dual.envs.navigation.engine import NavigationEngine
from saferl_dual.envs.navigation.env import NavigationEnv
from saferl_dual.envs.navigation.settings import NAVIGATION, USUAL_ARRIVAL, Lidar, Robot, World
from saferl_dual.errors import InputError
from saferl_dual.recipes.config import Config
from saferl_dual.recipes.loading import describes_navigation, engine_of, navigation_config, site_of


def make_navigation(source: str | PathLike[str] = NAVIGATION, **tables: Any) -> NavigationEnv:
    """One robot as a Gymnasium environment.

    :param source: a config with task = "navigation", or a ROS map. By default the usual robot on generated floors.
    :param tables: changes, such as robot={"radius": 0.3}.
    """
    config = navigation_config(source, **tables)
    return NavigationEnv(site_of(config), config.arrival or USUAL_ARRIVAL)


def open_engine(source: EnvSource, name: str | None = None, maps: list[str] | None = None, **options: Any) -> Engine:
    """As `resolve`, and also for what `make_navigation` takes or gives."""
    if isinstance(source, NavigationEnv):
        return NavigationEngine(NAVIGATION, site=source.site, least_arrival=source.arrival).on(name)
    if maps or describes_navigation(source):
        return engine_of(navigation_config(source or NAVIGATION, **{"world.maps": maps})).on(name)
    return resolve(source, name, **options)


def run_on(config: Config | None, source: EnvSource) -> Config | None:
    """A navigation run's config on what a path or the task's name describes. A map alone leaves it its own robot."""
    if not config or config.task != NAVIGATION:
        return None
    if not describes_navigation(source):
        return config
    return replace(config, world=World()) if source == NAVIGATION else moved(config, str(source), None)


def moved(config: Config, env: str | None, maps: list[str] | None) -> Config:
    """A run's config with the robot and world of another config, or on other maps, which have no keep-out mask."""
    if config.task != NAVIGATION or not (env is None or describes_navigation(env)):
        raise InputError(f'A map, or a robot\'s config, is for a run with task = "{NAVIGATION}", and no other --env.')
    if env and env.lower().endswith(".toml"):
        other = navigation_config(env)
        tables = {"robot": other.robot or Robot(), "lidar": other.lidar or Lidar(), "world": other.world or World()}
        config = replace(config, arrival=other.arrival or config.arrival, **tables)  # type: ignore[arg-type]
    elif env not in (None, NAVIGATION):
        maps = [str(env), *(maps or ())]
    return replace(config, world=replace(config.world or World(), maps=tuple(maps), keepout=())) if maps else config
