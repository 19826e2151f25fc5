"""--robot: a robot from the parameters of its Nav2 stack."""

import re
import tomllib
from textwrap import indent

import pytest

from saferl_dual import InputError, make_navigation, train
from saferl_dual.runs.settings import with_keywords
from saferl_dual.tasks.navigation.ros.nav2 import read_nav2
from saferl_dual.tasks.navigation.settings import Robot
from tests.conftest import ROOT
from tests.navigation.scans import GRAPH
from tests.navigation.worlds import OFFICE

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not give|cannot be read)")

EXAMPLE = ROOT / "examples/nav2_params.yaml"
TEXT = EXAMPLE.read_text()
FOOTPRINT = [[0.22, 0.16], [0.22, -0.16], [-0.18, -0.16], [-0.18, 0.16]]
EXPECTED = {
    "robot.drive": "differential",
    "robot.footprint": FOOTPRINT,
    "robot.max_speed": 0.6,
    "robot.max_reverse": 0.15,
    "robot.max_turn": 1.5,
    "robot.max_accel": 1.2,
    "robot.max_turn_accel": 3.0,
    "world.goal_tolerance": 0.25,
    "world.heading_tolerance": 0.3,
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "nav2.yaml").write_text(text, encoding=encoding)
        return str(tmp_path / "nav2.yaml")

    return save


def in_namespace(name, text=TEXT):
    return f"{name}:\n{indent(text, '  ')}"


SAME_ROBOT = {
    "as it is": TEXT,
    "in a namespace": in_namespace("robot1"),
    "under a wildcard": in_namespace("/**"),
    "with full names": re.sub(r"(?m)^(\w+:)", r"/fleet/robot1/\1", TEXT),
    "with wildcard names": re.sub(r"(?m)^(\w+:)", r"/**/\1", TEXT),
    "with a list for a footprint": TEXT.replace('"[[', "[[").replace(']]"', "]]"),
    "with a radius that the footprint overrides": TEXT.replace("footprint:", "robot_radius: 0.9\n      footprint:"),
    "with an exponent": TEXT.replace("vx_max: 0.6", "vx_max: 6e-1"),
    "with tabs": TEXT.replace(": ", ":\t"),
    "with a block given twice": TEXT.replace("vx_max: 0.6", "vx_max: 0.1")
    + "controller_server:\n  ros__parameters:\n    FollowPath.vx_max: 0.6\n",
    "with a merged anchor": "base: &base {vx_max: 0.6, wz_max: 0.1}\n" + TEXT.replace("vx_max: 0.6", "<<: *base"),
    "with a controller that is not in use": TEXT.replace("    FollowPath:", "    Slow: {vx_max: 0.1}\n    FollowPath:"),
    "with another name for the controller": TEXT.replace("FollowPath", "Drive"),
    "with a slow docking server": TEXT + "docking_server:\n  ros__parameters:\n    controller: {v_linear_max: 0.1}\n",
}


@pytest.mark.parametrize("name", SAME_ROBOT)
def test_the_tightest_limits_are_read_however_the_file_is_laid_out(saved, name):
    assert read_nav2(saved(SAME_ROBOT[name])).values == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(saved, encoding):
    assert read_nav2(saved(TEXT.replace("\n", "\r\n"), encoding)).values == EXPECTED


def controller(keys):
    return f"controller_server:\n  ros__parameters:\n    FollowPath: {{{keys}}}\n"


@pytest.mark.parametrize(
    ("keys", "limits"),
    [
        (
            "min_vel_x: 0.0, max_vel_x: 0.3, max_speed_xy: -1.0, max_vel_theta: 1.0, acc_lim_x: 2.5, "
            "decel_lim_x: -1.5, acc_lim_theta: 3.2, decel_lim_theta: 0.0",
            [0.3, 0, 1, 1.5, 3.2],
        ),
        ("max_vel_x: 2.0, max_speed_xy: 0.4, max_vel_x_backwards: 0.1", [0.4, 0.1, None, None, None]),
        (
            "desired_linear_vel: 0.5, rotate_to_heading_angular_vel: 1.8, max_angular_accel: 3.2, "
            "allow_reversing: false",
            [0.5, 0, 1.8, None, 3.2],
        ),
        ("v_linear_max: 0.7, v_angular_max: 1.1, allow_backward: True", [0.7, None, 1.1, None, None]),
        ("rotate_to_heading_angular_vel: 0.5, primary_controller: {vx_max: 1, wz_max: 2}", [1, None, 2, None, None]),
    ],
    ids=["DWB", "TEB", "pure pursuit", "graceful", "a rotation shim"],
)
def test_each_controllers_limits_are_read_and_the_rest_are_named(saved, keys, limits):
    findings = read_nav2(saved(controller(keys)))
    names = [f"robot.max_{each}" for each in ("speed", "reverse", "turn", "accel", "turn_accel")]
    assert [findings.values.get(name) for name in names] == limits
    assert [name in findings.missing for name in names] == [each is None for each in limits]


PLANNER = "planner_server:\n  ros__parameters:\n    GridBased: {minimum_turning_radius: 0.9}\n"
NO_SIDEWAYS = "velocity_smoother:\n  ros__parameters:\n    max_velocity: [0.5, 0.0, 2.0]\n"


