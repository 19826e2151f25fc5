"""The node's decisions, its log and its package, with no ROS. test_on_ros.py runs the node itself."""

import ast
import cmath
import csv
import math
import subprocess
import sys
from types import SimpleNamespace as Message

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.transform import Rotation

from saferl_dual import InputError, certify_log, export, make_navigation
from saferl_dual.tasks.navigation.onboard.drive_log import DriveLog, LogError
from saferl_dual.tasks.navigation.onboard.driver import Driver, Options
from saferl_dual.tasks.navigation.onboard.pilot import STOP, Halt, Pilot
from saferl_dual.tasks.navigation.ros.package import NAME, write_package
from tests.conftest import REFERENCE, ROOT
from tests.navigation.scans import ALL_AROUND, GRAPH, OMNI_GRAPH, PLAN_GRAPH, hall, matrix, scan_of
from tests.navigation.worlds import OFFICE, exact_robot, room, write_map

ODOM_IN_MAP = matrix(4, -7, yaw=1)


@pytest.fixture(scope="module")
def pilot():
    return Pilot(GRAPH)


def header(frame, time):
    return Message(frame_id=frame, stamp=Message(sec=int(time), nanosec=round(time % 1 * 1e9)))


def parts_of(pose):
    position = Message(**dict(zip("xyz", pose[:3, 3], strict=True)))
    return position, Message(**dict(zip("xyzw", Rotation.from_matrix(pose[:3, :3]).as_quat(), strict=True)))


def poses_of(points, yaw=None):
    orientation = Message(x=0, y=0, z=0, w=0)
    if yaw is not None:
        orientation = parts_of(matrix(yaw=yaw))[1]
    places = [Message(x=each.real, y=each.imag, z=0.0) for each in points]
    return [Message(pose=Message(position=each, orientation=orientation)) for each in places]


def tf(parent, child, pose, time):
    translation, rotation = parts_of(pose)
    transform = Message(translation=translation, rotation=rotation)
    return Message(transforms=[Message(header=header(parent, time), child_frame_id=child, transform=transform)])


class Robot:
    """What a robot publishes: a scan, odometry, a bumper, and the frames map, odom, base_link and laser."""

    def __init__(self, pilot, mount=(0, 0, 0), log=None, **options):
        self.now = 1000.0
        self.pose = (0.0, 0.0, 0.0)
        self.transform_age = 0.0
        self.has_odom_tf = True
        self.bumper = False
        self.endings = []
        self.reason = None
        self.driver = Driver(pilot, Options(**options), log and DriveLog(log))
        self.driver.on_end = lambda outcome, _: self.endings.append(outcome)
        if mount:
            self.driver.frames.add(tf("base_link", "laser", matrix(*mount[:2], yaw=mount[2]), 0), is_static=True)

    def send(self, points, frame="map", stamp=None, yaw=None):
        self.driver.on_plan(header(frame, self.now if stamp is None else stamp), poses_of(points, yaw), self.now)

    def publish(self, scan=None, velocity=(0, 0)):
        pose = np.linalg.inv(ODOM_IN_MAP) @ matrix(*self.pose[:2], yaw=self.pose[2])
        self.driver.frames.add(tf("map", "odom", ODOM_IN_MAP, self.now - self.transform_age))
        if self.has_odom_tf:
            self.driver.frames.add(tf("odom", "base_link", pose, self.now))
        position, orientation = parts_of(pose)
        odom = Message(header=header("odom", self.now), child_frame_id="base_link")
        linear = Message(x=velocity[0], y=sum(velocity[1:-1]))
        odom.twist = Message(twist=Message(linear=linear, angular=Message(z=velocity[-1])))
        odom.pose = Message(pose=Message(position=position, orientation=orientation))
        self.driver.on_odom(odom)
        self.driver.on_scan(Message(header=header("laser", self.now), **vars(scan or hall())))
        if self.bumper is not None:
            self.driver.on_contact(self.bumper, self.now)

    def tick(self, scan=None, velocity=(0, 0), seconds=0.1):
        self.now += seconds
        self.publish(scan, velocity)
        try:
            return self.driver.decide(self.now)
        except Halt as halt:
            self.reason = str(halt)
            return STOP


