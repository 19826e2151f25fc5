"""Stands for a robot and for Nav2 on ROS, for test_on_ros.py. It runs in ROS's environment, and starts the node.

Each line of standard input is a request in JSON, and each gets a line in reply.
"""

import json
import math
import signal
import subprocess
import sys
import time

import rclpy
from geometry_msgs import msg as geometry
from nav2_msgs.action import FollowPath
from nav_msgs.msg import Odometry, Path
from rclpy.action import ActionClient
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool, Empty
from tf2_msgs.msg import TFMessage

PERIOD = 0.1


def quaternion(yaw):
    return geometry.Quaternion(z=math.sin(yaw / 2), w=math.cos(yaw / 2))


class Bridge:
    def __init__(self, command, command_type, simulated_time, mount):
        self.node = rclpy.create_node("robot")
        self.simulated_time = simulated_time
        self.time = 100.0
        self.commands = []
        self.results = []
        self.feedback = None
        self.goal = None
        publisher = self.node.create_publisher
        self.publishers = {
            "scan": publisher(LaserScan, "scan", qos_profile_sensor_data),
            "odom": publisher(Odometry, "odom", 10),
            "tf": publisher(TFMessage, "/tf", 10),
            "collision": publisher(Bool, "collision", 10),
            "cancel": publisher(Empty, "saferl_dual/cancel", 1),
        }
        self.plans = publisher(Path, "plan", 1)
        self.clock = publisher(Clock, "/clock", 1)
        self.client = ActionClient(self.node, FollowPath, "saferl_dual/follow_path")
        self.node.create_subscription(getattr(geometry, command_type), "cmd_vel", self.on_command, 100)
        # Sent once, before the node starts.
        self.static = publisher(
            TFMessage, "/tf_static", QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        )
        self.static.publish(TFMessage(transforms=[self.transform("base_link", "laser", mount)]))

        self.follower = subprocess.Popen([sys.executable, *command], stdout=sys.stderr)
        listened_to = [self.publishers[name] for name in ("scan", "odom", "collision", "cancel")]
        assert self.wait(lambda: all(each.get_subscription_count() for each in listened_to), 60)
        self.wait(lambda: False, 1)

    def on_command(self, message):
        if hasattr(message, "header"):
            assert abs(Time.from_msg(message.header.stamp).nanoseconds / 1e9 - self.now()) < 2
            message = message.twist
        self.commands.append([message.linear.x, message.angular.z])

    def now(self):
        return self.time if self.simulated_time else time.time()

    def stamped(self, message, frame):
        message.header.stamp = Time(nanoseconds=round(self.now() * 1e9)).to_msg()
        message.header.frame_id = frame
        return message

    def transform(self, parent, child, pose):
        message = self.stamped(geometry.TransformStamped(child_frame_id=child), parent)
        message.transform.translation = geometry.Vector3(x=float(pose[0]), y=float(pose[1]))
        message.transform.rotation = quaternion(pose[2])
        return message

    def wait(self, is_done, seconds):
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline:
            rclpy.spin_once(self.node, timeout_sec=0.01)
        return is_done()

    def step(self, pose, velocity, scan=None, contact=None):
        """Publish the robot's state, and let one period pass. The odometry's origin is at (1, 2) on the map."""
        self.time += PERIOD
        in_odom = (pose[0] - 1, pose[1] - 2, pose[2])
        links = [self.transform("map", "odom", (1, 2, 0)), self.transform("odom", "base_link", in_odom)]
        self.publishers["tf"].publish(TFMessage(transforms=links))
        odom = self.stamped(Odometry(child_frame_id="base_link"), "odom")
        odom.pose.pose.position = geometry.Point(x=in_odom[0], y=in_odom[1])
        odom.pose.pose.orientation = quaternion(pose[2])
        odom.twist.twist.linear.x, odom.twist.twist.angular.z = velocity
        self.publishers["odom"].publish(odom)
        if scan:
            self.publishers["scan"].publish(self.stamped(LaserScan(**scan), "laser"))
        if contact is not None:
            self.publishers["collision"].publish(Bool(data=contact))
        if self.simulated_time:
            self.wait(lambda: False, 0.02)
            self.clock.publish(Clock(clock=Time(nanoseconds=round(self.time * 1e9)).to_msg()))
            self.wait(lambda: self.commands, 0.3)
        else:
            self.wait(lambda: False, PERIOD)

    def plan(self, points, heading, by_action, frame="map"):
        path = self.stamped(Path(), frame)
        for x, y in points:
            pose = geometry.PoseStamped()
            pose.pose.position = geometry.Point(x=x, y=y)
            pose.pose.orientation = geometry.Quaternion(w=0.0) if heading is None else quaternion(heading)
            path.poses.append(pose)
        if not by_action:
            self.plans.publish(path)
            return
        assert self.client.wait_for_server(20)
        sent = self.client.send_goal_async(FollowPath.Goal(path=path), feedback_callback=self.on_feedback)
        assert self.wait(sent.done, 20)
        self.goal = sent.result()
        self.goal.get_result_async().add_done_callback(self.on_result)

    def on_feedback(self, message):
        self.feedback = message.feedback.distance_to_goal

    def on_result(self, future):
        self.results.append([future.result().status, future.result().result.error_code])

    def cancel(self, by_action):
        if by_action:
            assert self.wait(self.goal.cancel_goal_async().done, 20)
        else:
            self.publishers["cancel"].publish(Empty())

    def kill(self, name):
        self.follower.send_signal(signal.Signals[name])
        self.wait_for_exit()

    def wait_for_exit(self):
        assert self.wait(lambda: self.follower.poll() is not None, 20)
        self.wait(lambda: False, 0.3)


def main():
    rclpy.init()
    bridge = Bridge(**json.loads(input()))
    try:
        for line in sys.stdin:
            request = json.loads(line)
            getattr(bridge, request.pop("call"))(**request)
            reply = {"commands": bridge.commands, "results": bridge.results, "feedback": bridge.feedback}
            print(json.dumps(reply | {"exit": bridge.follower.poll()}), flush=True)
            bridge.commands = []
            bridge.results = []
    finally:
        bridge.follower.kill()
        bridge.follower.wait()


if __name__ == "__main__":
    main()
