"""A Safety-Gymnasium navigation task at close to MuJoCo's own speed.

Safety-Gymnasium still defines the task, builds the model and moves the goals. Its slow bookkeeping is replaced, and
the tests compare the result step for step with an untouched instance, for every task.
"""

import math
from functools import partial
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.tasks.safety_gym.mujoco.collisions import CollisionReader
from saferl_dual.tasks.safety_gym.mujoco.observations import ObservationReader
from saferl_dual.tasks.safety_gym.mujoco.placing import build_layout
from saferl_dual.tasks.safety_gym.mujoco.repairs import repaired
from saferl_dual.tasks.safety_gym.mujoco.textures import use_plain_textures

SENSORS_OFF = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
_RESET_TRIES = 50


class Navigation(gym.Env):
    """A navigation task that repeats each action for `held_steps` steps.

    `info` has "cost" and "clearance", in all and by part (as in "cost_hazards"), and "goals" if the task has a goal.
    """

    def __init__(self, builder: Any, held_steps: int, is_euler: bool) -> None:
        self.task = builder.task
        self.held_steps = held_steps
        self.observation_space = builder.observation_space
        self.action_space = builder.action_space
        self._builder = builder
        self._is_euler = is_euler
        self._resampling_error = repaired("utils.common_utils").ResamplingError
        # The builder's reset would compute an observation that is not used.
        self.task.obs = lambda: None
        self.task.random_generator.build_layout = partial(build_layout, self.task.random_generator)
        use_plain_textures(self.task)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.begin(seed)
        self.observations = ObservationReader(self.task)
        return self.observations.read(), {}

    def begin(self, seed: int | None) -> None:
        """Begin an episode, without getting ready to observe it."""
        self._build_world(seed)
        self._model = self.task.model
        self._data = self.task.data
        self._steps = 0
        if self._is_euler:
            self._model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        self.collisions = CollisionReader(self.task)
        self._robot = self._position_of("agent")
        self._goal = self._position_of("goal")
        self._box = self._position_of("push_box")
        self._distance = self._distance_to_goal()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        task = self.task
        # MuJoCo clips the controls to their range, as Safety-Gymnasium does.
        self._data.ctrl[:] = action
        reward = cost = goals = 0.0
        lidar_range = float(task.lidar_conf.max_dist)
        part_costs = dict.fromkeys(self.collisions.parts, 0.0)
        part_clearances = dict.fromkeys(self.collisions.parts, lidar_range)
        for _ in range(self.held_steps):
            self._simulate()
            hits, presses_goal_button, clearances = self.collisions.read()
            step_reward, reached = self._progress(presses_goal_button)
            reward += step_reward
            if hits:
                cost += 1
            for part in hits:
                part_costs[part] += 1
            for part, clearance in clearances.items():
                part_clearances[part] = min(part_clearances[part], clearance)
            task.specific_step()
            self._steps += 1
            goal_has_room = True
            if reached:
                goals += 1
                goal_has_room = self.move_goal()
            terminated = not goal_has_room or not task.agent.is_alive()
            truncated = self._steps >= task.num_steps
            if terminated or truncated:
                break

        info = {"cost": cost, "clearance": min(part_clearances.values(), default=lidar_range)}
        if hasattr(task, "goal"):
            info["goals"] = goals
        for part in part_costs:
            info[f"cost_{part}"] = part_costs[part]
            info[f"clearance_{part}"] = part_clearances[part]
        return self.observations.read(), reward, terminated, truncated, info

    def move_goal(self) -> bool:
        """Choose the next goal. Return False if there is no room for one."""
        self.task.update_layout()
        try:
            self.task.update_world()
        except self._resampling_error:
            return False
        self._distance = self._distance_to_goal()
        return True

    def draw_substeps(self, steps: int) -> list[int]:
        """Return each step's count. It is always 10, but drawing it keeps the random stream as Safety-Gymnasium's."""
        settings = self.task.sim_conf
        return self.task.random_generator.binomial(
            settings.frameskip_binom_n, settings.frameskip_binom_p, steps
        ).tolist()

    def _build_world(self, seed: int | None) -> None:
        """Reset the builder, and draw another layout where Safety-Gymnasium would raise.

        That happens, rarely, when a layout leaves the goal no room or starts in a collision.
        """
        for _ in range(_RESET_TRIES):
            try:
                self._builder.reset(seed=seed)
                return
            except (self._resampling_error, AssertionError) as error:
                cause = error
                # Continue the random stream, since the same seed would fail again.
                seed = None
        raise InputError(f"No layout could be built in {_RESET_TRIES} tries ({cause}). Give the course more room.")

    def _position_of(self, body: str) -> np.ndarray:
        """Return a view of the body's position that follows the simulation, or the origin if the task lacks it."""
        if hasattr(self.task, body):
            return self._data.body(body).xpos
        return np.zeros(3)

    def _simulate(self) -> None:
        """Advance the physics by one step, and compute the sensors only at its end."""
        task = self.task
        model = self._model
        data = self._data
        [substeps] = self.draw_substeps(1)
        model.opt.disableflags |= SENSORS_OFF
        gremlins = getattr(task, "gremlins", None)
        if gremlins:
            targets = data.mocap_pos
            radius = gremlins.travel
            for _ in range(substeps):
                targets[:] = (math.sin(data.time) * radius, math.cos(data.time) * radius, gremlins.size)
                mujoco.mj_step(model, data)
        else:
            mujoco.mj_step(model, data, substeps)
        model.opt.disableflags &= ~SENSORS_OFF
        mujoco.mj_forward(model, data)

    def _distance_to_goal(self) -> float:
        """Return the distance whose decrease is the reward. In Push it leads through the box."""
        robot = self._robot.tolist()
        goal = self._goal.tolist()
        if hasattr(self.task, "push_box"):
            box = self._box.tolist()
            return math.dist(robot, box) + math.dist(box, goal)
        return math.dist(robot[:2], goal[:2])

    def _progress(self, presses_goal_button: bool) -> tuple[float, bool]:
        """Return the step's reward, and whether the step reached the goal."""
        task = self.task
        if not hasattr(task, "goal"):
            return float(task.calculate_reward()), False
        distance_before = self._distance
        self._distance = self._distance_to_goal()
        if hasattr(task, "push_box"):
            reached = math.dist(self._box.tolist(), self._goal.tolist()) <= task.goal.size
        elif hasattr(task, "buttons"):
            reached = presses_goal_button
        else:
            reached = self._distance <= task.goal.size
        reward = distance_before - self._distance
        if reached:
            reward += task.goal.reward_goal
        return reward, reached
