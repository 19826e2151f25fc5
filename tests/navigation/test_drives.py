"""The motion for any twist against its closed form, and a drive's limits wherever they are read."""

import numpy as np
import pytest
from numba import njit
from pytest import approx
from scipy.linalg import expm

from saferl_dual import InputError
from saferl_dual.tasks.navigation.sim.motion import TOUCH, move_robot, with_slip
from tests.navigation.worlds import exact_robot, room, write_map

PERIOD = 0.5
RADIUS = 0.2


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
