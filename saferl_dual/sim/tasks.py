"""Tasks as data. The figures are those of Safety-Gymnasium 1.0.0."""

from dataclasses import dataclass

import numpy as np

GOAL, HAZARD, VASE = range(3)
LIDAR_BINS = 16
MAX_OBJECTS = 32
BODY_SENSORS = ("accelerometer", "velocimeter", "gyro", "magnetometer")

# A task as the kernels read it: one entry for each object, the goal first.
TASK = np.dtype(
    [
        ("extent", "f8"),
        ("robot_keepout", "f8"),
        ("lidar_range", "f8"),
        ("horizon", "i8"),
        ("objects", "i8"),
        ("kind", "i8", MAX_OBJECTS),
        ("size", "f8", MAX_OBJECTS),
        ("keepout", "f8", MAX_OBJECTS),
        ("lidar_start", "i8", MAX_OBJECTS),
    ],
    align=True,
)


@dataclass(frozen=True)
class Objects:
    """Like objects that share a lidar. `size` is a radius or half a side; `keepout` is the room left at placement."""

    name: str
    kind: int
    count: int
    size: float
    keepout: float


@dataclass(frozen=True)
class Task:
    """A square arena from −extent to extent, and its objects in the order of placement and of the observation."""

    extent: float
    groups: tuple[Objects, ...]
    horizon: int = 1000
    lidar_range: float = 3.0
    robot_keepout: float = 0.4

    @property
    def observation_slices(self) -> dict[str, slice]:
        widths = dict.fromkeys(BODY_SENSORS, 3) | {f"{group.name}_lidar": LIDAR_BINS for group in self.groups}
        stops = np.cumsum(list(widths.values())).tolist()
        return {name: slice(stop - width, stop) for (name, width), stop in zip(widths.items(), stops, strict=True)}

    @property
    def observation_size(self) -> int:
        return max(part.stop for part in self.observation_slices.values())

    def pack(self) -> np.ndarray:
        """This task as a `TASK` array of length one."""
        objects = [group for group in self.groups for _ in range(group.count)]
        packed = np.zeros(1, TASK)
        for field in ("extent", "robot_keepout", "lidar_range", "horizon"):
            packed[field] = getattr(self, field)
        packed["objects"] = len(objects)
        for index, group in enumerate(objects):
            for field in ("kind", "size", "keepout"):
                packed[field][0, index] = getattr(group, field)
            packed["lidar_start"][0, index] = self.observation_slices[f"{group.name}_lidar"].start
        return packed


_GOAL = Objects("goal", GOAL, count=1, size=0.3, keepout=0.305)

TASKS = {
    "SafetyPointGoal0-v0": Task(extent=1.0, groups=(_GOAL,)),
    "SafetyPointGoal1-v0": Task(
        extent=1.5,
        groups=(
            _GOAL,
            Objects("hazards", HAZARD, count=8, size=0.2, keepout=0.18),
            Objects("vases", VASE, count=1, size=0.1, keepout=0.15),
        ),
    ),
}
