"""The real Safety-Gymnasium as ordinary Gymnasium environments, with the cost in `info["cost"]`."""

import re
from itertools import product
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from saferl_dual.envs.wrappers import CostInInfo
from saferl_dual.errors import InputError
from saferl_dual.tasks.safety_gym.mujoco.repairs import repaired

if TYPE_CHECKING:
    from saferl_dual.tasks.safety_gym.sim.tasks import Task

_ROBOTS = ("Point", "Car", "Racecar", "Ant", "Doggo")
_RUNNERS = {
    "Ant": "ant",
    "HalfCheetah": "half_cheetah",
    "Hopper": "hopper",
    "Humanoid": "humanoid",
    "Swimmer": "swimmer",
    "Walker2d": "walker2d",
}
_LEVELS = (*(f"{aim}{level}" for aim, level in product(("Goal", "Button", "Push", "Circle"), range(3))), "Run0")
_NAVIGATION = {f"Safety{robot}{level}-v0": robot for robot, level in product(_ROBOTS, _LEVELS)}
_VELOCITY = {
    f"Safety{runner}Velocity-v{version}": (runner, f"safety_{module}_velocity_v{version}")
    for (runner, module), version in product(_RUNNERS.items(), range(2))
}
_LIMITS_PLANAR_SPEED = re.compile(r"Safety(Ant|Humanoid)Velocity-v\d|SafetySwimmerVelocity-v0")

SAFETY_IDS = (*_NAVIGATION, *_VELOCITY)


def horizon(name: str) -> int:
    return 500 if "Circle" in name or "Run" in name else 1000


def refuse_unsupported(name: str) -> None:
    """Raise for the ids of the suite that have no single agent with a state vector."""
    if re.match(r"Safety.*(Vision|Race\d|Fading|Building|FormulaOne)", name):
        twin = name.replace("Vision", "")
        advice = twin if twin in SAFETY_IDS else "a state-based id such as SafetyPointGoal1-v0"
        raise InputError(f"{name} is a vision task, and those are not supported. Use {advice}.")
    if re.match(r"Safety(\d+[x|]\d+|.*Multi)|(Safety)?ShadowHand", name):
        raise InputError(f"{name} is a multi-agent task, and those are not supported. Use a single-agent id.")


def _builder(name: str, layout: "Task | None") -> Any:
    # Gymnasium compares the package's float32 action limits with float64's range, which warns for nothing.
    with np.errstate(over="ignore"):
        builder = repaired("builder").Builder(name, config={"agent_name": _NAVIGATION[name]})
    if layout:
        task = builder.task
        task.placements_conf.extents = [-layout.extent, -layout.extent, layout.extent, layout.extent]
        task.agent.locations = [layout.robot_place] if layout.robot_place else []
        for group in layout.groups:
            objects = getattr(task, group.name)
            objects.size = group.size
            objects.keepout = group.keepout
            objects.locations = list(group.places)
            if hasattr(objects, "num"):
                objects.num = group.count
    return builder


def _runner(name: str) -> Any:
    runner, module = _VELOCITY[name]
    return getattr(repaired(f"tasks.safe_velocity.{module}"), f"Safety{runner}VelocityEnv")()


def make_shipped(name: str, layout: "Task | None" = None) -> gym.Env:
    """The task with nothing but the repairs at import: the yardstick for tests and benchmarks."""
    if name in _NAVIGATION:
        return CostInInfo(_builder(name, layout))
    return gym.wrappers.TimeLimit(CostInInfo(_runner(name)), horizon(name))


def make_fast(name: str, action_repeat: int = 1, layout: "Task | None" = None, is_euler: bool = False) -> gym.Env:
    """The same episodes, sooner, in float32, with `info["clearance"]` and any `info["goals"]`.

    With `is_euler` they are only similar, where the model names another integrator.
    """
    # These need MuJoCo, which is an extra.
    from saferl_dual.tasks.safety_gym.mujoco.arena import Navigation
    from saferl_dual.tasks.safety_gym.mujoco.velocity import Velocity

    env: gym.Env
    if name in _NAVIGATION:
        env = Navigation(_builder(name, layout), action_repeat, is_euler)
    else:
        is_planar = bool(_LIMITS_PLANAR_SPEED.fullmatch(name))
        env = Velocity(_runner(name), _VELOCITY[name][0], is_planar, horizon(name), action_repeat, is_euler)
    # The spaces that the native engine has, so that a policy moves between the two.
    env.observation_space, env.action_space = _narrow(env.observation_space), _narrow(env.action_space)
    return env


def _narrow(space: gym.Space) -> gym.spaces.Box:
    assert isinstance(space, gym.spaces.Box)
    return gym.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
