"""Many environments of a velocity task. The tests compare each, step for step, with the single one of velocity.py."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch
from numba import njit

from saferl_dual.tasks.safety_gym.mujoco.batch import MujocoBatch, Outcomes
from saferl_dual.tasks.safety_gym.mujoco.velocity import Velocity

# These robots' speed is that of their bodies, and their observation leaves out x and y. The others move in a plane.
_SPATIAL = ("Ant", "Humanoid")
# These start with normal noise on their velocities, and the others with uniform noise.
_NORMAL_VELOCITIES = ("Ant", "HalfCheetah")
# These observe velocities only up to this limit.
_CLIPPED_VELOCITIES = {"Hopper": 10.0, "Walker2d": 10.0}


class _Rules(NamedTuple):
    step_seconds: float
    speed_limit: float
    is_planar: bool
    forward_weight: float
    control_weight: float
    healthy_reward: float
    horizon: int


@njit(cache=True)
def _add_step(
    rules: _Rules,
    healthy: np.ndarray,
    ids: np.ndarray,
    coordinates: np.ndarray,
    controls: np.ndarray,
    before: np.ndarray,
    now: np.ndarray,
    clocks: np.ndarray,
    outcomes: Outcomes,
) -> bool:
    """`coordinates` are qpos and then qvel, each of which must lie strictly between the two rows of `healthy`."""
    has_ended = False
    for i in ids:
        dx = now[i, 0] - before[i, 0]
        dy = now[i, 1] - before[i, 1]
        before[i, 0] = now[i, 0]
        before[i, 1] = now[i, 1]
        forward_speed = dx / rules.step_seconds
        speed = math.hypot(dx, dy) / rules.step_seconds if rules.is_planar else forward_speed
        effort = 0.0
        for control in controls[i]:
            effort += control * control
        outcomes.reward[i] += rules.forward_weight * forward_speed + rules.healthy_reward
        outcomes.reward[i] -= rules.control_weight * effort
        outcomes.cost[i, 0] += speed > rules.speed_limit
        outcomes.clearance[i, 0] = min(outcomes.clearance[i, 0], 1 - speed / rules.speed_limit)

        for axis in range(healthy.shape[1]):
            if not healthy[0, axis] < coordinates[i, axis] < healthy[1, axis]:
                outcomes.terminated[i] = True
        clocks[i] += 1
        outcomes.truncated[i] = clocks[i] >= rules.horizon
        has_ended |= outcomes.terminated[i] or outcomes.truncated[i]
    return has_ended


@njit(cache=True)
def _read_coordinates(ids: np.ndarray, observed: np.ndarray, limits: np.ndarray, observations: np.ndarray) -> None:
    for i in ids:
        for axis in range(len(limits)):
            observations[i, axis] = min(max(observed[i, axis], -limits[axis]), limits[axis])


def _healthy_ranges(single: Velocity) -> np.ndarray:
    """Return the open interval of each entry of qpos and qvel, [2, nq + nv]. It is empty if the robot cannot fall."""
    shipped = single.shipped
    if not single.can_fall:
        return np.zeros((2, 0))
    ranges = np.tile([-np.inf, np.inf], (single.model.nq + single.model.nv, 1))
    if single.robot == "Ant":
        # Its range includes its ends.
        ranges[2] = np.nextafter(shipped._healthy_z_range, [-np.inf, np.inf])
    elif single.robot == "Humanoid":
        ranges[2] = shipped._healthy_z_range
    else:
        if single.robot == "Hopper":
            ranges[2:] = shipped._healthy_state_range
        ranges[1] = shipped._healthy_z_range
        ranges[2] = shipped._healthy_angle_range
    return ranges.T.copy()


class VelocityBatch(MujocoBatch):
    def __init__(self, single: Velocity, count: int) -> None:
        super().__init__(single, count, single.held_steps, parts=(), most_clearance=math.inf)
        model = single.model
        shipped = single.shipped
        self._single = single
        self._rules = _Rules(
            step_seconds=float(shipped.dt),
            speed_limit=float(single.speed_limit),
            is_planar=single.is_planar,
            forward_weight=float(single.forward_weight),
            control_weight=float(shipped._ctrl_cost_weight),
            healthy_reward=float(single.healthy_reward),
            horizon=single.horizon,
        )
        self._healthy = _healthy_ranges(single)
        self._is_humanoid = single.robot == "Humanoid"
        # The Humanoid observes contact forces, which take the whole of an environment's own MjData.
        self._batch = Batch(model, count, self.threads, persistent=self._is_humanoid)
        self._controls = self._batch.ctrl
        # A row of the state begins with the time, qpos and qvel.
        self._coordinates = self._batch.state[:, 1 : 1 + model.nq + model.nv]
        self._blank_state = self._batch.state[0].copy()
        self._positions = np.zeros((count, 2))

        unobserved = 2 if single.robot in (*_SPATIAL, "Swimmer") else 1
        self._observed = self._coordinates[:, unobserved:]
        self._limits = np.full(self._observed.shape[1], np.inf)
        self._limits[-model.nv :] = _CLIPPED_VELOCITIES.get(single.robot, np.inf)
        # A batch copies out only the fields that have been asked for.
        self._read_positions()

    def _start(self, ids: np.ndarray, seeds: Sequence[int]) -> None:
        """Draw the first states as Gymnasium's `reset_model` does."""
        shipped = self._single.shipped
        scale = shipped._reset_noise_scale
        nq = len(shipped.init_qpos)
        nv = len(shipped.init_qvel)
        for i, seed in zip(ids.tolist(), seeds, strict=True):
            generator = np.random.default_rng(seed)
            self._batch.state[i] = self._blank_state
            self._coordinates[i, :nq] = shipped.init_qpos + generator.uniform(-scale, scale, nq)
            if self._single.robot in _NORMAL_VELOCITIES:
                self._coordinates[i, nq:] = shipped.init_qvel + scale * generator.standard_normal(nv)
            else:
                self._coordinates[i, nq:] = shipped.init_qvel + generator.uniform(-scale, scale, nv)
        if self._single.robot in _SPATIAL:
            self._batch.forward(ids)
        self._positions[ids] = self._read_positions()[ids, :2]

    def _set_controls(self, actions: np.ndarray) -> None:
        self._controls[:] = actions

    def _advance(self, ids: np.ndarray | None, outcomes: Outcomes, is_last: bool) -> bool:
        self._batch.step(ids, self._single.shipped.frame_skip)
        return _add_step(
            self._rules,
            self._healthy,
            self._all_ids if ids is None else ids,
            self._coordinates,
            self._controls,
            self._positions,
            self._read_positions(),
            self.clocks,
            outcomes,
        )

    def _observe(self, ids: np.ndarray, observations: np.ndarray) -> None:
        _read_coordinates(ids, self._observed, self._limits, observations)
        if self._is_humanoid:
            self._observe_bodies(ids, observations[:, len(self._limits) :])

    def _observe_bodies(self, ids: np.ndarray, observations: np.ndarray) -> None:
        """Write the Humanoid's inertias, velocities, actuator forces and contact forces."""
        model = self._single.model
        data = self._single.data
        fields = [field.reshape(-1) for field in (data.cinert, data.cvel, data.qfrc_actuator, data.cfrc_ext)]
        for i in ids.tolist():
            self._batch.get_data(i, data)
            if self.clocks[i]:
                mujoco.mj_rnePostConstraint(model, data)
            else:
                data.cfrc_ext[:] = 0
            np.concatenate(fields, out=observations[i], casting="same_kind")

    def _read_positions(self) -> np.ndarray:
        """Return rows that begin with the [x, y] whose speed is measured."""
        if self._is_humanoid:
            return self._single.mass_shares @ self._batch.xipos
        if self._single.robot == "Ant":
            return self._batch.xpos[:, 1]
        return self._coordinates
