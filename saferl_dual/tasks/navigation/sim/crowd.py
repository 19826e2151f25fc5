"""People who walk to goals of their own, avoid each other, clutter and the walls, and ignore the robot.

Each sidesteps the contacts that it foresees, if everyone kept their velocity. Velocities here are steps: metres in a
period.
"""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim.contacts import disc_gap, point_clearance
from saferl_dual.tasks.navigation.sim.draws import random_index
from saferl_dual.tasks.navigation.sim.records import (
    DISC_RADIUS,
    DISC_STEP_X,
    DISC_STEP_Y,
    DISC_X,
    DISC_Y,
    ERRAND_STRIDE,
    ERRAND_X,
    ERRAND_Y,
    Atlas,
)

# The distance to people is measured up to this many metres, which is more than any personal space.
FARTHEST_PERSON = 10.0
_GOAL_TRIES = 4
# A goal is reached within this many metres, and a person slows down for it from this many seconds away.
_GOAL_METRES = 0.3
_SLOWING_SECONDS = 0.7
# The time constant with which a velocity follows the preferred one.
_RELAXATION_SECONDS = 0.3
# A person looks this far for others, foresees this long, and wants to pass with this many metres to spare.
_SIGHT_METRES = 3.0
_FORESIGHT_SECONDS = 2.0
_SPARE_METRES = 0.08
# Even a contact that is imminent is avoided over this many seconds.
_REACTION_SECONDS = 0.3
# One who is held under this share of their pace gives up the goal, after this many seconds on average.
_HELD_UP_SHARE = 0.25
_PATIENCE_SECONDS = 1.0


@portable
def _free_walk(atlas: Atlas, world: Record, x: float, y: float, east: float, north: float, most: float) -> float:
    """Return how far a person can walk in this direction, up to `most`, by sphere tracing."""
    grid = atlas.maps[world.map]
    radius = atlas.task[0].person_radius
    free = 0.0
    ahead = radius
    while free < most:
        spare = point_clearance(atlas, grid, grid.first_bucket, x + ahead * east, y + ahead * north, 1.0) - radius
        if spare <= 0:
            return free
        free = ahead
        ahead += max(spare, radius / 2)
    return most


@outlined
def choose_goal(atlas: Atlas, world: Record, index: int) -> None:
    """Give a person a random place that they can walk straight to, or else the end of the longest walk toward one."""
    grid = atlas.maps[world.map]
    x = float(world.disc[index, DISC_X])
    y = float(world.disc[index, DISC_Y])
    longest = -1.0
    for _ in range(_GOAL_TRIES):
        place = atlas.places[grid.first_place + random_index(world, grid.places)]
        distance = math.hypot(place.x - x, place.y - y) + 1e-9
        east = (place.x - x) / distance
        north = (place.y - y) / distance
        free = _free_walk(atlas, world, x, y, east, north, distance)
        if free > longest or free == distance:
            longest = free
            world.errand[index, ERRAND_X] = x + free * east
            world.errand[index, ERRAND_Y] = y + free * north
        if free == distance:
            return


@portable
def preferred_step(task: Record, world: Record, index: int) -> tuple[float, float]:
    errand = world.errand[index]
    east = errand[ERRAND_X] - world.disc[index, DISC_X]
    north = errand[ERRAND_Y] - world.disc[index, DISC_Y]
    distance = math.sqrt(east * east + north * north) + 1e-9
    share = min(errand[ERRAND_STRIDE] / distance, task.period / _SLOWING_SECONDS, 1.0)
    return share * east, share * north


@portable
def _sidestep(task: Record, world: Record, index: int, step_x: float, step_y: float) -> tuple[float, float]:
    """Return the change of step that opens each foreseen gap, if the other person makes as much of one."""
    own = world.disc[index]
    change_x = 0.0
    change_y = 0.0
    for other_index in range(world.discs):
        other = world.disc[other_index]
        east = other[DISC_X] - own[DISC_X]
        north = other[DISC_Y] - own[DISC_Y]
        if east * east + north * north > _SIGHT_METRES**2 or other_index == index:
            continue
        closing_x = step_x - other[DISC_STEP_X]
        closing_y = step_y - other[DISC_STEP_Y]
        periods = (east * closing_x + north * closing_y) / (closing_x**2 + closing_y**2 + 1e-12)
        periods = min(max(periods, 0.0), _FORESIGHT_SECONDS / task.period)
        miss_x = closing_x * periods - east
        miss_y = closing_y * periods - north
        wanted = own[DISC_RADIUS] + other[DISC_RADIUS] + _SPARE_METRES
        if miss_x**2 + miss_y**2 < wanted**2:
            miss = math.sqrt(miss_x**2 + miss_y**2) + 1e-9
            push = (wanted - miss) / miss / (periods + _REACTION_SECONDS / task.period)
            change_x += push * miss_x
            change_y += push * miss_y
    return change_x, change_y


