"""Many environments of a navigation task. The tests compare each, step for step, with the single one of arena.py.

Each has a single environment of its own for the rare events, which Safety-Gymnasium's Python handles: it builds an
episode's model, moves a goal that was reached, and gives the contacts of a robot that is near a solid.
"""

import copy
import math
from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco.batch import Batch

from saferl_dual.tasks.safety_gym.mujoco import arena_rules
from saferl_dual.tasks.safety_gym.mujoco.arena import SENSORS_OFF, Navigation
from saferl_dual.tasks.safety_gym.mujoco.arena_rules import Aim, Motion, Progress, Rules
from saferl_dual.tasks.safety_gym.mujoco.batch import MujocoBatch, Outcomes
from saferl_dual.tasks.safety_gym.mujoco.observations import read_observations

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# Positions and velocities are enough for a step's reward and cost. Only the observation needs the forces.
_VELOCITY_STAGE = mujoco.mjtStage.mjSTAGE_VEL
# The Ant has fallen if its body is no higher than this.
_LEAST_HEIGHTS = {"Ant": 0.08}


def _rules_of(single: Navigation) -> Rules:
    task = single.task
    model = task.model
    collisions = single.collisions
    parts = {name: index for index, name in enumerate(collisions.parts)}
    aim = Aim.RUN
    for name, each in (("goal", Aim.GOAL), ("buttons", Aim.BUTTON), ("push_box", Aim.PUSH), ("circle", Aim.CIRCLE)):
        if hasattr(task, name):
            aim = each
    has_goal = hasattr(task, "goal")
    size = 0.0
    if has_goal:
        size = task.goal.size
    elif aim == Aim.CIRCLE:
        size = task.circle.radius

    bodies = []
    radii = []
    disc_parts = []
    for name, (group_bodies, group_radii) in collisions.discs.items():
        bodies += group_bodies.tolist()
        radii += group_radii.tolist()
        disc_parts += [parts[name]] * len(group_bodies)
    return Rules(
        aim=int(aim),
        robot=model.body("agent").id,
        goal=model.body("goal").id if has_goal else 0,
        box=model.body("push_box").id if aim == Aim.PUSH else 0,
        size=float(size),
        reward_factor=float(getattr(task, "reward_factor", 1)),
        goal_reward=float(task.goal.reward_goal) if has_goal else 0.0,
        target=np.array(task.goal_pos if aim == Aim.RUN else (0, 0), float).ravel(),
        least_height=_LEAST_HEIGHTS.get(type(task.agent).__name__, -math.inf),
        horizon=task.num_steps,
        disc_bodies=np.array(bodies, int),
        disc_radii=np.array(radii, float),
        disc_parts=np.array(disc_parts, int),
        hazards_part=parts.get("hazards", -1),
        walls_part=parts.get("walls", -1),
        wall_limits=np.array(collisions.wall_limits, float),
        vases_part=parts.get("vases", -1),
        vase_velocities=collisions.vase_velocity_indices,
        vase_threshold=float(collisions.vase_threshold),
    )


