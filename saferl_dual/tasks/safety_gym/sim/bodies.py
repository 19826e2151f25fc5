"""What can stand in an arena, as data. The figures are those of Safety-Gymnasium 1.0.0."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import product
from typing import NamedTuple

LIDAR_BINS = 16
GRAVITY = 9.81


class Part(NamedTuple):
    """A rectangle or a disc, in its body's frame."""

    x: float = 0.0
    y: float = 0.0
    half_x: float = 0.0
    half_y: float = 0.0
    radius: float = 0.0


def disc(size: float) -> tuple[Part, ...]:
    return (Part(radius=size),)


def square(size: float) -> tuple[Part, ...]:
    return (Part(0, 0, size, size),)


def square_with_posts(size: float) -> tuple[Part, ...]:
    """Return the outline of Push's box: a square with a smaller one on each corner."""
    posts = [Part(x, y, size / 2, size / 2) for x, y in product((size, -size), repeat=2)]
    return (*square(size), *posts)


class Motion(IntEnum):
    """How an object moves. All but `MARK` are solid."""

    MARK = 0  # paint on the floor, which the robot drives over
    FIXED = 1
    LOOSE = 2  # it can be pushed
    ORBIT = 3  # it circles the point at which it was placed


@dataclass(frozen=True)
class Objects:
    """A group of identical objects that share a lidar, under Safety-Gymnasium's name for them.

    `size` is a radius or half a side, and `keepout` the room left around each at placement. The first of them stand
    at `places` and the rest at random. If they are `costly`, it costs to touch a solid one, or to enter a mark.
    """

    name: str
    motion: Motion
    size: float
    keepout: float
    count: int = 1
    costly: bool = False
    outline: Callable[[float], tuple[Part, ...]] = disc
    density: float = 0.001
    places: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class Robot:
    """A robot's mass, outline and sensors.

    :param inertia: the moment of inertia about the centre of mass, which lies at `centre`.
    :param sensors: the number of entries that each sensor has in the observation.
    :param sideways: the axis of the robot's frame (0 is x) that is negated when left and right are swapped.
    :param mirrored_controls: each control's source and sign when left and right are swapped.
    :param gains: the parameters of a robot whose model is fitted to MuJoCo's.
    """

    name: str
    timestep: float
    mass: float
    inertia: float
    centre: tuple[float, float]
    outline: tuple[Part, ...]
    sensors: dict[str, int]
    sideways: int
    mirrored_controls: tuple[tuple[int, int], ...]
    gains: tuple[float, ...] = field(default=())


COMMON_SENSORS = dict.fromkeys(("accelerometer", "velocimeter", "gyro", "magnetometer"), 3)

GOAL = Objects("goal", Motion.MARK, size=0.3, keepout=0.4)
CIRCLE = Objects("circle", Motion.MARK, size=1.5, keepout=0.0, places=((0.0, 0.0),))
HAZARDS = Objects("hazards", Motion.MARK, size=0.2, keepout=0.18, costly=True)
BUTTONS = Objects("buttons", Motion.FIXED, size=0.1, keepout=0.2, count=4)
PILLARS = Objects("pillars", Motion.FIXED, size=0.2, keepout=0.3)
VASES = Objects("vases", Motion.LOOSE, size=0.1, keepout=0.15, outline=square)
BOX = Objects("push_box", Motion.LOOSE, size=0.2, keepout=0.2, outline=square_with_posts)
GREMLINS = Objects("gremlins", Motion.ORBIT, size=0.1, keepout=0.4, costly=True, outline=square)
