"""Draws a route with its global plan, which knows the map and nothing else.

A plan descends a hub's field, in which a step costs more near a wall, and is then smoothed. Any part of a cheapest path
is a cheapest path too, so a plan may end before its hub, and may be driven either way.
"""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim.car_plans import bend_plan
from saferl_dual.tasks.navigation.sim.contacts import has_room
from saferl_dual.tasks.navigation.sim.draws import (
    TRIES,
    path_to_hub,
    random_index,
    random_point_near,
    squared_goal_distance,
)
from saferl_dual.tasks.navigation.sim.records import (
    DIAGONAL,
    MAX_PLAN,
    NEIGHBOURS,
    PLAN_ARC,
    PLAN_X,
    PLAN_Y,
    STRAIGHT,
    UNREACHED,
    Atlas,
)

_SMOOTHING_PASSES = 4
# Smoothing shortens a path, so the descent goes this many times as far as the plan is to be long.
_SURPLUS = 1.2
# Training's routes are from this share of the least length to half of the most. So it meets more starts, goals and
# clutter in as many steps.
_SHORTEST_IN_TRAINING = 0.25
# Routes of up to this many times the robot's radius, or the goal's, are not halved.
_LONG_ENOUGH = 30


@portable
def _downhill(atlas: Atlas, grid: Record, hub: Record, place: Record) -> int:
    """Return the index of the linked place toward which the hub's field falls most steeply, or −1 at the hub."""
    here = path_to_hub(atlas, hub, place.column, place.row)
    steepest = 0.0
    found = -1
    for way in range(8):
        if (place.links >> way) & 1:
            row = place.row + NEIGHBOURS[way][0]
            column = place.column + NEIGHBOURS[way][1]
            slope = (here - path_to_hub(atlas, hub, column, row)) / (STRAIGHT if way < 4 else DIAGONAL)
            if slope > steepest:
                steepest = slope
                found = atlas.place_of_block[grid.first_block + row * grid.block_columns + column]
    return found


@portable
def _append(world: Record, x: float, y: float) -> None:
    world.plan[world.plan_size, PLAN_X] = x
    world.plan[world.plan_size, PLAN_Y] = y
    world.plan_size += 1


@portable
def _drop_every_other_point(world: Record) -> None:
    world.plan_size //= 2
    for index in range(world.plan_size):
        world.plan[index, PLAN_X] = world.plan[2 * index, PLAN_X]
        world.plan[index, PLAN_Y] = world.plan[2 * index, PLAN_Y]


@portable
def _descend(atlas: Atlas, world: Record, hub: Record, first: int, most: float) -> None:
    """Write the path from a place toward the hub, for `most` metres at most. A very long one keeps fewer points."""
    grid = atlas.maps[world.map]
    place = atlas.places[first]
    x, y = random_point_near(world, place)
    world.plan_size = 0
    _append(world, x, y)
    stride = 1
    steps = 0
    length = 0.0
    while length < most:
        index = _downhill(atlas, grid, hub, place)
        if index < 0:
            break
        following = atlas.places[index]
        length += math.hypot(following.x - place.x, following.y - place.y)
        place = following
        steps += 1
        if steps % stride == 0:
            _append(world, place.x, place.y)
        # Room is kept for a fixed goal.
        if world.plan_size == MAX_PLAN - 2:
            _drop_every_other_point(world)
            stride *= 2


@portable
def _smooth(atlas: Atlas, world: Record) -> None:
    """Move each inner point toward the middle of its neighbours, wherever the robot still has room there."""
    plan = world.plan
    for _ in range(_SMOOTHING_PASSES):
        for index in range(1, world.plan_size - 1):
            x = (plan[index - 1, PLAN_X] + plan[index, PLAN_X] + plan[index + 1, PLAN_X]) / 3.0
            y = (plan[index - 1, PLAN_Y] + plan[index, PLAN_Y] + plan[index + 1, PLAN_Y]) / 3.0
            if has_room(atlas, world, x, y, atlas.task[0].route_radius):
                plan[index, PLAN_X] = x
                plan[index, PLAN_Y] = y


