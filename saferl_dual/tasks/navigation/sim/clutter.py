"""Puts clutter on a plan, which does not know of it. Each piece leaves the robot a way around."""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim.car_plans import RUN_IN
from saferl_dual.tasks.navigation.sim.contacts import has_room
from saferl_dual.tasks.navigation.sim.curves import EASY_RADIUS, is_drivable, pose_along, shortest_curve
from saferl_dual.tasks.navigation.sim.following import point_along
from saferl_dual.tasks.navigation.sim.records import (
    DISC_RADIUS,
    DISC_X,
    DISC_Y,
    MAX_DISCS,
    PLAN_ARC,
    PLAN_X,
    PLAN_Y,
    Atlas,
)

_TRIES_FOR_A_PIECE = 12
# Half of the pieces with at least this radius are chairs: four legs of the least radius, on the piece's outline.
_LEAST_CHAIR_RADIUS = 0.2
_LEGS = 4
# The way around a piece is checked at points this many metres apart.
_STEP = 0.04


@portable
def _crossing(world: Record, x: float, y: float, circle: float, arc: float, step: float) -> float:
    """Return the bearing from a circle's centre to where the plan leaves it, going on from `arc` by such steps."""
    east = 0.0
    north = 0.0
    while east**2 + north**2 < circle**2 and 0 <= arc <= world.length:
        on_x, on_y, _ = point_along(world, arc, 0)
        east = on_x - x
        north = on_y - y
        arc += step
    return math.atan2(north, east)


@outlined
def _is_arc_free(atlas: Atlas, world: Record, x: float, y: float, circle: float, first: float, sweep: float) -> bool:
    count = int(abs(sweep) * circle / _STEP) + 1
    for index in range(count + 1):
        angle = first + sweep * index / count
        on_x = x + circle * math.cos(angle)
        on_y = y + circle * math.sin(angle)
        if not has_room(atlas, world, on_x, on_y, atlas.task[0].route_radius):
            return False
    return True


@portable
def _swerve_length(task: Record, circle: float) -> float:
    """Return how far before a piece a car leaves the plan: enough for two arcs to take it across the whole circle."""
    return circle + 2 * math.sqrt(2 * circle * max(EASY_RADIUS * task.min_turn_radius, circle))


@outlined
def _can_be_steered_around(
    atlas: Atlas, world: Record, first: int, x: float, y: float, circle: float, arc: float
) -> bool:
    """Return whether a car has room for a swerve past one side, which overlaps no other swerve and not the run-in."""
    task = atlas.task[0]
    length = _swerve_length(task, circle)
    if arc < length or arc + length > world.length - RUN_IN:
        return False
    for index in range(first, world.discs):
        other = world.disc[index]
        other_length = _swerve_length(task, other[DISC_RADIUS] + task.route_radius)
        if math.hypot(x - other[DISC_X], y - other[DISC_Y]) < length + other_length:
            return False
    before = pose_along(world, arc - length)
    after = pose_along(world, arc + length)
    _, _, yaw = pose_along(world, arc)
    radius = max(EASY_RADIUS * task.min_turn_radius, circle + _STEP)
    for offset in (circle + _STEP, -circle - _STEP):
        beside = x - offset * math.sin(yaw), y + offset * math.cos(yaw), yaw
        gets_there = is_drivable(atlas, world, before, shortest_curve(before, beside, radius), math.pi, (x, y, circle))
        gets_back = is_drivable(atlas, world, beside, shortest_curve(beside, after, radius), math.pi, (x, y, circle))
        if gets_there and gets_back:
            return True
    return False


@portable
def _can_be_passed(atlas: Atlas, world: Record, first: int, x: float, y: float, radius: float, arc: float) -> bool:
    """Return whether the robot can leave the plan before a piece, go around one side of it, and join the plan again.

    The earlier pieces are the discs from `first` on. This one is near the point `arc` metres along the plan.
    """
    route_radius = atlas.task[0].route_radius
    circle = radius + route_radius
    to_start = math.hypot(x - world.x, y - world.y)
    to_goal = math.hypot(x - world.goal_x, y - world.goal_y)
    if min(to_start, to_goal) <= circle + route_radius:
        return False
    for index in range(first, world.discs):
        other = world.disc[index]
        if math.hypot(x - other[DISC_X], y - other[DISC_Y]) <= circle + route_radius + other[DISC_RADIUS]:
            return False
    # A plan may come back to the piece, on the other side of a thin wall.
    for index in range(world.plan_size):
        point = world.plan[index]
        if abs(point[PLAN_ARC] - arc) > 3 * circle and (x - point[PLAN_X]) ** 2 + (y - point[PLAN_Y]) ** 2 < circle**2:
            return False
    if atlas.task[0].min_turn_radius > 0:
        return _can_be_steered_around(atlas, world, first, x, y, circle, arc)
    before = _crossing(world, x, y, circle, arc, -_STEP)
    sweep = _crossing(world, x, y, circle, arc, _STEP) - before
    if _is_arc_free(atlas, world, x, y, circle, before, sweep):
        return True
    return _is_arc_free(atlas, world, x, y, circle, before, sweep - math.copysign(math.tau, sweep))


@portable
def _put(world: Record, index: int, x: float, y: float, radius: float) -> None:
    disc = world.disc[index]
    for column in range(len(disc)):
        disc[column] = 0
    disc[DISC_X] = x
    disc[DISC_Y] = y
    disc[DISC_RADIUS] = radius


@portable
def _make_a_chair(world: Record, index: int, leg_radius: float) -> None:
    """Replace a disc by four legs within its outline."""
    x = world.disc[index, DISC_X]
    y = world.disc[index, DISC_Y]
    spread = world.disc[index, DISC_RADIUS] - leg_radius
    angle = uniform(world, 0, math.tau)
    for leg in range(_LEGS):
        if leg > 0:
            index = world.discs
            world.discs += 1
        _put(world, index, x + spread * math.cos(angle), y + spread * math.sin(angle), leg_radius)
        angle += math.tau / _LEGS


@outlined
def add_clutter_on_plan(atlas: Atlas, world: Record) -> None:
    """Place pieces that a robot on the plan would hit. Most are thin. One that fits nowhere is left out."""
    task = atlas.task[0]
    least = task.least_clutter_radius
    first_piece = world.discs
    for _ in range(task.clutter):
        radius = least + (task.most_clutter_radius - least) * uniform(world, 0, 1) ** 2
        for _ in range(_TRIES_FOR_A_PIECE):
            arc = uniform(world, 0, world.length)
            x, y, _ = point_along(world, arc, 0)
            offset = uniform(world, 0, radius + task.track / 2)
            bearing = uniform(world, 0, math.tau)
            x += offset * math.cos(bearing)
            y += offset * math.sin(bearing)
            if _can_be_passed(atlas, world, first_piece, x, y, radius, arc):
                _put(world, world.discs, x, y, radius)
                world.discs += 1
                break
    for index in range(first_piece, world.discs):
        may_be_chair = world.disc[index, DISC_RADIUS] >= max(_LEAST_CHAIR_RADIUS, _LEGS * least)
        if may_be_chair and world.discs + _LEGS <= MAX_DISCS and uniform(world, 0, 1) < 0.5:
            _make_a_chair(world, index, least)
