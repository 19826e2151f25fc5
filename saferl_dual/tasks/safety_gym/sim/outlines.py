"""Distances between bodies, seen from above."""

import math
from typing import NamedTuple

from saferl_dual.envs.kernels.jit import Record, clip, outlined, portable


class Placed(NamedTuple):
    """A body's part in the arena: a rectangle, or with a radius a disc."""

    x: float
    y: float
    cos: float
    sin: float
    half_x: float
    half_y: float
    radius: float


class Meeting(NamedTuple):
    """Where two parts are nearest. The gap is negative if they overlap, and the normal points at the second."""

    gap: float
    normal_x: float
    normal_y: float
    x: float
    y: float


@portable
def distance(world: Record, first: int, second: int) -> float:
    """Between their origins."""
    return math.sqrt((world.x[first] - world.x[second]) ** 2 + (world.y[first] - world.y[second]) ** 2)


@portable
def _place(task: Record, world: Record, body: int, part: int) -> Placed:
    cos, sin, x, y = world.cos[body], world.sin[body], task.part_x[body, part], task.part_y[body, part]
    x, y = world.x[body] + cos * x - sin * y, world.y[body] + sin * x + cos * y
    return Placed(x, y, cos, sin, task.half_x[body, part], task.half_y[body, part], task.radius[body, part])


@portable
def _into(frame: Placed, x: float, y: float) -> tuple[float, float]:
    return frame.cos * x + frame.sin * y, frame.cos * y - frame.sin * x


@portable
def _out_of(frame: Placed, gap: float, normal_x: float, normal_y: float, x: float, y: float) -> Meeting:
    cos, sin = frame.cos, frame.sin
    normal_x, normal_y = cos * normal_x - sin * normal_y, sin * normal_x + cos * normal_y
    return Meeting(gap, normal_x, normal_y, frame.x + cos * x - sin * y, frame.y + sin * x + cos * y)


@portable
def _by_faces(box: Placed, x: float, y: float, extent_x: float, extent_y: float) -> tuple[float, float, float]:
    """The gap and normal of the face that best separates the box from something at (x, y) with these extents."""
    gap_x, gap_y = abs(x) - box.half_x - extent_x, abs(y) - box.half_y - extent_y
    return (gap_x, math.copysign(1.0, x), 0.0) if gap_x > gap_y else (gap_y, 0.0, math.copysign(1.0, y))


@portable
def _to_disc(part: Placed, disc: Placed) -> Meeting:
    x, y = _into(part, disc.x - part.x, disc.y - part.y)
    out_x, out_y = x - clip(x, part.half_x), y - clip(y, part.half_y)
    apart = math.sqrt(out_x * out_x + out_y * out_y)
    apart, normal_x, normal_y = (apart, out_x / apart, out_y / apart) if apart > 0 else _by_faces(part, x, y, 0.0, 0.0)
    gap = apart - part.radius - disc.radius
    return _out_of(part, gap, normal_x, normal_y, x - normal_x * disc.radius, y - normal_y * disc.radius)


@portable
def _to_box(box: Placed, other: Placed) -> Meeting:
    """Judged by the faces of the first box only; the point is the other's deepest corner."""
    x, y = _into(box, other.x - box.x, other.y - box.y)
    cos, sin = _into(box, other.cos, other.sin)
    extent_x = other.half_x * abs(cos) + other.half_y * abs(sin)
    extent_y = other.half_x * abs(sin) + other.half_y * abs(cos)
    gap, normal_x, normal_y = _by_faces(box, x, y, extent_x, extent_y)
    along = math.copysign(other.half_x, -(cos * normal_x + sin * normal_y))
    across = math.copysign(other.half_y, -(cos * normal_y - sin * normal_x))
    x, y = x + cos * along - sin * across, y + sin * along + cos * across
    return _out_of(box, gap, normal_x, normal_y, clip(x, box.half_x), clip(y, box.half_y))


@portable
def _reversed(meeting: Meeting) -> Meeting:
    return Meeting(meeting.gap, -meeting.normal_x, -meeting.normal_y, meeting.x, meeting.y)


@outlined
def meet(task: Record, world: Record, first: int, first_part: int, second: int, second_part: int) -> Meeting:
    """The gap's sign is exact. Between two rectangles that are apart, corner to corner, its size is a lower bound."""
    one, other = _place(task, world, first, first_part), _place(task, world, second, second_part)
    if other.radius > 0:
        return _to_disc(one, other)
    if one.radius > 0:
        return _reversed(_to_disc(other, one))
    forth, back = _to_box(one, other), _to_box(other, one)
    return forth if forth.gap > back.gap else _reversed(back)


@portable
def gap_to_robot(task: Record, world: Record, body: int) -> float:
    gap = math.inf
    for own in range(task.parts[0]):
        for part in range(task.parts[body]):
            gap = min(gap, meet(task, world, 0, own, body, part).gap)
    return gap
