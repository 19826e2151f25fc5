"""Drawing an episode: a map, a route that the robot fits through, and what stands or walks near it."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import restart_stream, uniform
from saferl_dual.tasks.navigation.sim.contacts import point_clearance
from saferl_dual.tasks.navigation.sim.records import STRAIGHT, UNREACHED, Atlas

_TRIES = 32
# Training draws again, so many times, for a route that is this much longer than the straight line.
_DETOUR_TRIES, _DETOUR = 6, 1.15
# Nobody starts nearer to the robot than this many seconds of walking.
_HEAD_START = 1.0


@portable
def _draw(world: Record, count: int) -> int:
    return min(int(uniform(world, 0, count)), count - 1)


@portable
def _field(atlas: Atlas, hub: Record, column: int, row: int) -> np.int64:
    column, row = column - hub.column, row - hub.row
    if 0 <= column < hub.columns and 0 <= row < hub.rows:
        return np.int64(atlas.fields[hub.first + row * hub.columns + column])
    return np.int64(UNREACHED)


@outlined
def distance_left(atlas: Atlas, world: Record) -> float:
    """The greater of two lower bounds on the path to the goal: the straight line, and one by way of the goal's hub."""
    grid, hub = atlas.maps[world.map], atlas.hubs[world.hub]
    x, y = world.x / grid.block_size - 0.5, world.y / grid.block_size - 0.5
    total = weights = 0.0
    for row in range(int(y), int(y) + 2):
        for column in range(int(x), int(x) + 2):
            length = _field(atlas, hub, column, row)
            if length != UNREACHED:
                weight = max(1 - abs(x - column), 0.0) * max(1 - abs(y - row), 0.0)
                total, weights = total + weight * length, weights + weight
    if weights > 0:
        world.path_left = total / weights * grid.block_size / STRAIGHT - world.to_hub
    return max(world.path_left, math.sqrt((world.goal_x - world.x) ** 2 + (world.goal_y - world.y) ** 2))


@portable
def _near(world: Record, place: Record) -> tuple[float, float]:
    return place.x + place.slack * uniform(world, -1, 1), place.y + place.slack * uniform(world, -1, 1)


@outlined
def try_route(atlas: Atlas, world: Record, is_free: bool) -> bool:
    """A goal anywhere, and a start whose path to it is in range. `is_free` draws a start even where one is given."""
    task, grid = atlas.task[0], atlas.maps[world.map]
    goal = atlas.places[grid.goal if grid.goal >= 0 else grid.first_place + _draw(world, grid.places)]
    hub, is_fixed = atlas.hubs[goal.hub], grid.start >= 0 and not is_free
    world.hub, world.to_hub = goal.hub, goal.to_hub
    world.goal_x, world.goal_y = _near(world, goal)
    for _ in range(1 if is_fixed else _TRIES):
        column, row = hub.column + _draw(world, hub.columns), hub.row + _draw(world, hub.rows)
        index = grid.start if is_fixed else atlas.place_of_block[grid.first_block + row * grid.block_columns + column]
        length = UNREACHED if index < 0 else _field(atlas, hub, atlas.places[index].column, atlas.places[index].row)
        if length == UNREACHED:
            continue
        world.x, world.y = _near(world, atlas.places[index])
        world.yaw = grid.start_yaw if is_fixed else uniform(world, -math.pi, math.pi)
        path = length * grid.block_size / STRAIGHT
        line = math.sqrt((world.goal_x - world.x) ** 2 + (world.goal_y - world.y) ** 2)
        world.path_left = path - goal.to_hub
        if grid.start >= 0 and grid.goal >= 0:
            return True
        is_in_range = task.nearest <= max(world.path_left, line) and max(path + goal.to_hub, line) <= task.farthest
        if is_in_range and line > task.tolerance:
            return True
    return False


@portable
def _add_disc(world: Record, x: float, y: float, radius: float, step: float) -> None:
    disc, heading = world.disc[world.discs], uniform(world, -math.pi, math.pi)
    disc[0], disc[1], disc[2], disc[3], disc[4] = x, y, radius, step * math.cos(heading), step * math.sin(heading)
    world.discs += 1


