"""Drive a base with an exported navigation policy. It needs numpy and onnxruntime, and no torch.

    python3 ros2_node.py policy.onnx

It reads `scan`, `odom`, and `goal_pose` or `plan`, and publishes a Twist on `cmd_vel`. Goals and plans may be in any
frame that tf knows. `Pilot` is tested without ROS; `main` has not been run on a robot.
"""

import json
import math
import sys

import numpy as np
import onnxruntime

STOP = (0.0, 0.0)
# A scan or odometry that is older than this many periods stops the robot.
STALE_PERIODS = 3
LOOK_AHEAD_METRES = 2.5


class Pilot:
    """The robot's settings come from the certificate in the graph."""

    def __init__(self, path):
        self.graph = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        course = json.loads(self.graph.get_modelmeta().custom_metadata_map["certificate"])["course"]
        self.period, self.tolerance = course["robot"]["period"], course["world"]["goal_tolerance"]
        self.angles = np.linspace(*(course["lidar"][key] for key in ("angle_min", "angle_max", "beams")))

    def ranges(self, scan):
        """Those at the policy's angles, from a LaserScan with any number of beams. None if it does not cover them."""
        given, step = np.array(scan.ranges, np.float32), scan.angle_increment
        if not len(given) or not step:
            return None
        # Drivers also write 0, or a number past the limit, for a beam that failed.
        given[np.isfinite(given) & ((given <= 0) | (given < scan.range_min) | (given > scan.range_max))] = np.nan
        turned = ((self.angles - scan.angle_min) * np.sign(step) + abs(step) / 2) % math.tau
        nearest = (turned // abs(step)).astype(int)
        return None if nearest.max() > len(given) else given[nearest.clip(max=len(given) - 1)]

    def command(self, scan, age, plan, velocity):
        """The speed and the turn rate. `plan`, [P, 2] in the robot's frame, ends at the goal. `age` is in seconds."""
        plan = np.reshape(plan, (-1, 2))
        if scan is None or not abs(age) <= STALE_PERIODS * self.period or not len(plan):
            return STOP
        ranges, distances = self.ranges(scan), np.hypot(*plan.T)
        if ranges is None or np.isnan(ranges).mean() > 0.9 or not np.isfinite([*distances, *velocity]).all():
            return STOP
        if distances[-1] <= self.tolerance:
            return STOP
        ahead = np.arange(distances.argmin(), len(plan))
        waypoint = plan[next((each for each in ahead if distances[each] >= LOOK_AHEAD_METRES), -1)]
        inputs = {"scan": ranges, "goal": waypoint, "velocity": velocity}
        [[command]] = self.graph.run(None, {name: np.float32([value]) for name, value in inputs.items()})
        return tuple(command.tolist())


def main(path):
    import rclpy
    from geometry_msgs.msg import PoseStamped, Twist
    from nav_msgs.msg import Odometry, Path
    from rclpy.qos import qos_profile_sensor_data
    from rclpy.time import Time
    from sensor_msgs.msg import LaserScan
    from tf2_ros import Buffer, TransformException, TransformListener

    rclpy.init()
    node, pilot, latest, frames = rclpy.create_node("saferl_dual"), Pilot(path), {}, Buffer()
    TransformListener(frames, node)
    publisher = node.create_publisher(Twist, "cmd_vel", 1)
    node.create_subscription(LaserScan, "scan", lambda scan: latest.update(scan=scan), qos_profile_sensor_data)
    node.create_subscription(Odometry, "odom", lambda odom: latest.update(odom=odom), qos_profile_sensor_data)
    node.create_subscription(PoseStamped, "goal_pose", lambda goal: latest.update(plan=(goal.header, [goal])), 1)
    node.create_subscription(Path, "plan", lambda plan: latest.update(plan=(plan.header, plan.poses)), 1)

    def decide():
        scan, odom, (header, poses) = latest["scan"], latest["odom"], latest["plan"]
        move = frames.lookup_transform(odom.child_frame_id, header.frame_id, Time()).transform
        plan = np.array([complex(each.pose.position.x, each.pose.position.y) for each in poses])
        plan = plan * complex(move.rotation.w, move.rotation.z) ** 2 + complex(move.translation.x, move.translation.y)
        age = max((node.get_clock().now() - Time.from_msg(each.header.stamp)).nanoseconds for each in (scan, odom))
        velocity = odom.twist.twist.linear.x, odom.twist.twist.angular.z
        return pilot.command(scan, age / 1e9, np.stack([plan.real, plan.imag], 1), velocity)

    def tick():
        twist = Twist()
        try:
            twist.linear.x, twist.angular.z = decide()
        except (KeyError, TransformException):
            node.get_logger().info(
                "Waiting for a scan, odometry, and a goal in a known frame.", throttle_duration_sec=5
            )
        publisher.publish(twist)

    node.create_timer(pilot.period, tick)
    rclpy.spin(node)


if __name__ == "__main__":
    main(sys.argv[1])
