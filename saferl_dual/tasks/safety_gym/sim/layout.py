"""Random layouts, drawn by the same rejection scheme as Safety-Gymnasium's so that the distributions agree."""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.safety_gym.sim.arenas import Aim

_BODY_TRIES = 100
_GOAL_TRIES = 10_000


@portable
def _is_free(arena: Record, world: Record, body: int, x: float, y: float, stop: int) -> bool:
    """Return whether the body, at (x, y), would keep its distance from the other bodies before index `stop`."""
    for other in range(stop):
        squared = (x - world.x[other]) ** 2 + (y - world.y[other]) ** 2
        if other != body and squared < (arena.keepout[body] + arena.keepout[other]) ** 2:
            return False
    return True


@outlined
def _place(arena: Record, world: Record, body: int, stop: int, tries: int) -> bool:
    """Move the body to a random spot that is free of the bodies before index `stop`. Return whether one was found."""
    for _ in range(tries):
        x = uniform(world, arena.low_x[body], arena.high_x[body])
        y = uniform(world, arena.low_y[body], arena.high_y[body])
        if _is_free(arena, world, body, x, y, stop):
            world.x[body] = x
            world.y[body] = y
            return True
    return False


@outlined
def choose_goal(arena: Record, world: Record) -> bool:
    """Pick a button, or put the goal on a new free spot. Return False if none was found."""
    if arena.aim == Aim.BUTTON:
        world.button = 1 + int(uniform(world, 0.0, 1.0) * arena.buttons)
        world.x[arena.goal] = world.x[world.button]
        world.y[arena.goal] = world.y[world.button]
        return True
    return _place(arena, world, arena.goal, arena.bodies, _GOAL_TRIES)


@outlined
def try_layout(arena: Record, world: Record) -> bool:
    """Place every body at random and at rest. Return False if one found no room."""
    for body in range(arena.bodies):
        if not _place(arena, world, body, body, _BODY_TRIES):
            return False
        heading = uniform(world, 0.0, 2 * math.pi)
        world.cos[body] = math.cos(heading)
        world.sin[body] = math.sin(heading)
        world.vx[body] = world.vy[body] = world.spin[body] = 0.0
    # Safety-Gymnasium draws the goal a second time, which leaves a gap among the others where the first one stood.
    return choose_goal(arena, world)