@pytest.mark.parametrize(
    ("frame", "lost"), [("map", math.inf), ("map", math.nan), ("map", 0), ("base_link", math.nan), ("laser", math.inf)]
)
def test_it_arrives_across_open_space_with_a_turned_lidar_that_loses_beams(pilot, tmp_path, frame, lost):
    mount = [-0.04, 0.0, math.pi / 2]
    solid = room(300, 160)
    solid[70:82, 120:132] = True
    world = {"start": [2.0, 4.0, 2.0], "goal": [13.0, 4.0], "plan": False}
    env = exact_robot(write_map(tmp_path, solid), lidar=ALL_AROUND | {"mount": mount}, world=world)
    seen, info = env.reset(seed=0)
    robot = Robot(pilot, mount)
    robot.has_odom_tf = not math.isnan(lost)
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


def test_the_driver_sends_what_was_certified_along_a_whole_route_to_its_heading():
    env = make_navigation(OFFICE, world={"heading_share": 1.0})
    seen, info = env.reset(seed=0)
    robot = Robot(Pilot(PLAN_GRAPH))
    pilot = robot.driver.pilot
    robot.send(info["plan"] @ [1, 1j], yaw=info["heading"])
    while True:
        robot.pose = info["estimated_pose"]
        scan = scan_of(seen["scan"], angle_min=-2.35619, angle_increment=2.35619 / 90, range_min=0, range_max=5)
        sent = robot.tick(scan, seen["velocity"])
        if info.get("goals") or info.get("no_arrival"):
            break
        [[action]] = pilot.graph.run(None, {name: value[None] for name, value in seen.items()})
        seen, *_, info = env.step(action)
        assert sent == approx(seen["commands"][:2], abs=5e-3)
        # So that rounding does not add up.
        pilot.commands = tuple(seen["commands"])
    assert (info["goals"], robot.endings) == (1, ["arrived"])


@pytest.mark.parametrize(("use_heading", "endings"), [(True, []), (False, ["arrived"])])
def test_at_the_goal_it_turns_to_the_heading_unless_told_not_to(use_heading, endings):
    robot = Robot(Pilot(PLAN_GRAPH), use_heading=use_heading)
    robot.send([0.1], yaw=1.0)
    speed, turn = robot.tick()
    assert (speed, turn > 0, robot.endings) == (0, use_heading, endings)


def test_an_omnidirectional_base_sets_off_sideways_and_has_not_arrived_while_it_slides():
    robot = Robot(Pilot(OMNI_GRAPH))
    robot.send([0, 2j])
    _, sideways, _ = robot.tick(velocity=(0, 0, 0))
    assert sideways > 0.3
    robot.pose = (0, 1.95, 0)
    assert (robot.tick(velocity=(0, 0.5, 0)), robot.endings) == ((0, 0, 0), [])
    robot.tick(velocity=(0, 0, 0))
    assert robot.endings == ["arrived"]


def test_a_plan_in_the_robots_frame_means_where_the_robot_was_at_its_stamp(pilot):
    robot = Robot(pilot)
    robot.tick()
    stamp = robot.now
    robot.pose = (1, 0, math.pi / 2)
    robot.tick(seconds=0.5)
    robot.send([3], "base_link", stamp, yaw=0.25)
    robot.tick()
    assert robot.driver.plan[-1] == approx([0, -2])
    assert robot.driver._inputs(robot.driver.route, robot.now)["heading"] == approx(0.25 - math.pi / 2)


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


def test_a_plan_that_ends_where_it_begins_is_driven_all_the_way_round(pilot):
    robot = Robot(pilot)
    robot.send([0, 6, 6 + 6j, 6j, 0])
    corners = np.array([0, 6, 6 + 6j, 6j, 0])
    for place in np.interp(np.arange(0, 4, 1 / 12), range(5), corners):
        robot.pose = (place.real, place.imag, 0)
        assert robot.tick() != STOP
    robot.pose = (0, 0.1, 0)
    assert (robot.tick(), robot.endings) == (STOP, ["arrived"])


