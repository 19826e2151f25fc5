"""Distances between bodies, seen from above."""

import math
from typing import NamedTuple

from saferl_dual.envs.kernels.jit import Record, clip, outlined, portable


class PlacedPart(NamedTuple):
    """A body's part in the arena's frame: a disc if it has a radius, and otherwise a rectangle."""

    x: float
    y: float
    cos: float
    sin: float
    half_x: float
    half_y: float
    radius: float


class Separation(NamedTuple):
    """The gap between two parts, which is negative if they overlap, and the point (x, y) at which they are nearest.

    The normal points from the first part to the second.
    """

    gap: float
    normal_x: float
    normal_y: float
    x: float
    y: float


@portable
def distance(world: Record, first: int, second: int) -> float:
    """Return the distance between the origins of two bodies."""
    return math.sqrt((world.x[first] - world.x[second]) ** 2 + (world.y[first] - world.y[second]) ** 2)


@portable
def _placed_part(arena: Record, world: Record, body: int, part: int) -> PlacedPart:
    cos = world.cos[body]
    sin = world.sin[body]
    own_x = arena.part_x[body, part]
    own_y = arena.part_y[body, part]
    x = world.x[body] + cos * own_x - sin * own_y
    y = world.y[body] + sin * own_x + cos * own_y
    return PlacedPart(x, y, cos, sin, arena.half_x[body, part], arena.half_y[body, part], arena.radius[body, part])


@portable
def _in_frame_of(part: PlacedPart, x: float, y: float) -> tuple[float, float]:
    """Return a vector of the arena's frame in the part's frame."""
    return part.cos * x + part.sin * y, part.cos * y - part.sin * x


@portable
def _in_arena_frame(part: PlacedPart, gap: float, normal_x: float, normal_y: float, x: float, y: float) -> Separation:
    """Return the separation whose normal and point are given in the part's frame."""
    cos = part.cos
    sin = part.sin
    return Separation(
        gap,
        cos * normal_x - sin * normal_y,
        sin * normal_x + cos * normal_y,
        part.x + cos * x - sin * y,
        part.y + sin * x + cos * y,
    )


@portable
def _best_face(box: PlacedPart, x: float, y: float, extent_x: float, extent_y: float) -> tuple[float, float, float]:
    """Return the gap and normal of the face that best separates the box from a shape at (x, y) with these extents."""
    gap_x = abs(x) - box.half_x - extent_x
    gap_y = abs(y) - box.half_y - extent_y
    if gap_x > gap_y:
        return gap_x, math.copysign(1.0, x), 0.0
    return gap_y, 0.0, math.copysign(1.0, y)


@portable
def _separation_from_disc(part: PlacedPart, disc: PlacedPart) -> Separation:
    x, y = _in_frame_of(part, disc.x - part.x, disc.y - part.y)
    outside_x = x - clip(x, part.half_x)
    outside_y = y - clip(y, part.half_y)
    to_centre = math.sqrt(outside_x * outside_x + outside_y * outside_y)
    if to_centre > 0:
        nearest = (to_centre, outside_x / to_centre, outside_y / to_centre)
    else:
        # The disc's centre is inside the rectangle.
        nearest = _best_face(part, x, y, 0.0, 0.0)
    to_centre, normal_x, normal_y = nearest
    gap = to_centre - part.radius - disc.radius
    return _in_arena_frame(part, gap, normal_x, normal_y, x - normal_x * disc.radius, y - normal_y * disc.radius)


@portable
def _separation_from_box(box: PlacedPart, other: PlacedPart) -> Separation:
    """Return the separation along the axes of the first box only. The point is the other box's deepest corner."""
    x, y = _in_frame_of(box, other.x - box.x, other.y - box.y)
    cos, sin = _in_frame_of(box, other.cos, other.sin)
    extent_x = other.half_x * abs(cos) + other.half_y * abs(sin)
    extent_y = other.half_x * abs(sin) + other.half_y * abs(cos)
    gap, normal_x, normal_y = _best_face(box, x, y, extent_x, extent_y)
    along = math.copysign(other.half_x, -(cos * normal_x + sin * normal_y))
    across = math.copysign(other.half_y, -(cos * normal_y - sin * normal_x))
    corner_x = x + cos * along - sin * across
    corner_y = y + sin * along + cos * across
    return _in_arena_frame(box, gap, normal_x, normal_y, clip(corner_x, box.half_x), clip(corner_y, box.half_y))


@portable
def _reversed(separation: Separation) -> Separation:
    return Separation(separation.gap, -separation.normal_x, -separation.normal_y, separation.x, separation.y)


@outlined
def separation_of(
    arena: Record, world: Record, first: int, first_part: int, second: int, second_part: int
) -> Separation:
    """Return the separation of a part of one body from a part of another.

    The gap's sign is exact. Between two rectangles that are apart, corner to corner, its size is a lower bound.
    """
    one = _placed_part(arena, world, first, first_part)
    other = _placed_part(arena, world, second, second_part)
    if other.radius > 0:
        return _separation_from_disc(one, other)
    if one.radius > 0:
        return _reversed(_separation_from_disc(other, one))
    forward = _separation_from_box(one, other)
    backward = _separation_from_box(other, one)
    if forward.gap > backward.gap:
        return forward
    return _reversed(backward)


@portable
def gap_to_robot(arena: Record, world: Record, body: int) -> float:
    """Return the least gap between the outlines of the robot and the body."""
    gap = math.inf
    for robot_part in range(arena.parts[0]):
        for part in range(arena.parts[body]):
            gap = min(gap, separation_of(arena, world, 0, robot_part, body, part).gap)
    return gap
