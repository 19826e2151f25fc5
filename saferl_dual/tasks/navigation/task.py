"""The navigation task: a robot with a lidar follows a plan to a goal on a map."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.scenes import Drawing
from saferl_dual.envs.task import OwnRequirement, StoredFile, Task
from saferl_dual.migrations import as_stored_before_plans, without_unused_robot_keys
from saferl_dual.tasks.navigation.diagnoses import PERSON_CONTACT, diagnose
from saferl_dual.tasks.navigation.engine import NavigationEngine
from saferl_dual.tasks.navigation.env import ENDINGS
from saferl_dual.tasks.navigation.maps import packed
from saferl_dual.tasks.navigation.settings import (
    DEFAULT_ARRIVAL,
    NAVIGATION,
    NO_ARRIVAL,
    TOO_CLOSE,
    Lidar,
    Robot,
    World,
)
from saferl_dual.tasks.navigation.sim.drives import drive_of
from saferl_dual.tasks.navigation.site import Site
from saferl_dual.tasks.navigation.wording import describe_conditions, describe_measures

# A certificate names at most this many maps one by one.
_NAMED_MAPS = 3


@dataclass(frozen=True)
class NavigationTask(Task):
    missed_goal_cost = NO_ARRIVAL

    robot: Robot = field(default_factory=Robot)
    lidar: Lidar = field(default_factory=Lidar)
    world: World = field(default_factory=World)
    arrival: float = DEFAULT_ARRIVAL
    # Only training has these, so they are none of its conditions.
    retries: int = 0

    @cached_property
    def site(self) -> Site:
        """The same settings, with the maps read."""
        return Site.read(self.robot, self.lidar, self.world)

    @property
    def measured_costs(self) -> tuple[str, ...]:
        changes = [entry.quantity.change_cost for entry in drive_of(self.robot)]
        return (*changes, "cost", *ENDINGS)

    @property
    def measures_every_episode(self) -> bool:
        """Contacts with people are counted."""
        return self.world.people > 0

    @classmethod
    def names(cls) -> Collection[str]:
        return [NAVIGATION]

    def engine_types(self) -> Sequence[type[Engine]]:
        return [NavigationEngine]

    def conditions(self) -> dict[str, Any]:
        maps = self.site.maps
        names = ", ".join(each.name for each in maps)
        if len(maps) > _NAMED_MAPS:
            names = f"{len(maps)} maps, {maps[0].name} to {maps[-1].name}"
        digests = "".join(each.digest for each in (*maps, *self.site.masks))
        world = asdict(self.world)
        del world["maps"], world["keepout"]
        conditions = {
            "maps": names,
            "maps_hash": sha256(digests.encode()).hexdigest(),
            "robot": asdict(self.robot),
            "lidar": asdict(self.lidar),
            "world": world,
        }
        conditions = without_unused_robot_keys(conditions)
        if self.world.plan:
            return conditions
        return as_stored_before_plans(conditions)

    def own_requirements(self, delta: float) -> Mapping[str, OwnRequirement]:
        """Arrival is always required, so that a robot which stands still is never `met`."""
        own = {"arrival": OwnRequirement(round(1 - self.arrival, 10), NO_ARRIVAL)}
        if self.world.keepout:
            own["keepout"] = OwnRequirement(delta, "keepout")
        if self.world.personal_space:
            own["distance"] = OwnRequirement(delta, TOO_CLOSE)
        return own

    def worst_cost(self, signal: str) -> float | None:
        decisions = self.world.decisions(self.robot)
        worst = {"cost": 1.0, NO_ARRIVAL: 1.0, "keepout": 0.0, TOO_CLOSE: 0.0}
        if self.world.keepout:
            worst["keepout"] = float(decisions)
        if self.world.personal_space:
            worst[TOO_CLOSE] = float(decisions)
        for entry in drive_of(self.robot):
            worst[entry.quantity.change_cost] = decisions * (entry.most - entry.least)
        return worst.get(signal)

    def stored_files(self) -> Mapping[str, StoredFile]:
        files = {"world.maps": StoredFile("maps.safetensors", packed(self.site.maps))}
        if self.site.masks:
            files["world.keepout"] = StoredFile("keepout.safetensors", packed(self.site.masks))
        return files

    def notes(self) -> Sequence[str]:
        return list(self.site.notes())

    def measures(self, length: np.ndarray, goals: np.ndarray, costs: np.ndarray) -> Mapping[str, float]:
        episodes = self._columns(length, goals, costs)
        measures = {}
        for entry in drive_of(self.robot):
            measures[entry.quantity.jitter_measure] = float(episodes[entry.quantity.change_cost].sum() / length.sum())
        arrived = goals > 0
        if arrived.any():
            seconds = episodes["seconds"][arrived]
            measures["seconds_to_arrive"] = float(seconds.mean())
            if self.world.plan:
                measures["mean_speed"] = float(episodes["plan_length"][arrived].sum() / seconds.sum())
        if self.world.people:
            measures |= _measures_of_people(episodes)
        return measures

    def diagnoses(self, length: np.ndarray, goals: np.ndarray, costs: np.ndarray) -> Sequence[str]:
        return list(diagnose(self.site, self._columns(length, goals, costs)))

    def _columns(self, length: np.ndarray, goals: np.ndarray, costs: np.ndarray) -> dict[str, np.ndarray]:
        columns = dict(zip(self.measured_costs, costs.T, strict=True))
        return columns | {"seconds": length * self.robot.period, "arrived": goals}

    @classmethod
    def describe(cls, course: Mapping[str, Any], measures: Mapping[str, float]) -> Sequence[str]:
        if "lidar" not in course:
            return ()
        return [*describe_conditions(course), *describe_measures(measures)]

    def drawing(self) -> Drawing:
        # Imported here, so that training does not wait for Pillow's drawing modules.
        from saferl_dual.tasks.navigation.drawing import MapDrawing

        return MapDrawing()


def _measures_of_people(episodes: Mapping[str, np.ndarray]) -> dict[str, float]:
    distances = episodes["least_distance"]
    has_collided = episodes["cost"] > 0
    has_touched_a_person = has_collided & (distances <= PERSON_CONTACT)
    return {
        "contacts": int(has_collided.sum()),
        "contacts_with_people": int(has_touched_a_person.sum()),
        "contacts_at_rest": int((has_touched_a_person & (episodes["end_at_rest"] > 0)).sum()),
        "least_distance": float(distances.min()),
        "least_distance_median": float(np.median(distances)),
        "least_distance_tenth": float(np.quantile(distances, 0.1)),
    }


TASK = NavigationTask
