"""A navigation task's observation, read straight from MuJoCo's arrays.

Safety-Gymnasium finds the same numbers through look-ups by name, which take several times as long as its physics.
"""

import math
from typing import Any

import mujoco
import numpy as np
from numba import njit


@njit(cache=True)
def _read_lidars(
    xpos: np.ndarray,
    xmat: np.ndarray,
    robot: int,
    objects: np.ndarray,
    bins: int,
    lidar_range: float,
    observation: np.ndarray,
) -> None:
    """Write the pseudo-lidars into `observation`. Objects count as lying on the floor.

    `objects` has a row for each object: its body's id, and the index at which its lidar starts.
    """
    axes = xmat[robot]
    for body, lidar_start in objects:
        east = xpos[body, 0] - xpos[robot, 0]
        north = xpos[body, 1] - xpos[robot, 1]
        up = -xpos[robot, 2]
        ahead = east * axes[0] + north * axes[3] + up * axes[6]
        left = east * axes[1] + north * axes[4] + up * axes[7]
        strength = max(0.0, lidar_range - math.hypot(ahead, left)) / lidar_range
        bearing = math.atan2(left, ahead) % (2 * math.pi)
        own_bin, share = divmod(bearing * bins / (2 * math.pi), 1)
        for offset, value in ((-1, (1 - share) * strength), (0, strength), (1, share * strength)):
            slot = lidar_start + (int(own_bin) + offset) % bins
            observation[slot] = max(observation[slot], value)


def bodies_of(model: Any, group: Any) -> list[int]:
    """Return MuJoCo's body ids for one of Safety-Gymnasium's groups of objects, such as the hazards."""
    if group.name == "circle":
        # The circle's centre is the origin, where the world body is.
        return [0]
    if not hasattr(group, "num"):
        return [model.body(group.name).id]
    singular = group.name[:-1]
    suffix = "obj" if group.type == "mocaps" else ""
    return [model.body(f"{singular}{index}{suffix}").id for index in range(group.num)]


class ObservationReader:
    """Reads the observations of one episode. Every reset compiles a new model, and so needs a new reader."""

    def __init__(self, task: Any) -> None:
        model = task.model
        sensor_info = task.agent.sensor_info
        self._task = task
        self._sensors = task.data.sensordata
        self._robot_frame = (task.data.xpos, task.data.xmat, model.body("agent").id)
        self._buttons_lidar: slice | None = None

        # Each entry is an index in the observation, and the index of its source in `sensordata`.
        self._angles: list[tuple[int, int]] = []
        self._rotations: list[tuple[int, int]] = []
        copied = []
        lidar_objects = []
        start = 0
        for name, space in task.obs_info.obs_space_dict.items():
            width = math.prod(space.shape)
            if name.endswith("_lidar"):
                group = getattr(task, name.removesuffix("_lidar"))
                lidar_objects += [(body, start) for body in bodies_of(model, group)]
                if name == "buttons_lidar":
                    self._buttons_lidar = slice(start, start + width)
            elif name in sensor_info.hinge_pos_names:
                self._angles.append((start, model.sensor(name).adr[0]))
            elif name in sensor_info.ballquat_names:
                self._rotations.append((start, model.sensor(name).adr[0]))
            else:
                source = model.sensor(name).adr[0]
                if name == sensor_info.freejoint_pos_name:
                    # Of the robot's position, only the height is observed.
                    source += 2
                copied += [(start + i, source + i) for i in range(width)]
            start += width
        self._size = start
        self._copied_slots, self._copied_sources = np.array(copied).T
        objects = np.array(lidar_objects, int).reshape(-1, 2)
        self._lidars = (objects, task.lidar_conf.num_bins, float(task.lidar_conf.max_dist))

    def read(self) -> np.ndarray:
        sensors = self._sensors
        observation = np.zeros(self._size)
        observation[self._copied_slots] = sensors[self._copied_sources]
        for slot, source in self._angles:
            observation[slot] = math.sin(sensors[source])
            observation[slot + 1] = math.cos(sensors[source])
        for slot, source in self._rotations:
            mujoco.mju_quat2Mat(observation[slot : slot + 9], sensors[source : source + 4])
        _read_lidars(*self._robot_frame, *self._lidars, observation)
        # The buttons are hidden while their timer runs.
        if self._buttons_lidar and self._task.buttons.timer:
            observation[self._buttons_lidar] = 0
        return observation.astype(np.float32)
