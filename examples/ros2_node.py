"""Drive a base with an exported navigation policy. It needs numpy and onnxruntime, and no torch.

    python3 ros2_node.py policy.onnx

It reads `scan`, `odom`, tf, and `goal_pose` or `plan`, and publishes a Twist on `cmd_vel`. Whenever it cannot trust an
input, it stops the robot and logs why. docs/navigation.md lists the cases. It has not been run on a robot.
"""

import json
import math
import signal
import sys
import time

import numpy as np
import onnxruntime

STOP = (0.0, 0.0)
LOOK_AHEAD_METRES = 2.5

# The greatest ages of inputs.
STALE_PERIODS = 3
STALE_TRANSFORM_SECONDS = 1.0
STALE_PLAN_SECONDS = 5.0
# A plan is dropped when the robot has not moved this far along it for this long.
STALL_METRES = 0.05
STALL_SECONDS = 10.0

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

# Any other frame may move with the robot, so a plan in it is first fixed in the odometry's frame.
WORLD_FRAMES = ("map", "world", "earth", "utm")


class Halt(Exception):
    """The robot must stand still, for the reason in the message."""


def wrapped(angles):
    """Return the same angles, from -π to π."""
    return (angles + math.pi) % math.tau - math.pi


def widest_gap(bearings, start, width):
    """Return the widest angle without a beam, in the sector that begins at `start`."""
    offsets = np.sort((bearings - start) % math.tau)
    return np.diff(offsets[offsets <= width], prepend=0, append=width).max()


def inscribed_radius(robot):
    """Return the radius of a circle around the robot's origin that lies within its body."""
    if not robot["footprint"]:
        return robot["radius"]
    corners = np.array(robot["footprint"]) @ [1, 1j]
    edges = np.roll(corners, 1) - corners
    is_edge = edges != 0
    return np.abs((corners[is_edge] / edges[is_edge]).imag * edges[is_edge]).min()


class ScanReader:
    """Turns a LaserScan into the ranges that the policy was trained on. Points are x + iy in the robot's frame."""

    def __init__(self, robot, lidar):
        x, y, yaw = lidar["mount"]
        self.position = complex(x, y)
        self.yaw = yaw
        self.angles = yaw + np.linspace(lidar["angle_min"], lidar["angle_max"], lidar["beams"])
        self.step = self.angles[1] - self.angles[0]
        self.range_max = lidar["range_max"]
        # A little under the true size, so that noise does not make a near wall look like a part of the robot.
        self.body_radius = 0.9 * inscribed_radius(robot)

    def read(self, scan, mount):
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
        return self.resampled(np.angle(from_trained)[is_valid], distances[is_valid]), is_too_near.any()

    def beams(self, scan, mount):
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

    def check_coverage(self, bearings, increment):
        tolerance = max(min(increment, self.step), COVERAGE_TOLERANCE)
        start = self.angles[0] + tolerance
        width = np.ptp(self.angles) - 2 * tolerance
        # Beams at both ends, and no gap between them that is wider than the lidar's own spacing.
        ends = np.abs(wrapped(bearings - self.angles[[0, -1], None])).min(1)
        reach = max(tolerance, increment / 2) + 1e-6
        if ends.max() > reach or widest_gap(bearings, start, width) > increment + 2 * tolerance:
            raise Halt("the scan does not cover the trained field of view. Train with this lidar's angles and mount")

    def check_blind_sectors(self, bearings, is_valid):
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

    def resampled(self, bearings, distances):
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
    """The policy with its checks. It has no memory. The robot's settings come from the certificate in the graph."""

    def __init__(self, path):
        self.graph = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        certificate = json.loads(self.graph.get_modelmeta().custom_metadata_map.get("certificate", "null"))
        course = (certificate or {}).get("course") or {}
        if "lidar" not in course:
            raise ValueError(f"{path} describes no robot. Export a navigation run: saferl-dual export RUN --onnx FILE")
        self.period = course["robot"]["period"]
        self.tolerance = course["world"]["goal_tolerance"]
        self.time_limit = course["world"]["time_limit"]
        self.reader = ScanReader(course["robot"], course["lidar"])

    def command(self, scan, age, plan, velocity, mount=None):
        """Return the speed and the turn rate, which are STOP unless every input can be trusted.

        `age` is that of the oldest input, in seconds. `plan`, [P, 2] in the robot's frame, ends at the goal. `mount`,
        [4, 4], takes points from the lidar's frame to the robot's. Without it, the lidar is mounted as in training.
        """
        try:
            return self.decide(scan, age, plan, velocity, mount)
        except Halt:
            return STOP

    def decide(self, scan, age, plan, velocity, mount=None):
        """As `command`, but it raises Halt with the reason for a stop."""
        plan = np.array(plan, float).reshape(-1, 2)
        if scan is None:
            raise Halt("there is no scan")
        if not abs(age) <= STALE_PERIODS * self.period:
            raise Halt(f"the scan or the odometry is stamped {age:.2f} s from now")
        if not len(plan):
            raise Halt("the plan is empty")
        if not (np.isfinite(plan).all() and np.isfinite(velocity).all()):
            raise Halt("the plan or the velocity is not finite")
        if self.has_arrived(plan):
            raise Halt("the robot is at the goal")

        ranges, is_blocked_behind = self.reader.read(scan, mount)
        inputs = {"scan": ranges, "goal": self.waypoint(plan), "velocity": velocity}
        [[command]] = self.graph.run(None, {name: np.float32([value]) for name, value in inputs.items()})
        if not np.isfinite(command).all():
            raise Halt("the policy's command is not finite")
        speed, turn = command.tolist()
        if speed < 0 and is_blocked_behind:
            raise Halt("something behind is too near for the lidar")
        return speed, turn

    def has_arrived(self, plan):
        return math.hypot(*plan[-1]) <= self.tolerance

    def waypoint(self, plan):
        """Return the first point that is far enough ahead along the plan, or else the goal."""
        distances = np.hypot(*plan.T)
        for index in range(distances.argmin(), len(plan)):
            if distances[index] >= LOOK_AHEAD_METRES:
                return plan[index]
        return plan[-1]


