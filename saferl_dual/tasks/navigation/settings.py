"""The tables [robot], [lidar] and [world] of a config. Units are metres, seconds and radians."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.fields import INTERVAL, Flag, Number, Table, Whole, between
from saferl_dual.tasks.navigation.sim.records import MAX_CORNERS, MAX_DELAY, MAX_DISCS

NAVIGATION = "navigation"
DEFAULT_ARRIVAL = 0.9
# The cost of a drive that does not end at its goal.
NO_ARRIVAL = "no_arrival"
MAX_BEAMS = 2048
_DEFAULT_RADIUS, _FARTHEST = 0.2, 10**7
_MOST_DECISIONS = 20_000


def _check_size(name: str, values: tuple[float, ...], form: str, optional: bool = False) -> None:
    if len(values) != form.count(",") + 1 and (values or not optional):
        raise InputError(f"{name} must be [{form}], not {list(values)}.")


def _check_range(name: str, values: tuple[float, ...]) -> None:
    if len(values) != 2 or values[0] > values[1]:
        raise InputError(f"{name} must be [least, most], not {list(values)}.")


@dataclass(frozen=True)
class Robot(Table):
    """It turns about the origin of its footprint. `delay` and each wheel's `slip` are drawn for each episode."""

    radius: Annotated[Number, between(0.02, 5)] | None = None
    footprint: tuple[tuple[Annotated[Number, between(-5, 5)], ...], ...] = ()
    max_speed: Annotated[Number, between(0.01, 10)] = 1.0
    max_reverse: Annotated[Number, between(0, 10)] = 0.2
    max_turn: Annotated[Number, between(0.01, 20)] = 2.0
    max_accel: Annotated[Number, between(0.01, 1000)] = 3.0
    max_turn_accel: Annotated[Number, between(0.01, 1000)] = 8.0
    period: Annotated[Number, between(0.005, 1)] = 0.1
    delay: Annotated[tuple[Annotated[Number, between(0, 16)], ...], INTERVAL] = (0.0, 0.0)
    slip: Annotated[tuple[Annotated[Number, between(0, 0.9)], ...], INTERVAL] = (0.0, 0.0)

    def __post_init__(self) -> None:
        _check_range("robot.delay", self.delay)
        _check_range("robot.slip", self.slip)
        if self.delay[1] > MAX_DELAY * self.period:
            raise InputError(f"robot.delay must be at most {MAX_DELAY} periods, {MAX_DELAY * self.period:g} s.")
        if not self.footprint:
            object.__setattr__(self, "radius", self.radius or _DEFAULT_RADIUS)
            return
        if self.radius is not None:
            raise InputError("Give robot.radius or robot.footprint, and not both.")
        if not 3 <= len(self.footprint) <= MAX_CORNERS or any(len(corner) != 2 for corner in self.footprint):
            raise InputError(f"robot.footprint must be 3 to {MAX_CORNERS} corners, as [[x, y], ...].")
        corners = self.corners @ [1, 1j]
        if abs(corners).min() == 0 or abs(np.angle(np.roll(corners, 1) / corners).sum()) < math.pi or self.reach < 0.02:
            raise InputError("robot.footprint must go once around [0, 0], the point about which the robot turns.")

    @property
    def corners(self) -> np.ndarray:
        """[C, 2], of a polygon that is grown by `rounding`."""
        return np.array(self.footprint or [(0, 0)], float)

    @property
    def rounding(self) -> float:
        return self.radius or 0.0

    @property
    def reach(self) -> float:
        """The radius of the circle in which it can turn."""
        return float(np.hypot(*self.corners.T).max()) + self.rounding