class NavigationBatch(MujocoBatch):
    """One `Batch` steps models without sensors. A second one, with them, looks at the state after each whole step."""

    def __init__(self, singles: Sequence[Navigation]) -> None:
        first = singles[0]
        # Every episode's model has the same bodies, in the same order.
        first.reset(seed=0)
        task = first.task
        count = len(singles)
        parts = first.collisions.parts
        super().__init__(first, count, first.held_steps, parts, most_clearance=task.lidar_conf.max_dist)
        self.counts_goals = hasattr(task, "goal")
        self._singles = singles
        self._rules = _rules_of(first)
        self._layout = first.observations.layout
        self._pairs, self._reaches = first.collisions.watched_pairs()
        self._gremlins = getattr(task, "gremlins", None)
        self._substeps = task.sim_conf.frameskip_binom_n

        self._physics = Batch(task.model, count, self.threads)
        self._sensors = Batch(task.model, count, self.threads)
        self._models_without_sensors = [task.model] * count
        self._motion = Motion(*(self._sensors.bind(name) for name in Motion._fields))
        self._frames = (self._sensors.xpos, self._sensors.xmat, self._sensors.sensordata)
        self._geom_xpos = self._sensors.geom_xpos
        self._progress = Progress(
            self.clocks,
            distances=np.zeros(count),
            timers=np.zeros(count, np.int64),
            touched=np.zeros((count, len(parts)), bool),
            presses_goal_button=np.zeros(count, bool),
            reached=np.zeros(count, bool),
        )
        # The steps for which each single environment has drawn its random numbers.
        self._drawn = np.zeros(count, np.int64)

    def _start(self, ids: np.ndarray, seeds: Sequence[int]) -> None:
        for i, seed in zip(ids.tolist(), seeds, strict=True):
            single = self._singles[i]
            single.begin(seed)
            mujoco.mj_getState(single.task.model, single.task.data, self._physics.state[i], _STATE)
            model = copy.copy(single.task.model)
            model.opt.disableflags |= SENSORS_OFF
            self._models_without_sensors[i] = model
        self._drawn[ids] = 0
        self._physics.set_models(self._models_without_sensors)
        self._sensors.state[ids] = self._physics.state[ids]
        self._take_in_goals(ids)

    def _set_controls(self, actions: np.ndarray) -> None:
        self._physics.ctrl[:] = actions

    def _advance(self, ids: np.ndarray | None, outcomes: Outcomes, is_last: bool) -> bool:
        self._simulate(ids)
        self._sensors.state[:] = self._physics.state
        if is_last:
            self._sensors.forward(ids)
        else:
            self._sensors.forward(ids, _VELOCITY_STAGE)

        if ids is None:
            ids = self._all_ids
        if len(self._pairs):
            for i in arena_rules.may_touch(ids, self._geom_xpos, self._pairs, self._reaches):
                self._read_contacts(i)
        if not arena_rules.add_step(self._rules, ids, self._motion, self._progress, outcomes):
            return False

        self._move_goals(ids[self._progress.reached[ids]], outcomes)
        ended = ids[(outcomes.terminated | outcomes.truncated)[ids]]
        if len(ended) and not is_last:
            self._sensors.forward(ended)
        return len(ended) > 0

    def _observe(self, ids: np.ndarray, observations: np.ndarray) -> None:
        read_observations(self._layout, ids, *self._frames, self._progress.timers, observations)

    def _simulate(self, ids: np.ndarray | None) -> None:
        gremlins = self._gremlins
        if not gremlins:
            self._physics.step(ids, self._substeps)
            return
        for _ in range(self._substeps):
            arena_rules.move_gremlins(self._physics.time, gremlins.travel, gremlins.size, self._physics.mocap_pos)
            self._physics.step(ids)

    def _synchronized(self, i: int) -> Navigation:
        """Return an environment's single form, in its present state."""
        single = self._singles[i]
        task = single.task
        mujoco.mj_setState(task.model, task.data, self._physics.state[i], _STATE)
        if hasattr(task, "buttons"):
            task.buttons.timer = int(self._progress.timers[i])
        return single

    def _read_contacts(self, i: int) -> None:
        single = self._synchronized(i)
        mujoco.mj_kinematics(single.task.model, single.task.data)
        mujoco.mj_collision(single.task.model, single.task.data)
        hits, self._progress.presses_goal_button[i] = single.collisions.read_contacts()
        for part in hits:
            self._progress.touched[i, single.collisions.parts.index(part)] = True

    def _move_goals(self, ids: np.ndarray, outcomes: Outcomes) -> None:
        if not len(ids):
            return
        for i in ids.tolist():
            single = self._synchronized(i)
            single.draw_substeps(self.clocks[i] - self._drawn[i])
            self._drawn[i] = self.clocks[i]
            outcomes.terminated[i] |= not single.move_goal()
        self._take_in_goals(ids)

    def _take_in_goals(self, ids: np.ndarray) -> None:
        """Look again at these environments, whose goals have just been placed."""
        self._sensors.set_models([single.task.model for single in self._singles])
        self._sensors.forward(ids)
        for i in ids.tolist():
            task = self._singles[i].task
            self._progress.distances[i] = arena_rules.distance_to_goal(self._rules, self._motion.xpos[i])
            if hasattr(task, "buttons"):
                self._progress.timers[i] = task.buttons.timer
