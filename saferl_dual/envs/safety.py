"""The real Safety-Gymnasium as ordinary Gymnasium environments, with the cost in `info["cost"]`."""

from collections.abc import Callable
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np

from saferl_dual.envs.repairs import repaired
from saferl_dual.envs.wrappers import ActionRepeat, CostInInfo

_ROBOTS = ("Point", "Car", "Racecar", "Ant", "Doggo")
_RUNNERS = {
    "Ant": "ant",
    "HalfCheetah": "half_cheetah",
    "Hopper": "hopper",
    "Humanoid": "humanoid",
    "Swimmer": "swimmer",
    "Walker2d": "walker2d",
}
_NAVIGATION = {
    f"Safety{robot}{task}{level}-v0": robot
    for robot, task, level in product(_ROBOTS, ("Goal", "Button", "Push", "Circle"), range(3))
}
_VELOCITY = {
    f"Safety{runner}Velocity-v{version}": (f"safety_{module}_velocity_v{version}", f"Safety{runner}VelocityEnv")
    for (runner, module), version in product(_RUNNERS.items(), range(2))
}
_VELOCITY_HORIZON = 1000

SAFETY_IDS = (*_NAVIGATION, *_VELOCITY)


def make_shipped(task: str) -> gym.Env:
    """The task with nothing but the repairs at import: the yardstick for tests and benchmarks."""
    if task in _NAVIGATION:
        # Gymnasium compares the package's float32 action limits with float64's range, which warns for nothing.
        with np.errstate(over="ignore"):
            return CostInInfo(repaired("builder").Builder(task, config={"agent_name": _NAVIGATION[task]}))
    module, name = _VELOCITY[task]
    env = getattr(repaired(f"tasks.safe_velocity.{module}"), name)()
    return gym.wrappers.TimeLimit(CostInInfo(env), _VELOCITY_HORIZON)


def make_fast(task: str, action_repeat: int = 1) -> gym.Env:
    """The same episodes, sooner, in float32. Navigation tasks add `info["clearance"]` and `info["goals"]`."""
    env = make_shipped(task)
    if task in _VELOCITY:
        return _Float32(ActionRepeat(env, action_repeat))
    unobserved = _Unobserved(env)
    # Observing outside the repeat spares the lidar on every step whose action is held.
    return _Float32(ActionRepeat(unobserved, action_repeat), unobserved.observe)


class _Unobserved(gym.Wrapper):
    """Steps a navigation task by its shortcuts, and leaves the observation to `observe`."""

    def __init__(self, env: gym.Env) -> None:
        from saferl_dual.envs.shortcuts import Shortcuts  # Needs MuJoCo, which is an extra.

        super().__init__(env)
        task = env.get_wrapper_attr("task")
        self._shortcuts = Shortcuts(task)
        self._observe, task.obs = task.obs, lambda: None

    def observe(self, _: None) -> np.ndarray:
        return self._observe()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._shortcuts.reset(self.env, seed)

    def step(self, action: np.ndarray) -> Any:
        *result, info = self.env.step(np.asarray(action))
        return *result, {"cost": info["cost"], "goals": "goal_met" in info, "clearance": self._shortcuts.clearance}


class _Float32(gym.ObservationWrapper):
    """Gives the spaces that the native engine has, so that a policy moves between the two."""

    def __init__(self, env: gym.Env, observe: Callable[[Any], np.ndarray] = np.asarray) -> None:
        super().__init__(env)
        self._observe = observe
        self.observation_space, self.action_space = _narrow(env.observation_space), _narrow(env.action_space)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.array(self._observe(observation), np.float32)


def _narrow(space: gym.Space) -> gym.spaces.Box:
    assert isinstance(space, gym.spaces.Box)
    return gym.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