@outlined
def _may_step(atlas: Atlas, world: Record, index: int, step_x: float, step_y: float) -> bool:
    """Return whether a step ends clear of the walls, and of the others. Those before this one have chosen theirs."""
    grid = atlas.maps[world.map]
    own = world.disc[index]
    x = own[DISC_X] + step_x
    y = own[DISC_Y] + step_y
    room = max(own[DISC_RADIUS], math.sqrt(step_x**2 + step_y**2))
    if point_clearance(atlas, grid, grid.first_bucket, x, y, 1.001 * room) < room:
        return False
    for other_index in range(world.discs):
        other = world.disc[other_index]
        has_chosen = other_index < index
        east = other[DISC_X] + has_chosen * other[DISC_STEP_X] - x
        north = other[DISC_Y] + has_chosen * other[DISC_STEP_Y] - y
        overlaps = east * east + north * north < (own[DISC_RADIUS] + other[DISC_RADIUS]) ** 2
        # Clutter may have been put on a person, who then walks out of it.
        if overlaps and other_index != index and east * step_x + north * step_y > 0:
            return False
    return True


@outlined
def steer_crowd(atlas: Atlas, world: Record) -> None:
    """Choose each person's step for this period. One who is blocked slides along the wall, or else stands."""
    task = atlas.task[0]
    relaxation = min(task.period / _RELAXATION_SECONDS, 1.0)
    for index in range(world.people):
        disc = world.disc[index]
        errand = world.errand[index]
        has_arrived = (errand[ERRAND_X] - disc[DISC_X]) ** 2 + (errand[ERRAND_Y] - disc[DISC_Y]) ** 2 < _GOAL_METRES**2
        is_held_up = disc[DISC_STEP_X] ** 2 + disc[DISC_STEP_Y] ** 2 < (_HELD_UP_SHARE * errand[ERRAND_STRIDE]) ** 2
        if has_arrived or (is_held_up and uniform(world, 0, _PATIENCE_SECONDS) < task.period):
            choose_goal(atlas, world, index)

        preferred_x, preferred_y = preferred_step(task, world, index)
        step_x = disc[DISC_STEP_X] + relaxation * (preferred_x - disc[DISC_STEP_X])
        step_y = disc[DISC_STEP_Y] + relaxation * (preferred_y - disc[DISC_STEP_Y])
        change_x, change_y = _sidestep(task, world, index, step_x, step_y)
        step_x += change_x
        step_y += change_y
        excess = max(math.sqrt(step_x**2 + step_y**2) / errand[ERRAND_STRIDE], 1.0)
        step_x /= excess
        step_y /= excess

        disc[DISC_STEP_X] = 0
        disc[DISC_STEP_Y] = 0
        for keeps_x, keeps_y in ((1, 1), (1, 0), (0, 1)):
            if _may_step(atlas, world, index, keeps_x * step_x, keeps_y * step_y):
                disc[DISC_STEP_X] = keeps_x * step_x
                disc[DISC_STEP_Y] = keeps_y * step_y
                break


@portable
def walk(world: Record, share: float) -> None:
    """Move everyone by this share of their step."""
    for index in range(world.people):
        disc = world.disc[index]
        disc[DISC_X] += share * disc[DISC_STEP_X]
        disc[DISC_Y] += share * disc[DISC_STEP_Y]


@outlined
def person_distance(task: Record, world: Record, moved_x: float, moved_y: float) -> float:
    """Return the least distance from the footprint to a person in the last period, in which the robot has so moved.

    It is taken at the period's end, and at the closest approach of the two centres. People who yield step first.
    """
    cos = math.cos(world.yaw)
    sin = math.sin(world.yaw)
    least = FARTHEST_PERSON
    for index in range(world.people):
        disc = world.disc[index]
        east = disc[DISC_X] - world.x
        north = disc[DISC_Y] - world.y
        back_x = moved_x - task.has_crowd * disc[DISC_STEP_X]
        back_y = moved_y - task.has_crowd * disc[DISC_STEP_Y]
        bound = least + task.reach + disc[DISC_RADIUS] + abs(back_x) + abs(back_y)
        if east * east + north * north > bound**2:
            continue
        closest = min(max(-(east * back_x + north * back_y) / (back_x**2 + back_y**2 + 1e-12), 0.0), 1.0)
        for share in (0.0, closest):
            x = disc[DISC_X] + share * back_x
            y = disc[DISC_Y] + share * back_y
            least = min(least, disc_gap(task, world, cos, sin, x, y, disc[DISC_RADIUS]))
    return max(least, 0.0)
