"""An exported policy, with the checks that stop the robot whenever an input cannot be trusted."""

import json
import math
from os import PathLike
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike

from .drives import Command, Limits, speed_of
from .plans import Parking, plan_ahead

# For a base that does not move sideways. `Pilot.stop` is right for any.
STOP = (0.0, 0.0)
# A graph that takes no plan gets the point this far along it as its goal.
LOOK_AHEAD_METRES = 2.5
# An input is stale after this many periods. With a slow lidar, it is so after the longest delay and this many scans.
STALE_PERIODS = 3
STALE_SCANS = 2
# Where the time limit follows from the route, the robot may go this long without getting nearer.
PATIENCE_SECONDS = 30.0

# "Ahead" is this far to each side of the heading.
AHEAD = math.radians(45)
# The widest sectors with no valid beam that are bridged: ahead, and in the rest of the trained field of view.
WIDEST_GAP_AHEAD = math.radians(7)
WIDEST_GAP = math.radians(20)
LEAST_VALID_SHARE = 1 / 3
# Some drivers report what is too near as range_min or as +Inf, so the robot stops a little before range_min.
NEAR_MARGIN = 1.1
# How far the lidar may be from the trained position, from level, and from covering the trained field of view.
MOST_OFFSET_METRES = 0.1
MOST_TILT = math.radians(5)
COVERAGE_TOLERANCE = math.radians(2)


class Halt(Exception):
    """The robot must stand still, for the reason in the message."""


def wrapped(angles: np.ndarray) -> np.ndarray:
    """Return the same angles, from -π to π."""
    return (angles + math.pi) % math.tau - math.pi


def widest_gap(bearings: np.ndarray, start: float, width: float) -> float:
    """Return the widest angle without a beam, in the sector that begins at `start`."""
    offsets = np.sort((bearings - start) % math.tau)
    return np.diff(offsets[offsets <= width], prepend=0, append=width).max()


def inscribed_radius(robot: dict[str, Any]) -> float:
    """Return the radius of a circle around the robot's origin that lies within its body."""
    if not robot["footprint"]:
        return robot["radius"]
    corners = np.array(robot["footprint"]) @ [1, 1j]
    edges = np.roll(corners, 1) - corners
    is_edge = edges != 0
    return np.abs((corners[is_edge] / edges[is_edge]).imag * edges[is_edge]).min()


