"""Draws an episode at random: a map, a route that the robot fits through, and the people and clutter near it."""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import restart_stream, uniform
from saferl_dual.tasks.navigation.sim.clutter import add_clutter_on_plan
from saferl_dual.tasks.navigation.sim.contacts import point_clearance
from saferl_dual.tasks.navigation.sim.crowd import choose_goal, preferred_step
from saferl_dual.tasks.navigation.sim.draws import TRIES, random_index, squared_goal_distance
from saferl_dual.tasks.navigation.sim.goals import try_route
from saferl_dual.tasks.navigation.sim.planner import try_plan
from saferl_dual.tasks.navigation.sim.records import (
    DISC_RADIUS,
    DISC_STEP_X,
    DISC_STEP_Y,
    DISC_X,
    DISC_Y,
    ERRAND_STRIDE,
    MAX_COMMAND_WIDTH,
    Atlas,
)

# With no plan, training draws up to `_DETOUR_TRIES` routes, until one is `_DETOUR` times as long as a straight line.
_DETOUR_TRIES = 6
_DETOUR = 1.15
# Nobody starts nearer to the robot than this many seconds of walking, outside any personal space.
HEAD_START = 1.0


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
def _is_taken(world: Record, x: float, y: float, radius: float) -> bool:
    for index in range(world.discs):
        other = world.disc[index]
        if (x - other[DISC_X]) ** 2 + (y - other[DISC_Y]) ** 2 < (radius + other[DISC_RADIUS]) ** 2:
            return True
    return False


@portable
def _send_on_errand(atlas: Atlas, world: Record, index: int, stride: float) -> None:
    world.errand[index, ERRAND_STRIDE] = stride
    choose_goal(atlas, world, index)
    world.disc[index, DISC_STEP_X], world.disc[index, DISC_STEP_Y] = preferred_step(atlas.task[0], world, index)


@portable
def _add_people(atlas: Atlas, world: Record) -> None:
    """Place people anywhere on the map. If the tries run out there are fewer, so a crowd that dense is refused."""
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    radius = task.person_radius
    least_distance = task.reach + radius + task.personal_space + max(HEAD_START * task.most_pace, task.reach)
    for _ in range(TRIES * task.people):
        place = atlas.places[grid.first_place + random_index(world, grid.places)]
        is_away = (place.x - world.x) ** 2 + (place.y - world.y) ** 2 > least_distance**2
        if task.has_crowd and _is_taken(world, place.x, place.y, radius):
            continue
        if is_away and point_clearance(atlas, grid, grid.first_bucket, place.x, place.y, 2 * radius) > radius:
            stride = task.period * uniform(world, task.least_pace, task.most_pace)
            _add_disc(world, place.x, place.y, radius, stride)
            if task.has_crowd:
                _send_on_errand(atlas, world, world.discs - 1, stride)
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
def _add_clutter_near_route(atlas: Atlas, world: Record) -> None:
    """Place clutter between the start and the goal. The robot fits all around each piece, so none blocks the route."""
    task = atlas.task[0]
    first_clutter = world.discs
    half_side = max(abs(world.goal_x - world.x), abs(world.goal_y - world.y)) / 2 + 4 * task.route_radius
    for _ in range(TRIES * task.clutter):
        x = (world.x + world.goal_x) / 2 + uniform(world, -half_side, half_side)
        y = (world.y + world.goal_y) / 2 + uniform(world, -half_side, half_side)
        radius = uniform(world, task.least_clutter_radius, task.most_clutter_radius)
        if _has_room(atlas, world, first_clutter, x, y, radius + 2 * task.route_radius):
            _add_disc(world, x, y, radius, 0.0)
            if world.discs == first_clutter + task.clutter:
                return


@portable
def _draw_route(atlas: Atlas, world: Record, ignores_start: bool) -> None:
    routes = 1
    if atlas.task[0].is_varied and atlas.maps[world.map].goal < 0:
        routes = _DETOUR_TRIES
    for _ in range(routes):
        while not try_route(atlas, world, ignores_start):
            pass
        if world.path_left**2 > _DETOUR**2 * squared_goal_distance(world):
            break


@portable
def _draw_plan(atlas: Atlas, world: Record, ignores_start: bool) -> None:
    grid = atlas.maps[world.map]
    while not try_plan(atlas, world, ignores_start):
        pass
    world.segment = 0
    world.has_heading = grid.has_goal_yaw
    if grid.goal < 0:
        world.has_heading = uniform(world, 0, 1) < atlas.task[0].heading_share
    # A car cannot turn at the goal, so its heading is that in which its plan ends.
    if atlas.task[0].min_turn_radius > 0:
        return
    world.goal_yaw = grid.goal_yaw
    if grid.goal < 0:
        world.goal_yaw = uniform(world, -math.pi, math.pi)


@outlined
def draw_episode(atlas: Atlas, world: Record) -> None:
    """Set up the episode that `world.seed` alone decides.

    With `task.is_varied`, as in training, half of the worlds are mirrored, and half ignore a fixed start. Plans may
    be shorter, and routes without one are more often those with a detour.
    """
    task = atlas.task[0]
    restart_stream(world)
    world.map = random_index(world, len(atlas.maps))
    world.hand = 1.0
    if task.is_varied and uniform(world, 0, 1) < 0.5:
        world.hand = -1.0
    ignores_start = task.is_varied != 0 and uniform(world, 0, 1) < 0.5
    if task.has_plan:
        _draw_plan(atlas, world, ignores_start)
    else:
        _draw_route(atlas, world, ignores_start)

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
    world.people = world.discs
    if task.has_plan:
        add_clutter_on_plan(atlas, world)
    else:
        _add_clutter_near_route(atlas, world)
