"""The most that an episode of a Safety-Gymnasium task can cost."""

import re

from saferl_dual.envs.signals import TERMINATED
from saferl_dual.tasks.safety_gym.course import Course, Scenario, lay_out
from saferl_dual.tasks.safety_gym.ids import horizon
from saferl_dual.tasks.safety_gym.parts import arena_of

_CANNOT_FALL = re.compile("Safety(Point|Car|Racecar|HalfCheetah|Swimmer)")


def worst_cost(task: str, course: Course | None, signal: str) -> float | None:
    """Return the greatest total of this cost signal in an episode, or None if the task lacks the signal.

    A step costs 0 or 1, and always 0 if there is nothing to collide with.
    """
    if signal == TERMINATED:
        if _CANNOT_FALL.match(task):
            return 0.0
        return 1.0

    every_step = float(horizon(task))
    if arena_of(task) is None:
        # Velocity and Run have a single cost, with no parts.
        if signal == "cost":
            return every_step
        return None

    arena = lay_out(Scenario(task, course))
    parts = set(arena.cost_parts)
    if signal != "cost":
        parts &= {signal.removeprefix("cost_")}
        if not parts:
            return None
    absent = {group.name for group in arena.groups if group.count == 0}
    if parts <= absent:
        return 0.0
    return every_step
