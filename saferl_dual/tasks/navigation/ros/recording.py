"""The minutes of a bag that follow its first scan, in memory."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.tasks.navigation.onboard.frames import Frames, frame_name, seconds
from saferl_dual.tasks.navigation.onboard.pilot import Halt
from saferl_dual.tasks.navigation.ros.bag import Bag

MEASURED_SECONDS = 600
# An age outside this range is no latency: the stamps and the recorder have different clocks.
_LEAST_AGE = -0.005
_MOST_AGE = 1.0
_BASE_FRAMES = ("base_link", "base_footprint")
# The lidar's mount is looked up at every this many scans.
_MOUNT_STRIDE = 10


@dataclass
class Recording:
    """`commands` and `velocities` have rows of a time, a speed and a turn rate."""

    scans: list[Any] = field(default_factory=list)
    # The time from each scan's stamp to its arrival.
    ages: list[float] = field(default_factory=list)
    commands: list[tuple[float, float, float]] = field(default_factory=list)
    velocities: list[tuple[float, float, float]] = field(default_factory=list)
    frames: Frames = field(default_factory=Frames)
    odom_base: str = ""
    # The matrix from the lidar's frame to the robot's, at several times.
    mounts: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, bag: Bag) -> "Recording":
        recording = cls()
        first_scan_at = math.inf
        for kind, time, message in bag.messages(("scan", "odom", "command", "tf", "tf_static")):
            if kind == "scan":
                first_scan_at = min(first_scan_at, time)
            if time > first_scan_at + MEASURED_SECONDS:
                break
            if kind in ("tf", "tf_static"):
                recording.frames.add(message, is_static=kind == "tf_static")
            elif time >= first_scan_at:
                recording._add(kind, time, message)
        if not recording.scans:
            raise InputError(f"{bag.path} lists the topic {bag.scan_topic}, and has no message of it. Record again.")
        recording._look_up_mount()
        return recording

    @property
    def lidar_frame(self) -> str:
        return frame_name(self.scans[-1].header.frame_id)

    @property
    def base_frame(self) -> str:
        """The odometry's, as in the node. With no odometry, the one of the usual name that the lidar is fixed to."""
        if self.odom_base:
            return self.odom_base
        above = self.frames.ancestors(self.lidar_frame)
        return next((frame for frame in above if frame.endswith(_BASE_FRAMES)), _BASE_FRAMES[0])

    @property
    def has_one_clock(self) -> bool:
        least, most = np.percentile(self.ages, [5, 95])
        return bool(least >= _LEAST_AGE and most <= _MOST_AGE)

    def _add(self, kind: str, time: float, message: Any) -> None:
        if kind == "scan":
            self.scans.append(message)
            self.ages.append(time - seconds(message.header.stamp))
            if len(self.scans) % _MOUNT_STRIDE == 0:
                self._look_up_mount()
        elif kind == "odom":
            twist = message.twist.twist
            self.velocities.append((seconds(message.header.stamp), twist.linear.x, twist.angular.z))
            self.odom_base = frame_name(message.child_frame_id)
        else:
            self.commands.append((time, message.linear.x, message.angular.z))

    def _look_up_mount(self) -> None:
        try:
            self.mounts.append(self.frames.lookup(self.base_frame, self.lidar_frame, now=0))
        except Halt:
            return
