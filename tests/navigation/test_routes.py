"""Whole routes: the plan, the clutter on it, a real robot's faults, the stop at the goal, and the diagnoses."""

import math
import re

import numpy as np
import pytest
import shapely
import torch
from PIL import Image
from pytest import approx

from saferl_dual import InputError, certify, make_navigation
from saferl_dual.tasks.navigation import lanes
from saferl_dual.tasks.navigation.onboard.pilot import STOP, Pilot
from saferl_dual.tasks.navigation.plan_features import PlanFeatures
from tests.conftest import ROOT
from tests.navigation.scans import CAR_GRAPH, CROWD_GRAPH, OMNI_GRAPH, PLAN_GRAPH, hall, scan_of
from tests.navigation.worlds import OFFICE, exact_robot, room, write_map

ACROSS = {"start": [1.0, 2.0, 0.0], "goal": [5.0, 2.0]}


class Pursuit(torch.nn.Module):
    """Follows the plan, and never looks at the scan."""

    def forward(self, seen):
        bearing = torch.atan2(seen["plan"][..., 7], seen["plan"][..., 6])
        return torch.stack([(1 - 2 * bearing.abs()).clamp(0, 0.6), 2 * bearing], -1)


def pursue(seen):
    return Pursuit()({"plan": torch.tensor(seen["plan"])}).numpy()


