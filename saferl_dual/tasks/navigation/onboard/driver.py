"""The node's decisions, apart from ROS: messages go in, and a command comes out. All times are in seconds."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .drive_log import ARRIVED, LONGEST_SILENCE, DriveLog
from .drives import Command, speed_of
from .frames import Frames, frame_name, pose_of, seconds
from .pilot import Halt, Pilot
from .progress import InvalidPlan, Progress, Route

# How a drive can end, beside ARRIVED.
CANCELLED = "cancelled"
STALLED = "stalled"
CONTACT = "contact"
INVALID = "invalid_plan"
SHUT_DOWN = "shut_down"

STALE_PLAN_SECONDS = 5.0
# Any other frame may move with the robot, so a plan in it is first fixed in the odometry's frame.
WORLD_FRAMES = ("map", "world", "earth", "utm")
# How much coarser and slower than in training the lidar may be.
COARSEST = 1.5
SLOWEST = 1.25
_TIMED_SCANS = 15


@dataclass(frozen=True)
class Options:
    """Each is a parameter of the node."""

    # A drive is given up when the robot has neither moved nor turned for this long.
    progress_seconds: float = 10.0
    # Whether to end at the orientation of the plan's last pose.
    use_heading: bool = True
    # A frame that is known to be mounted as in training, for a robot whose tf does not have it.
    lidar_frame: str = ""


class Driver:
    """Keeps the newest messages and the route. `on_end(outcome, reason)` is called when a drive ends."""

    def __init__(self, pilot: Pilot, options: Options, log: DriveLog | None = None) -> None:
        self.pilot = pilot
        self.options = options
        self.log = log
        self.on_end: Callable[[str, str], None] = lambda outcome, reason: None
        self.frames = Frames()
        self.scan: Any = None
        self.scan_stamps: deque[float] = deque(maxlen=_TIMED_SCANS)
        self.odom: Any = None
        self.touched_at = -math.inf
        self.route: Route | None = None
        self.progress = Progress(0)
        # What the pilot was last given to follow, [P, 2] in the robot's frame.
        self.plan = np.zeros((0, 2))
        self.ended_stamp = 0.0
        self.idle_reason = "there is no goal or plan"

    def on_scan(self, scan: Any) -> None:
        self.scan = scan
        self.scan_stamps.append(seconds(scan.header.stamp))

    def on_odom(self, odom: Any) -> None:
        self.odom = odom

    def on_contact(self, is_touching: bool, now: float) -> None:
        self.touched_at = now if is_touching else -math.inf
        self._check_contact(now)
        if self.log:
            self.log.on_contact(is_touching, now)

    def _check_contact(self, now: float) -> None:
        if self.route and abs(now - self.touched_at) <= LONGEST_SILENCE:
            self.end(CONTACT, "the robot has touched something", now)

    def on_plan(self, header: Any, poses: Sequence[Any], now: float) -> None:
        """Take a plan from a topic, which may repeat an old one. One without a stamp counts as new."""
        stamp = seconds(header.stamp)
        if not len(poses):
            self.end(CANCELLED, "an empty plan cancelled the drive", now)
        elif stamp and stamp == self.ended_stamp:
            self.end(INVALID, "that goal or plan has already ended", now)
        elif stamp and abs(now - stamp) > STALE_PLAN_SECONDS:
            self.end(INVALID, f"the goal or plan is stamped {now - stamp:.0f} s from now", now)
        else:
            self.on_request(header, poses, now)

    def on_request(self, header: Any, poses: Sequence[Any], now: float) -> None:
        """Take a plan of any age. It replaces the current one, even if it is refused."""
        try:
            self.follow(Route.of(header, poses), now)
        except InvalidPlan as reason:
            self.end(INVALID, str(reason), now)

    def follow(self, route: Route, now: float) -> None:
        """A plan that comes during a drive continues that drive."""
        if not self.route:
            self.progress = Progress(now)
            self.pilot.reset()
        if not self.options.use_heading:
            route.direction = None
        self.route = route

    def end(self, outcome: str, reason: str, now: float) -> None:
        if self.route:
            self.ended_stamp = self.route.stamp
        self.route = None
        self.plan = np.zeros((0, 2))
        self.idle_reason = reason
        if self.log:
            self.log.on_end(outcome, now)
        self.on_end(outcome, reason)

    def decide(self, now: float) -> Command:
        """Return the command, or raise Halt if the robot must stand still. Call it once a period."""
        if self.log:
            self.log.on_tick(now)
        self._check_contact(now)
        self.check_progress(now)
        if not self.route:
            raise Halt(self.idle_reason)
        try:
            inputs = self._inputs(self.route, now)
        except Halt:
            # The pilot does not see this stop, so what it remembers no longer holds.
            self.pilot.reset()
            raise
        if self.pilot.has_arrived(inputs["plan"], inputs["velocity"], inputs["heading"]):
            self.end(ARRIVED, "the robot has arrived", now)
            raise Halt(self.idle_reason)

        command = self.pilot.decide(**inputs)
        self.progress.record(self.route, pose_of(self.odom), now)
        if self.log:
            self.log.on_command(any(command), speed_of(inputs["velocity"]) * self.pilot.period, now)
        return command

    def check_progress(self, now: float) -> None:
        patience = self.options.progress_seconds
        if self.route and abs(now - self.progress.moved_at) > patience:
            self.end(STALLED, f"the robot did not drive for {patience:g} s, so the goal was dropped", now)
        patience = max(patience, self.pilot.time_limit)
        if self.route and abs(now - self.progress.gained_at) > patience:
            self.end(STALLED, f"the robot came no nearer for {patience:g} s, so the goal was dropped", now)

    def _inputs(self, route: Route, now: float) -> dict[str, Any]:
        """Return the arguments of `Pilot.decide`."""
        if self.scan is None:
            raise Halt("there is no scan")
        if self.odom is None:
            raise Halt("there is no odometry")
        self._check_lidar()
        odom_frame = frame_name(self.odom.header.frame_id)
        if route.frame != odom_frame and route.frame.split("/")[-1] not in WORLD_FRAMES:
            # A plan in a frame such as base_link means the place where that frame was at the plan's stamp.
            route.move_to(odom_frame, self._transform(odom_frame, route.frame, now, route.stamp))
        to_robot = self._transform(self.odom.child_frame_id, route.frame, now)
        self.plan = route.advance(to_robot, self.pilot.tolerance)
        return {
            "scan": self.scan,
            "age": max(abs(now - seconds(each.header.stamp)) for each in (self.scan, self.odom)),
            "plan": self.plan,
            "velocity": self.pilot.limits.command_in(self.odom.twist.twist),
            "mount": self.mount(now),
            "heading": route.heading(to_robot),
        }

    def mount(self, now: float) -> np.ndarray | None:
        """Return the matrix from the lidar's frame to the robot's, or None if it is mounted as in training."""
        base = self.odom.child_frame_id
        lidar = frame_name(self.scan.header.frame_id)
        if lidar and lidar == frame_name(self.options.lidar_frame) and not self.frames.connects(base, lidar):
            return None
        return self.frames.lookup(base, lidar, now)

    def _transform(self, target: str, source: str, now: float, stamp: float = 0) -> np.ndarray:
        """As tf has it. The odometry's own pose serves where tf does not link its two frames."""
        odom_frame = self.odom.header.frame_id
        base = self.odom.child_frame_id
        if not self.frames.connects(target, source):
            if self.frames.connects(target, odom_frame) and self.frames.connects(base, source):
                in_odom = pose_of(self.odom) @ self.frames.lookup(base, source, now)
                return self.frames.lookup(target, odom_frame, now) @ in_odom
            if self.frames.connects(source, odom_frame) and self.frames.connects(base, target):
                return np.linalg.inv(self._transform(source, target, now))
        return self.frames.lookup(target, source, now, stamp)

    def _check_lidar(self) -> None:
        """The pilot checks the lidar's place and its field of view. This checks its resolution and its rate."""
        lidar = self.pilot.course["lidar"]
        # A graph with no rate was certified on a few of its beams, and at no rate in particular.
        if "rate" not in lidar:
            return
        spacing = abs(self.scan.angle_increment)
        trained_spacing = (lidar["angle_max"] - lidar["angle_min"]) / (lidar["beams"] - 1)
        if spacing > COARSEST * trained_spacing:
            raise Halt(
                f"the beams are {math.degrees(spacing):.2f}° apart, and were {math.degrees(trained_spacing):.2f}° "
                "apart in training. Train with this lidar, by --bag"
            )
        trained_period = self.pilot.period
        if lidar["rate"]:
            trained_period = max(trained_period, 1 / lidar["rate"])
        if len(self.scan_stamps) == _TIMED_SCANS:
            period = np.median(np.diff(self.scan_stamps))
            if period > SLOWEST * trained_period:
                raise Halt(
                    f"scans come at {1 / period:.1f} Hz, and came at {1 / trained_period:.1f} Hz in training. Train "
                    "with this lidar, by --bag"
                )
