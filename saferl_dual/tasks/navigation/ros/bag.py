"""Reads one robot's messages from a bag of ROS 1 or ROS 2, through `rosbags`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from saferl_dual.errors import InputError, check_choice
from saferl_dual.tasks.navigation.ros.findings import split_choice

# For each kind of message: its types, and the usual names of its topic, the best first.
_KINDS = {
    "odom": (("nav_msgs/msg/Odometry",), ("odom",)),
    "command": (("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped"), ("cmd_vel",)),
    "plan": (("nav_msgs/msg/Path",), ("plan", "global_plan")),
}
_SCAN_TYPE = "sensor_msgs/msg/LaserScan"
_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
_SUFFIXES = (".bag", ".mcap", ".db3")
_ADVICE = "Give a ROS 2 bag's folder, or a .mcap, .db3 or .bag file."


class Received(NamedTuple):
    # "scan", "tf", "tf_static", or a key of `_KINDS`.
    kind: str
    # When the recorder got it, in seconds.
    time: float
    message: Any


class Bag:
    """PATH, or PATH:TOPIC for one of several lidars. The other topics are those in the lidar's namespace."""

    def __init__(self, given: str) -> None:
        self.path, scan_topic = split_choice(given)
        self.files = _files(self.path)
        with self._reader() as reader:
            types = {each.topic: each.msgtype for each in reader.connections if each.msgcount}
        self.scan_topic = self._scan_topic([topic for topic in types if types[topic] == _SCAN_TYPE], scan_topic, types)
        # By topic.
        self.kinds = {self.scan_topic: "scan"}
        for topic in self._of_this_robot([topic for topic in types if types[topic] in _TF_TYPES]):
            self.kinds[topic] = "tf_static" if topic.endswith("tf_static") else "tf"
        for kind, (wanted_types, names) in _KINDS.items():
            topics = [topic for topic in types if types[topic] in wanted_types]
            named = [topic for name in names for topic in topics if PurePosixPath(topic).name == name]
            # Any odometry will do, but a path or a twist under another name may mean something else.
            if kind == "odom" and not named:
                named = sorted(topics)
            for topic in self._of_this_robot(named)[:1]:
                self.kinds[topic] = kind

    def topic_of(self, kind: str) -> str | None:
        return next((topic for topic in self.kinds if self.kinds[topic] == kind), None)

    def messages(self, kinds: Collection[str]) -> Iterator[Received]:
        """Yield the messages of these kinds in the order of their arrival."""
        with self._reader() as reader:
            connections = [each for each in reader.connections if self.kinds.get(each.topic) in kinds]
            if not connections:
                return
            for connection, nanoseconds, raw in reader.messages(connections):
                kind = self.kinds[connection.topic]
                message = reader.deserialize(raw, connection.msgtype)
                if kind == "command":
                    message = getattr(message, "twist", message)
                yield Received(kind, nanoseconds / 1e9, message)

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        try:
            # Bags of Humble and earlier do not hold the definitions of their messages.
            with AnyReader(self.files, default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
                yield reader
        except MemoryError:
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            raise InputError(
                f"Cannot read the bag {self.path}: {cause}. If its recording was cut short, repair it with "
                "`ros2 bag reindex`, `mcap recover` or `rosbag reindex`."
            ) from error

    def _scan_topic(self, topics: list[str], chosen: str, everything: Collection[str]) -> str:
        if not topics:
            raise InputError(
                f"{self.path} has no sensor_msgs/LaserScan among its {len(everything)} topics. Record the scan, "
                "with /tf, /tf_static, the odometry and cmd_vel."
            )
        by_name = {topic.strip("/"): topic for topic in topics}
        if chosen:
            check_choice(f"scan topic in {self.path}:", chosen, by_name)
            return by_name[chosen]
        if len(topics) == 1:
            return topics[0]
        raise InputError(
            f"{self.path} has several scans: {', '.join(sorted(topics))}. Name the one that the robot is to drive by, "
            f"as in {self.path}:{min(topics)}."
        )

    def _of_this_robot(self, topics: list[str]) -> list[str]:
        """Leave out other robots' topics, if any of these are in a namespace that the scan is in."""
        namespaces = PurePosixPath("/", self.scan_topic).parents
        return [topic for topic in topics if PurePosixPath("/", topic).parent in namespaces] or topics


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no bag {path}. {_ADVICE}")
    if path.name == "metadata.yaml":
        return [path.parent]
    if (path / "metadata.yaml").exists() or (path.is_file() and path.suffix in _SUFFIXES):
        return [path]
    # The parts of a split ROS 1 bag, or a ROS 2 bag whose recorder was killed before it wrote metadata.yaml.
    for suffix in _SUFFIXES:
        parts = sorted(path.glob(f"*{suffix}"))
        if parts:
            return parts
    raise InputError(f"{path} is not a bag. {_ADVICE}")
