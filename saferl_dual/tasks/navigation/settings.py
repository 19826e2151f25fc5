"""The tables [robot], [lidar] and [world] of a config. Units are metres, seconds and radians."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.fields import INTERVAL, Flag, Number, Table, Whole, between, one_of
from saferl_dual.tasks.navigation.sim.records import MAX_CORNERS, MAX_DELAY, MAX_DISCS

NAVIGATION = "navigation"
DEFAULT_ARRIVAL = 0.9
# The cost of an episode that does not end at its goal.
NO_ARRIVAL = "no_arrival"
MAX_BEAMS = 2048
DIFFERENTIAL = "differential"
OMNI = "omni"
ACKERMANN = "ackermann"
PERSON_RADIUS = 0.25
# The cost of a step that comes nearer to a person than `world.personal_space`.
TOO_CLOSE = "too_close"
_DEFAULT_REVERSE = 0.2
_DEFAULT_RADIUS = 0.2
# The largest coordinate on a map.
_FARTHEST = 10**7
_MOST_DECISIONS = 20_000
# By default, on a map that has such routes.
LONGEST_ROUTE = 30.0
# The defaults without a plan.
_NEAR_GOAL_DISTANCE = (2.0, 8.0)
_NEAR_GOAL_SECONDS = 30.0


def _check_size(name: str, values: tuple[float, ...], entries: tuple[str, ...]) -> None:
    if len(values) != len(entries):
        raise InputError(f"{name} must be [{', '.join(entries)}], not {list(values)}.")


def _check_range(name: str, values: tuple[float, ...]) -> None:
    if len(values) != 2 or values[0] > values[1]:
        raise InputError(f"{name} must be [least, most], not {list(values)}.")


def _encloses_origin(polygon: np.ndarray) -> bool:
    corners = polygon @ [1, 1j]
    if abs(corners).min() == 0:
        return False
    winding_angle = np.angle(np.roll(corners, 1) / corners).sum()
    return abs(winding_angle) >= math.pi


@dataclass(frozen=True)
class Robot(Table):
    """The base. The origin of its footprint is the point about which it turns, or the middle of a car's rear axle.

    `delay` and each wheel's `slip` are ranges, from which each episode draws a value. `pose_error` has the standard
    deviations of the position and of the yaw that the robot estimates.
    """

    radius: Annotated[Number, between(0.02, 5)] | None = None
    footprint: tuple[tuple[Annotated[Number, between(-5, 5)], ...], ...] = ()
    max_speed: Annotated[Number, between(0.01, 10)] = 1.0
    max_reverse: Annotated[Number, between(0, 10)] | None = None
    max_turn: Annotated[Number, between(0.01, 20)] = 2.0
    max_accel: Annotated[Number, between(0.01, 1000)] = 3.0
    max_turn_accel: Annotated[Number, between(0.01, 1000)] = 8.0
    period: Annotated[Number, between(0.005, 1)] = 0.1
    delay: Annotated[tuple[Annotated[Number, between(0, 16)], ...], INTERVAL] = (0.05, 0.2)
    slip: Annotated[tuple[Annotated[Number, between(0, 0.9)], ...], INTERVAL] = (0.0, 0.05)
    pose_error: tuple[Annotated[Number, between(0, 2)], ...] = (0.05, 0.02)
    drive: Annotated[str, one_of((DIFFERENTIAL, OMNI, ACKERMANN))] = DIFFERENTIAL
    max_sideways: Annotated[Number, between(0.01, 10)] | None = None
    min_turn_radius: Annotated[Number, between(0.05, 100)] | None = None

    def __post_init__(self) -> None:
        self._complete_drive()
        _check_range("robot.delay", self.delay)
        _check_range("robot.slip", self.slip)
        _check_size("robot.pose_error", self.pose_error, ("metres", "radians"))
        if self.delay[1] > MAX_DELAY * self.period:
            raise InputError(f"robot.delay must be at most {MAX_DELAY} periods, {MAX_DELAY * self.period:g} s.")
        if not self.footprint:
            if self.radius is None:
                object.__setattr__(self, "radius", _DEFAULT_RADIUS)
            return
        if self.radius is not None:
            raise InputError("Give robot.radius or robot.footprint, and not both.")
        if not 3 <= len(self.footprint) <= MAX_CORNERS or any(len(corner) != 2 for corner in self.footprint):
            raise InputError(f"robot.footprint must be 3 to {MAX_CORNERS} corners, as [[x, y], ...].")
        if not _encloses_origin(self.corners) or self.reach < 0.02:
            raise InputError("robot.footprint must go once around [0, 0], the point about which the robot turns.")

    def _complete_drive(self) -> None:
        """By default an omnidirectional base is as fast in every direction."""
        if self.max_sideways and self.drive != OMNI:
            raise InputError(f'robot.max_sideways is for robot.drive = "{OMNI}". Set that, or leave it out.')
        if self.min_turn_radius and self.drive != ACKERMANN:
            raise InputError(f'robot.min_turn_radius is for robot.drive = "{ACKERMANN}". Set that, or leave it out.')
        if self.drive == ACKERMANN and not self.min_turn_radius:
            raise InputError(
                "An Ackermann base needs robot.min_turn_radius: its wheelbase over the tangent of its largest "
                "steering angle."
            )
        if self.drive == OMNI and self.max_sideways is None:
            object.__setattr__(self, "max_sideways", self.max_speed)
        if self.max_reverse is None:
            object.__setattr__(self, "max_reverse", self.max_speed if self.drive == OMNI else _DEFAULT_REVERSE)

    @property
    def corners(self) -> np.ndarray:
        """The corners of the footprint, [C, 2]. A round robot is one corner at the origin, grown by `rounding`."""
        if not self.footprint:
            return np.zeros((1, 2))
        return np.array(self.footprint, float)

    @property
    def rounding(self) -> float:
        """The radius by which the polygon of `corners` is grown."""
        return self.radius or 0.0

    @property
    def reach(self) -> float:
        """The radius of the circle in which it can turn."""
        return float(np.hypot(*self.corners.T).max()) + self.rounding


def seconds_for(length: float, robot: Robot, has_crowd: bool) -> float:
    """Return the default time limit for a plan: that for twice its length and one whole turn, and ten seconds more.

    A crowd makes the robot wait and go around, so there it is three times the length.
    """
    times = 3 if has_crowd else 2
    return times * length / robot.max_speed + math.tau / robot.max_turn + 10


@dataclass(frozen=True)
class Lidar(Table):
    """A planar lidar. `mount` is its x, y and yaw on the robot, and `dropout` the chance that a beam has no return.

    It takes `rate` scans a second, or with 0 a fresh one for each decision.
    """

    beams: Annotated[Whole, between(2, MAX_BEAMS)] = 181
    angle_min: Annotated[Number, between(-6.2832, 6.2832)] = -2.35619
    angle_max: Annotated[Number, between(-6.2832, 6.2832)] = 2.35619
    range_min: Annotated[Number, between(0, 10)] = 0.0
    range_max: Annotated[Number, between(0.1, 200)] = 5.0
    noise: Annotated[Number, between(0, 1)] = 0.01
    dropout: Annotated[Number, between(0, 0.99)] = 0.0
    mount: tuple[Annotated[Number, between(-6.2832, 6.2832)], ...] = (0.0, 0.0, 0.0)
    sees_keepout: Flag = False
    rate: Annotated[Number, between(0, 1000)] = 7.5

    def __post_init__(self) -> None:
        _check_size("lidar.mount", self.mount, ("x", "y", "yaw"))
        if not 0 < self.angle_max - self.angle_min <= 6.2832:
            raise InputError("lidar.angle_max must be above lidar.angle_min, by 2π at most. Both are in radians.")
        if self.range_min >= self.range_max:
            raise InputError("lidar.range_min must be under lidar.range_max.")

    @property
    def angles(self) -> np.ndarray:
        """The angle of every beam from the robot's heading."""
        return np.linspace(self.angle_min, self.angle_max, self.beams) + self.mount[2]

    def body_lengths(self, robot: Robot) -> np.ndarray:
        """Return how far the robot's footprint reaches from the lidar, in each beam's direction."""
        corners = robot.corners - self.mount[:2]
        return (corners @ [np.cos(self.angles), np.sin(self.angles)]).max(0) + robot.rounding

    def sector_beams(self, sectors: int) -> np.ndarray:
        """Return the beams of each sector, [most beams, sectors]. A sector with fewer repeats its last one."""
        edges = np.linspace(0, self.beams, sectors + 1).round().astype(int)
        return np.minimum(edges[:-1] + np.arange(np.diff(edges).max())[:, None], edges[1:] - 1)

    def thinned(self, count: int) -> tuple[int, ...]:
        """Return the numbers of at most `count` evenly spaced beams, with the first and the last."""
        used = np.linspace(0, self.beams - 1, min(count, self.beams)).round()
        return tuple(used.astype(int).tolist())