@portable
def _add_people(atlas: Atlas, world: Record) -> None:
    """Anywhere on the map. One for whom no room is found stays away."""
    task, grid = atlas.task[0], atlas.maps[world.map]
    radius, away = task.person_radius, task.reach + task.person_radius + max(_HEAD_START * task.most_pace, task.reach)
    for _ in range(_TRIES * task.people):
        place = atlas.places[grid.first_place + _draw(world, grid.places)]
        is_away = (place.x - world.x) ** 2 + (place.y - world.y) ** 2 > away**2
        if is_away and point_clearance(atlas, grid, grid.first_bucket, place.x, place.y, 2 * radius) > radius:
            _add_disc(world, place.x, place.y, radius, task.period * uniform(world, task.least_pace, task.most_pace))
            if world.discs == task.people:
                return


@portable
def _add_clutter(atlas: Atlas, world: Record) -> None:
    """Between the start and the goal. The robot fits all the way around each piece, so none cuts the route."""
    task, grid, first = atlas.task[0], atlas.maps[world.map], world.discs
    half = max(abs(world.goal_x - world.x), abs(world.goal_y - world.y)) / 2 + 4 * task.route_radius
    for _ in range(_TRIES * task.clutter):
        x = (world.x + world.goal_x) / 2 + uniform(world, -half, half)
        y = (world.y + world.goal_y) / 2 + uniform(world, -half, half)
        radius = uniform(world, task.least_clutter_radius, task.most_clutter_radius)
        column, row, room = int(x / grid.resolution), int(y / grid.resolution), radius + 2 * task.route_radius
        if not (0 < column < grid.width - 1 and 0 < row < grid.height - 1):
            continue
        fits = atlas.squares[4 * (grid.first_cell + row * grid.width + column)] != 0
        fits &= (
            min((x - world.x) ** 2 + (y - world.y) ** 2, (x - world.goal_x) ** 2 + (y - world.goal_y) ** 2) > room**2
        )
        for other in range(first, world.discs):
            fits &= (x - world.disc[other, 0]) ** 2 + (y - world.disc[other, 1]) ** 2 > (
                room + world.disc[other, 2]
            ) ** 2
        for first_bucket in (grid.first_bucket, max(grid.first_bucket, grid.first_keepout_bucket)):
            fits = fits and point_clearance(atlas, grid, first_bucket, x, y, 2 * room) > room
        if fits:
            _add_disc(world, x, y, radius, 0.0)
            if world.discs == first + task.clutter:
                return


@outlined
def draw_episode(atlas: Atlas, world: Record) -> None:
    """From the seed alone. A varied task favours detours, mirrors half of the worlds, and frees half the starts."""
    task = atlas.task[0]
    restart_stream(world)
    world.map = _draw(world, len(atlas.maps))
    world.hand = -1.0 if task.is_varied and uniform(world, 0, 1) < 0.5 else 1.0
    is_free = task.is_varied != 0 and uniform(world, 0, 1) < 0.5
    for _ in range(_DETOUR_TRIES if task.is_varied and atlas.maps[world.map].goal < 0 else 1):
        while not try_route(atlas, world, is_free):
            pass
        if world.path_left**2 > _DETOUR**2 * ((world.goal_x - world.x) ** 2 + (world.goal_y - world.y) ** 2):
            break
    world.delay = uniform(world, task.least_delay, task.most_delay) / task.period
    world.left_slip = uniform(world, task.least_slip, task.most_slip)
    world.right_slip = uniform(world, task.least_slip, task.most_slip)
    world.clock, world.discs, world.speed, world.turn = 0, 0, 0.0, 0.0
    for age in range(len(world.commands)):
        world.commands[age, 0] = world.commands[age, 1] = 0
    _add_people(atlas, world)
    _add_clutter(atlas, world)
    world.potential = distance_left(atlas, world)
