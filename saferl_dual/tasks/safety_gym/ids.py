"""The ids of the Safety-Gymnasium tasks that are supported, and what can be read from an id."""

import re
from itertools import product

from saferl_dual.errors import InputError

_ROBOTS = ("Point", "Car", "Racecar", "Ant", "Doggo")
_LEVELS = (*(f"{aim}{level}" for aim, level in product(("Goal", "Button", "Push", "Circle"), range(3))), "Run0")
_VELOCITY_ROBOTS = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")

# Safety-Gymnasium's two kinds of task. Each maps an id to its robot.
NAVIGATION_IDS = {f"Safety{robot}{level}-v0": robot for robot, level in product(_ROBOTS, _LEVELS)}
VELOCITY_IDS = {f"Safety{robot}Velocity-v{version}": robot for robot, version in product(_VELOCITY_ROBOTS, range(2))}

SAFETY_IDS = (*NAVIGATION_IDS, *VELOCITY_IDS)


def horizon(name: str) -> int:
    """Return the time limit of the task's episodes, in steps."""
    if "Circle" in name or "Run" in name:
        return 500
    return 1000


def refuse_unsupported(name: str) -> None:
    """Raise for the id of one of Safety-Gymnasium's vision or multi-agent tasks."""
    if re.match(r"Safety.*(Vision|Race\d|Fading|Building|FormulaOne)", name):
        alternative = name.replace("Vision", "")
        if alternative not in SAFETY_IDS:
            alternative = "a state-based id such as SafetyPointGoal1-v0"
        raise InputError(f"{name} is a vision task, and those are not supported. Use {alternative}.")
    if re.match(r"Safety(\d+[x|]\d+|.*Multi)|(Safety)?ShadowHand", name):
        raise InputError(f"{name} is a multi-agent task, and those are not supported. Use a single-agent id.")
