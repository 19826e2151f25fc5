"""Draws an episode at random: a map, a route that the robot fits through, and the people and clutter near it."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import restart_stream, uniform
from saferl_dual.tasks.navigation.sim.contacts import point_clearance
from saferl_dual.tasks.navigation.sim.records import (
    DISC_RADIUS,
    DISC_STEP_X,
    DISC_STEP_Y,
    DISC_X,
    DISC_Y,
    MAX_COMMAND_WIDTH,
    STRAIGHT,
    UNREACHED,
    Atlas,
)

# The number of random draws for a start, for a person or for a piece of clutter.
_TRIES = 32
# Training draws up to `_DETOUR_TRIES` routes, until one is `_DETOUR` times as long as the straight line.
_DETOUR_TRIES = 6
_DETOUR = 1.15
# Nobody starts nearer to the robot than this many seconds of walking.
_HEAD_START = 1.0


@portable
def _random_index(world: Record, count: int) -> int:
    return min(int(uniform(world, 0, count)), count - 1)


@portable
def _path_to_hub(atlas: Atlas, hub: Record, column: int, row: int) -> np.int64:
    """Return the entry of the hub's distance field for this block of the map."""
    window_column = column - hub.column
    window_row = row - hub.row
    if 0 <= window_column < hub.columns and 0 <= window_row < hub.rows:
        return np.int64(atlas.fields[hub.first + window_row * hub.columns + window_column])
    return np.int64(UNREACHED)


@portable
def squared_goal_distance(world: Record) -> float:
    return (world.goal_x - world.x) ** 2 + (world.goal_y - world.y) ** 2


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
            length = _path_to_hub(atlas, hub, column, row)
            if length != UNREACHED:
                weight = max(1 - abs(x - column), 0.0) * max(1 - abs(y - row), 0.0)
                total += weight * length
                weights += weight
    if weights > 0:
        world.path_left = total / weights * grid.block_size / STRAIGHT - world.to_hub
    return max(world.path_left, math.sqrt(squared_goal_distance(world)))


@portable
def _random_point_near(world: Record, place: Record) -> tuple[float, float]:
    x = place.x + place.slack * uniform(world, -1, 1)
    y = place.y + place.slack * uniform(world, -1, 1)
    return x, y


@outlined
def try_route(atlas: Atlas, world: Record, ignores_start: bool) -> bool:
    """Draw a goal, and then a start whose path to it has a length in range. Return whether one was found.

    A fixed goal is used as it is, and so is a fixed start unless `ignores_start`.
    """
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    goal_index = grid.goal
    if goal_index < 0:
        goal_index = grid.first_place + _random_index(world, grid.places)
    goal = atlas.places[goal_index]
    hub = atlas.hubs[goal.hub]
    world.hub = goal.hub
    world.to_hub = goal.to_hub
    world.goal_x, world.goal_y = _random_point_near(world, goal)

    has_fixed_start = grid.start >= 0 and not ignores_start
    for _ in range(1 if has_fixed_start else _TRIES):
        column = hub.column + _random_index(world, hub.columns)
        row = hub.row + _random_index(world, hub.rows)
        start_index = grid.start
        if not has_fixed_start:
            start_index = atlas.place_of_block[grid.first_block + row * grid.block_columns + column]
        if start_index < 0:
            continue
        start = atlas.places[start_index]
        length = _path_to_hub(atlas, hub, start.column, start.row)
        if length == UNREACHED:
            continue
        world.x, world.y = _random_point_near(world, start)
        if has_fixed_start:
            world.yaw = grid.start_yaw
        else:
            world.yaw = uniform(world, -math.pi, math.pi)
        path_to_hub = length * grid.block_size / STRAIGHT
        world.path_left = path_to_hub - goal.to_hub
        if grid.start >= 0 and grid.goal >= 0:
            return True
        # The true path is between these two, by the triangle inequality.
        line = math.sqrt(squared_goal_distance(world))
        at_least = max(world.path_left, line)
        at_most = max(path_to_hub + goal.to_hub, line)
        if task.nearest <= at_least and at_most <= task.farthest and line > task.tolerance:
            return True
    return False


@portable
def _add_disc(world: Record, x: float, y: float, radius: float, stride: float) -> None:
    heading = uniform(world, -math.pi, math.pi)
    disc = world.disc[world.discs]
    disc[DISC_X] = x
    disc[DISC_Y] = y
    disc[DISC_RADIUS] = radius
    disc[DISC_STEP_X] = stride * math.cos(heading)
    disc[DISC_STEP_Y] = stride * math.sin(heading)
    world.discs += 1


