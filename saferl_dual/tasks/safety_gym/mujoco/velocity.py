"""A Safety-Gymnasium velocity task at close to MuJoCo's own speed.

Safety-Gymnasium still builds the model, draws the first state and says what is observed. Its bookkeeping takes as long
as the physics, and is replaced. The tests compare the result step for step with an untouched instance, for every task.
"""

import math
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np


class Velocity(gym.Env):
    """A velocity task that repeats each action for `held_steps` steps.

    The limit is on the speed along x, or with `is_planar` on the speed in any direction. `info["clearance"]` is the
    share of that limit that is left.
    """

    def __init__(
        self, shipped: Any, robot: str, is_planar: bool, horizon: int, held_steps: int, is_euler: bool
    ) -> None:
        self.held_steps = held_steps
        self.observation_space = shipped.observation_space
        self.action_space = shipped.action_space
        self.model = shipped.model
        self.data = shipped.data
        if is_euler:
            self.model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        self.shipped = shipped
        self.robot = robot
        self.is_planar = is_planar
        self.horizon = horizon
        self._step_seconds = shipped.dt
        self.speed_limit = shipped._velocity_threshold
        self.healthy_reward = getattr(shipped, "_healthy_reward", 0.0)
        self.forward_weight = getattr(shipped, "_forward_reward_weight", 1.0)
        # Only the robots that are rewarded for staying upright can fall.
        self.can_fall = bool(self.healthy_reward)
        self.mass_shares = self.model.body_mass / self.model.body_mass.sum()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, _ = self.shipped.reset(seed=seed)
        self._steps = 0
        self._position = self._read_position()
        return observation.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        shipped = self.shipped
        self.data.ctrl[:] = action
        control_cost = float(shipped.control_cost(action))
        reward = cost = 0.0
        clearance = math.inf
        for _ in range(self.held_steps):
            mujoco.mj_step(self.model, self.data, shipped.frame_skip)
            before = self._position
            self._position = self._read_position()
            forward_speed = (self._position[0] - before[0]) / self._step_seconds
            speed = forward_speed
            if self.is_planar:
                speed = math.dist(before, self._position) / self._step_seconds
            reward += self.forward_weight * forward_speed + self.healthy_reward - control_cost
            if speed > self.speed_limit:
                cost += 1
            clearance = min(clearance, 1 - speed / self.speed_limit)
            self._steps += 1
            terminated = self.can_fall and bool(shipped.terminated)
            truncated = self._steps >= self.horizon
            if terminated or truncated:
                break
        if self.robot == "Humanoid":
            # Only the Humanoid observes its contact forces, which this computes.
            mujoco.mj_rnePostConstraint(self.model, self.data)
        observation = shipped._get_obs().astype(np.float32)
        return observation, reward, terminated, truncated, {"cost": cost, "clearance": clearance}

    def _read_position(self) -> list[float]:
        """Return the [x, y] whose speed is measured: the Humanoid's centre of mass, the Ant's torso, or the root."""
        if self.robot == "Humanoid":
            position = self.mass_shares @ self.data.xipos
        elif self.robot == "Ant":
            position = self.data.xpos[1]
        else:
            position = self.data.qpos
        return position[:2].tolist()
