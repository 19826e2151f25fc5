"""Random layouts, drawn by the same rejection scheme as Safety-Gymnasium's so that the distributions agree."""

import math

from saferl_dual.sim.jit import Record, portable
from saferl_dual.sim.streams import uniform

_OBJECT_TRIES = 100
_GOAL_TRIES = 10_000


@portable
def _is_free(task: Record, world: Record, x: float, y: float, keepout: float, first: int, stop: int) -> bool:
    """Whether a spot keeps its distance from the robot and from objects first to stop − 1."""
    if (x - world.x) ** 2 + (y - world.y) ** 2 < (keepout + task.robot_keepout) ** 2:
        return False
    for other in range(first, stop):
        if (x - world.object_x[other]) ** 2 + (y - world.object_y[other]) ** 2 < (keepout + task.keepout[other]) ** 2:
            return False
    return True


@portable
def _place(task: Record, world: Record, index: int, first: int, stop: int, tries: int) -> bool:
    keepout = task.keepout[index]
    reach = task.extent - keepout
    for _ in range(tries):
        x, y = uniform(world, -reach, reach), uniform(world, -reach, reach)
        if _is_free(task, world, x, y, keepout, first, stop):
            world.object_x[index], world.object_y[index] = x, y
            return True
    return False


@portable
def move_goal(task: Record, world: Record) -> bool:
    """Put the goal on a new free spot. False if none was found."""
    return _place(task, world, 0, 1, task.objects, _GOAL_TRIES)


@portable
def _try_layout(task: Record, world: Record) -> bool:
    reach = task.extent - task.robot_keepout
    world.x, world.y = uniform(world, -reach, reach), uniform(world, -reach, reach)
    for index in range(task.objects):
        if not _place(task, world, index, 0, index, _OBJECT_TRIES):
            return False
    # Safety-Gymnasium draws the goal a second time, which leaves a gap among the hazards where the first one stood.
    return move_goal(task, world)


@portable
def draw_layout(task: Record, world: Record) -> None:
    """Place everything anew, with the robot at rest."""
    while not _try_layout(task, world):
        pass
    heading = uniform(world, 0.0, 2 * math.pi)
    world.cos, world.sin = math.cos(heading), math.sin(heading)
    world.forward = world.left = world.spin = 0.0
    for index in range(task.objects):
        world.object_angle[index] = uniform(world, 0.0, 2 * math.pi)