@pytest.mark.parametrize(
    ("text", "drive"),
    [
        (
            controller("motion_model: Ackermann, AckermannConstraints: {min_turning_r: 0.7}") + PLANNER,
            {"ackermann": 0.7},
        ),
        (controller("motion_model: a, a: {plugin: 'mppi::AckermannMotionModel', min_turning_r: 2}"), {"ackermann": 2}),
        (controller("motion_model: Ackermann") + PLANNER, {"ackermann": 0.9}),
        (controller("max_vel_x: 1, min_turning_radius: 0.5"), {"ackermann": 0.5}),
        (controller("motion_model: Omni, vy_max: 0.3"), {"omni": 0.3}),
        (controller("max_vel_x: 1, max_vel_y: 0.4"), {"omni": 0.4}),
        (controller("motion_model: Omni, vy_max: 0.3") + NO_SIDEWAYS, {"differential": None}),
        (
            controller("motion_model: DiffDrive, vy_max: 0.5, AckermannConstraints: {min_turning_r: 0.2}") + PLANNER,
            {"differential": None},
        ),
    ],
    ids=range(8),
)
def test_the_drive_is_read_with_its_own_limit_in_place_of_a_configs(saved, text, drive):
    config = {"robot": {"drive": "ackermann", "min_turn_radius": 5.0}}
    robot = Robot(**with_keywords(config, robot=saved(text))["robot"])
    assert {robot.drive: robot.min_turn_radius or robot.max_sideways} == drive


def test_one_of_several_robots_must_be_named(saved):
    path = saved(in_namespace("left") + in_namespace("right", TEXT.replace("vx_max: 0.6", "vx_max: 0.2")))
    with pytest.raises(InputError, match=r"several robots: left, right. Name one, as in .*nav2.yaml:left"):
        read_nav2(path)
    assert [read_nav2(f"{path}:{name}").values["robot.max_speed"] for name in ("left", "/right")] == [0.6, 0.2]


BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{p: *a{n}, q: *a{n}, r: *a{n}}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("vx_max: 0.6", "vx_max: 0,6"), r"vx_max on line \d+ must be a number, not '0,6'"),
        (TEXT.replace("vx_max: 0.6", "vx_max: $(var speed)"), "--set robot.max_speed="),
        (TEXT.replace("[0.22, 0.16]", "[0.22]"), "footprint on line .* must be corners"),
        (TEXT.replace("[0.8, 0.0, 1.5]", "0.8"), "max_velocity on line .* three numbers"),
        (TEXT.replace("DiffDrive", "Ackermann"), "--set robot.min_turn_radius="),
        (TEXT.replace("DiffDrive", "Legged"), "not DiffDrive, Omni or Ackermann"),
        (TEXT.replace("0.22, 0.16", "<max_x>, <max_y>"), "must be a number, not '<max_x>'"),
        (TEXT.replace("      vx_max", "\tvx_max"), r"found character '\\t'"),
        (TEXT + "  - [", "not valid YAML.* line"),
        ("", "not a ROS 2 parameter file"),
        (OFFICE.read_text(), "not a ROS 2 parameter file"),
        ("amcl:\n  ros__parameters: {alpha1: 0.2}", "no footprint and no limits"),
        ("a: &a {b: *a}", "not valid YAML"),
        (BOMB, "over 100,000 keys"),
    ],
    ids=range(14),
)
def test_what_is_unusable_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        make_navigation(OFFICE, robot=saved(text))


def test_the_file_overrides_a_config_and_a_flag_overrides_the_file(saved):
    config = {"robot": {"radius": 0.5, "max_speed": 2.0, "period": 0.2}}
    robot = with_keywords(config, robot=EXAMPLE)["robot"]
    assert (robot["footprint"], "radius" in robot, robot["max_speed"], robot["period"]) == (FOOTPRINT, False, 0.6, 0.2)
    unreadable = saved(TEXT.replace("vx_max: 0.6", "vx_max: $(var speed)"))
    robot = with_keywords({}, robot=unreadable, **{"robot.radius": 0.3, "robot.max_speed": 0.4})["robot"]
    assert (robot["radius"], "footprint" in robot, robot["max_speed"], robot["max_turn"]) == (0.3, False, 0.4, 1.5)


def test_what_is_not_read_is_named(saved):
    with pytest.warns(UserWarning) as caught:
        with_keywords({}, robot=saved(controller("vx_max: 0.5, motion_model: Omni")))
    said = " ".join(str(each.message) for each in caught)
    assert all(
        word in said for word in ("robot.footprint cannot", "robot.max_turn cannot", "max_sideways cannot", "--bag")
    )


def test_a_stored_policy_is_judged_on_the_files_robot(cli):
    status, out, err = cli("evaluate", GRAPH, "--robot", EXAMPLE, "--map", OFFICE, "--episodes", 2)
    assert (status in (3, 4), "a footprint of 0.4 by 0.32 m" in out) == (True, True), err
    assert re.search(r"robot.max_speed = 0.6, from FollowPath.vx_max on line \d+", err)
    assert "files are for task" in cli("check", "Pendulum-v1", "--robot", EXAMPLE)[2]


@pytest.mark.slow
def test_a_run_stores_the_values_and_not_the_file(tmp_path):
    counts = {"episodes": 40, "validation_episodes": 10}
    run = train(OFFICE, robot=EXAMPLE, delta=0.3, steps=1, certificate=counts, out=tmp_path / "run")
    stored = (run.path / "config.toml").read_text()
    assert (tomllib.loads(stored)["robot"]["footprint"], "nav2" in stored) == (FOOTPRINT, False)
    assert run.certificate.course["robot"]["max_speed"] == 0.6
    assert run.certificate.course["world"]["heading_tolerance"] == 0.3