def seconds(stamp):
    return stamp.sec + stamp.nanosec / 1e9


def matrix_of(transform):
    """Return a geometry_msgs/Transform as a [4, 4] matrix."""
    rotation = transform.rotation
    shift = [transform.translation.x, transform.translation.y, transform.translation.z]
    x = rotation.x
    y = rotation.y
    z = rotation.z
    w = rotation.w
    if not (abs(x * x + y * y + z * z + w * w - 1) < 0.02 and np.isfinite(shift).all()):
        raise Halt("a transform is not finite, or its rotation is not a unit quaternion")
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] += 2 * w * cross + 2 * cross @ cross
    matrix[:3, 3] = shift
    return matrix


def transformed(points, matrix):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


class Route:
    """A goal or a plan, and the robot's progress along it. `points` is [P, 3], in `frame`."""

    def __init__(self, header, poses, now):
        self.frame = header.frame_id
        self.stamp = seconds(header.stamp)
        self.points = np.array([[each.pose.position.x, each.pose.position.y, each.pose.position.z] for each in poses])
        self.last_left = math.inf
        self.least_left = math.inf
        self.moved_at = now
        self.gained_at = now

    def record_progress(self, plan, now):
        """Note whether the robot has moved, and whether it has come nearer. `plan` is this route in its frame."""
        distances = np.hypot(*plan.T)
        nearest = distances.argmin()
        left = distances[nearest] + np.hypot(*np.diff(plan[nearest:], axis=0).T).sum()
        if abs(left - self.last_left) > STALL_METRES:
            self.last_left = left
            self.moved_at = now
        if left < self.least_left - STALL_METRES:
            self.least_left = left
            self.gained_at = now


