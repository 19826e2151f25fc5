"""Makes a plan one that a car can drive forward: a chain of Dubins curves between knots on the plan, or near it.

Each knot is drawn again until a curve reaches it, further from the plan each time. If none does, the route is dropped.
"""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim.curves import (
    EASY_RADIUS,
    Curve,
    Pose,
    is_drivable,
    length_of,
    point_on,
    pose_along,
    shortest_curve,
)
from saferl_dual.tasks.navigation.sim.records import MAX_KNOTS, MAX_PLAN, PLAN_X, PLAN_Y, Atlas

# A plan ends with this many metres straight on, so that a car which follows it stops at the goal's heading.
RUN_IN = 0.8
_TRIES_FOR_A_KNOT = 32
# The last of those tries, from this share of them on, take the least radius and the long way round.
_LAST_RESORT = 0.6
_LEAST_RADIUS = 1.02
_MOST_TURN = 0.6 * math.pi
_LONG_WAY_ROUND = 1.5 * math.pi
# Knots are about this many metres apart, or this many turning radii.
_KNOT_METRES = 2.0
_KNOT_RADII = 3.0
_POINT_METRES = 0.12
# A plan may not come back this near to itself, since the robot's place on it would be in doubt.
_LEAST_LOOP_METRES = 0.6
_NOTHING = (0.0, 0.0, 0.0)


@portable
def _knot(world: Record, index: int) -> Pose:
    knot = world.knots[index]
    return knot[0], knot[1], knot[2]


@portable
def _set_knot(world: Record, index: int, pose: Pose, radius: float) -> None:
    for column in range(3):
        world.knots[index, column] = pose[column]
    world.knots[index, 3] = radius


@portable
def _curve_to(world: Record, index: int) -> Curve:
    return shortest_curve(_knot(world, index - 1), _knot(world, index), world.knots[index, 3])


@portable
def _draw_knot(atlas: Atlas, world: Record, arc: float, spread: float) -> Pose:
    """Return a pose near the plan. At the plan's end, it is where the run-in begins."""
    grid = atlas.maps[world.map]
    x, y, yaw = pose_along(world, min(arc, world.length))
    if arc < world.length:
        offset = spread * atlas.task[0].min_turn_radius * uniform(world, -1, 1)
        return x - offset * math.sin(yaw), y + offset * math.cos(yaw), yaw + spread * uniform(world, -0.7, 0.7)
    yaw += (0.5 + spread) * uniform(world, -1, 1)
    if grid.has_goal_yaw:
        yaw = grid.goal_yaw
    return x - RUN_IN * math.cos(yaw), y - RUN_IN * math.sin(yaw), yaw


@outlined
def _add_knot(atlas: Atlas, world: Record, index: int, arc: float, has_fixed_start: bool) -> float:
    """Add a knot past the one at `arc` metres along the plan. Return its own metres, or −1 if none can be reached."""
    task = atlas.task[0]
    spacing = max(_KNOT_METRES, _KNOT_RADII * task.min_turn_radius, 2 * world.length / MAX_KNOTS)
    for attempt in range(_TRIES_FOR_A_KNOT):
        spread = attempt / _TRIES_FOR_A_KNOT
        if index == 1 and not has_fixed_start:
            x, y, yaw = pose_along(world, 0.0)
            _set_knot(world, 0, (x, y, yaw + (1 - spread) * uniform(world, -1, 1) * math.pi / 2), 0.0)
        next_arc = arc + spacing * uniform(world, 0.7 - spread / 2, 1.3 + spread)
        is_last = next_arc > world.length - RUN_IN - spacing * (1 - spread) / 2
        if is_last:
            next_arc = world.length
        radius = EASY_RADIUS * task.min_turn_radius
        most_turn = _MOST_TURN
        if spread >= _LAST_RESORT:
            radius = _LEAST_RADIUS * task.min_turn_radius
            most_turn = _LONG_WAY_ROUND
        _set_knot(world, index, _draw_knot(atlas, world, next_arc, spread), radius)
        if not is_drivable(atlas, world, _knot(world, index - 1), _curve_to(world, index), most_turn, _NOTHING):
            continue
        # The robot need not get all the way to a goal that is near a wall.
        run_in = (radius, 0.0, max(RUN_IN - task.tolerance / 2, 0.0), 0.0)
        if not is_last or is_drivable(atlas, world, _knot(world, index), run_in, most_turn, _NOTHING):
            return next_arc
    return -1.0


@portable
def _write_points(world: Record, knots: int) -> None:
    """Replace the plan's points by points of the curves."""
    total = 0.0
    for index in range(1, knots):
        total += length_of(_curve_to(world, index))
    spacing = max(_POINT_METRES, total / (MAX_PLAN - knots - 1))
    world.plan_size = 1
    for index in range(1, knots):
        curve = _curve_to(world, index)
        count = int(length_of(curve) / spacing) + 1
        for point in range(1, count + 1):
            x, y = point_on(_knot(world, index - 1), curve, length_of(curve) * point / count)
            world.plan[world.plan_size, PLAN_X] = x
            world.plan[world.plan_size, PLAN_Y] = y
            world.plan_size += 1


@portable
def _has_a_loop(world: Record, least_gap: float) -> bool:
    """Return whether the plan leaves one of its points by twice this gap, and then comes back within it."""
    plan = world.plan
    for first in range(0, world.plan_size, 2):
        has_left = False
        for second in range(first, world.plan_size, 2):
            east = plan[second, PLAN_X] - plan[first, PLAN_X]
            north = plan[second, PLAN_Y] - plan[first, PLAN_Y]
            if has_left and east * east + north * north < least_gap**2:
                return True
            has_left |= east * east + north * north > (2 * least_gap) ** 2
    return False


@outlined
def bend_plan(atlas: Atlas, world: Record, has_fixed_start: bool) -> bool:
    """Replace the plan's points, and set the yaws at the start and at the goal. Return whether there is such a plan."""
    x, y, _ = pose_along(world, 0.0)
    _set_knot(world, 0, (x, y, atlas.maps[world.map].start_yaw), 0.0)
    knots = 1
    arc = 0.0
    while arc < world.length:
        if knots == MAX_KNOTS - 1:
            return False
        arc = _add_knot(atlas, world, knots, arc, has_fixed_start)
        if arc < 0:
            return False
        knots += 1

    world.yaw = world.knots[0, 2]
    world.goal_yaw = world.knots[knots - 1, 2]
    x, y, _ = pose_along(world, world.length)
    _set_knot(world, knots, (x, y, world.goal_yaw), atlas.task[0].min_turn_radius)
    _write_points(world, knots + 1)
    return not _has_a_loop(world, min(_LEAST_LOOP_METRES, atlas.task[0].min_turn_radius))