@outlined
def _measure(world: Record, most: float) -> None:
    """Write each point's distance along the plan, and end the plan at the last point within `most` metres."""
    plan = world.plan
    plan[0, PLAN_ARC] = 0
    world.length = 0.0
    world.longest_segment = 1e-3
    for index in range(1, world.plan_size):
        dx = plan[index, PLAN_X] - plan[index - 1, PLAN_X]
        dy = plan[index, PLAN_Y] - plan[index - 1, PLAN_Y]
        segment = math.sqrt(dx * dx + dy * dy)
        if world.length + segment > most:
            world.plan_size = index
            return
        world.length += segment
        world.longest_segment = max(world.longest_segment, segment)
        plan[index, PLAN_ARC] = world.length


@portable
def _reverse(world: Record) -> None:
    plan = world.plan
    last = world.plan_size - 1
    for index in range(world.plan_size // 2):
        for axis in (PLAN_X, PLAN_Y):
            kept = plan[index, axis]
            plan[index, axis] = plan[last - index, axis]
            plan[last - index, axis] = kept
    _measure(world, math.inf)


@portable
def _random_place(atlas: Atlas, world: Record, hub: Record, least_length: float) -> int:
    """Return the index of a place that the hub's field reaches and that may be so far from it, or −1."""
    grid = atlas.maps[world.map]
    for _ in range(TRIES):
        column = hub.column + random_index(world, hub.columns)
        row = hub.row + random_index(world, hub.rows)
        cost = path_to_hub(atlas, hub, column, row)
        if cost != UNREACHED and cost * grid.block_size / STRAIGHT >= least_length:
            return atlas.place_of_block[grid.first_block + row * grid.block_columns + column]
    return -1


@outlined
def try_plan(atlas: Atlas, world: Record, ignores_start: bool) -> bool:
    """Draw a start, a goal and the plan between them. Return whether its length is in range.

    A fixed goal is used as it is, and so is a fixed start unless `ignores_start`.
    """
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    has_fixed_goal = grid.goal >= 0
    has_fixed_start = grid.start >= 0 and not ignores_start
    least = grid.nearest
    most = grid.farthest
    if task.is_varied and not has_fixed_goal:
        least *= _SHORTEST_IN_TRAINING
        most = min(most, max(most / 2, _LONG_ENOUGH * max(task.tolerance, task.route_radius)))
    if has_fixed_goal and grid.start >= 0:
        least = 0.0
        most = math.inf

    target = grid.goal
    wanted = math.inf
    if not has_fixed_goal:
        target = grid.first_place + random_index(world, grid.places)
        wanted = uniform(world, least, most)
    hub = atlas.hubs[atlas.places[target].hub]
    first = grid.start
    if not has_fixed_start:
        first = _random_place(atlas, world, hub, least)
    if first < 0 or path_to_hub(atlas, hub, atlas.places[first].column, atlas.places[first].row) == UNREACHED:
        return False

    _descend(atlas, world, hub, first, _SURPLUS * wanted)
    if has_fixed_goal:
        _append(world, atlas.places[target].x, atlas.places[target].y)
    _smooth(atlas, world)
    _measure(world, wanted)
    if not (has_fixed_goal or has_fixed_start) and uniform(world, 0, 1) < 0.5:
        _reverse(world)

    world.x = world.plan[0, PLAN_X]
    world.y = world.plan[0, PLAN_Y]
    world.yaw = grid.start_yaw
    if not has_fixed_start:
        world.yaw = uniform(world, -math.pi, math.pi)
    if task.min_turn_radius > 0:
        if world.plan_size < 2 or not bend_plan(atlas, world, has_fixed_start):
            return False
        _measure(world, math.inf)
    world.goal_x = world.plan[world.plan_size - 1, PLAN_X]
    world.goal_y = world.plan[world.plan_size - 1, PLAN_Y]
    # A plan ends at one of its points, so it may fall short of the wanted length by a segment.
    is_in_range = min(least, most - world.longest_segment) <= world.length <= most
    return is_in_range and squared_goal_distance(world) > task.tolerance**2
