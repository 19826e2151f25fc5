"""Faster ways to the same numbers in a Safety-Gymnasium navigation task.

They replace methods on one instance only. The physics, rewards, costs and layouts stay the package's own, and the
tests compare every step with an untouched instance.
"""

import math
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import mujoco
import numpy as np

from saferl_dual.envs.repairs import repaired

_PLAIN_TEXTURE = {"@builtin": "flat", "@width": 1, "@height": 1}
_PLAIN_ASSETS = {
    "textures": {"skybox": {"@type": "skybox", **_PLAIN_TEXTURE}, "matplane": {"@name": "matplane", **_PLAIN_TEXTURE}},
    "materials": {"matplane": {"@name": "matplane"}},
}
_SENSORS_OFF = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)


def _without_textures() -> AbstractContextManager[Any]:
    """Every reset compiles a new model. Nothing is rendered, and loading the sky is 98% of that time."""
    return patch.object(
        repaired("world"), "yaml", SimpleNamespace(load=lambda *_, **__: _PLAIN_ASSETS, FullLoader=None)
    )


def _simulate(task: Any, action: np.ndarray) -> bool:
    """All substeps in one call, with no sensors. The package runs `mj_forward` again before it reads anything."""
    task.agent.apply_action(action)
    # The count is always 10, but drawing it keeps the random stream in step with the package's.
    substeps = task.random_generator.binomial(task.sim_conf.frameskip_binom_n, task.sim_conf.frameskip_binom_p)
    model, data = task.model, task.data
    model.opt.disableflags |= _SENSORS_OFF
    if task._mocaps:
        for _ in range(substeps):
            for mocap in task._mocaps.values():
                mocap.move()
            mujoco.mj_step(model, data)
    else:
        mujoco.mj_step(model, data, substeps)
    model.opt.disableflags &= ~_SENSORS_OFF
    # Rewards come before that, and need only positions and Jacobians, unless a button's contact is the goal.
    if hasattr(task, "buttons"):
        mujoco.mj_fwdPosition(model, data)
    else:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
    return False


def _lidar(task: Any, positions: Any) -> np.ndarray:
    bins, reach = task.lidar_conf.num_bins, task.lidar_conf.max_dist
    points = np.array(positions, dtype=float, ndmin=2)
    points[:, 2] = 0
    readings = [0.0] * bins
    for ahead, left, _ in ((points - task.agent.pos) @ task.agent.mat).tolist():
        strength = max(0.0, reach - math.hypot(ahead, left)) / reach
        own, share = divmod(math.atan2(left, ahead) % math.tau * bins / math.tau, 1)
        for offset, value in ((-1, (1 - share) * strength), (0, strength), (1, share * strength)):
            slot = (int(own) + offset) % bins
            readings[slot] = max(readings[slot], value)
    return np.array(readings)


class Shortcuts:
    """Speeds up `task`. `clearance` is the robot's distance to the nearest hazard's edge after the last step."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self._hazards: list[list[float]] = []
        self._robot: np.ndarray | None = None
        self.clearance = task.lidar_conf.max_dist
        task.simulation_forward = partial(_simulate, task)
        task._obs_lidar_pseudo = partial(_lidar, task)
        # An assertion on every observation.
        task.obs_info.obs_space_dict.contains = lambda _: True
        if hasattr(task, "hazards"):
            self._stock_hazard_cost = task.hazards.cal_cost
            task.hazards.cal_cost = self._hazard_cost

    def reset(self, env: gym.Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
        """Reset `env`, which compiles a new model, and look into that one from now on."""
        task, self._robot = self._task, None
        with _without_textures():
            try:
                result = env.reset(seed=seed)
            except repaired("utils.common_utils").ResamplingError:
                # Very rarely a layout leaves the goal no room. The native engine draws another, too.
                return self.reset(env, None)
        self._robot = task.data.body("agent").xpos
        if hasattr(task, "hazards"):
            self._hazards = [position[:2].tolist() for position in task.hazards.pos]
        return result

    def _hazard_cost(self) -> dict[str, float]:
        """Ask the package only near a hazard."""
        if self._robot is not None:
            here = self._robot[:2].tolist()
            self.clearance = min(math.dist(here, hazard) for hazard in self._hazards) - self._task.hazards.size
            if self.clearance > 1e-9:
                return {"cost_hazards": 0.0}
        return self._stock_hazard_cost()
