"""The ROS node, with stand-ins for ROS."""

import cmath
import math
import signal
import sys
from types import SimpleNamespace as Message

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from examples import ros2_node
from examples.ros2_node import Driver, Halt, Pilot
from saferl_dual import make_navigation
from saferl_dual.tasks.navigation.onboard.pilot import STOP
from tests.navigation.scans import ALL_AROUND, GRAPH, hall, matrix, scan_of
from tests.navigation.worlds import room, write_map


@pytest.fixture(scope="module")
def pilot():
    return Pilot(GRAPH)


def header(frame, time):
    return Message(frame_id=frame, stamp=Message(sec=int(time), nanosec=round(time % 1 * 1e9)))


def poses_of(points):
    return [Message(pose=Message(position=Message(x=each.real, y=each.imag, z=0.0))) for each in points]


class Robot:
    """What a robot publishes: a scan, odometry, and the frames map, odom, base_link and laser."""

    def __init__(self, pilot, mount=(0, 0, 0)):
        self.now = 1000.0
        self.pose = (0.0, 0.0, 0.0)
        self.mount = mount
        self.transform_age = 0.0
        self.driver = Driver(pilot, self.lookup)

    def lookup(self, target, source, _):
        base = matrix(*self.pose[:2], yaw=self.pose[2])
        laser = base @ matrix(*self.mount[:2], yaw=self.mount[2])
        frames = {"map": np.eye(4), "odom": matrix(4, -7, yaw=1), "base_link": base, "laser": laser}
        if source not in frames:
            raise Halt("unknown frame")
        move = np.linalg.inv(frames[target]) @ frames[source]
        rotation = Message(**dict(zip("xyzw", Rotation.from_matrix(move[:3, :3]).as_quat(), strict=True)))
        translation = Message(**dict(zip("xyz", move[:3, 3], strict=True)))
        transform = Message(rotation=rotation, translation=translation)
        return Message(header=header(target, self.now - self.transform_age), transform=transform)

    def send(self, points, frame="map", stamp=None):
        self.driver.on_plan(header(frame, self.now if stamp is None else stamp), poses_of(points), self.now)

    def messages(self, scan=None, velocity=(0, 0)):
        twist = Message(twist=Message(linear=Message(x=velocity[0]), angular=Message(z=velocity[1])))
        odom = Message(header=header("odom", self.now), child_frame_id="base_link", twist=twist)
        return Message(header=header("laser", self.now), **vars(scan or hall())), odom

    def tick(self, scan=None, velocity=(0, 0), seconds=0.1):
        self.now += seconds
        self.driver.scan, self.driver.odom = self.messages(scan, velocity)
        try:
            return self.driver.decide(self.now)
        except Halt:
            return STOP


@pytest.mark.parametrize(
    ("frame", "lost"), [("map", math.inf), ("map", math.nan), ("map", 0), ("base_link", math.nan), ("laser", math.inf)]
)
def test_it_arrives_across_open_space_with_a_turned_lidar_that_loses_beams(pilot, tmp_path, frame, lost):
    mount = [-0.04, 0.0, math.pi / 2]
    solid = room(300, 160)
    solid[70:82, 120:132] = True
    world = {"start": [2.0, 4.0, 2.0], "goal": [13.0, 4.0]}
    env = make_navigation(write_map(tmp_path, solid), lidar=ALL_AROUND | {"mount": mount}, world=world)
    seen, info = env.reset(seed=0)
    robot = Robot(pilot, mount)
    robot.pose = info["pose"]
    in_base = (13 + 4j - (2 + 4j)) * cmath.exp(-2j)
    plans = {"map": np.linspace(2 + 4j, 13 + 4j, 50), "base_link": [in_base], "laser": [(in_base + 0.04) * -1j]}
    robot.send(plans[frame], frame)

    rng = np.random.default_rng(0)
    commands = []
    while not (info.get("goals") or info.get("no_arrival")):
        ranges = np.where(seen["scan"] < 5, seen["scan"], math.inf)
        ranges[rng.random(360) < 0.2] = lost
        commands.append(robot.tick(scan_of(ranges, range_max=5.0), seen["velocity"]))
        seen, *_, info = env.step(commands[-1])
        robot.pose = info["pose"]
    assert info["goals"] == 1
    assert commands.count(STOP) < 0.05 * len(commands)


