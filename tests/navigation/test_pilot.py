"""The exported policy with its checks."""

import math

import numpy as np
import pytest
from pytest import approx

from saferl_dual import make_navigation
from saferl_dual.tasks.navigation.onboard.pilot import STOP, Pilot
from tests.navigation.scans import ALL_AROUND, DEGREES, GRAPH, hall, matrix, scan_of
from tests.navigation.worlds import OFFICE, exact_robot, room, write_map

GOAL = [[2.5, 0.0]]


@pytest.fixture(scope="module")
def pilot():
    return Pilot(GRAPH)


UNTRUSTED_SCANS = {
    "none": None,
    "no beams": scan_of([]),
    "no increment": hall(angle_increment=0.0),
    "a NaN angle": hall(angle_min=math.nan),
    "a NaN limit": hall(range_min=math.nan),
    "under range_min": hall(0.35, -40, 40, range_min=0.55),
    "clamped to range_min": hall(0.55, -40, 40, range_min=0.55),
    "one beam too near": hall(-math.inf, 1, 1, range_min=0.55),
    "too near at the front corner": hall(-math.inf, 60, 65, range_min=0.3),
    "touching the lidar": hall(-math.inf, 1, 2),
    "NaN ahead": hall(math.nan, -5, 5),
    "0 ahead": hall(0, 20, 30),
    "negative ahead": hall(-1, -5, 5),
    "blind to the left": hall(math.nan, 60, 120),
    "mostly invalid": scan_of(np.where(DEGREES % 4, math.nan, 3.0)),
    "all +Inf": hall(math.inf, -180, 180),
    "all at range_max": hall(12.0, -180, 180),
    "all past range_max": hall(65.5, -180, 180),
    "returns only from its own post": scan_of(np.where(DEGREES == 170, 0.15, math.inf)),
    "240°": scan_of([3.0] * 241, angle_min=math.radians(-120)),
    "facing back": scan_of([3.0] * 271, angle_min=math.radians(45)),
    "coarse": scan_of([3.0] * 12, angle_increment=math.radians(30)),
}
TRUSTED_SCANS = {
    "a hall": hall(),
    "open ahead": hall(math.inf, -100, 100),
    "walls beyond the trained range": hall(9.0, -180, 180),
    "scattered NaN": scan_of(np.where(DEGREES % 3, 3.0, math.nan)),
    "masked behind": hall(math.nan, 140, 180),
    "its own post": hall(0.15, 100, 108),
    "too near behind": hall(-math.inf, 160, 180, range_min=0.3),
    "clockwise": hall(angle_min=math.pi, angle_increment=math.radians(-1)),
    "just the trained view": scan_of([3.0] * 271, angle_min=math.radians(-135)),
}


@pytest.mark.parametrize("name", UNTRUSTED_SCANS)
def test_a_scan_that_cannot_be_trusted_stops_the_robot(pilot, name):
    assert pilot.command(UNTRUSTED_SCANS[name], 0.02, GOAL, (0.3, 0)) == STOP


@pytest.mark.parametrize("name", TRUSTED_SCANS)
def test_an_ordinary_scan_lets_it_drive(pilot, name):
    assert pilot.command(TRUSTED_SCANS[name], 0.02, GOAL, (0.3, 0))[0] > 0.5


@pytest.mark.parametrize(
    "change",
    [
        {"age": 0.5},
        {"age": -0.5},
        {"age": math.nan},
        {"plan": []},
        {"plan": [[0.1, 0]]},
        {"plan": [[math.nan, 0], [2, 0]]},
        {"velocity": (math.inf, 0)},
        {"mount": matrix(x=0.25)},
        {"mount": matrix(pitch=0.3)},
        {"mount": matrix(x=math.nan)},
    ],
)
def test_any_other_input_that_cannot_be_trusted_stops_it(pilot, change):
    assert pilot.command(**{"scan": hall(), "age": 0, "plan": GOAL, "velocity": (0.3, 0)} | change) == STOP


def test_it_does_not_back_into_what_is_too_near(pilot):
    board = np.where(abs(DEGREES) < 60, 0.27 / np.cos(np.radians(DEGREES)), 3.0)
    assert pilot.command(scan_of(board, range_min=0.23), 0, GOAL, (0, 0))[0] < 0
    board[:10] = -math.inf
    assert pilot.command(scan_of(board, range_min=0.23), 0, GOAL, (0, 0)) == STOP


def test_the_trained_lidar_gets_the_graphs_own_command(pilot):
    env = exact_robot(OFFICE, world={"plan": False})
    for seed in range(5):
        seen, _ = env.reset(seed=seed)
        [[expected]] = pilot.graph.run(None, {name: value[None] for name, value in seen.items()})
        scan = scan_of(seen["scan"], angle_min=-2.35619, angle_increment=2.35619 / 90, range_min=0, range_max=5)
        assert pilot.command(scan, 0, [seen["goal"]], seen["velocity"]) == approx(expected, abs=1e-5)


@pytest.mark.parametrize("roll", [0, math.pi])
def test_a_lidar_that_is_moved_turned_or_upside_down_gives_the_trained_ranges(pilot, tmp_path, roll):
    path = write_map(tmp_path, room())
    world = {"start": [1.0, 0.8, 0.3], "goal": [5.0, 3.0], "clutter": 0}
    lidar = ALL_AROUND | {"mount": [-0.08, 0.05, 2.0], "noise": 0.0, "range_max": 12.0}
    moved = make_navigation(path, world=world, lidar=lidar).reset(seed=0)[0]["scan"]
    trained = make_navigation(path, world=world, lidar={"noise": 0.0, "range_max": 12.0}).reset(seed=0)[0]["scan"]
    scan = scan_of(moved[::-1], angle_min=math.radians(-179)) if roll else scan_of(moved)
    ranges, _ = pilot.reader.read(scan, matrix(-0.08, 0.05, roll=roll, yaw=2.0))
    assert ranges == approx(trained, rel=0.08)
    assert np.median(abs(ranges - trained)) < 0.015
