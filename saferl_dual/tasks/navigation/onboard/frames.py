"""tf's tree of frames, kept from the messages on /tf and /tf_static. All times are in seconds."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from .pilot import Halt

STALE_SECONDS = 1.0
# How many transforms of one frame are kept: ten seconds at 100 Hz.
_HISTORY = 1000


def seconds(stamp: Any) -> float:
    return stamp.sec + stamp.nanosec / 1e9


def frame_name(name: str) -> str:
    """ROS 1 allowed a leading slash, which is no part of the name."""
    return name.lstrip("/")


def is_rotation(quaternion: Any) -> bool:
    return abs(math.hypot(quaternion.x, quaternion.y, quaternion.z, quaternion.w) - 1) < 0.01


def matrix_of(position: Any, quaternion: Any) -> np.ndarray:
    """Return the two parts of a geometry_msgs Pose or Transform as one [4, 4] matrix."""
    shift = [position.x, position.y, position.z]
    if not (is_rotation(quaternion) and np.isfinite(shift).all()):
        raise Halt("a transform is not finite, or its rotation is not a unit quaternion")
    x = quaternion.x
    y = quaternion.y
    z = quaternion.z
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] += 2 * quaternion.w * cross + 2 * cross @ cross
    matrix[:3, 3] = shift
    return matrix


def pose_of(odometry: Any) -> np.ndarray:
    return matrix_of(odometry.pose.pose.position, odometry.pose.pose.orientation)


def yaw_of(matrix: np.ndarray) -> float:
    return math.atan2(matrix[1, 0], matrix[0, 0])


def transformed(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


@dataclass
class _Link:
    """A frame's place in its parent. `history` has TransformStamped messages, in the order of their arrival."""

    parent: str
    is_static: bool
    history: deque


class Frames:
    def __init__(self) -> None:
        self.links: dict[str, _Link] = {}

    def add(self, message: Any, is_static: bool = False) -> None:
        """Take in a tf2_msgs/TFMessage."""
        for transform in message.transforms:
            child = frame_name(transform.child_frame_id)
            parent = frame_name(transform.header.frame_id)
            link = self.links.get(child)
            if link is None or link.parent != parent or link.is_static != is_static:
                link = _Link(parent, is_static, deque(maxlen=_HISTORY))
                self.links[child] = link
            link.history.append(transform)

    def ancestors(self, frame: str) -> list[str]:
        """Return the frame, its parent, and so on up to the root."""
        chain = [frame_name(frame)]
        while chain[-1] in self.links and self.links[chain[-1]].parent not in chain:
            chain.append(self.links[chain[-1]].parent)
        return chain

    def connects(self, target: str, source: str) -> bool:
        return not set(self.ancestors(target)).isdisjoint(self.ancestors(source))

    def lookup(self, target: str, source: str, now: float, stamp: float = 0) -> np.ndarray:
        """Return the matrix that takes points from `source` to `target`: at `stamp`, or else the newest."""
        if not self.connects(target, source):
            raise Halt(f"tf has no transform from '{source}' to '{target}'")
        above_target = self.ancestors(target)
        common = next(frame for frame in self.ancestors(source) if frame in above_target)
        source_pose = self._pose_in(common, source, now, stamp)
        target_pose = self._pose_in(common, target, now, stamp)
        return np.linalg.inv(target_pose) @ source_pose

    def _pose_in(self, ancestor: str, frame: str, now: float, stamp: float) -> np.ndarray:
        chain = self.ancestors(frame)
        pose = np.eye(4)
        for child in chain[: chain.index(ancestor)]:
            link = self.links[child]
            found = link.history[-1]
            if not link.is_static:
                age = now - seconds(found.header.stamp)
                if age > STALE_SECONDS:
                    raise Halt(f"the transform from '{child}' to '{link.parent}' is {age:.1f} s old")
                if stamp:
                    found = min(link.history, key=lambda each: abs(seconds(each.header.stamp) - stamp))
            pose = matrix_of(found.transform.translation, found.transform.rotation) @ pose
        return pose
