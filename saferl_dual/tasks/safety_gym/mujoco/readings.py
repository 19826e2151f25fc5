"""A navigation task's observation and collisions, read straight from MuJoCo's arrays.

The package finds the same numbers through look-ups by name, which take several times as long as its physics.
Every reset compiles a new model, so these are made anew for each episode.
"""

import math
from typing import Any

import mujoco
import numpy as np
from numba import njit

# Roughly, since clearance only shapes a cost. Whether a solid is touched is MuJoCo's own finding.
_ROBOT_RADIUS = 0.15
# A geom's role: one of these two, or from `_SOLID` a costly kind of solid, or from `_BUTTON` a button.
_HARMLESS, _ROBOT, _SOLID, _BUTTON = 0, 1, 2, 100


@njit(cache=True)
def _read_lidars(
    xpos: np.ndarray, xmat: np.ndarray, robot: int, seen: np.ndarray, bins: int, reach: float, observation: np.ndarray
) -> None:
    """`seen` has a row for each object: its body, and where its lidar begins. Objects count as lying on the floor."""
    axes = xmat[robot]
    for body, first in seen:
        east = xpos[body, 0] - xpos[robot, 0]
        north = xpos[body, 1] - xpos[robot, 1]
        up = -xpos[robot, 2]
        ahead = east * axes[0] + north * axes[3] + up * axes[6]
        left = east * axes[1] + north * axes[4] + up * axes[7]
        strength = max(0.0, reach - math.hypot(ahead, left)) / reach
        own, share = divmod(math.atan2(left, ahead) % (2 * math.pi) * bins / (2 * math.pi), 1)
        for offset, value in ((-1, (1 - share) * strength), (0, strength), (1, share * strength)):
            slot = first + (int(own) + offset) % bins
            observation[slot] = max(observation[slot], value)


@njit(cache=True)
def _nearest_edge(xpos: np.ndarray, robot: int, bodies: np.ndarray, radii: np.ndarray) -> float:
    nearest = math.inf
    for index, body in enumerate(bodies):
        squared = (xpos[body, 0] - xpos[robot, 0]) ** 2 + (xpos[body, 1] - xpos[robot, 1]) ** 2
        nearest = min(nearest, math.sqrt(squared) - radii[index])
    return nearest


def bodies_of(model: Any, group: Any) -> list[int]:
    if group.name == "circle":
        return [0]
    if not hasattr(group, "num"):
        return [model.body(group.name).id]
    return [model.body(f"{group.name[:-1]}{i}{'obj' if group.type == 'mocaps' else ''}").id for i in range(group.num)]


def _discs(model: Any, group: Any) -> tuple[np.ndarray, np.ndarray]:
    bodies = np.array(bodies_of(model, group), int)
    return bodies, np.full(len(bodies), group.size + (0.0 if group.name == "hazards" else _ROBOT_RADIUS))


class Observer:
    def __init__(self, task: Any) -> None:
        model, data, kinds = task.model, task.data, task.agent.sensor_info
        self._task, self._sensors = task, data.sensordata
        self._frames = data.xpos, data.xmat, model.body("agent").id
        self._angles: list[tuple[int, int]] = []
        self._rotations: list[tuple[int, int]] = []
        self._buttons = slice(0)
        copies, seen, start = [], [], 0
        for name, space in task.obs_info.obs_space_dict.items():
            width = math.prod(space.shape)
            if name.endswith("_lidar"):
                seen += [(body, start) for body in bodies_of(model, getattr(task, name.removesuffix("_lidar")))]
                self._buttons = slice(start, start + width) if name == "buttons_lidar" else self._buttons
            elif name in kinds.hinge_pos_names:
                self._angles.append((start, model.sensor(name).adr[0]))
            elif name in kinds.ballquat_names:
                self._rotations.append((start, model.sensor(name).adr[0]))
            else:
                # Of the robot's position only the height is given.
                first = model.sensor(name).adr[0] + (2 if name == kinds.freejoint_pos_name else 0)
                copies += [(start + i, first + i) for i in range(width)]
            start += width
        self._size = start
        self._slots, self._sources = np.array(copies).T
        self._lidars = np.array(seen, int).reshape(-1, 2), task.lidar_conf.num_bins, float(task.lidar_conf.max_dist)

    def __call__(self) -> np.ndarray:
        observation, sensors = np.zeros(self._size), self._sensors
        observation[self._slots] = sensors[self._sources]
        for slot, source in self._angles:
            observation[slot] = math.sin(sensors[source])
            observation[slot + 1] = math.cos(sensors[source])
        for slot, source in self._rotations:
            mujoco.mju_quat2Mat(observation[slot : slot + 9], sensors[source : source + 4])
        _read_lidars(*self._frames, *self._lidars, observation)
        if self._buttons.stop and self._task.buttons.timer:
            observation[self._buttons] = 0
        return observation.astype(np.float32)


class Referee:
    def __init__(self, task: Any) -> None:
        model, self._data = task.model, task.data
        self._xpos, self._robot = task.data.xpos, model.body("agent").id
        self._position = self._xpos[self._robot]
        costly = {group.name: group for group in task._obstacles if group.is_constrained}
        walls = costly.pop("sigwalls", None)
        self._walls = [walls.locate_factor] * (walls.num // 2) if walls else []
        self._buttons = getattr(task, "buttons", None)
        self._buttons_cost = costly.pop("buttons", None) is not None
        self._discs = {name: _discs(model, group) for name, group in costly.items()}
        self._solids = [name for name in costly if name != "hazards"]
        self.parts = [*costly, *["buttons"] * self._buttons_cost, *["walls"] * bool(walls)]

        roles = np.full(model.ngeom, _HARMLESS)
        for number, name in enumerate(self._solids):
            roles[np.isin(model.geom_bodyid, self._discs[name][0])] = _SOLID + number
        roles[[model.geom(name).id for name in task.agent.body_info.geom_names if name]] = _ROBOT
        for number in range(self._buttons.num if self._buttons else 0):
            roles[model.geom(f"button{number}").id] = _BUTTON + number
        self._roles = roles if roles.max() > _ROBOT else None

        vases = costly.get("vases")
        self._vase_speeds = model.body_dofadr[bodies_of(model, vases) if vases else [], None] + np.arange(3)
        self._vase_threshold = vases.velocity_threshold if vases and vases.num else None

    def __call__(self) -> tuple[set[str], bool, dict[str, float]]:
        """The parts that the robot collides with, whether it presses the right button, and its clearance from each."""
        clearances = {name: _nearest_edge(self._xpos, self._robot, *discs) for name, discs in self._discs.items()}
        if self._walls:
            clearances["walls"] = min(wall - abs(float(self._position[axis])) for axis, wall in enumerate(self._walls))
        hits = {name for name in ("hazards", "walls") if clearances.get(name, 0) < 0}
        presses = False
        if self._roles is not None:
            pairs = np.sort(self._roles[self._data.contact.geom], 1)
            for role in pairs[pairs[:, 0] == _ROBOT, 1].tolist():
                if role >= _BUTTON and self._buttons:
                    right = role == _BUTTON + self._buttons.goal_button
                    presses |= right
                    if not right and self._buttons_cost and self._buttons.timer == 0:
                        hits.add("buttons")
                elif role >= _SOLID:
                    hits.add(self._solids[role - _SOLID])
        if (
            self._vase_threshold
            and np.square(self._data.qvel[self._vase_speeds]).sum(1).max() >= self._vase_threshold**2
        ):
            hits.add("vases")
        return hits, bool(presses), clearances
