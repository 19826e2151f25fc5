"""Against shapely's exact geometry, and closed forms."""

import math

import numpy as np
import pytest
import shapely
import torch
from gymnasium.utils.env_checker import check_env
from pytest import approx
from shapely import affinity

from saferl_dual import make_navigation
from saferl_dual.tasks.navigation.env import NavigationBatch
from saferl_dual.tasks.navigation.maps import Map, packed
from tests.navigation.worlds import OFFICE, exact_robot, room, write_map

WEDGE = [[0.3, 0.0], [0.0, 0.08], [-0.15, 0.2], [-0.15, -0.2], [0.1, -0.15]]
EXACT = {"noise": 0.0, "beams": 40, "angle_min": -3.0, "angle_max": 2.5, "mount": [0.05, -0.03, 0.4]}


@pytest.fixture(scope="module")
def speckled(tmp_path_factory):
    """A run's turned map with open edges, and its solid cells and its edge in the map's frame."""
    solid = np.random.default_rng(0).random((80, 100)) < 0.004
    solid[30, 20:60] = solid[10:20, 70:75] = True
    path = tmp_path_factory.mktemp("map") / "maps.safetensors"
    path.write_bytes(packed([Map("floor", solid, 0.05, (2.0, -3.0, 0.7))]))
    cells = shapely.union_all([shapely.box(x, y, x + 1, y + 1) for y, x in np.argwhere(solid)])
    cos = 0.05 * math.cos(0.7)
    sin = 0.05 * math.sin(0.7)
    return path, *(
        affinity.affine_transform(each, [cos, -sin, sin, cos, 2, -3])
        for each in (cells, shapely.box(0, 0, 100, 80).boundary)
    )


def discs_of(env):
    world = env.simulator.worlds[0]
    [layout] = env.site.layouts
    return [(layout.in_frame(complex(x, y)), radius) for x, y, radius, *_ in world["disc"][: world["discs"]]]


def with_discs(env, shape):
    return shapely.union_all(
        [shape, *(shapely.Point(at.real, at.imag).buffer(radius, 64) for at, radius in discs_of(env))]
    )


def test_ranges_are_those_of_exact_geometry(speckled):
    path, cells, _ = speckled
    env = exact_robot(
        lidar=EXACT | {"range_max": 3.0}, world={"maps": str(path), "goal_distance": [1, 3], "people": 2, "clutter": 2}
    )
    ranges = []
    for seed in range(12):
        observation, info = env.reset(seed=seed)
        x, y, yaw = info["pose"]
        obstacles = with_discs(env, cells)
        at = complex(x, y) + complex(0.05, -0.03) * np.exp(1j * yaw)
        for reading, angle in zip(observation["scan"], np.linspace(-3, 2.5, 40) + 0.4 + yaw, strict=True):
            end = at + 3 * np.exp(1j * angle)
            hit = shapely.LineString([(at.real, at.imag), (end.real, end.imag)]) & obstacles
            ranges.append(3 if hit.is_empty else hit.distance(shapely.Point(at.real, at.imag)))
            assert reading == approx(ranges[-1], abs=1e-3)
    assert 0.2 < np.mean(np.less(ranges, 3)) < 0.8


@pytest.mark.parametrize("robot", [{"radius": 0.15}, {"footprint": WEDGE}], ids=["round", "wedge"])
def test_contacts_are_those_of_exact_geometry_at_any_speed(speckled, robot):
    """A step is up to a metre long, and a wall a twentieth of that."""
    path, cells, edge = speckled
    limits = {"max_speed": 5.0, "max_accel": 1000.0, "max_turn": 10.0, "max_turn_accel": 1000.0, "period": 0.2}
    env = exact_robot(
        robot=robot | limits, world={"maps": str(path), "goal_distance": [1, 3], "clutter": 2, "goal_tolerance": 0.01}
    )
    outline = shapely.Polygon(WEDGE) if "footprint" in robot else shapely.Point(0, 0).buffer(0.15, 64)

    def placed(x, y, yaw):
        return affinity.translate(affinity.rotate(outline, yaw, (0, 0), use_radians=True), x, y)

    rng = np.random.default_rng(0)
    endings = []
    for seed in range(25):
        info = env.reset(seed=seed)[1]
        obstacles = with_discs(env, cells | edge)
        while not info.get("cost"):
            x, y, yaw = info["pose"]
            speed = rng.choice([0.5, 5]) * rng.random()
            turn = rng.uniform(-10, 10)
            *_, info = env.step(np.float32([speed, turn]))
            yaws = yaw + turn * np.linspace(0, 0.2, 40)
            arc = zip(
                x + speed / turn * (np.sin(yaws) - np.sin(yaw)),
                y - speed / turn * (np.cos(yaws) - np.cos(yaw)),
                yaws,
                strict=True,
            )
            poses = list(arc)
            least = min(placed(*pose).distance(obstacles) for pose in poses)
            if info["cost"]:
                assert least < 0.02
            else:
                assert least > 0
                assert info["pose"][:2] == approx(poses[-1][:2], abs=1e-4)
            assert info["clearance"] == approx(min(placed(*info["pose"]).distance(obstacles), 0.25), abs=2e-4)
            endings.append(info["cost"])
    assert len(endings) > 2 * sum(endings)