@dataclass(frozen=True)
class World(Table):
    """The maps, the routes on them, and what is in the way.

    With no `maps`, rooms are generated. `keepout` has a mask for each map. A route keeps `margin` on both sides.
    With a `plan`, the default `goal_distance` follows from each map, and the default `time_limit` from each route.
    """

    maps: tuple[str, ...] = ()
    keepout: tuple[str, ...] = ()
    goal_distance: Annotated[tuple[Annotated[Number, between(0, 1000)], ...], INTERVAL] = ()
    start: tuple[Annotated[Number, between(-_FARTHEST, _FARTHEST)], ...] = ()
    goal: tuple[Annotated[Number, between(-_FARTHEST, _FARTHEST)], ...] = ()
    goal_tolerance: Annotated[Number, between(0.01, 100)] = 0.3
    time_limit: Annotated[Number, between(0.1, 10_000)] | None = None
    margin: Annotated[Number, between(0.005, 2)] = 0.05
    clutter: Annotated[Whole, between(0, MAX_DISCS)] = 4
    clutter_radius: Annotated[tuple[Annotated[Number, between(0.01, 5)], ...], INTERVAL] = (0.015, 0.35)
    people: Annotated[Whole, between(0, MAX_DISCS)] = 0
    people_speed: Annotated[tuple[Annotated[Number, between(0.01, 5)], ...], INTERVAL] = (0.5, 1.3)
    plan: Flag = True
    plan_spacing: Annotated[Number, between(0.01, 10)] = 0.2
    heading_share: Annotated[Number, between(0, 1)] = 0.5
    heading_tolerance: Annotated[Number, between(0.01, 3.1416)] = 0.25
    tidy: Flag = True
    people_yield: Flag = True
    personal_space: Annotated[Number, between(0, 5)] = 0.0

    def __post_init__(self) -> None:
        if not self.plan:
            object.__setattr__(self, "goal_distance", self.goal_distance or _NEAR_GOAL_DISTANCE)
            object.__setattr__(self, "time_limit", self.time_limit or _NEAR_GOAL_SECONDS)
        if self.goal_distance:
            _check_range("world.goal_distance", self.goal_distance)
        for name in ("clutter_radius", "people_speed"):
            _check_range(f"world.{name}", getattr(self, name))
        if self.start:
            _check_size("world.start", self.start, ("x", "y", "yaw"))
        if len(self.goal) not in (0, 2, 3):
            raise InputError(f"world.goal must be [x, y] or [x, y, yaw], not {list(self.goal)}.")
        if len(self.goal) == 3 and not self.plan:
            raise InputError("A heading in world.goal takes world.plan = true. Set that, or give only [x, y].")
        if self.clutter + self.people > MAX_DISCS:
            raise InputError(f"world.clutter and world.people must be at most {MAX_DISCS} together.")
        if self.personal_space and not self.people:
            raise InputError(
                "world.personal_space is the distance to keep from people. Give world.people, or leave it out."
            )
        if self.start and self.goal and math.dist(self.start[:2], self.goal[:2]) <= self.goal_tolerance:
            raise InputError("world.start is within world.goal_tolerance of world.goal. Move one of them.")

    @property
    def has_crowd(self) -> bool:
        """Whether there are people who ignore the robot."""
        return self.people > 0 and not self.people_yield

    def decisions(self, robot: Robot) -> int:
        """Return the most steps that an episode can have."""
        if self.time_limit is not None:
            seconds = self.time_limit
        elif self.start and self.goal:
            # The length of the plan is not known until the map is read.
            return _MOST_DECISIONS
        else:
            seconds = seconds_for(max(self.goal_distance, default=LONGEST_ROUTE), robot, self.has_crowd)
        count = math.ceil(round(seconds / robot.period, 6))
        if count > _MOST_DECISIONS:
            raise InputError(
                f"world.time_limit must be at most {_MOST_DECISIONS:,} periods, and a drive may take {seconds:.0f} s. "
                "Lower it or world.goal_distance, or raise robot.period."
            )
        return count
