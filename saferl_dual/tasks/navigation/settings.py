"""The tables [robot], [lidar] and [world] of a config. Units are metres, seconds and radians."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.fields import interval, within
from saferl_dual.tasks.navigation.sim.records import MAX_CORNERS, MAX_DELAY, MAX_DISCS

NAVIGATION = "navigation"
USUAL_ARRIVAL = 0.9
MAX_BEAMS = 2048
_USUAL_RADIUS, _FARTHEST = 0.2, 10**7
_MOST_DECISIONS = 20_000


def _check_size(name: str, values: tuple[float, ...], form: str, optional: bool = False) -> None:
    if len(values) != form.count(",") + 1 and (values or not optional):
        raise InputError(f"{name} must be [{form}], not {list(values)}.")


def _check_range(name: str, values: tuple[float, ...]) -> None:
    if len(values) != 2 or values[0] > values[1]:
        raise InputError(f"{name} must be [least, most], not {list(values)}.")


@dataclass(frozen=True)
class Robot:
    """It turns about the origin of its footprint. `delay` and each wheel's `slip` are drawn for each episode."""

    radius: float | None = within(None, 0.02, 5)
    footprint: tuple[tuple[float, ...], ...] = within((), -5, 5)
    max_speed: float = within(1.0, 0.01, 10)
    max_reverse: float = within(0.2, 0, 10)
    max_turn: float = within(2.0, 0.01, 20)
    max_accel: float = within(3.0, 0.01, 1000)
    max_turn_accel: float = within(8.0, 0.01, 1000)
    period: float = within(0.1, 0.005, 1)
    delay: tuple[float, ...] = interval((0.0, 0.0), 0, 16)
    slip: tuple[float, ...] = interval((0.0, 0.0), 0, 0.9)

    def __post_init__(self) -> None:
        _check_range("robot.delay", self.delay)
        _check_range("robot.slip", self.slip)
        if self.delay[1] > MAX_DELAY * self.period:
            raise InputError(f"robot.delay must be at most {MAX_DELAY} periods, {MAX_DELAY * self.period:g} s.")
        if not self.footprint:
            object.__setattr__(self, "radius", self.radius or _USUAL_RADIUS)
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
class Lidar:
    """`mount` is its x, y and yaw on the robot. `dropout` is the chance that a beam gives no return."""

    beams: int = within(181, 2, MAX_BEAMS)
    angle_min: float = within(-2.35619, -6.2832, 6.2832)
    angle_max: float = within(2.35619, -6.2832, 6.2832)
    range_min: float = within(0.0, 0, 10)
    range_max: float = within(5.0, 0.1, 200)
    noise: float = within(0.01, 0, 1)
    dropout: float = within(0.0, 0, 0.99)
    mount: tuple[float, ...] = within((0.0, 0.0, 0.0), -6.2832, 6.2832)
    sees_keepout: bool = False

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
    """Those of a scan that a policy reads. The simulator need cast no others for it."""

    total: int
    used: tuple[int, ...]

    def thin(self, observation: Any) -> Any:
        """For arrays or tensors. A scan that is thin already stays as it is."""
        scan = observation["scan"]
        return {**observation, "scan": scan[..., list(self.used)]} if scan.shape[-1] == self.total else observation


@dataclass(frozen=True)
class World:
    """With no `maps`, rooms are generated. `keepout` has a mask for each map. A route keeps `margin` on both sides."""

    maps: tuple[str, ...] = ()
    keepout: tuple[str, ...] = ()
    goal_distance: tuple[float, ...] = interval((2.0, 8.0), 0, 1000)
    start: tuple[float, ...] = within((), -_FARTHEST, _FARTHEST)
    goal: tuple[float, ...] = within((), -_FARTHEST, _FARTHEST)
    goal_tolerance: float = within(0.3, 0.01, 100)
    time_limit: float = within(30.0, 0.1, 10_000)
    margin: float = within(0.05, 0.005, 2)
    clutter: int = within(0, 0, MAX_DISCS)
    clutter_radius: tuple[float, ...] = interval((0.1, 0.3), 0.01, 5)
    people: int = within(0, 0, MAX_DISCS)
    people_speed: tuple[float, ...] = interval((0.5, 1.3), 0.01, 5)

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