def two_rooms(door):
    """The wall is at x = 3, and its door, this many cells wide, is at y = 1."""
    solid = room()
    solid[:, 59:61] = True
    solid[20 - door // 2 : 20 + door // 2, 59:61] = False
    return solid


def floor_of(solid):
    cells = [shapely.box(x, y, x + 1, y + 1) for y, x in np.argwhere(solid)]
    floor = shapely.box(0, 0, *solid.shape[::-1]) - shapely.union_all(cells)
    return shapely.transform(floor, lambda points: 0.05 * points)


def test_a_plan_has_room_and_its_clutter_is_in_the_way_but_never_blocks_it(tmp_path):
    solid = two_rooms(door=16)
    floor = floor_of(solid)
    env = make_navigation(write_map(tmp_path, solid), world={"goal_distance": [4, 6]})
    radii = []
    for seed in range(60):
        _, info = env.reset(seed=seed)
        plan = shapely.LineString(info["plan"])
        assert 4 <= plan.length <= 6
        assert info["plan"][0] == approx(info["pose"][:2])
        assert plan.distance(floor.boundary) > 0.23
        world = env.simulator.worlds[0]
        discs = world["disc"][: world["discs"]]
        pieces = [shapely.Point(x - 0.05, y - 0.05).buffer(radius) for x, y, radius, *_ in discs]
        assert not pieces or shapely.union_all(pieces).distance(plan) < 0.35
        reachable = (floor - shapely.union_all(pieces)).buffer(-0.23)
        assert any(part.contains(plan.boundary) for part in shapely.get_parts(reachable))
        radii += discs[:, 2].tolist()
    assert len(radii) > 120
    assert min(radii) < 0.02 < 0.25 < max(radii)


def test_default_routes_suit_the_map_and_a_very_long_plan_still_ends_at_its_goal(tmp_path):
    assert make_navigation(write_map(tmp_path, room(200, 20))).site.layouts[0].lengths == approx((3.8, 7.6), abs=0.2)
    corridor = write_map(tmp_path, room(3000, 20), "corridor")
    assert make_navigation(corridor).site.layouts[0].lengths == (15, 30)
    _, info = make_navigation(corridor, world={"start": [1, 0.5, 0], "goal": [149, 0.5]}).reset(seed=0)
    assert info["plan"][[0, -1]] == approx(np.array([[1, 0.5], [149, 0.5]]), abs=1e-4)
    assert shapely.LineString(info["plan"]).length == approx(148, abs=0.2)


def test_arriving_is_resting_at_the_goal_and_its_heading(tmp_path):
    env = exact_robot(write_map(tmp_path, room()), robot={"delay": 0.2}, world=ACROSS | {"goal": [5.0, 2.0, 2.5]})
    seen, info = env.reset(seed=0)
    assert info["heading"] == 2.5
    steps_at_the_goal = 0
    while not (info.get("goals") or info.get("no_arrival")):
        seen, *_, info = env.step(pursue(seen))
        steps_at_the_goal += math.dist(info["pose"][:2], (5, 2)) <= 0.3
    assert info["goals"] == 1
    assert steps_at_the_goal > 15
    assert math.dist(info["pose"][:2], (5, 2)) <= 0.3
    assert info["pose"][2] == approx(2.5, abs=0.25)
    assert (abs(seen["velocity"]) <= [0.05, 0.1]).all()


def test_the_time_limit_follows_from_the_route_and_the_speed(tmp_path):
    env = exact_robot(write_map(tmp_path, room()), robot={"max_speed": 0.25}, world=ACROSS)
    length = shapely.LineString(env.reset(seed=0)[1]["plan"]).length
    steps = 1
    while not env.step(np.zeros(2))[3]:
        steps += 1
    assert steps / 10 == approx(2 * length / 0.25 + math.pi + 10, abs=0.1)


def test_a_slow_scan_is_taken_at_its_own_instants(tmp_path):
    lidar = {"rate": 4.0, "noise": 0.0}
    env = exact_robot(write_map(tmp_path, room()), robot={"max_accel": 1000}, lidar=lidar, world=ACROSS)
    env.reset(seed=0)
    steps = [env.step(np.float32([1, 0])) for _ in range(30)]
    ranges = np.array([seen["scan"][90] for seen, *_ in steps])
    ages = ranges - [5.95 - info["pose"][0] for *_, info in steps]
    assert np.diff(np.unique(ranges[3:])) == approx(0.25, abs=1e-4)
    assert 0 <= ages.min() < 0.2 <= ages.max() < 0.25


def test_the_plan_is_seen_from_the_estimated_pose_whose_error_is_as_stated(tmp_path):
    env = exact_robot(write_map(tmp_path, room()), robot={"pose_error": [0.1, 0.03]}, world=ACROSS)
    errors = []
    for seed in range(400):
        env.reset(seed=seed)
        seen, *_, info = env.step(np.zeros(2))
        x, y, yaw = info["estimated_pose"]
        assert complex(*seen["goal"]) == approx((5 + 2j - complex(x, y)) * np.exp(-1j * yaw), abs=1e-4)
        errors.append(info["estimated_pose"] - info["pose"])
    assert np.std(errors, 0) == approx([0.1, 0.1, 0.03], rel=0.12)


@pytest.mark.parametrize("graph", [PLAN_GRAPH, OMNI_GRAPH, CAR_GRAPH, CROWD_GRAPH], ids=lambda path: path.stem)
def test_pilot_sends_what_the_simulator_does_from_the_start_to_the_heading(graph):
    pilot = Pilot(graph)
    people = {"people": min(pilot.course["world"]["people"], 1), "people_yield": False}
    clutter = pilot.course["world"]["clutter"]
    env = make_navigation(
        OFFICE, robot=pilot.course["robot"], world={"heading_share": 1.0, "clutter": clutter} | people
    )
    arrivals = 0
    for seed in range(3):
        seen, info = env.reset(seed=seed)
        route = info["plan"] @ [1, 1j]
        goal_yaw = info["heading"]
        pilot.reset()
        while True:
            x, y, yaw = info["estimated_pose"]
            points = (route - complex(x, y)) * np.exp(-1j * yaw)
            plan = np.stack([points.real, points.imag], 1)
            if info.get("goals") or info.get("no_arrival"):
                break
            for name, value in pilot.inputs(seen["scan"], plan, seen["velocity"]).items():
                assert value == approx(seen[name], abs=1e-3), name
            scan = scan_of(seen["scan"], angle_min=-2.35619, angle_increment=2.35619 / 90, range_min=0, range_max=5)
            inputs = {name: np.float32([value]) for name, value in (seen | pilot.state).items()}
            [action], *_ = pilot.graph.run(None, inputs)
            sent = pilot.command(scan, 0, plan, seen["velocity"], heading=goal_yaw - yaw)
            seen, *_, info = env.step(action)
            assert sent == approx(seen["commands"][: len(sent)], abs=5e-3)
            pilot.commands = tuple(seen["commands"])
        arrivals += info["goals"]
        assert pilot.has_arrived(plan, seen["velocity"], goal_yaw - yaw) == info["goals"]
    assert arrivals >= 2


def test_pilot_takes_any_plan_remembers_a_halt_and_allows_for_a_slow_scan():
    sparse, dense = (
        Pilot(PLAN_GRAPH).command(hall(), 0.3, plan, (0.3, 0)) for plan in ([[2, 1]], np.linspace([-2, -1], [2, 1], 99))
    )
    assert sparse == approx(dense, abs=1e-4)
    assert min(sparse) > 0.2
    pilot = Pilot(PLAN_GRAPH)
    sent = pilot.command(hall(), 0, [[2, 1]], (0.3, 0))
    assert pilot.command(hall(), 0.5, [[2, 1]], (0.3, 0)) == STOP
    assert pilot.commands == (*STOP, *sent)
    assert pilot.command(hall(), 0, [[0.1, 0]], (0, 0), heading=math.nan) == STOP
    assert not pilot.has_arrived([[0.1, 0]], (0.5, 0))
    assert not pilot.has_arrived([[0.1, 0]], (0, 0), heading=1.0)
    assert pilot.has_arrived([[0.1, 0]], (0, 0), heading=math.tau)


def test_every_beam_counts_and_a_lane_ends_where_the_robot_would_touch():
    env = make_navigation(OFFICE, lidar={"beams": 200})
    extractor = PlanFeatures(env.observation_space, env.site.robot, env.site.lidar, 61, 0.2)
    seen = {name: torch.zeros(201, *box.shape) for name, box in env.observation_space.items()}
    seen["scan"] = 5 - 4 * torch.eye(201, 200)
    features = extractor(seen)
    assert (features[:200] != features[200]).any(1).all()

    steps = lanes.free_steps(env.site.robot, 0j, (0.0,))[:, : len(lanes.HEADINGS)]
    level = int(math.sqrt(1 / lanes.top_range(env.site.robot)) * (lanes.LEVELS - 1))
    beside = abs(np.sin(lanes.HEADINGS))
    to_contact = np.where(beside < 0.22, np.cos(lanes.HEADINGS) - np.sqrt((0.22**2 - beside**2).clip(0)), 2)
    assert steps[level] * 2 / lanes.STEPS == approx(to_contact, abs=0.07)


def test_specks_are_cleared_and_ray_fans_filled_and_both_are_said(tmp_path):
    path = write_map(tmp_path, room())
    grey = np.array(Image.open(path.with_suffix(".pgm")))
    grey[10, 10] = grey[20:22, 30] = 205
    grey[30, 50] = 0
    grey[50:70, 60:100] = 205
    grey[55:57, 60:100] = 254
    Image.fromarray(grey).save(path.with_suffix(".pgm"))
    site = make_navigation(path).site
    solid = site.maps[0].solid[::-1]
    assert [solid[10, 10], solid[20, 30], solid[30, 50], solid[55, 80]] == [False, False, True, True]
    notes = " ".join(site.notes())
    assert "2 specks" in notes
    assert "0.2 m² of ray fans" in notes
    assert (make_navigation(path, world={"tidy": False}).site.maps[0].solid[::-1] == (grey < 254)).all()


def test_a_robot_that_is_too_slow_for_its_limit_is_told_so_before_and_after(tmp_path):
    env = exact_robot(write_map(tmp_path, room()), robot={"max_speed": 0.2}, world={"time_limit": 12})
    assert "too slow" in " ".join(env.site.notes())
    causes = certify(Pursuit(), env, 0.1, 60, seed=0, baselines=False).diagnoses
    assert "too slow for the time limit" in causes[0]
    assert "cluster" not in " ".join(causes)


@pytest.mark.parametrize(("door", "error", "cause"), [(12, 0.1, "too narrow"), (20, 0.25, "cluster at one place")])
def test_failures_at_a_door_are_named_with_its_place(tmp_path, door, error, cause):
    world = {"start": [1.0, 1.0, 0.0], "goal": [5.0, 1.0]}
    env = exact_robot(write_map(tmp_path, two_rooms(door)), robot={"pose_error": [error, 0]}, world=world)
    found = certify(Pursuit(), env, 0.01, 100, seed=0, baselines=False).diagnoses[0]
    assert cause in found
    place = re.search(r"at x = (\S+), y = (\S+) on floor", found)
    assert math.dist(map(float, place.groups()), (3, 1)) < 0.3
    assert ("about 0.6 m wide" in found) == (door == 12)


def test_a_stored_config_keeps_its_robot_and_a_policy_its_kind_of_route():
    run = ROOT / "tests/fixtures/release_0_1/navigation"
    env = make_navigation(run / "config.toml")
    assert list(env.observation_space) == ["scan", "goal", "velocity"]
    assert (env.site.robot.pose_error, env.site.lidar.rate, env.site.world.clutter) == ((0, 0), 0, 0)
    with pytest.raises(InputError, match=r"trained with world\.plan = false"):
        certify(run, make_navigation(run / "config.toml", world={"plan": True}), episodes=2)


def test_scans_on_which_the_node_would_stand_still_are_said_beforehand(tmp_path):
    path = write_map(tmp_path, room())
    assert "node" not in " ".join(make_navigation(path, lidar={"range_min": 0.15}).site.notes())
    notes = " ".join(make_navigation(path, lidar={"range_min": 0.5, "range_max": 1.5}).site.notes())
    assert "must reach over 1.9 m" in notes or "must reach over 2.0 m" in notes
    assert "blind up to 0.35 m" in notes