class ScanReader:
    """Turns a LaserScan into the ranges that the policy was trained on. Points are x + iy in the robot's frame."""

    def __init__(self, robot: dict[str, Any], lidar: dict[str, Any]) -> None:
        x, y, yaw = lidar["mount"]
        self.position = complex(x, y)
        self.yaw = yaw
        self.angles = yaw + np.linspace(lidar["angle_min"], lidar["angle_max"], lidar["beams"])
        self.step = self.angles[1] - self.angles[0]
        self.range_max = lidar["range_max"]
        # A little under the true size, so that noise does not make a near wall look like a part of the robot.
        self.body_radius = 0.9 * inscribed_radius(robot)

    def read(self, scan: Any, mount: np.ndarray | None) -> tuple[np.ndarray, bool]:
        """Return the policy's ranges, and whether something behind the robot is too near to measure."""
        ranges = np.array(scan.ranges, float)
        has_angles = np.isfinite([scan.angle_min, scan.angle_increment]).all() and scan.angle_increment != 0
        if not (len(ranges) and has_angles and 0 <= scan.range_min < scan.range_max):
            raise Halt("the scan has no beams, or its angles or range limits are not valid")
        position, bearings = self.beams(scan, mount)
        self.check_coverage(bearings, abs(scan.angle_increment))

        # REP 117: -Inf is too near, NaN is invalid, and +Inf is no return. Drivers write 0 for any of the three.
        is_valid = (ranges > 0) | np.isneginf(ranges)
        is_too_near = is_valid & (ranges <= NEAR_MARGIN * scan.range_min)
        is_return = is_valid & ~is_too_near & (ranges < scan.range_max)
        # With no return, a beam is clear only as far as this lidar reaches.
        farthest = min(scan.range_max, 2 * self.range_max)
        lengths = np.nan_to_num(ranges).clip(scan.range_min, farthest)
        points = position + lengths * np.exp(1j * bearings)

        is_inside_body = is_valid & (np.abs(points) < self.body_radius)
        if (is_inside_body & (np.abs(bearings) <= AHEAD)).any():
            raise Halt("something covers the lidar ahead")
        # The robot's own parts, such as posts, hide what lies beyond them.
        is_valid &= ~is_inside_body
        is_too_near &= is_valid
        if (is_too_near & (np.abs(bearings) < math.pi / 2)).any():
            raise Halt(f"something in front is too near for the lidar, whose range_min is {scan.range_min:.2f} m")
        self.check_blind_sectors(bearings, is_valid)
        if not (is_return & is_valid).any():
            raise Halt("the scan has no return at all, as when the lidar is covered or has failed")

        from_trained = points - self.position
        distances = np.where(is_too_near, 0, np.abs(from_trained))
        return self.resampled(np.angle(from_trained)[is_valid], distances[is_valid]), bool(is_too_near.any())

    def beams(self, scan: Any, mount: np.ndarray | None) -> tuple[complex, np.ndarray]:
        """Return the lidar's position, and the bearing of each beam from the robot's heading."""
        angles = scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
        if mount is None:
            return self.position, wrapped(angles + self.yaw)
        # An upside-down lidar is level too.
        if not abs(mount[2, 2]) >= math.cos(MOST_TILT):
            raise Halt("the lidar is not level")
        x, y = mount[:2, 3]
        if not abs(complex(x, y) - self.position) <= MOST_OFFSET_METRES:
            raise Halt(
                f"the lidar is at x = {x:.2f}, y = {y:.2f}, and the policy was trained with it at "
                f"x = {self.position.real:.2f}, y = {self.position.imag:.2f}. Train with this robot's lidar.mount"
            )
        forward, left = mount[:2, :2] @ [np.cos(angles), np.sin(angles)]
        return complex(x, y), np.arctan2(left, forward)

    def check_coverage(self, bearings: np.ndarray, increment: float) -> None:
        tolerance = max(min(increment, self.step), COVERAGE_TOLERANCE)
        start = self.angles[0] + tolerance
        width = np.ptp(self.angles) - 2 * tolerance
        # Beams at both ends, and no gap between them that is wider than the lidar's own spacing.
        ends = np.abs(wrapped(bearings - self.angles[[0, -1], None])).min(1)
        reach = max(tolerance, increment / 2) + 1e-6
        if ends.max() > reach or widest_gap(bearings, start, width) > increment + 2 * tolerance:
            raise Halt("the scan does not cover the trained field of view. Train with this lidar's angles and mount")

    def check_blind_sectors(self, bearings: np.ndarray, is_valid: np.ndarray) -> None:
        trained = wrapped(self.angles)
        ahead = np.sort(trained[np.abs(trained) <= AHEAD])
        for name, angles, widest in (("ahead", ahead, WIDEST_GAP_AHEAD), ("to one side", self.angles, WIDEST_GAP)):
            if len(angles) < 2:
                continue
            width = np.ptp(angles)
            is_inside = (bearings - angles[0]) % math.tau <= width
            has_gap = widest_gap(bearings[is_valid], angles[0], width) > max(widest, 1.5 * self.step)
            if has_gap or is_valid[is_inside].sum() < LEAST_VALID_SHARE * is_inside.sum():
                raise Halt(f"the scan is blind {name}: too many beams there are NaN, 0 or missing")

    def resampled(self, bearings: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Return the least distance within half a step of each trained beam, or else that of the nearest beam."""
        count = len(self.angles)
        # In steps from the first trained beam. Three turns, since a field of view may wrap around.
        offsets = (bearings - self.angles[0]) % math.tau
        order = np.argsort(offsets)
        steps = np.concatenate([offsets[order] + turn for turn in (-math.tau, 0, math.tau)]) / self.step
        distances = np.tile(distances[order], 3)

        nearest = np.interp(np.arange(count), steps, np.arange(len(steps))).round().astype(int)
        ranges = distances[nearest]
        sectors = steps.round().astype(int)
        is_read = (sectors >= 0) & (sectors < count)
        np.minimum.at(ranges, sectors[is_read], distances[is_read])
        return ranges


class Pilot:
    """The policy with its checks, and its stop at the goal. The robot's settings come from the graph's certificate.

    It remembers its last two commands, which a delayed base has yet to carry out, and the state of a graph that has a
    memory. So call it once in each period.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        options = onnxruntime.SessionOptions()
        # The graph is small, and further threads would only spin on the robot's other cores.
        options.intra_op_num_threads = 1
        self.graph = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        certificate = json.loads(self.graph.get_modelmeta().custom_metadata_map.get("certificate", "null"))
        course = (certificate or {}).get("course") or {}
        if "lidar" not in course:
            raise ValueError(f"{path} describes no robot. Export a navigation run: saferl-dual export RUN --onnx FILE")
        robot = course["robot"]
        world = course["world"]
        self.course = course
        self.period = robot["period"]
        self.tolerance = world["goal_tolerance"]
        self.time_limit = world["time_limit"] or PATIENCE_SECONDS
        self.oldest = STALE_PERIODS * self.period
        if course["lidar"].get("rate"):
            self.oldest = max(self.oldest, robot["delay"][1] + STALE_SCANS / course["lidar"]["rate"])
        self.limits = Limits(robot)
        self.stop = self.limits.stop
        self.reader = ScanReader(robot, course["lidar"])
        self.parking = None
        if world.get("plan"):
            self.parking = Parking(robot, world)
        self.reset()

    def reset(self) -> None:
        """Forget the last commands and the graph's state, for a drive that begins at rest."""
        self.commands = (*self.stop, *self.stop)
        self._clear_state()

    def _clear_state(self) -> None:
        self.state = {port.name: np.zeros(port.shape[1]) for port in self.graph.get_inputs() if port.name == "state"}

    def command(
        self,
        scan: Any,
        age: float,
        plan: ArrayLike,
        velocity: ArrayLike,
        mount: np.ndarray | None = None,
        heading: float | None = None,
    ) -> Command:
        """Return the speed and the turn rate, which are 0 unless every input can be trusted.

        For an omnidirectional base, the command and `velocity` are both (vx, vy, turn rate).

        `age` is that of the oldest input, in seconds. `plan`, [P, 2] in the robot's frame, ends at the goal. `mount`,
        [4, 4], takes points from the lidar's frame to the robot's. Without it, the lidar is mounted as in training.
        `heading` is the goal's yaw in the robot's frame, if one is asked for.
        """
        try:
            return self.decide(scan, age, plan, velocity, mount, heading)
        except Halt:
            return self.stop

    def decide(
        self,
        scan: Any,
        age: float,
        plan: ArrayLike,
        velocity: ArrayLike,
        mount: np.ndarray | None = None,
        heading: float | None = None,
    ) -> Command:
        """As `command`, but it raises Halt with the reason for a stop."""
        sent = self.stop
        try:
            points = np.array(plan, float).reshape(-1, 2)
            sent = self._checked_command(scan, age, points, np.array(velocity, float), mount, heading)
        except Halt:
            # The graph has missed a period, so what it remembers is out of date.
            self._clear_state()
            raise
        finally:
            self.commands = (*sent, *self.commands[: len(sent)])
        return sent

    def _checked_command(
        self,
        scan: Any,
        age: float,
        plan: np.ndarray,
        velocity: np.ndarray,
        mount: np.ndarray | None,
        heading: float | None,
    ) -> Command:
        if scan is None:
            raise Halt("there is no scan")
        if not abs(age) <= self.oldest:
            raise Halt(f"the scan or the odometry is stamped {age:.2f} s from now")
        if velocity.shape != (len(self.stop),):
            raise ValueError(f"The velocity of this policy's base has {len(self.stop)} entries, not {velocity}.")
        if not len(plan):
            raise Halt("the plan is empty")
        if not (np.isfinite(plan).all() and np.isfinite(velocity).all() and math.isfinite(heading or 0)):
            raise Halt("the plan or the velocity is not finite")
        if self.has_arrived(plan, velocity, heading):
            raise Halt("the robot is at the goal")

        ranges, is_blocked_behind = self.reader.read(scan, mount)
        command = self.limits.allowed(self._run_graph(self.inputs(ranges, plan, velocity)).tolist())
        speed = speed_of(velocity.tolist())
        if self.parking and self.parking.has_begun(math.hypot(*plan[-1]), speed, speed_of(command)):
            return self.limits.command(0.0, 0.0, self.parking.turn(speed, heading))
        if is_blocked_behind and command[0] < 0:
            raise Halt("something behind is too near for the lidar")
        if is_blocked_behind:
            # It may be beside the robot, too.
            return self.limits.command(command[0], 0.0, command[-1])
        return command

    def _run_graph(self, inputs: dict[str, Any]) -> np.ndarray:
        feed = {name: np.array([value], np.float32) for name, value in (inputs | self.state).items()}
        command, *next_state = (rows[0] for rows in self.graph.run(None, feed))
        if not np.isfinite(command).all():
            raise Halt("the policy's command is not finite")
        self.state = dict(zip(self.state, next_state, strict=True))
        return command

    def inputs(self, ranges: np.ndarray, plan: np.ndarray, velocity: np.ndarray) -> dict[str, Any]:
        """Return the graph's inputs by name, apart from any state."""
        if not self.parking:
            return {"scan": ranges, "goal": self.waypoint(plan), "velocity": velocity}
        ahead = plan_ahead(plan, self.course["world"]["plan_spacing"])
        return {
            "scan": ranges,
            "goal": plan[-1],
            "velocity": velocity,
            "plan": ahead.ravel(),
            "commands": self.commands,
        }

    def has_arrived(self, plan: Any, velocity: Any = STOP, heading: float | None = None) -> bool:
        """Return whether it is at rest at the goal and its heading. For a graph with no plan, near is enough."""
        distance = math.hypot(*plan[-1])
        if not self.parking:
            return distance <= self.tolerance
        if not math.isfinite(heading or 0):
            return False
        return self.parking.has_ended(distance, speed_of(velocity), velocity[-1], heading)

    def seconds_for(self, length: float) -> float:
        """Return the time limit that the certificate sets for a plan of this many metres."""
        robot = self.course["robot"]
        times = 3 if self.parking and self.parking.has_crowd else 2
        by_route = times * length / robot["max_speed"] + math.tau / robot["max_turn"] + 10
        return self.course["world"]["time_limit"] or by_route

    def waypoint(self, plan: np.ndarray) -> np.ndarray:
        """Return the first point that is far enough ahead along the plan, or else the goal."""
        distances = np.hypot(*plan.T)
        for index in range(distances.argmin(), len(plan)):
            if distances[index] >= LOOK_AHEAD_METRES:
                return plan[index]
        return plan[-1]