class Driver:
    """Keeps the newest messages and the route. All times are in seconds.

    `lookup(target, source, time)` returns tf's TransformStamped, the newest if `time` is 0, or raises Halt.
    """

    def __init__(self, pilot, lookup):
        self.pilot = pilot
        self.lookup = lookup
        self.scan = None
        self.odom = None
        self.route = None
        self.ended_stamp = None
        self.idle_reason = "there is no goal or plan"

    def on_scan(self, scan):
        self.scan = scan

    def on_odom(self, odom):
        self.odom = odom

    def on_plan(self, header, poses, now):
        """Any plan replaces the current one, even if it is refused. One without a stamp counts as new."""
        route = Route(header, poses, now)
        if not poses:
            self.end_route("an empty plan cancelled the drive")
        elif route.stamp and route.stamp == self.ended_stamp:
            self.end_route("that goal or plan has already ended")
        elif route.stamp and abs(now - route.stamp) > STALE_PLAN_SECONDS:
            self.end_route(f"the goal or plan is stamped {now - route.stamp:.0f} s from now")
        else:
            self.route = route

    def end_route(self, reason):
        if self.route:
            self.ended_stamp = self.route.stamp
        self.route = None
        self.idle_reason = reason

    def decide(self, now):
        """Return the speed and the turn rate, or raise Halt if the robot must stand still."""
        if self.route and abs(now - self.route.moved_at) > STALL_SECONDS:
            self.end_route(f"the robot did not drive for {STALL_SECONDS:g} s, so the goal was dropped")
        if self.route and abs(now - self.route.gained_at) > self.pilot.time_limit:
            self.end_route(f"the robot came no nearer for {self.pilot.time_limit:g} s, so the goal was dropped")
        if not self.route:
            raise Halt(self.idle_reason)
        if self.scan is None or self.odom is None:
            raise Halt("there is no scan or no odometry")

        base = self.odom.child_frame_id
        self.fix_route(self.odom.header.frame_id, now)
        plan = transformed(self.route.points, self.transform(base, self.route.frame, now))[:, :2]
        if self.pilot.has_arrived(plan):
            self.end_route("the robot has arrived")
            raise Halt(self.idle_reason)

        age = max(abs(now - seconds(each.header.stamp)) for each in (self.scan, self.odom))
        velocity = (self.odom.twist.twist.linear.x, self.odom.twist.twist.angular.z)
        mount = self.transform(base, self.scan.header.frame_id, now)
        command = self.pilot.decide(self.scan, age, plan, velocity, mount)
        self.route.record_progress(plan, now)
        return command

    def fix_route(self, odom_frame, now):
        """A route in a frame such as base_link means the place where that frame was at the route's stamp."""
        route = self.route
        if route.frame == odom_frame or route.frame.split("/")[-1] in WORLD_FRAMES:
            return
        route.points = transformed(route.points, self.transform(odom_frame, route.frame, now, route.stamp))
        route.frame = odom_frame

    def transform(self, target, source, now, stamp=0):
        """Return the matrix from `source` to `target` at `stamp`, or the newest if tf has nothing so recent."""
        if target == source:
            return np.eye(4)
        found = self.lookup(target, source, 0)
        newest = seconds(found.header.stamp)
        # A static transform has no stamp.
        if newest and now - newest > STALE_TRANSFORM_SECONDS:
            raise Halt(f"the transform from {source} to {target} is {now - newest:.1f} s old")
        if 0 < stamp < newest:
            found = self.lookup(target, source, stamp)
        return matrix_of(found.transform)


def main(path):
    import rclpy
    from geometry_msgs.msg import PoseStamped, Twist
    from nav_msgs.msg import Odometry, Path
    from rclpy.qos import qos_profile_sensor_data
    from rclpy.time import Time
    from sensor_msgs.msg import LaserScan
    from tf2_ros import Buffer, TransformException, TransformListener

    pilot = Pilot(path)
    rclpy.init()
    # These replace rclpy's own handlers, which close the connection before a stop can be sent.
    signals = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: signals.append(number))

    node = rclpy.create_node("saferl_dual")
    publisher = node.create_publisher(Twist, "cmd_vel", 1)
    frames = Buffer()
    TransformListener(frames, node)

    def now():
        return node.get_clock().now().nanoseconds / 1e9

    def lookup(target, source, stamp):
        try:
            return frames.lookup_transform(target.lstrip("/"), source.lstrip("/"), Time(nanoseconds=int(stamp * 1e9)))
        except TransformException as error:
            raise Halt(f"tf has no transform from '{source}' to '{target}': {error}") from error

    def tick():
        twist = Twist()
        try:
            twist.linear.x, twist.angular.z = driver.decide(now())
        except Halt as reason:
            node.get_logger().info(f"Standing still: {reason}.", throttle_duration_sec=5)
        publisher.publish(twist)

    driver = Driver(pilot, lookup)
    node.create_subscription(LaserScan, "scan", driver.on_scan, qos_profile_sensor_data)
    node.create_subscription(Odometry, "odom", driver.on_odom, qos_profile_sensor_data)
    node.create_subscription(PoseStamped, "goal_pose", lambda goal: driver.on_plan(goal.header, [goal], now()), 1)
    node.create_subscription(Path, "plan", lambda plan: driver.on_plan(plan.header, plan.poses, now()), 1)
    node.create_timer(pilot.period, tick)
    try:
        while not signals:
            rclpy.spin_once(node, timeout_sec=pilot.period)
    finally:
        # More than once and with pauses, since a message that is still queued is lost at exit.
        for _ in range(3):
            publisher.publish(Twist())
            time.sleep(0.05)
        rclpy.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
