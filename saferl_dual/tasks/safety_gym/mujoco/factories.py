"""Makes Safety-Gymnasium's tasks as ordinary Gymnasium environments, with the cost in `info["cost"]`."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from saferl_dual.envs.wrappers import CostInInfo
from saferl_dual.tasks.safety_gym.ids import NAVIGATION_IDS, VELOCITY_IDS, horizon
from saferl_dual.tasks.safety_gym.mujoco.repairs import repaired

if TYPE_CHECKING:
    from saferl_dual.envs.batched import BatchedEnv
    from saferl_dual.tasks.safety_gym.sim.arenas import Arena

# Each robot's name in the modules of Safety-Gymnasium's velocity tasks.
_MODULE_NAMES = {
    "Ant": "ant",
    "HalfCheetah": "half_cheetah",
    "Hopper": "hopper",
    "Humanoid": "humanoid",
    "Swimmer": "swimmer",
    "Walker2d": "walker2d",
}
# These tasks limit the speed in any direction. The others limit the speed along x.
_LIMITS_PLANAR_SPEED = re.compile(r"Safety(Ant|Humanoid)Velocity-v\d|SafetySwimmerVelocity-v0")


def make_shipped(name: str, layout: "Arena | None" = None) -> gym.Env:
    """Return the task as Safety-Gymnasium ships it, with only the repairs: the reference for tests and benchmarks."""
    if name in NAVIGATION_IDS:
        return CostInInfo(_navigation_env(name, layout))
    return gym.wrappers.TimeLimit(CostInInfo(_velocity_env(name)), horizon(name))


def make_fast(name: str, action_repeat: int = 1, layout: "Arena | None" = None, is_euler: bool = False) -> gym.Env:
    """Return a faster form of the task with the same episodes, in float32.

    Its `info` also has "clearance", and "goals" if the task has a goal. With `is_euler` it uses Euler's integrator, so
    the episodes of a model that names another integrator are only similar.
    """
    # These import MuJoCo, which is an optional extra.
    from saferl_dual.tasks.safety_gym.mujoco.arena import Navigation
    from saferl_dual.tasks.safety_gym.mujoco.velocity import Velocity

    env: gym.Env
    if name in NAVIGATION_IDS:
        env = Navigation(_navigation_env(name, layout), action_repeat, is_euler)
    else:
        is_planar = bool(_LIMITS_PLANAR_SPEED.fullmatch(name))
        env = Velocity(_velocity_env(name), VELOCITY_IDS[name], is_planar, horizon(name), action_repeat, is_euler)
    # The native engine's spaces are float32, and a policy must be able to move between the engines.
    env.observation_space = _as_float32(env.observation_space)
    env.action_space = _as_float32(env.action_space)
    return env


def make_batch(
    name: str, count: int, action_repeat: int = 1, layout: "Arena | None" = None, is_euler: bool = False
) -> "BatchedEnv":
    """Return `count` environments with the episodes of `make_fast`, which step together on all the cores."""
    from saferl_dual.tasks.safety_gym.mujoco.arena_batch import NavigationBatch
    from saferl_dual.tasks.safety_gym.mujoco.velocity_batch import VelocityBatch

    make_single: Callable[[], Any] = partial(make_fast, name, action_repeat, layout, is_euler)
    if name in NAVIGATION_IDS:
        return NavigationBatch([make_single() for _ in range(count)])
    return VelocityBatch(make_single(), count)


def _navigation_env(name: str, layout: "Arena | None") -> Any:
    """Return Safety-Gymnasium's `Builder`, which is its environment class for navigation tasks."""
    # Gymnasium compares the float32 action limits with float64's range, which gives a needless overflow warning.
    with np.errstate(over="ignore"):
        builder = repaired("builder").Builder(name, config={"agent_name": NAVIGATION_IDS[name]})
    if layout:
        _apply_layout(builder.task, layout)
    return builder


def _apply_layout(task: Any, layout: "Arena") -> None:
    """Give Safety-Gymnasium's task the extent and the objects of a course."""
    task.placements_conf.extents = [-layout.extent, -layout.extent, layout.extent, layout.extent]
    task.agent.locations = []
    if layout.robot_place:
        task.agent.locations.append(layout.robot_place)
    for group in layout.groups:
        objects = getattr(task, group.name)
        objects.size = group.size
        objects.keepout = group.keepout
        objects.locations = list(group.places)
        if hasattr(objects, "num"):
            objects.num = group.count


def _velocity_env(name: str) -> Any:
    robot = VELOCITY_IDS[name]
    version = name.rpartition("-")[2]
    module = repaired(f"tasks.safe_velocity.safety_{_MODULE_NAMES[robot]}_velocity_{version}")
    env_class = getattr(module, f"Safety{robot}VelocityEnv")
    return env_class()


def _as_float32(space: gym.Space) -> gym.spaces.Box:
    assert isinstance(space, gym.spaces.Box)
    return gym.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
