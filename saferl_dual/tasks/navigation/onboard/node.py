"""The ROS 2 node: it connects a `Driver` to topics, and to Nav2's action FollowPath."""

import hashlib
import math
import os
import signal
import sys
import time
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import rclpy
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from nav_msgs.msg import Odometry
from nav_msgs.msg import Path as Plan
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool, Empty

from .drive_log import DriveLog, LogError
from .driver import CANCELLED, SHUT_DOWN, Driver, Options
from .pilot import STOP, Halt, Pilot

_COMMAND_TYPES = {"Twist": Twist, "TwistStamped": TwistStamped}
# After a drive, stops are sent for this long. Then cmd_vel is left to others, such as Nav2's recoveries.
_STOP_SECONDS = 1.0
_TF_QUEUE = 100
_SPIN_SECONDS = 0.05
_FAREWELL_SECONDS = 0.2


class ParameterError(Exception):
    """A parameter has a value that the node cannot use."""


class Follower:
    def __init__(self, node: Any, graph: Path, default_source: str) -> None:
        self.node = node
        self.logger = node.get_logger()
        source = self._choice("source", default_source, ("action", "topics"))
        self.command_type = self._choice("cmd_vel_type", "auto", ("auto", *_COMMAND_TYPES))
        options = Options(**{each.name: self._parameter(each.name, each.default) for each in fields(Options)})
        if not options.progress_seconds > 0:
            raise ParameterError("The parameter progress_seconds must be above 0.")
        self.log = DriveLog(Path(self._parameter("log", "") or self._default_log(graph)).expanduser())
        self.driver = Driver(Pilot(graph), options, self.log)
        self.driver.on_end = self._on_end
        self.publisher: Any = None
        self.server: Any = None
        self.stop_until = -math.inf

        self._listen_to_robot()
        if source == "action":
            self._serve_action()
        else:
            self._listen_to_plans()
        self.logger.info(f"Drives are logged in {self.log.path}.")
        self.timer = node.create_timer(self.driver.pilot.period, self._tick)

    def now(self) -> float:
        return self.node.get_clock().now().nanoseconds / 1e9

    def _parameter(self, name: str, default: Any) -> Any:
        descriptor = ParameterDescriptor(read_only=True, dynamic_typing=True)
        value = self.node.declare_parameter(name, default, descriptor).value
        if type(value) is int and type(default) is float:
            return float(value)
        if type(value) is not type(default):
            raise ParameterError(f"The parameter {name} must be a {type(default).__name__}, not {value!r}.")
        return value

    def _choice(self, name: str, default: str, choices: tuple[str, ...]) -> str:
        value = self._parameter(name, default)
        if value not in choices:
            raise ParameterError(f"The parameter {name} must be one of {', '.join(choices)}, not {value!r}.")
        return value

    def _default_log(self, graph: Path) -> Path:
        """Each policy has a log of its own, and so have each robot and each simulation."""
        words = ["drives", *self.node.get_namespace().split("/"), hashlib.sha256(graph.read_bytes()).hexdigest()[:8]]
        if self.node.get_parameter("use_sim_time").value:
            words.append("simulated")
        name = "-".join(word for word in words if word)
        return Path(os.environ.get("ROS_HOME", "~/.ros"), "saferl_dual", f"{name}.csv")

    def _listen_to_robot(self) -> None:
        driver = self.driver
        subscribe = self.node.create_subscription
        subscribe(LaserScan, "scan", driver.on_scan, qos_profile_sensor_data)
        subscribe(Odometry, "odom", driver.on_odom, qos_profile_sensor_data)
        # Reliable, since a lost message may be the only one that tells of a contact.
        subscribe(Bool, "collision", lambda contact: driver.on_contact(contact.data, self.now()), 100)
        subscribe(Empty, "~/cancel", lambda _: driver.end(CANCELLED, "the drive was cancelled", self.now()), 1)
        if not find_spec("tf2_msgs"):
            self.logger.warning("There is no tf2_msgs, so plans must be in the odometry's frame or the robot's.")
            return
        from tf2_msgs.msg import TFMessage

        latched = QoSProfile(depth=_TF_QUEUE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        subscribe(TFMessage, "/tf", lambda message: driver.frames.add(message), _TF_QUEUE)
        subscribe(TFMessage, "/tf_static", lambda message: driver.frames.add(message, is_static=True), latched)

    def _listen_to_plans(self) -> None:
        on_plan = self.driver.on_plan
        subscribe = self.node.create_subscription
        subscribe(Plan, "plan", lambda plan: on_plan(plan.header, plan.poses, self.now()), 1)
        subscribe(PoseStamped, "goal_pose", lambda goal: on_plan(goal.header, [goal], self.now()), 1)
        self.logger.info("Plans come from the topics plan and goal_pose.")

    def _serve_action(self) -> None:
        """The topics are then not read: Nav2 publishes every plan that it makes, even one that is not to be driven."""
        if not find_spec("nav2_msgs"):
            raise ParameterError("The action needs nav2_msgs. Install it, or set the parameter source to topics.")
        from .follow_path import FollowPathServer

        self.server = FollowPathServer(self.node, self.driver, self.now)
        name = self.node.resolve_topic_name("~/follow_path")
        self.logger.info(f"Plans come from the action {name}. For the topic plan, set the parameter source to topics.")

    def _on_end(self, outcome: str, reason: str) -> None:
        self.logger.info(f"Standing still: {reason}.")
        if self.now() <= self.stop_until:
            self.send(STOP)
        if self.server:
            self.server.on_end(outcome, reason)

    def _tick(self) -> None:
        if self.server:
            self.server.on_tick()
        now = self.now()
        command: tuple[float, ...] = STOP
        try:
            self._connect()
            command = self.driver.decide(now)
        except Halt as reason:
            # A drive that cannot even begin must end too.
            self.driver.check_progress(now)
            if self.driver.route:
                self.logger.warning(f"Standing still: {reason}.", throttle_duration_sec=2)
        if self.driver.route:
            self.stop_until = now + _STOP_SECONDS
        if now <= self.stop_until:
            self.send(command)

    def _connect(self) -> None:
        """Make the publisher, of the type that the base listens for unless one is named."""
        if self.publisher:
            return
        if self.command_type == "auto":
            topic = self.node.resolve_topic_name("cmd_vel")
            heard = {each.topic_type.split("/")[-1] for each in self.node.get_subscriptions_info_by_topic(topic)}
            heard &= _COMMAND_TYPES.keys()
            if not heard:
                raise Halt(f"nothing listens on {topic}")
            if len(heard) > 1:
                raise Halt(f"{topic} has listeners for both Twist and TwistStamped. Set the parameter cmd_vel_type")
            [self.command_type] = heard
        self.publisher = self.node.create_publisher(_COMMAND_TYPES[self.command_type], "cmd_vel", 1)
        self.logger.info(f"Commands are sent as {self.command_type}.")

    def send(self, command: tuple[float, ...]) -> None:
        if not self.publisher:
            return
        message = Twist()
        message.linear.x = float(command[0])
        message.angular.z = float(command[-1])
        if len(command) == 3:
            message.linear.y = float(command[1])
        if self.command_type == "TwistStamped":
            message = TwistStamped(twist=message)
            message.header.stamp = self.node.get_clock().now().to_msg()
            if self.driver.odom:
                message.header.frame_id = self.driver.odom.child_frame_id
        self.publisher.publish(message)

    def shut_down(self) -> None:
        self.timer.cancel()
        # More than once and with pauses, since a message that is still queued is lost at exit.
        for _ in range(3):
            self.send(STOP)
            time.sleep(0.05)
        self.driver.end(SHUT_DOWN, "the node is shutting down", self.now())
        self.log.close_early(self.now())


def run(graph: Path, default_source: str) -> None:
    """Drive until a signal comes. Every way out sends a stop."""
    # rclpy's own handlers would close the connection before a stop could be sent.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    signals: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: signals.append(number))
    node = rclpy.create_node("saferl_dual")
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        follower = Follower(node, graph, default_source)
        try:
            while not signals:
                executor.spin_once(timeout_sec=_SPIN_SECONDS)
        finally:
            follower.shut_down()
    except (ParameterError, LogError, OSError) as error:
        sys.exit(str(error))
    # The action's client still has to hear of the end.
    deadline = time.monotonic() + _FAREWELL_SECONDS
    while follower.server and time.monotonic() < deadline:
        executor.spin_once(timeout_sec=_SPIN_SECONDS)
    rclpy.shutdown()


def main() -> None:
    """Run the graph that was exported beside this file."""
    default_source = "topics"
    if find_spec("nav2_msgs"):
        default_source = "action"
    run(Path(__file__).with_name("policy.onnx"), default_source)
