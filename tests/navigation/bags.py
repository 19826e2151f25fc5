"""Bags of a made-up robot in a round hall, whose geometry and delays are known."""

import math
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

START = 1_700_000_000
HALL_RADIUS = 4.0


@cache
def store_for(is_ros1):
    if not is_ros1:
        return get_typestore(Stores.ROS2_HUMBLE)
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    return store


@dataclass
class MadeUpRobot:
    # "ros1", "sqlite" or "mcap".
    storage: str = "sqlite"
    seconds: float = 3
    namespace: str = ""
    scan_topics: tuple = ("scan",)
    beams: int = 360
    angle_min: float = -math.pi
    increment: float = math.radians(1)
    rate: float = 7.4
    latency: float = 0.095
    # From a command to the wheels. With None, no commands are recorded.
    response: float | None = None
    # The lidar's x, y, roll, pitch and yaw on a plate that is 0.02 m ahead of the base. With None, tf does not have it.
    mount: tuple | None = (-0.06, 0.01, 0, 0, math.pi / 2)
    mount_topic: str = "tf_static"
    # The beams that read NaN.
    blind: range = range(0)
    # The stamps count from here, and the recorder's clock from START.
    epoch: float = START
    has_odom: bool = True
    plan: tuple = ()
    # There are no scans between these two times.
    outage: tuple = (0, 0)

    def make(self, kind, *fields):
        return store_for(self.storage == "ros1").types[kind.replace("/", "/msg/")](*fields)

    def header(self, frame, time):
        whole, part = divmod(round((self.epoch + time) * 1e9), 10**9)
        stamp = self.make("builtin_interfaces/Time", whole, part)
        if self.storage == "ros1":
            return self.make("std_msgs/Header", 0, stamp, f"/{frame}")
        return self.make("std_msgs/Header", stamp, frame)

    def quaternion(self, *angles):
        return self.make("geometry_msgs/Quaternion", *Rotation.from_euler("xyz", angles).as_quat())

    def tf(self, time, parent, child, x, y, *angles):
        shift = self.make("geometry_msgs/Vector3", x, y, 0.1)
        transform = self.make("geometry_msgs/Transform", shift, self.quaternion(*angles))
        stamped = self.make("geometry_msgs/TransformStamped", self.header(parent, time), child, transform)
        return self.make("tf2_msgs/TFMessage", [stamped])

    def twist(self, speed, turn):
        linear = self.make("geometry_msgs/Vector3", speed, 0, 0)
        return self.make("geometry_msgs/Twist", linear, self.make("geometry_msgs/Vector3", 0, 0, turn))

    def pose(self, place, yaw):
        position = self.make("geometry_msgs/Point", place.real, place.imag, 0)
        return self.make("geometry_msgs/Pose", position, self.quaternion(0, 0, yaw))

    def command(self, time):
        return 0.5 + 0.3 * math.sin(2 * time), 0.4 * math.sin(3 * time)

    def messages(self):
        """Yield the time of arrival, the topic and the message."""
        if self.mount:
            # A static transform may have been sent long before the drive.
            for time in [-3600] if self.mount_topic == "tf_static" else np.arange(0, self.seconds, 0.1):
                yield time, self.mount_topic, self.tf(max(time, 0), "base_link", "plate", 0.02, 0, 0, 0, 0)
                yield time, self.mount_topic, self.tf(max(time, 0), "plate", "laser", *self.mount)
        if self.plan:
            poses = [self.make("geometry_msgs/PoseStamped", self.header("odom", 1), self.pose(x, 0)) for x in self.plan]
            yield 1, "plan", self.make("nav_msgs/Path", self.header("odom", 1), poses)

        place = 0j
        yaw = 0.0
        for time in np.arange(0, self.seconds, 0.04):
            speed, turn = self.command(time - (self.response or 0))
            place += 0.04 * speed * np.exp(1j * yaw)
            yaw += 0.04 * turn
            pose = self.make("geometry_msgs/PoseWithCovariance", self.pose(place, yaw), np.zeros(36))
            twist = self.make("geometry_msgs/TwistWithCovariance", self.twist(speed, turn), np.zeros(36))
            if self.has_odom:
                odom = self.make("nav_msgs/Odometry", self.header("odom", time), "base_link", pose, twist)
                yield time + 0.002, "odom", odom
        if self.response is not None:
            for time in np.arange(0, self.seconds, 0.05):
                # A command holds until the next, so it is that of the middle of its period.
                yield time, "cmd_vel", self.twist(*self.command(time + 0.025))

        ranges = np.full(self.beams, HALL_RADIUS, np.float32)
        ranges[list(self.blind)] = math.nan
        angles = (self.angle_min, self.angle_min + self.beams * self.increment, self.increment)
        for time in np.arange(0, self.seconds, 1 / self.rate):
            scan = self.make(
                "sensor_msgs/LaserScan", self.header("laser", time), *angles, 0, 0, 0.15, 12, ranges, ranges[:0]
            )
            if not self.outage[0] < time < self.outage[1]:
                yield from ((time + self.latency, topic, scan) for topic in self.scan_topics)

    def write(self, folder):
        store = store_for(self.storage == "ros1")
        if self.storage == "ros1":
            path = folder / "drive.bag"
            writer = rosbag1.Writer(path)
            serialize = store.serialize_ros1
        else:
            path = folder / "drive"
            plugin = {"sqlite": rosbag2.StoragePlugin.SQLITE3, "mcap": rosbag2.StoragePlugin.MCAP}[self.storage]
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            serialize = store.serialize_cdr
        connections = {}
        writer.open()
        with closing(writer):
            for time, topic, message in sorted(self.messages(), key=lambda each: each[0]):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(f"{self.namespace}/{topic}", kind, typestore=store)
                writer.write(connections[topic], round((START + time) * 1e9), serialize(message, kind))
        return path