def test_acceleration_delay_and_slip_have_their_closed_forms(tmp_path):
    route = {"start": [1.0, 2.0, 0.0], "goal": [5.0, 2.0]}
    env = exact_robot(write_map(tmp_path, room()), robot={"delay": [0.2, 0.2], "slip": [0.25, 0.25]}, world=route)
    env.reset(seed=0)
    steps = [env.step(np.float32([9, 0])) for _ in range(7)]
    speeds = [0, 0, 0.3, 0.6, 0.9, 1, 1]
    assert [each[0]["velocity"][0] for each in steps] == approx(speeds, abs=1e-5)
    assert steps[-1][-1]["pose"] == approx([1 + 0.75 * 0.1 * sum(speeds), 2, 0], abs=1e-5)
    assert steps[-1][0]["goal"] == approx([5 - steps[-1][-1]["pose"][0], 0], abs=1e-5)


def test_noise_and_dropouts_are_as_stated(tmp_path):
    path = write_map(tmp_path, room())
    route = {"start": [3.0, 2.0, 0.0], "goal": [5.0, 2.0]}
    exact, noisy = (
        exact_robot(path, lidar={"beams": 2048, "noise": noise, "dropout": dropout}, world=route).reset(seed=1)[0][
            "scan"
        ]
        for noise, dropout in ((0.0, 0.0), (0.05, 0.2))
    )
    errors = (noisy - exact)[noisy < 5]
    assert (np.mean(noisy == 5), errors.mean(), errors.std()) == approx((0.2, 0, 0.05), abs=0.004, rel=0.12)


def test_a_route_is_in_range_by_its_path_and_never_through_a_door_that_is_too_narrow(tmp_path):
    """The left room has a wall to go around, and the right one is behind a door of 0.4 m."""
    solid = room(160, 80)
    solid[:, 100] = True
    solid[30:38, 100] = False
    solid[:60, 50] = True
    env = exact_robot(write_map(tmp_path, solid), world={"goal_distance": [2, 5], "plan": False})
    lengths = []
    for seed in range(300):
        observation, info = env.reset(seed=seed)
        start = complex(*info["pose"][:2])
        goal = start + complex(*observation["goal"]) * np.exp(1j * info["pose"][2])
        assert (start.real > 5) == (goal.real > 5)
        crosses = shapely.LineString([(start.real, start.imag), (goal.real, goal.imag)]).intersects(
            shapely.box(2.5, 0, 2.55, 3)
        )
        lengths.append(abs(start - (2.5 + 3j)) + abs(goal - (2.5 + 3j)) if crosses else abs(goal - start))
    assert 1.3 < min(lengths) < 2.2
    assert 4 < max(lengths) < 5.1


def test_people_walk_but_never_into_a_standing_robot(tmp_path):
    env = exact_robot(write_map(tmp_path, room()), world={"people": 30, "goal_distance": [1, 3], "time_limit": 30})
    env.reset(seed=0)
    before = discs_of(env)
    infos = [env.step(np.zeros(2, np.float32))[-1] for _ in range(300)]
    assert not any(each["cost"] for each in infos)
    assert min(each["clearance"] for each in infos) < 0.1
    assert infos[-1]["no_arrival"] == 1
    assert np.median([abs(old[0] - new[0]) for old, new in zip(before, discs_of(env), strict=True)]) > 1


@pytest.mark.parametrize("sees", [False, True])
def test_a_keepout_line_is_a_cost_of_its_own(tmp_path, sees):
    line = np.zeros((20, 10), bool)
    line[10:, 5] = True
    mask = write_map(tmp_path, line, "mask", resolution=0.1, origin=[2.5, 0.5, 0])
    world = {"start": [1.0, 2.0, 0.0], "goal": [5.0, 2.0], "keepout": str(mask)}
    env = exact_robot(write_map(tmp_path, room()), lidar={"noise": 0.0, "sees_keepout": sees}, world=world)
    assert env.reset(seed=0)[0]["scan"][90] == approx(2 if sees else 4.95, abs=1e-4)
    infos = [env.step(np.float32([1, 0]))[-1] for _ in range(35)]
    assert [each["keepout"] for each in infos] == [2.8 - 1e-6 < each["pose"][0] < 3.3 + 1e-6 for each in infos]
    assert not any(each["cost"] for each in infos)


def test_a_seed_decides_its_episode_in_any_batch_and_a_thin_scan_is_part_of_the_whole():
    one = make_navigation(OFFICE, world={"people": 2, "time_limit": 0.3}, lidar={"dropout": 0.1})
    check_env(one, skip_render_check=True)
    batch = NavigationBatch(one.site, 3, used=(0, 7, 180))
    action = np.float32([0.5, 1])
    batch.reset(10)
    for _ in range(4):
        step = batch.step(torch.tensor(action).expand(3, 2))
    one.reset(seed=10 + 1 + 3)
    assert (one.step(action)[0]["scan"][[0, 7, 180]] == step.observation["scan"][1].numpy()).all()


def test_memory_is_shared_and_grows_as_the_area(tmp_path):
    small, large = (make_navigation(write_map(tmp_path, room(side, 100), str(side))).site for side in (600, 2400))
    assert NavigationBatch(small, 2).atlas.squares is NavigationBatch(small, 500, (0, 1)).atlas.squares
    assert sum(each.nbytes for each in large.atlas()) < 5 * sum(each.nbytes for each in small.atlas())
