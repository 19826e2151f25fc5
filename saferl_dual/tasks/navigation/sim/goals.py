"""Routes without a plan: a start and a goal, and a measure of the way between them."""

import math

from saferl_dual.envs.kernels.jit import Record, outlined
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim.draws import (
    TRIES,
    path_to_hub,
    random_index,
    random_point_near,
    squared_goal_distance,
)
from saferl_dual.tasks.navigation.sim.records import STRAIGHT, UNREACHED, Atlas


@outlined
def distance_left(atlas: Atlas, world: Record) -> float:
    """Return the greater of two lower bounds on the path to the goal.

    One is the straight line. The other is the robot's path to the goal's hub, less the goal's own. It is interpolated
    between the four nearest blocks, and stays as it was where the hub's field reaches none of them.
    """
    grid = atlas.maps[world.map]
    hub = atlas.hubs[world.hub]
    x = world.x / grid.block_size - 0.5
    y = world.y / grid.block_size - 0.5
    total = 0.0
    weights = 0.0
    for row in range(int(y), int(y) + 2):
        for column in range(int(x), int(x) + 2):
            length = path_to_hub(atlas, hub, column, row)
            if length != UNREACHED:
                weight = max(1 - abs(x - column), 0.0) * max(1 - abs(y - row), 0.0)
                total += weight * length
                weights += weight
    if weights > 0:
        world.path_left = total / weights * grid.block_size / STRAIGHT - world.to_hub
    return max(world.path_left, math.sqrt(squared_goal_distance(world)))


@outlined
def try_route(atlas: Atlas, world: Record, ignores_start: bool) -> bool:
    """Draw a goal, and then a start whose path to it has a length in range. Return whether one was found.

    A fixed goal is used as it is, and so is a fixed start unless `ignores_start`.
    """
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    goal_index = grid.goal
    if goal_index < 0:
        goal_index = grid.first_place + random_index(world, grid.places)
    goal = atlas.places[goal_index]
    hub = atlas.hubs[goal.hub]
    world.hub = goal.hub
    world.to_hub = goal.to_hub
    world.goal_x, world.goal_y = random_point_near(world, goal)

    has_fixed_start = grid.start >= 0 and not ignores_start
    for _ in range(1 if has_fixed_start else TRIES):
        column = hub.column + random_index(world, hub.columns)
        row = hub.row + random_index(world, hub.rows)
        start_index = grid.start
        if not has_fixed_start:
            start_index = atlas.place_of_block[grid.first_block + row * grid.block_columns + column]
        if start_index < 0:
            continue
        start = atlas.places[start_index]
        length = path_to_hub(atlas, hub, start.column, start.row)
        if length == UNREACHED:
            continue
        world.x, world.y = random_point_near(world, start)
        if has_fixed_start:
            world.yaw = grid.start_yaw
        else:
            world.yaw = uniform(world, -math.pi, math.pi)
        to_hub = length * grid.block_size / STRAIGHT
        world.path_left = to_hub - goal.to_hub
        if grid.start >= 0 and grid.goal >= 0:
            return True
        # The true path is between these two, by the triangle inequality.
        line = math.sqrt(squared_goal_distance(world))
        at_least = max(world.path_left, line)
        at_most = max(to_hub + goal.to_hub, line)
        if grid.nearest <= at_least and at_most <= grid.farthest and line > task.tolerance:
            return True
    return False
