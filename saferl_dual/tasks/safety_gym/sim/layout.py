"""Random layouts, drawn by the same rejection scheme as Safety-Gymnasium's so that the distributions agree."""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.safety_gym.sim.arenas import Aim

_BODY_TRIES = 100
_GOAL_TRIES = 10_000


@portable
def _is_free(task: Record, world: Record, body: int, x: float, y: float, stop: int) -> bool:
    for other in range(stop):
        squared = (x - world.x[other]) ** 2 + (y - world.y[other]) ** 2
        if other != body and squared < (task.keepout[body] + task.keepout[other]) ** 2:
            return False
    return True


@outlined
def _place(task: Record, world: Record, body: int, stop: int, tries: int) -> bool:
    """Find the body a spot that keeps its distance from the others before `stop`."""
    for _ in range(tries):
        x, y = uniform(world, task.low_x[body], task.high_x[body]), uniform(world, task.low_y[body], task.high_y[body])
        if _is_free(task, world, body, x, y, stop):
            world.x[body], world.y[body] = x, y
            return True
    return False


@outlined
def choose_goal(task: Record, world: Record) -> bool:
    """Pick a button, or put the goal on a new free spot. False if none was found."""
    if task.aim == Aim.BUTTON:
        world.button = 1 + int(uniform(world, 0.0, 1.0) * task.buttons)
        world.x[task.goal], world.y[task.goal] = world.x[world.button], world.y[world.button]
        return True
    return _place(task, world, task.goal, task.bodies, _GOAL_TRIES)


@outlined
def try_layout(task: Record, world: Record) -> bool:
    """Place everything anew and at rest. False if something found no room."""
    for body in range(task.bodies):
        if not _place(task, world, body, body, _BODY_TRIES):
            return False
        heading = uniform(world, 0.0, 2 * math.pi)
        world.cos[body], world.sin[body] = math.cos(heading), math.sin(heading)
        world.vx[body] = world.vy[body] = world.spin[body] = 0.0
    # Safety-Gymnasium draws the goal a second time, which leaves a gap among the others where the first one stood.
    return choose_goal(task, world)