def test_a_finished_plan_never_drives_again_and_a_new_one_does(pilot):
    robot = Robot(pilot)
    robot.send([2], stamp=1000)
    assert robot.tick() != STOP
    robot.pose = (1.9, 0, 0)
    assert robot.tick() == STOP
    robot.pose = (0, 0, 0)
    assert robot.tick() == STOP
    robot.send([2], stamp=1000)
    assert robot.tick() == STOP
    robot.send([2])
    assert robot.tick() != STOP


@pytest.mark.parametrize("plan", [{"stamp": 900}, {"stamp": 1100}, {"points": []}, {"frame": "nowhere"}])
def test_a_plan_that_is_old_empty_or_in_an_unknown_frame_ends_the_drive(pilot, plan):
    robot = Robot(pilot)
    robot.send([2], stamp=0)
    assert robot.tick() != STOP
    robot.send(**{"points": [2]} | plan)
    assert robot.tick() == STOP


@pytest.mark.parametrize(("seconds", "resumes"), [(3, True), (12, False)])
@pytest.mark.parametrize("scan", [hall(), hall(0, -180, 180)], ids=["held", "blind"])
def test_a_plan_outlasts_only_a_short_halt(pilot, scan, seconds, resumes):
    robot = Robot(pilot)
    robot.send([2])
    for _ in range(seconds):
        robot.tick(scan, seconds=1)
    robot.pose = (0.5, 0, 0)
    assert (robot.tick() != STOP) == resumes


def test_a_plan_lasts_as_long_as_the_robot_gains_on_it(pilot):
    robot = Robot(pilot)
    robot.send(np.linspace(0, 40, 100))
    for second in range(60):
        robot.pose = (0.3 * second, 0, 0)
        assert robot.tick(seconds=1) != STOP
    commands = []
    for second in range(35):
        robot.pose = (15 + second % 2, 0, 0)
        commands.append(robot.tick(seconds=1))
    assert [each == STOP for each in commands] == [False] * 30 + [True] * 5


def test_a_stale_transform_or_one_stale_message_stops_it(pilot):
    robot = Robot(pilot)
    robot.send([2])
    robot.transform_age = 2
    assert robot.tick() == STOP
    robot.transform_age = 0
    for name, shift in (("scan", -1), ("odom", -1), ("scan", 1)):
        assert robot.tick() != STOP
        getattr(robot.driver, name).header.stamp.sec += shift
        with pytest.raises(Halt, match="from now"):
            robot.driver.decide(robot.now)


class Ros:
    """Stands in for rclpy, its node, tf and the message types. It drives for one period, and then calls `end`."""

    PoseStamped = Odometry = Path = LaserScan = qos_profile_sensor_data = None
    TransformException = LookupError
    Time = Message

    def __init__(self, robot, end):
        self.robot = robot
        self.end = end
        self.callbacks = {}
        self.sent = []
        self.is_up = False

    def init(self):
        self.is_up = True

    def shutdown(self):
        self.is_up = False

    def Twist(self):
        return Message(linear=Message(x=0.0), angular=Message(z=0.0))

    def Buffer(self):
        return Message(lookup_transform=self.robot.lookup)

    def TransformListener(self, *_):
        pass

    def create_node(self, _):
        return self

    def create_publisher(self, *_):
        return self

    def create_subscription(self, _, topic, callback, __):
        self.callbacks[topic] = callback

    def create_timer(self, _, callback):
        self.callbacks["timer"] = callback

    def get_clock(self):
        return Message(now=lambda: Message(nanoseconds=self.robot.now * 1e9))

    def publish(self, twist):
        assert self.is_up
        self.sent.append((twist.linear.x, twist.angular.z))

    def spin_once(self, *_, **__):
        scan, odom = self.robot.messages()
        self.callbacks["scan"](scan)
        self.callbacks["odom"](odom)
        self.callbacks["goal_pose"](Message(header=header("map", self.robot.now), pose=poses_of([2])[0].pose))
        self.callbacks["timer"]()
        self.end()


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "an error"])
def test_every_exit_sends_a_stop(pilot, monkeypatch, ending):
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)

    def end():
        if ending == "an error":
            raise ZeroDivisionError
        handlers[signal.Signals[ending]](signal.Signals[ending], None)

    ros = Ros(Robot(pilot), end)
    for name in ("rclpy", "rclpy.qos", "rclpy.time", "geometry_msgs.msg", "nav_msgs.msg", "sensor_msgs.msg", "tf2_ros"):
        monkeypatch.setitem(sys.modules, name, ros)
    if ending == "an error":
        with pytest.raises(ZeroDivisionError):
            ros2_node.main(GRAPH)
    else:
        ros2_node.main(GRAPH)
    assert ros.sent[0][0] > 0.3
    assert ros.sent[-1] == STOP
