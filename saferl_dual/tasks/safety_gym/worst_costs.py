"""The most that an episode of a Safety-Gymnasium task can cost."""

import re

from saferl_dual.envs.signals import TERMINATED
from saferl_dual.tasks.safety_gym.course import Course, Scenario, lay_out
from saferl_dual.tasks.safety_gym.ids import horizon
from saferl_dual.tasks.safety_gym.parts import arena_of

_CANNOT_FALL = re.compile("Safety(Point|Car|Racecar|HalfCheetah|Swimmer)")


def worst_cost(task: str, course: Course | None, signal: str) -> float | None:
    """A step costs 0 or 1, and 0 if there is nothing to collide with. None for a signal that the task lacks."""
    if signal == TERMINATED:
        return 0.0 if _CANNOT_FALL.match(task) else 1.0
    if arena_of(task) is None:
        return float(horizon(task)) if signal == "cost" else None
    layout = lay_out(Scenario(task, course))
    absent = {group.name for group in layout.groups if group.count == 0}
    parts = set(layout.cost_parts)
    if signal != "cost":
        parts &= {signal.removeprefix("cost_")}
        if not parts:
            return None
    return float(horizon(task)) if parts - absent else 0.0