@pytest.mark.parametrize(
    "plan",
    [
        {"stamp": 900},
        {"stamp": 1100},
        {"points": []},
        {"frame": "nowhere"},
        {"points": [complex(math.nan), 2]},
        {"points": [0, 1e12]},
    ],
)
def test_a_plan_that_is_old_empty_or_unusable_stops_the_robot(pilot, plan):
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


@pytest.mark.parametrize("replans", [False, True])
def test_a_drive_lasts_as_long_as_the_robot_gains_however_often_it_is_planned_anew(pilot, replans):
    robot = Robot(pilot)
    robot.send([0, 40])
    places = [*np.arange(0, 18, 0.15), *[17, 16] * 40]
    for number, place in enumerate(places):
        if replans and number % 2 == 0:
            robot.send([robot.pose[0], 40])
            robot.tick(seconds=0)
        robot.pose = (place, 0, 0)
        robot.tick(seconds=0.5)
        if robot.endings:
            break
    assert (robot.endings, robot.now) == (["stalled"], approx(1000 + 60 + 30, abs=2))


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


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ({"mount": (0.3, 0, 0)}, "the lidar is at x = 0.30"),
        ({"mount": (0.3, 0, 0), "lidar_frame": "laser"}, "the lidar is at x = 0.30"),
        ({"mount": None}, "no transform from 'laser' to 'base_link'"),
        ({"mount": None, "lidar_frame": "other"}, "no transform"),
        ({"mount": None, "lidar_frame": "laser"}, None),
    ],
)
def test_the_lidar_must_be_where_it_was_in_training(pilot, setup, reason):
    robot = Robot(pilot, **setup)
    robot.send([2])
    assert (robot.tick() == STOP) == bool(reason)
    assert (reason or "") in (robot.reason or "")


@pytest.mark.parametrize(
    ("beams", "rate", "reason"), [(360, 8, None), (90, 8, "4.00° apart, and were 1.50°"), (360, 5, "at 5.0 Hz")]
)
def test_a_lidar_that_is_coarser_or_slower_than_in_training_stops_it(beams, rate, reason):
    robot = Robot(Pilot(PLAN_GRAPH))
    robot.send([2])
    scan = scan_of([3.0] * beams, angle_increment=math.tau / beams)
    commands = [robot.tick(scan, seconds=1 / rate) for _ in range(20)]
    assert (commands[-1] == STOP) == bool(reason)
    assert (reason or "") in (robot.reason or "")


def rows_of(path):
    return [(row["outcome"], row["collided"]) for row in csv.DictReader(path.read_text().splitlines())]


def drive(robot, on_the_way=lambda robot: None, at_the_goal=lambda robot: None):
    """Go 2 m along x, and then wait."""
    robot.pose = (0, 0, 0)
    robot.tick()
    robot.send([2])
    for number in range(8):
        if number == 2:
            on_the_way(robot)
        robot.pose = (number / 4, 0, 0)
        robot.tick(velocity=(0.5, 0), seconds=0.5)
    at_the_goal(robot)
    for _ in range(3):
        robot.tick(seconds=0.5)


def bump(robot):
    robot.driver.on_contact(True, robot.now)


def fall_silent(robot):
    robot.bumper = None


def pause(robot):
    robot.now += 1.5


@pytest.mark.parametrize(
    ("events", "row"),
    [
        ({}, ("arrived", "FALSE")),
        ({"on_the_way": lambda robot: robot.send([0.5, 2])}, ("arrived", "FALSE")),
        ({"on_the_way": bump}, ("contact", "TRUE")),
        ({"at_the_goal": bump}, ("arrived", "TRUE")),
        ({"on_the_way": fall_silent}, ("arrived", "unknown")),
        ({"on_the_way": pause}, ("arrived", "unknown")),
        ({"at_the_goal": fall_silent}, ("arrived", "unknown")),
        ({"on_the_way": lambda robot: robot.send([])}, ("cancelled", "unknown")),
        ({"at_the_goal": lambda robot: robot.driver.log.close_early(robot.now)}, ("arrived", "unknown")),
    ],
)
def test_a_drive_is_free_of_collisions_only_if_it_was_watched_to_its_end(pilot, tmp_path, events, row):
    drive(Robot(pilot, log=tmp_path / "drives.csv"), **events)
    assert rows_of(tmp_path / "drives.csv") == [row]


