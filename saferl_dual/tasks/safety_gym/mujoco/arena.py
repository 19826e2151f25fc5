"""A Safety-Gymnasium navigation task at close to MuJoCo's own speed.

The package still defines the task, builds the model and moves the goals. Its slow bookkeeping is replaced, and the
tests compare the result step for step with an untouched instance, for every task.
"""

import math
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from saferl_dual.envs.patching import replaced
from saferl_dual.errors import InputError
from saferl_dual.tasks.safety_gym.mujoco.placing import build_layout
from saferl_dual.tasks.safety_gym.mujoco.readings import Observer, Referee
from saferl_dual.tasks.safety_gym.mujoco.repairs import repaired

_PLAIN_TEXTURE = {"@builtin": "flat", "@width": 1, "@height": 1}
_PLAIN_ASSETS = {
    "textures": {"skybox": {"@type": "skybox", **_PLAIN_TEXTURE}, "matplane": {"@name": "matplane", **_PLAIN_TEXTURE}},
    "materials": {"matplane": {"@name": "matplane"}},
}
_SENSORS_OFF = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
_RESET_TRIES = 50


def _without_textures() -> AbstractContextManager[Any]:
    """Every reset compiles a new model. Nothing is rendered, and loading the sky is 98% of that time."""
    return replaced(repaired("world"), yaml=SimpleNamespace(load=lambda *_, **__: _PLAIN_ASSETS, FullLoader=None))


class Navigation(gym.Env):
    """Holds each action for `held_steps` steps. `info` has "cost" and "clearance" by part too, and any "goals"."""

    def __init__(self, builder: Any, held_steps: int, is_euler: bool) -> None:
        self._builder, self.task, self.held_steps = builder, builder.task, held_steps
        self._is_euler = is_euler
        self.observation_space = builder.observation_space
        self.action_space = builder.action_space
        self._no_room = repaired("utils.common_utils").ResamplingError
        self.task.obs = lambda: None
        self.task.random_generator.build_layout = partial(build_layout, self.task.random_generator)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._build(seed)
        task = self.task
        self._model, self._data, self._clock = task.model, task.data, 0
        if self._is_euler:
            self._model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        self._observe, self._referee = Observer(task), Referee(task)
        self._robot, self._goal, self._box = (
            task.data.body(name).xpos if hasattr(task, name) else np.zeros(3) for name in ("agent", "goal", "push_box")
        )
        self._remaining = self._way_to_go()
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        task = self.task
        # MuJoCo clamps the controls to their range, as the package does.
        self._data.ctrl[:] = action
        reward, cost, goals, far = 0.0, 0.0, 0.0, float(task.lidar_conf.max_dist)
        costs = dict.fromkeys(self._referee.parts, 0.0)
        nearest = dict.fromkeys(self._referee.parts, far)
        for _ in range(self.held_steps):
            self._simulate()
            hits, presses, clearances = self._referee()
            gain, reached = self._progress(presses)
            reward, cost, goals = reward + gain, cost + bool(hits), goals + reached
            for part in hits:
                costs[part] += 1
            for part, clearance in clearances.items():
                nearest[part] = min(nearest[part], clearance)
            task.specific_step()
            self._clock += 1
            terminated = (reached and not self._move_goal()) or not task.agent.is_alive()
            truncated = self._clock >= task.num_steps
            if terminated or truncated:
                break
        info = {"cost": cost, "clearance": min(nearest.values(), default=far)}
        if hasattr(task, "goal"):
            info["goals"] = goals
        for part in costs:
            info[f"cost_{part}"], info[f"clearance_{part}"] = costs[part], nearest[part]
        return self._observe(), reward, terminated, truncated, info

    def _build(self, seed: int | None) -> None:
        """Rarely a layout leaves the goal no room, or starts in a collision. The package fails; this draws anew."""
        for _ in range(_RESET_TRIES):
            try:
                with _without_textures():
                    self._builder.reset(seed=seed)
                return
            except (self._no_room, AssertionError) as error:
                seed, cause = None, error
        raise InputError(f"No layout could be built in {_RESET_TRIES} tries ({cause}). Give the course more room.")

    def _simulate(self) -> None:
        task, model, data = self.task, self._model, self._data
        # The count is always 10, but drawing it keeps the random stream in step with the package's.
        substeps = task.random_generator.binomial(task.sim_conf.frameskip_binom_n, task.sim_conf.frameskip_binom_p)
        model.opt.disableflags |= _SENSORS_OFF
        if gremlins := getattr(task, "gremlins", None):
            targets, travel = data.mocap_pos, gremlins.travel
            for _ in range(substeps):
                targets[:] = math.sin(data.time) * travel, math.cos(data.time) * travel, gremlins.size
                mujoco.mj_step(model, data)
        else:
            mujoco.mj_step(model, data, substeps)
        model.opt.disableflags &= ~_SENSORS_OFF
        mujoco.mj_forward(model, data)

    def _way_to_go(self) -> float:
        robot, goal = self._robot.tolist(), self._goal.tolist()
        if hasattr(self.task, "push_box"):
            box = self._box.tolist()
            return math.dist(robot, box) + math.dist(box, goal)
        return math.dist(robot[:2], goal[:2])

    def _progress(self, presses: bool) -> tuple[float, bool]:
        """The step's reward, and whether it reached the goal."""
        task = self.task
        if not hasattr(task, "goal"):
            return float(task.calculate_reward()), False
        before, self._remaining = self._remaining, self._way_to_go()
        if hasattr(task, "push_box"):
            reached = math.dist(self._box.tolist(), self._goal.tolist()) <= task.goal.size
        else:
            reached = presses if hasattr(task, "buttons") else self._remaining <= task.goal.size
        return before - self._remaining + reached * task.goal.reward_goal, reached

    def _move_goal(self) -> bool:
        self.task.update_layout()
        try:
            self.task.update_world()
        except self._no_room:
            return False
        self._remaining = self._way_to_go()
        return True