@dataclass(frozen=True)
class Lidar(Table):
    """`mount` is its x, y and yaw on the robot. `dropout` is the chance that a beam gives no return."""

    beams: Annotated[Whole, between(2, MAX_BEAMS)] = 181
    angle_min: Annotated[Number, between(-6.2832, 6.2832)] = -2.35619
    angle_max: Annotated[Number, between(-6.2832, 6.2832)] = 2.35619
    range_min: Annotated[Number, between(0, 10)] = 0.0
    range_max: Annotated[Number, between(0.1, 200)] = 5.0
    noise: Annotated[Number, between(0, 1)] = 0.01
    dropout: Annotated[Number, between(0, 0.99)] = 0.0
    mount: tuple[Annotated[Number, between(-6.2832, 6.2832)], ...] = (0.0, 0.0, 0.0)
    sees_keepout: Flag = False

    def __post_init__(self) -> None:
        _check_size("lidar.mount", self.mount, "x, y, yaw")
        if not 0 < self.angle_max - self.angle_min <= 6.2832:
            raise InputError("lidar.angle_max must be above lidar.angle_min, by 2π at most. Both are in radians.")
        if self.range_min >= self.range_max:
            raise InputError("lidar.range_min must be under lidar.range_max.")

    @property
    def angles(self) -> np.ndarray:
        """Of every beam, from the robot's heading."""
        return np.linspace(self.angle_min, self.angle_max, self.beams) + self.mount[2]

    def thinned(self, count: int) -> "Beams":
        used = np.linspace(0, self.beams - 1, min(count, self.beams)).round()
        return Beams(self.beams, tuple(used.astype(int).tolist()))


class Beams(NamedTuple):
    """The beams of a scan that a policy reads, as a `View`. The simulator need cast no others for it."""

    total: int
    used: tuple[int, ...]

    @property
    def inputs(self) -> dict[str, int]:
        return {"scan": self.total, "goal": 2, "velocity": 2}

    @property
    def output(self) -> str:
        return "cmd_vel"

    def select(self, observation: Any) -> Any:
        scan = observation["scan"]
        if scan.shape[-1] != self.total:
            return observation
        return {**observation, "scan": scan[..., list(self.used)]}

    def narrowest(self) -> "Beams":
        return Beams(self.total, (0,))


@dataclass(frozen=True)
class World(Table):
    """With no `maps`, rooms are generated. `keepout` has a mask for each map. A route keeps `margin` on both sides."""

    maps: tuple[str, ...] = ()
    keepout: tuple[str, ...] = ()
    goal_distance: Annotated[tuple[Annotated[Number, between(0, 1000)], ...], INTERVAL] = (2.0, 8.0)
    start: tuple[Annotated[Number, between(-_FARTHEST, _FARTHEST)], ...] = ()
    goal: tuple[Annotated[Number, between(-_FARTHEST, _FARTHEST)], ...] = ()
    goal_tolerance: Annotated[Number, between(0.01, 100)] = 0.3
    time_limit: Annotated[Number, between(0.1, 10_000)] = 30.0
    margin: Annotated[Number, between(0.005, 2)] = 0.05
    clutter: Annotated[Whole, between(0, MAX_DISCS)] = 0
    clutter_radius: Annotated[tuple[Annotated[Number, between(0.01, 5)], ...], INTERVAL] = (0.1, 0.3)
    people: Annotated[Whole, between(0, MAX_DISCS)] = 0
    people_speed: Annotated[tuple[Annotated[Number, between(0.01, 5)], ...], INTERVAL] = (0.5, 1.3)

    def __post_init__(self) -> None:
        for name in ("goal_distance", "clutter_radius", "people_speed"):
            _check_range(f"world.{name}", getattr(self, name))
        _check_size("world.start", self.start, "x, y, yaw", optional=True)
        _check_size("world.goal", self.goal, "x, y", optional=True)
        if self.clutter + self.people > MAX_DISCS:
            raise InputError(f"world.clutter and world.people must be at most {MAX_DISCS} together.")
        if self.start and self.goal and math.dist(self.start[:2], self.goal) <= self.goal_tolerance:
            raise InputError("world.start is within world.goal_tolerance of world.goal. Move one of them.")

    def decisions(self, robot: Robot) -> int:
        """In an episode that runs out of time."""
        if (count := math.ceil(round(self.time_limit / robot.period, 6))) > _MOST_DECISIONS:
            raise InputError(f"world.time_limit must be at most {_MOST_DECISIONS:,} periods. Lower it.")
        return count