def test_a_node_that_is_killed_leaves_its_drive_in_the_log_and_no_verdict(pilot, tmp_path):
    path = tmp_path / "drives.csv"
    robot = Robot(pilot, log=path)
    robot.send([2])
    robot.tick()
    drive(Robot(pilot, log=path))
    assert rows_of(path) == [("interrupted", "unknown"), ("arrived", "FALSE")]
    with pytest.raises(InputError, match=r"Cannot tell whether there was a collision.*unknown"):
        certify_log(path, 0.5, "collided")


def test_it_does_not_set_off_against_what_it_touches(pilot):
    robot = Robot(pilot)
    robot.bumper = True
    robot.tick()
    robot.bumper = None
    robot.send([2])
    assert (robot.tick(), robot.endings) == (STOP, ["contact"])


def test_plans_for_which_the_robot_never_moves_add_no_rows(pilot, tmp_path):
    robot = Robot(pilot, log=tmp_path / "drives.csv")
    drive(robot)
    for _ in range(5):
        robot.send([2])
        robot.tick()
    assert robot.endings == ["arrived"] * 6
    assert len(rows_of(tmp_path / "drives.csv")) == 1


def test_evaluate_reads_the_log_of_a_shuttle_with_cells_that_were_filled_in_meanwhile(pilot, tmp_path):
    path = tmp_path / "drives.csv"
    robot = Robot(pilot, log=path)
    drive(robot, fall_silent)
    robot.bumper = False

    def fill_in(_):
        text = path.read_text().replace("unknown", "yes", 1)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")

    drive(robot, fill_in)
    drive(robot, bump)
    for _ in range(27):
        drive(robot)
    log = certify_log(path, 0.5, "collided")
    assert (log.episodes, log.collisions, log.verdict) == (30, 2, "met")


def test_another_file_is_never_taken_for_the_log(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    with pytest.raises(LogError, match="does not begin with"):
        DriveLog(tmp_path / "notes.csv")
    assert (tmp_path / "notes.csv").read_text() == "a,b\n1,2\n"


def test_the_package_imports_only_ros_numpy_and_onnxruntime_and_runs_on_its_own(tmp_path):
    write_package(tmp_path, GRAPH.read_bytes(), "Verdict: met")
    imported = set()
    for path in (tmp_path / NAME).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                imported |= {each.name.partition(".")[0] for each in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    declared = (tmp_path / "package.xml").read_text()
    undeclared = {name for name in imported - sys.stdlib_module_names if f"{name}</exec_depend>" not in declared}
    assert undeclared == {"onnxruntime", "nav2_msgs"}

    program = f"from {NAME} import driver; print(driver.Pilot('{NAME}/policy.onnx').period)"
    done = subprocess.run([sys.executable, "-E", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "0.1\n", done.stderr


def test_the_example_offers_the_pilot():
    from examples.ros2_node import Pilot

    assert Pilot(GRAPH).command(hall(), 0, [[2, 0]], (0.3, 0))[0] > 0.5


@pytest.mark.slow
def test_export_writes_the_package_of_a_stored_run(cli, tmp_path):
    run = ROOT / "tests/fixtures/release_0_1/navigation"
    status, out, err = cli("export", run, "--ros", tmp_path / "robot", "--onnx", tmp_path / "policy.onnx")
    assert (status, "python3 -m" in out) == (0, True), err
    assert (tmp_path / "robot" / NAME / "policy.onnx").read_bytes() == (tmp_path / "policy.onnx").read_bytes()
    assert "Verdict:" in (tmp_path / "robot/README.md").read_text()


def test_export_refuses_another_task_and_a_folder_that_is_in_use(cli, tmp_path):
    with pytest.raises(InputError, match="a robot on a map"):
        export(REFERENCE, ros=tmp_path / "robot")
    assert not any(tmp_path.iterdir())
    (tmp_path / "setup.py").write_text("mine")
    status, _, err = cli("export", ROOT / "tests/fixtures/release_0_1/navigation", "--ros", tmp_path)
    assert (status, "not an empty folder" in err, (tmp_path / "setup.py").read_text()) == (2, True, "mine")
    assert "--onnx FILE, or --ros DIR" in cli("export", REFERENCE)[2]
