"""A navigation task's observation, read straight from MuJoCo's arrays.

Safety-Gymnasium finds the same numbers through look-ups by name, which take several times as long as its physics.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit


class Layout(NamedTuple):
    """Where each part of an observation comes from. A pair is an index in the observation, and one in `sensordata`."""

    copied: np.ndarray  # pairs
    angles: np.ndarray  # pairs, each for a sine and a cosine
    rotations: np.ndarray  # pairs, each for the matrix of a quaternion
    robot: int
    objects: np.ndarray  # for each object, its body's id and the index at which its lidar starts
    bins: int
    lidar_range: float
    buttons_start: int  # the index of the buttons' lidar


@njit(cache=True)
def _read_lidars(layout: Layout, xpos: np.ndarray, xmat: np.ndarray, observation: np.ndarray) -> None:
    """Write the pseudo-lidars into `observation`. Objects count as lying on the floor."""
    robot = layout.robot
    bins = layout.bins
    lidar_range = layout.lidar_range
    axes = xmat[robot]
    for body, lidar_start in layout.objects:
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


@njit(cache=True)
def _write_rotation(quaternion: np.ndarray, matrix: np.ndarray) -> None:
    w, x, y, z = quaternion
    matrix[0] = w * w + x * x - y * y - z * z
    matrix[1] = 2 * (x * y - w * z)
    matrix[2] = 2 * (x * z + w * y)
    matrix[3] = 2 * (x * y + w * z)
    matrix[4] = w * w - x * x + y * y - z * z
    matrix[5] = 2 * (y * z - w * x)
    matrix[6] = 2 * (x * z - w * y)
    matrix[7] = 2 * (y * z + w * x)
    matrix[8] = w * w - x * x - y * y + z * z


@njit(cache=True)
def read_observations(
    layout: Layout,
    ids: np.ndarray,
    xpos: np.ndarray,
    xmat: np.ndarray,
    sensordata: np.ndarray,
    timers: np.ndarray,
    observations: np.ndarray,
) -> None:
    """Write the observations of these environments. Every array has a row for each environment."""
    for i in ids:
        sensors = sensordata[i]
        observation = observations[i]
        observation[:] = 0
        for slot, source in layout.copied:
            observation[slot] = sensors[source]
        for slot, source in layout.angles:
            observation[slot] = math.sin(sensors[source])
            observation[slot + 1] = math.cos(sensors[source])
        for slot, source in layout.rotations:
            _write_rotation(sensors[source : source + 4], observation[slot : slot + 9])
        _read_lidars(layout, xpos[i], xmat[i], observation)
        # The buttons are hidden while their timer runs.
        if timers[i]:
            observation[layout.buttons_start : layout.buttons_start + layout.bins] = 0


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
        self._frames = [field[None] for field in (task.data.xpos, task.data.xmat, task.data.sensordata)]
        for view in self._frames:
            # A batch's are read-only, and the kernel is then compiled once for both.
            view.flags.writeable = False

        buttons_start = 0
        angles = []
        rotations = []
        copied = []
        lidar_objects = []
        start = 0
        for name, space in task.obs_info.obs_space_dict.items():
            width = math.prod(space.shape)
            if name.endswith("_lidar"):
                group = getattr(task, name.removesuffix("_lidar"))
                lidar_objects += [(body, start) for body in bodies_of(model, group)]
                if name == "buttons_lidar":
                    buttons_start = start
            elif name in sensor_info.hinge_pos_names:
                angles.append((start, model.sensor(name).adr[0]))
            elif name in sensor_info.ballquat_names:
                rotations.append((start, model.sensor(name).adr[0]))
            else:
                source = model.sensor(name).adr[0]
                if name == sensor_info.freejoint_pos_name:
                    # Of the robot's position, only the height is observed.
                    source += 2
                copied += [(start + i, source + i) for i in range(width)]
            start += width
        self._size = start
        self.layout = Layout(
            copied=_pairs(copied),
            angles=_pairs(angles),
            rotations=_pairs(rotations),
            robot=model.body("agent").id,
            objects=_pairs(lidar_objects),
            bins=task.lidar_conf.num_bins,
            lidar_range=float(task.lidar_conf.max_dist),
            buttons_start=buttons_start,
        )

    def read(self) -> np.ndarray:
        observations = np.empty((1, self._size), np.float32)
        timer = self._task.buttons.timer if hasattr(self._task, "buttons") else 0
        read_observations(self.layout, np.zeros(1, np.int32), *self._frames, np.array([timer], np.int64), observations)
        return observations[0]


def _pairs(entries: list[tuple[int, int]]) -> np.ndarray:
    return np.array(entries, int).reshape(-1, 2)
