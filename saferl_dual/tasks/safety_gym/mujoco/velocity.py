"""A Safety-Gymnasium velocity task at close to MuJoCo's own speed.

The package still builds the model, draws the first state and says what is observed. Its bookkeeping takes as long as
the physics, and is replaced. The tests compare the result step for step with an untouched instance, for every task.
"""

import math
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np


class Velocity(gym.Env):
    """Holds each action for `held_steps` steps. `info["clearance"]` is the share of the speed limit that is left.

    The limit is on the speed along x, or if `is_planar` on the speed in any direction.
    """

    def __init__(
        self, shipped: Any, runner: str, is_planar: bool, horizon: int, held_steps: int, is_euler: bool
    ) -> None:
        self._shipped, self._runner, self._is_planar = shipped, runner, is_planar
        self._horizon, self.held_steps = horizon, held_steps
        self.observation_space, self.action_space = shipped.observation_space, shipped.action_space
        self.model, self.data = shipped.model, shipped.data
        if is_euler:
            self.model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        self._seconds, self._limit = shipped.dt, shipped._velocity_threshold
        self._bonus = getattr(shipped, "_healthy_reward", 0.0)
        self._pace = getattr(shipped, "_forward_reward_weight", 1.0)
        self._mass_shares = self.model.body_mass / self.model.body_mass.sum()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, _ = self._shipped.reset(seed=seed)
        self._clock, self._place = 0, self._where()
        return observation.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        shipped, self.data.ctrl[:] = self._shipped, action
        effort = float(shipped.control_cost(action))
        reward, cost, clearance = 0.0, 0.0, math.inf
        for _ in range(self.held_steps):
            mujoco.mj_step(self.model, self.data, shipped.frame_skip)
            before, self._place = self._place, self._where()
            forward = (self._place[0] - before[0]) / self._seconds
            speed = math.dist(before, self._place) / self._seconds if self._is_planar else forward
            reward += self._pace * forward + self._bonus - effort
            cost, clearance = cost + (speed > self._limit), min(clearance, 1 - speed / self._limit)
            self._clock += 1
            terminated, truncated = bool(self._bonus and shipped.terminated), self._clock >= self._horizon
            if terminated or truncated:
                break
        if self._runner == "Humanoid":
            # It alone observes its contact forces.
            mujoco.mj_rnePostConstraint(self.model, self.data)
        observation = shipped._get_obs().astype(np.float32)
        return observation, reward, terminated, truncated, {"cost": cost, "clearance": clearance}

    def _where(self) -> list[float]:
        if self._runner == "Humanoid":
            return (self._mass_shares @ self.data.xipos)[:2].tolist()
        return (self.data.xpos[1] if self._runner == "Ant" else self.data.qpos)[:2].tolist()
