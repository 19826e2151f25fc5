"""Drive a base with an exported navigation policy. It needs numpy and onnxruntime, and no torch.

    python3 ros2_node.py policy.onnx

It reads `scan`, `odom`, tf, and `goal_pose` or `plan`, and publishes a Twist on `cmd_vel`. Whenever it cannot trust an
input, it stops the robot and logs why. docs/robot.md lists the cases. It has not been run on a robot.
"""

import math
import signal
import sys
import time
from pathlib import Path

import numpy as np

# The folder `onboard` runs without the rest of the library.
sys.path.append(str(Path(__file__).resolve().parents[1] / "saferl_dual/tasks/navigation"))
from onboard.pilot import Halt, Pilot

# The greatest ages of inputs.
STALE_TRANSFORM_SECONDS = 1.0
STALE_PLAN_SECONDS = 5.0
# A plan is dropped when the robot has not moved this far along it for this long.
STALL_METRES = 0.05
STALL_SECONDS = 10.0

# Any other frame may move with the robot, so a plan in it is first fixed in the odometry's frame.
WORLD_FRAMES = ("map", "world", "earth", "utm")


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
    from nav_msgs.msg import Odometry
    from nav_msgs.msg import Path as Plan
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
    node.create_subscription(Plan, "plan", lambda plan: driver.on_plan(plan.header, plan.poses, now()), 1)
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