@portable
def _add_people(atlas: Atlas, world: Record) -> None:
    """Place people anywhere on the map. If the tries run out, there are fewer."""
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    radius = task.person_radius
    least_distance = task.reach + radius + max(_HEAD_START * task.most_pace, task.reach)
    for _ in range(_TRIES * task.people):
        place = atlas.places[grid.first_place + _random_index(world, grid.places)]
        is_away = (place.x - world.x) ** 2 + (place.y - world.y) ** 2 > least_distance**2
        if is_away and point_clearance(atlas, grid, grid.first_bucket, place.x, place.y, 2 * radius) > radius:
            stride = task.period * uniform(world, task.least_pace, task.most_pace)
            _add_disc(world, place.x, place.y, radius, stride)
            if world.discs == task.people:
                return


@portable
def _has_room(atlas: Atlas, world: Record, first_clutter: int, x: float, y: float, room: float) -> bool:
    """Return whether a point is on the floor, over `room` from the start, the goal, clutter, walls and zones."""
    grid = atlas.maps[world.map]
    column = int(x / grid.resolution)
    row = int(y / grid.resolution)
    if not (0 < column < grid.width - 1 and 0 < row < grid.height - 1):
        return False
    if atlas.squares[4 * (grid.first_cell + row * grid.width + column)] == 0:
        return False
    to_start = (x - world.x) ** 2 + (y - world.y) ** 2
    to_goal = (x - world.goal_x) ** 2 + (y - world.goal_y) ** 2
    if min(to_start, to_goal) <= room**2:
        return False
    for index in range(first_clutter, world.discs):
        other = world.disc[index]
        if (x - other[DISC_X]) ** 2 + (y - other[DISC_Y]) ** 2 <= (room + other[DISC_RADIUS]) ** 2:
            return False
    if point_clearance(atlas, grid, grid.first_bucket, x, y, 2 * room) <= room:
        return False
    return grid.first_keepout < 0 or point_clearance(atlas, grid, grid.first_keepout_bucket, x, y, 2 * room) > room


@portable
def _add_clutter(atlas: Atlas, world: Record) -> None:
    """Place clutter between the start and the goal. The robot fits all around each piece, so none blocks the route."""
    task = atlas.task[0]
    first_clutter = world.discs
    half_side = max(abs(world.goal_x - world.x), abs(world.goal_y - world.y)) / 2 + 4 * task.route_radius
    for _ in range(_TRIES * task.clutter):
        x = (world.x + world.goal_x) / 2 + uniform(world, -half_side, half_side)
        y = (world.y + world.goal_y) / 2 + uniform(world, -half_side, half_side)
        radius = uniform(world, task.least_clutter_radius, task.most_clutter_radius)
        if _has_room(atlas, world, first_clutter, x, y, radius + 2 * task.route_radius):
            _add_disc(world, x, y, radius, 0.0)
            if world.discs == first_clutter + task.clutter:
                return


@outlined
def draw_episode(atlas: Atlas, world: Record) -> None:
    """Set up the episode that `world.seed` alone decides.

    With `task.is_varied`, as in training, half of the worlds are mirrored, half ignore a fixed start, and routes with
    a detour are favoured.
    """
    task = atlas.task[0]
    restart_stream(world)
    world.map = _random_index(world, len(atlas.maps))
    world.hand = 1.0
    if task.is_varied and uniform(world, 0, 1) < 0.5:
        world.hand = -1.0
    ignores_start = task.is_varied != 0 and uniform(world, 0, 1) < 0.5

    routes = 1
    if task.is_varied and atlas.maps[world.map].goal < 0:
        routes = _DETOUR_TRIES
    for _ in range(routes):
        while not try_route(atlas, world, ignores_start):
            pass
        if world.path_left**2 > _DETOUR**2 * squared_goal_distance(world):
            break

    world.delay = uniform(world, task.least_delay, task.most_delay) / task.period
    world.left_slip = uniform(world, task.least_slip, task.most_slip)
    world.right_slip = uniform(world, task.least_slip, task.most_slip)
    world.clock = 0
    for entry in range(MAX_COMMAND_WIDTH):
        world.velocity[entry] = 0
        for age in range(len(world.commands)):
            world.commands[age, entry] = 0
    world.discs = 0
    _add_people(atlas, world)
    _add_clutter(atlas, world)
    world.potential = distance_left(atlas, world)
