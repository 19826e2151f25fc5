"""The config of a run with a robot on a map."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import MAX_EPISODES
from saferl_dual.errors import InputError
from saferl_dual.evaluation.specification import Specification
from saferl_dual.files.fields import Flag, Number, Whole, between
from saferl_dual.files.schema import build, read_toml
from saferl_dual.files.settings import merged, value_at, with_keys
from saferl_dual.migrations import upgraded_robot_tables
from saferl_dual.rl.memory import Memory
from saferl_dual.rl.requirement_sets import rarest
from saferl_dual.runs.config import Config
from saferl_dual.runs.recipes import steps_for
from saferl_dual.runs.tables import PolicyConfig
from saferl_dual.tasks.navigation.crowd_features import CrowdFeatures
from saferl_dual.tasks.navigation.dangers import THREATS
from saferl_dual.tasks.navigation.dodging import Dodge
from saferl_dual.tasks.navigation.features import LidarFeatures
from saferl_dual.tasks.navigation.maps import read_maps
from saferl_dual.tasks.navigation.plan_features import PlanFeatures
from saferl_dual.tasks.navigation.settings import DEFAULT_ARRIVAL, MAX_BEAMS, NAVIGATION, Lidar, Robot, World
from saferl_dual.tasks.navigation.sim.drives import drive_of
from saferl_dual.tasks.navigation.sim.records import MAX_DISCS
from saferl_dual.tasks.navigation.stop_check import StopCheck
from saferl_dual.tasks.navigation.task import NavigationTask
from saferl_dual.tasks.navigation.tracking import PeopleTracker
from saferl_dual.tasks.navigation.view import Beams

# Below δ = 0.05, the steps grow as (0.05/δ) to this power.
_GROWTH = 0.3
# Several maps, or people, take this many times the recipe's steps.
_HARDER = 2
# Whole routes are long, so a certificate and a validation take fewer of them: this many divided by δ, or the least.
_CERTIFICATE_FACTOR = 50
_LEAST_CERTIFICATE = 2000
_VALIDATION_FACTOR = 3
_LEAST_VALIDATION = 200
_MOST_VALIDATION = 1000
# Up to this δ, the recipe's table [rare] applies. Its stop check leaves so little risk that fewer episodes will do.
_RARE = 0.001
_RARE_GROWTH = 0.075
# This factor allows one failure.
_RARE_CERTIFICATE_FACTOR = 5.6
_LEAST_RARE_CERTIFICATE = 20_000


@dataclass(frozen=True)
class LidarPolicyConfig(PolicyConfig):
    """The table [policy], with `beams`: how many ranges the policy reads, by default one for each of the lidar's beams.

    With a plan, each is the least of a sector's beams. Without one, the other beams are left out.
    `tracks` is the number of people that it tracks and dodges, and `stop_check` adds a `StopCheck`.
    """

    beams: Annotated[Whole, between(2, MAX_BEAMS)] | None = None
    tracks: Annotated[Whole, between(0, MAX_DISCS)] = 0
    stop_check: Flag = False


@dataclass(frozen=True)
class NavigationConfig(Config):
    title = f'task = "{NAVIGATION}"'
    specification_keys = ("robot", "lidar", "world", "arrival")
    path_keys = ("world.maps", "world.keepout")
    map_suffixes = (".yaml", ".yml")

    arrival: Annotated[Number, between(1e-5, 1 - 1e-5)] = DEFAULT_ARRIVAL
    retries: Annotated[Whole, between(0, 1000)] = 0
    robot: Robot = field(default_factory=Robot)
    lidar: Lidar = field(default_factory=Lidar)
    world: World = field(default_factory=World)
    policy: LidarPolicyConfig = LidarPolicyConfig()

    def __post_init__(self) -> None:
        if self.fail_on or self.augmented:
            raise InputError("The navigation task takes no fail_on, and cannot be augmented.")
        if "arrival" in self.requirements:
            raise InputError("Arrival is always required. Set its share at the top of the config, as arrival = 0.95.")
        if not self.world.plan and (self.policy.tracks or self.policy.stop_check):
            raise InputError("policy.tracks and policy.stop_check take world.plan = true. Set that, or leave them out.")
        if self.policy.tracks and not THREATS <= self.policy.tracks <= self.lidar.beams // 2:
            raise InputError(
                f"policy.tracks must be 0, or from {THREATS} to half of lidar.beams. With too few beams to see "
                "people by, set it to 0."
            )
        if self.policy.stop_check and self.algorithm != "ppo":
            raise InputError('policy.stop_check takes algorithm = "ppo". Set that, or set policy.stop_check = false.')
        if self.retries and self.world.people:
            raise InputError("retries put the robot back, and cannot put people back. With world.people, set it to 0.")
        super().__post_init__()

    @cached_property
    def built_task(self) -> NavigationTask:
        return NavigationTask(self.task, self.robot, self.lidar, self.world, self.arrival, self.retries)

    def recipe(self, engine: Engine, given: Mapping[str, Any]) -> dict[str, Any]:
        name = "recipe.toml" if self.world.plan else "recipe_without_plan.toml"
        recipe = read_toml(Path(__file__).with_name(name))
        for_crowds = recipe.pop("crowd", None)
        for_rare_failures = recipe.pop("rare", {})
        growth = _GROWTH
        if for_crowds and self.world.has_crowd:
            recipe = merged(recipe, for_crowds)
        elif len(self.built_task.site.maps) > 1 or self.world.people:
            recipe["steps"] *= _HARDER
        if self._has_rare_failures:
            recipe = merged(recipe, for_rare_failures)
            growth = _RARE_GROWTH
        # A budget is divided among the stages, which sets their episodes.
        if self.world.plan and not self.budget:
            recipe["certificate"] = self._episode_counts()
        return recipe | {"steps": steps_for(self, recipe["steps"], growth)}

    @property
    def _has_rare_failures(self) -> bool:
        is_supported = self.world.plan and not self.world.people and self.algorithm == "ppo"
        return is_supported and rarest(self.all_requirements) <= _RARE

    def _episode_counts(self) -> dict[str, int]:
        delta = rarest(self.all_requirements)
        episodes = _episodes(_CERTIFICATE_FACTOR, delta, _LEAST_CERTIFICATE)
        if self._has_rare_failures:
            episodes = _episodes(_RARE_CERTIFICATE_FACTOR, delta, _LEAST_RARE_CERTIFICATE)
        validation = min(_episodes(_VALIDATION_FACTOR, delta, _LEAST_VALIDATION), _MOST_VALIDATION)
        return {"episodes": episodes, "validation_episodes": validation}

    def memory(self) -> Memory | None:
        if self.policy.tracks:
            return PeopleTracker(self.robot, self.lidar, self.policy.tracks)
        return None

    def shield(self) -> Dodge | None:
        if self.policy.tracks:
            return Dodge(self.robot, self.lidar, self.world.personal_space)
        return None

    def action_filter(self) -> StopCheck | None:
        if self.policy.stop_check:
            return StopCheck(self.robot, self.lidar)
        return None

    def view(self) -> Beams:
        used = self.lidar.thinned(self._policy_beams)
        if self.world.plan:
            used = tuple(range(self.lidar.beams))
        return Beams(self.lidar.beams, used, len(drive_of(self.robot)), self.world.plan)

    @property
    def _policy_beams(self) -> int:
        return min(self.policy.beams or self.lidar.beams, self.lidar.beams)

    def features_extractor(self) -> tuple[type, dict[str, Any]]:
        if self.world.plan:
            shape = {"sectors": self._policy_beams, "spacing": self.world.plan_spacing}
            extractor = CrowdFeatures if self.policy.tracks else PlanFeatures
            return extractor, {"robot": self.robot, "lidar": self.lidar, **shape}
        body = self.lidar.body_lengths(self.robot)[list(self.view().used)]
        farthest = self.world.goal_distance[1]
        if self.world.start and self.world.goal:
            farthest = math.dist(self.world.start[:2], self.world.goal[:2])
        return LidarFeatures, {"body": body.tolist(), "size": self.robot.reach, "farthest": farthest}

    @classmethod
    def stored_settings(cls, stored: Specification, named: Mapping[str, Any]) -> dict[str, Any]:
        settings = upgraded_robot_tables(super().stored_settings(stored, named))
        if "arrival" in stored.requirements and "arrival" not in stored.stated:
            settings["arrival"] = 1 - stored.requirements["arrival"].bound
        names_a_shape = value_at(named, "robot.radius") or value_at(named, "robot.footprint")
        if "robot" in settings and names_a_shape:
            settings["robot"] = settings["robot"] | {"radius": None, "footprint": ()}
        stored_drive = settings.get("robot", {}).get("drive")
        if stored_drive and value_at(named, "robot.drive") not in (None, stored_drive):
            settings["robot"] = settings["robot"] | {"max_sideways": None, "min_turn_radius": None}
        files = dict(stored.files)
        # A keep-out mask belongs to its map.
        if files.get("world.keepout") and not _names_the_same_maps(named, files["world.maps"]):
            del files["world.keepout"]
        return with_keys(settings, files)

    def check_nothing_is_lost(self, stored: Specification, named: Mapping[str, Any]) -> None:
        maps = stored.conditions.get("maps")
        if maps and value_at(named, "world.maps") is None and maps != self.built_task.conditions()["maps"]:
            raise InputError(
                f"This policy's file holds no map. Give the one of {maps}, with --map, or ask for generated floors, "
                "with --set 'world.maps=[]'."
            )
        had_zones = "keepout" in stored.requirements and "keepout" not in stored.stated
        if had_zones and not self.world.keepout and value_at(named, "world.keepout") is None:
            raise InputError(
                "This policy must keep out of zones, and there is no keep-out mask for this map. Give one, as in "
                "--set world.keepout=MASK.yaml, or say that there are no zones, with --set 'world.keepout=[]'."
            )


def _episodes(factor: float, delta: float, least: int) -> int:
    return min(max(round(factor / delta), least), MAX_EPISODES)


def _names_the_same_maps(named: Mapping[str, Any], stored: tuple[str, ...]) -> bool:
    """Return whether the user names no maps, or maps with the same content as the stored ones."""
    maps = value_at(named, "world.maps")
    if maps is None:
        return True
    paths = build(World, {"maps": maps}).maps
    digests = [each.digest for each in read_maps(stored)]
    return any([each.digest for each in read_maps(paths, tidy=tidy)] == digests for tidy in (True, False))


CONFIG = NavigationConfig
