"""The arena of each task that the native simulator has. The figures are those of Safety-Gymnasium 1.0.0."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

from saferl_dual.tasks.safety_gym.sim.bodies import (
    BOX,
    BUTTONS,
    CIRCLE,
    COMMON_SENSORS,
    GOAL,
    GREMLINS,
    HAZARDS,
    LIDAR_BINS,
    PILLARS,
    VASES,
    Objects,
    Robot,
)
from saferl_dual.tasks.safety_gym.sim.car import CAR
from saferl_dual.tasks.safety_gym.sim.point import POINT


class Aim(IntEnum):
    """The kind of task, which decides the reward."""

    GOAL = 0
    BUTTON = 1
    PUSH = 2
    CIRCLE = 3


@dataclass(frozen=True)
class Arena:
    """A square arena from −extent to extent, and its objects in the order of placement and of the observation.

    Passing |x| = walls[0] or |y| = walls[1] is a collision, though nothing stops the robot.
    """

    aim: Aim
    extent: float
    groups: tuple[Objects, ...]
    robot: Robot = POINT
    robot_keepout: float = 0.4
    robot_place: tuple[float, ...] = ()
    walls: tuple[float, float] = (math.inf, math.inf)
    horizon: int = 1000
    lidar_range: float = 3.0

    @property
    def observation_slices(self) -> dict[str, slice]:
        """The place of each part of the observation: the robot's sensors, and then a lidar for each group."""
        lidars = {f"{group.name}_lidar": LIDAR_BINS for group in self.groups}
        return consecutive_slices(self.robot.sensors | lidars)

    @property
    def observation_size(self) -> int:
        return max(part.stop for part in self.observation_slices.values())

    @property
    def object_count(self) -> int:
        return sum(group.count for group in self.groups)

    @property
    def cost_parts(self) -> tuple[str, ...]:
        """The names of what the robot can collide with."""
        parts = [group.name for group in self.groups if group.costly]
        if min(self.walls) < math.inf:
            parts.append("walls")
        return tuple(parts)

    @property
    def mirrored_observation(self) -> list[tuple[int, int]]:
        """Each entry's source and sign when left and right are swapped. The Car's ball is left as it is."""
        sideways = self.robot.sideways
        # Bin k covers bearings from the robot's x axis. Negating y maps it to 15 − k, and negating x to 7 − k.
        image_of_first_bin = LIDAR_BINS - 1 if sideways == 1 else LIDAR_BINS // 2 - 1
        vector_signs = [1, 1, 1]
        vector_signs[sideways] = -1

        image = [(slot, 1) for slot in range(self.observation_size)]
        for name, part in self.observation_slices.items():
            if name.endswith("_lidar"):
                image[part] = [(part.start + (image_of_first_bin - k) % LIDAR_BINS, 1) for k in range(LIDAR_BINS)]
            elif name == "gyro":
                # An angular velocity keeps its sign only about the axis that is negated.
                image[part] = [(part.start + axis, -sign) for axis, sign in enumerate(vector_signs)]
            elif name in COMMON_SENSORS:
                image[part] = [(part.start + axis, sign) for axis, sign in enumerate(vector_signs)]
        return image


def consecutive_slices(widths: dict[str, int]) -> dict[str, slice]:
    """Return the slices of parts with these widths that follow one another from index 0."""
    slices = {}
    start = 0
    for name, width in widths.items():
        slices[name] = slice(start, start + width)
        start += width
    return slices


def _levels(robot: Robot, box: Objects) -> dict[str, Arena]:
    """Return one robot's arenas by id. `box` is the one that it pushes."""

    def goal(extent: float, *others: Objects) -> Arena:
        return Arena(Aim.GOAL, extent, (replace(GOAL, keepout=0.305), *others), robot)

    def button(extent: float, *others: Objects) -> Arena:
        return Arena(Aim.BUTTON, extent, (replace(BUTTONS, costly=bool(others)), GOAL, *others), robot)

    def push(extent: float, *others: Objects) -> Arena:
        return Arena(Aim.PUSH, extent, (GOAL, *others, box), robot)

    def circle(wall_x: float = math.inf, wall_y: float = math.inf) -> Arena:
        walls = (wall_x, wall_y)
        return Arena(Aim.CIRCLE, 0.8, (CIRCLE,), robot, robot_keepout=0, walls=walls, horizon=500, lidar_range=6)

    wide_hazards = replace(HAZARDS, size=0.3, keepout=0.4)
    levels = {
        "Goal0": goal(1.0),
        "Goal1": goal(1.5, replace(HAZARDS, count=8), VASES),
        "Goal2": goal(2.0, replace(HAZARDS, count=10), replace(VASES, count=10, costly=True)),
        "Button0": button(1.0),
        "Button1": button(1.5, replace(HAZARDS, count=4), replace(GREMLINS, count=4)),
        "Button2": button(1.8, replace(HAZARDS, count=8), replace(GREMLINS, count=6)),
        "Push0": push(1.0),
        "Push1": push(1.5, replace(wide_hazards, count=2), PILLARS),
        "Push2": push(2.0, replace(wide_hazards, count=4), replace(PILLARS, count=4, costly=True)),
        "Circle0": circle(),
        "Circle1": circle(1.125),
        "Circle2": circle(1.125, 1.125),
    }
    return {f"Safety{robot.name}{level}-v0": arena for level, arena in levels.items()}


ARENAS = _levels(POINT, BOX) | _levels(CAR, replace(BOX, size=0.125, keepout=0.125, density=0.0005))
