"""The motion for any twist against its closed form, and a drive's limits wherever they are read."""

from dataclasses import asdict

import numpy as np
import pytest
import shapely
from numba import njit
from pytest import approx
from scipy.linalg import expm

from saferl_dual import InputError, certify, make_navigation
from saferl_dual.tasks.navigation.onboard.drives import Limits
from saferl_dual.tasks.navigation.sim.motion import TOUCH, move_robot, with_slip
from tests.navigation.scans import PLAN_GRAPH
from tests.navigation.worlds import OFFICE, exact_robot, room, write_map

PERIOD = 0.5
RADIUS = 0.2
OMNI = {"drive": "omni"}
CAR = {"drive": "ackermann", "min_turn_radius": 0.6}
INSTANT = {"max_accel": 1000.0, "max_turn_accel": 1000.0}


@njit
def move(atlas, worlds, vx, vy, turn):
    vx, vy, turn = with_slip(atlas.task[0], worlds[0], vx, vy, turn)
    move_robot(atlas, worlds[0], vx, vy, turn)


def robot_at(folder, start, solid=None, **robot):
    if solid is None:
        solid = room()
    robot = {"period": PERIOD, "radius": RADIUS} | robot
    env = exact_robot(
        write_map(folder, solid), robot=robot, world={"start": start, "goal": [1.0, 1.0], "time_limit": 30}
    )
    env.reset(seed=0)
    return env


def pose_of(env):
    world = env.simulator.worlds[0]
    place = env.site.layouts[0].in_frame(complex(world["x"], world["y"]))
    return place.real, place.imag, world["yaw"]


def as_matrix(x, y, yaw):
    return np.array([[np.cos(yaw), -np.sin(yaw), x], [np.sin(yaw), np.cos(yaw), y], [0, 0, 1]])


@pytest.mark.parametrize("twist", [(0.0, 1.5, 0.0), (0.0, -1.5, 2.0), (1.2, 0.9, -3.0), (-0.7, 1.1, 1e-12)])
@pytest.mark.parametrize(("hand", "slip"), [(1, 0.0), (-1, 0.25)], ids=["plain", "mirrored, with slip"])
def test_a_sideways_twist_moves_the_robot_by_its_matrix_exponential(tmp_path, twist, hand, slip):
    start = [3.0, 2.0, 0.7]
    env = robot_at(tmp_path, start, slip=[slip, slip])
    env.simulator.worlds["hand"] = hand
    move(env.simulator.atlas, env.simulator.worlds, *twist)
    vx, vy, turn = np.multiply(twist, [1, hand, hand]) * (1 - slip)
    generator = np.array([[0, -turn, vx], [turn, 0, vy], [0, 0, 0]])
    assert as_matrix(*pose_of(env)) == approx(as_matrix(*start) @ expm(PERIOD * generator), abs=1e-6)


def test_a_fast_sideways_motion_stops_at_a_thin_wall(tmp_path):
    solid = room()
    solid[50] = True
    env = robot_at(tmp_path, [3.0, 1.5, 0.0], solid)
    move(env.simulator.atlas, env.simulator.worlds, 0.0, 4.0, 0.0)
    assert pose_of(env) == approx((3.0, 2.5 - RADIUS, 0.0), abs=TOUCH)
    assert env.simulator.worlds["gap"][0] <= TOUCH


def test_the_spaces_the_kernels_and_the_worst_costs_share_the_drives_limits(tmp_path):
    limits = {"max_speed": 0.5, "max_reverse": 0.25, "max_turn": 1.5, "max_accel": 100.0, "max_turn_accel": 100.0}
    env = robot_at(tmp_path, [3.0, 2.0, 0.0], **limits)
    assert env.action_space == env.observation_space["velocity"]
    assert env.step([9, 9])[0]["velocity"].tolist() == env.action_space.high.tolist() == [0.5, 1.5]
    observation, *_, info = env.step([-9, -9])
    assert observation["velocity"].tolist() == env.action_space.low.tolist() == [-0.25, -1.5]
    task = env.saferl_dual_task.task
    for cost, widest_change in (("speed_change", 0.75), ("turn_change", 3.0)):
        assert info[cost] == widest_change
        assert task.worst_cost(cost) == widest_change * task.world.time_limit / PERIOD
    with pytest.raises(InputError, match="finite speed and turn rate"):
        env.step([0, 0, 0])


@pytest.mark.parametrize(
    ("robot", "command", "twist"),
    [
        (OMNI, (0.3, -0.6, 1.0), (0.3, -0.6, 1.0)),
        (OMNI, (1.0, 1.0, 0.0), (0.5**0.5, 0.5**0.5, 0.0)),
        (OMNI | {"max_sideways": 0.5, "max_reverse": 0.25}, (-0.25, 0.5, 2.0), (-(32**-0.5), 8**-0.5, 2.0)),
        (CAR, (0.9, 1.0), (0.9, 0.0, 1.0)),
        (CAR, (0.3, -1.5), (0.3, 0.0, -0.5)),
        (CAR, (-0.2, 1.5), (-0.2, 0.0, 0.2 / 0.6)),
        (CAR, (0.0, 1.5), (0.0, 0.0, 0.0)),
    ],
)
def test_each_drive_has_its_closed_form_and_the_pilot_its_limits(tmp_path, robot, command, twist):
    start = [3.0, 2.0, 0.7]
    env = robot_at(tmp_path, start, **robot | INSTANT)
    start = pose_of(env)
    seen, *_ = env.step(np.float32(command))
    vx, vy, turn = twist
    generator = np.array([[0, -turn, vx], [turn, 0, vy], [0, 0, 0]])
    assert as_matrix(*pose_of(env)) == approx(as_matrix(*start) @ expm(PERIOD * generator), abs=1e-6)
    assert Limits(asdict(env.site.robot)).allowed(command) == approx(seen["velocity"], abs=1e-6)


def test_a_car_never_turns_tighter_than_its_radius_whatever_its_delay_and_slip(tmp_path):
    env = make_navigation(write_map(tmp_path, room(300, 300)), robot=CAR, world={"clutter": 0})
    rng = np.random.default_rng(0)
    curvatures = []
    for seed in range(5):
        before = env.reset(seed=seed)[1]["pose"]
        for _ in range(30):
            *_, has_ended, _, info = env.step(rng.uniform([-1, -2], [1.5, 2]))
            chord = np.hypot(*(info["pose"] - before)[:2])
            if chord > 1e-3:
                curvatures.append(abs(2 * np.sin((info["pose"] - before)[2] / 2)) / chord)
            before = info["pose"]
            if has_ended:
                break
    assert max(curvatures) == approx(1 / 0.6, rel=1e-4)


def curvatures_of(plan):
    """That of the circle through each three points in a row."""
    points = plan @ [1, 1j]
    points = points[np.r_[True, abs(np.diff(points)) > 1e-3]]
    steps = np.diff(points)
    return 2 * abs(np.sin(np.angle(steps[1:] / steps[:-1]))) / abs(points[2:] - points[:-2])


def test_a_cars_plan_keeps_to_its_radius_and_off_the_walls_from_its_yaw_to_its_heading(tmp_path):
    solid = room(200, 140)
    solid[:90, 98:102] = True
    walls = shapely.box(0.05, 0.05, 9.95, 6.95).boundary | shapely.box(4.9, 0, 5.1, 4.5)
    env = make_navigation(write_map(tmp_path, solid), robot=CAR, world={"heading_share": 1.0})
    sharpest = []
    for seed in range(40):
        _, info = env.reset(seed=seed)
        plan = np.unique(info["plan"], axis=0, return_index=True)[1]
        plan = info["plan"][np.sort(plan)]
        directions = np.diff(plan @ [1, 1j])
        assert (
            abs(np.angle(directions[[0, -1]] * np.exp(-1j * np.array([info["pose"][2], info["heading"]])))).max() < 0.11
        )
        assert shapely.LineString(plan).distance(walls) > 0.24
        sharpest.append(curvatures_of(plan).max())
    assert 1 / 0.8 < max(sharpest) <= 1 / 0.6


def test_a_car_that_faces_away_turns_round_and_one_that_cannot_is_refused(tmp_path):
    path = write_map(tmp_path, room(160, 80))
    route = {"start": [3.0, 1.0, 3.1416], "goal": [7.0, 2.0, 0.5]}
    _, info = make_navigation(path, robot=CAR, world=route).reset(seed=0)
    assert (info["pose"][2] % (2 * np.pi), info["heading"], *info["plan"][-1]) == approx((3.1416, 0.5, 7, 2), abs=1e-4)
    assert curvatures_of(info["plan"]).max() <= 1 / 0.6
    with pytest.raises(InputError, match="turning radius of 3 m, though a base that turns on the spot has one"):
        make_navigation(path, robot=CAR | {"min_turn_radius": 3.0}, world=route)


def test_a_car_that_stops_off_its_heading_has_failed_at_once(tmp_path):
    route = {"start": [1.0, 2.0, 0.0], "goal": [5.0, 2.0, 0.8]}
    env = exact_robot(write_map(tmp_path, room()), robot=CAR, world=route)
    env.reset(seed=0)
    for _ in range(50):
        *_, has_ended, _, info = env.step(np.float32([1, 0]))
        if has_ended:
            break
    assert (has_ended, info["no_arrival"], info["cost"], info["pose"][2]) == (True, 1, 0, 0)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"robot": {"drive": "ackermann"}}, "needs robot.min_turn_radius"),
        ({"robot": {"min_turn_radius": 1.0}}, 'is for robot.drive = "ackermann"'),
        ({"robot": CAR | {"max_sideways": 1.0}}, 'is for robot.drive = "omni"'),
        ({"robot": CAR, "world": {"plan": False}}, "needs a plan"),
    ],
)
def test_settings_that_do_not_fit_a_drive_are_refused(tables, message):
    with pytest.raises(InputError, match=message):
        make_navigation(OFFICE, **tables)


def test_a_stored_policy_names_another_drive_as_a_change_and_no_other():
    changes = certify(PLAN_GRAPH, make_navigation(OFFICE, robot=CAR), episodes=1, baselines=False).changes
    assert set(changes) == {"maps", "maps_hash", "robot.drive", "robot.min_turn_radius"}
