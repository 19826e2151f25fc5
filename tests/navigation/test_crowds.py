"""People who ignore the robot, the distance kept from them, and the tracker that finds them in a scan."""

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.spatial.distance import cdist, pdist

from saferl_dual import InputError, certify, make_navigation
from saferl_dual.tasks.navigation.env import NavigationBatch
from saferl_dual.tasks.navigation.sim.records import DISC_STEP_X, DISC_STEP_Y
from saferl_dual.tasks.navigation.task import NavigationTask
from saferl_dual.tasks.navigation.tracking import PeopleTracker, Tracks
from tests.navigation.worlds import exact_robot, room, write_map

CROWD = {"people": 20, "people_yield": False, "clutter": 0}


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    """12 by 12 m."""
    return write_map(tmp_path_factory.mktemp("floor"), room(242, 242))


class Standing(torch.nn.Module):
    def forward(self, seen):
        return torch.zeros_like(seen["velocity"])


def people_of(env):
    world = env.simulator.worlds[0]
    return world["disc"][: world["people"], :2].astype(float)


def place_one(env, x, y, step_x):
    """Put the one person at (x, y) in the map's frame, walking along x for good."""
    world = env.simulator.worlds[0]
    world["disc"][0] = x + 0.05, y + 0.05, 0.25, step_x, 0
    world["errand"][0] = x + 100 * step_x, y + 0.05, abs(step_x)


def test_they_keep_walking_clear_of_each_other_and_of_walls_and_ignore_the_robot(tmp_path):
    solid = room(200, 160)
    solid[40:120, 100] = True
    # The robot is shut in a closet, so that its episode goes on.
    solid[:42, 41] = solid[41, :42] = True
    world = CROWD | {"start": [0.5, 0.5, 0], "goal": [1.5, 1.5], "time_limit": 60}
    env = exact_robot(write_map(tmp_path, solid), world=world)
    env.reset(seed=0)
    tracks = [people_of(env)]
    for _ in range(400):
        env.step(np.zeros(2))
        tracks.append(people_of(env))
    tracks = np.array(tracks)
    assert tracks.shape == (401, 20, 2)
    assert min(pdist(each).min() for each in tracks) > 0.48
    assert cdist(tracks[::4].reshape(-1, 2), 0.05 * (np.argwhere(solid)[:, ::-1] + 1.5)).min() > 0.25 + 0.024
    speeds = 10 * np.linalg.norm(np.diff(tracks, axis=0), axis=2)
    assert speeds.max() <= 1.3 + 1e-3
    assert speeds.mean() > 0.6
    assert np.ptp(tracks, axis=0).max(1).min() > 2


def test_the_robot_changes_nothing_of_how_they_walk(floor):
    envs = [exact_robot(floor, world=CROWD) for _ in range(2)]
    for env, speed in zip(envs, (0.0, 0.5), strict=True):
        env.reset(seed=1)
        for _ in range(10):
            env.step([speed, speed])
    assert people_of(envs[0]) == approx(people_of(envs[1]), abs=1e-4)


@pytest.mark.parametrize(("offset", "contact"), [(0.44, 1), (0.46, 0), (0.9, 0)])
def test_a_graze_between_two_decisions_counts_and_the_least_distance_is_exact(floor, offset, contact):
    """At 4 m/s, the person is 0.2 m short of the robot after one step, and as far past it after the next."""
    world = CROWD | {"people": 1, "people_speed": [4, 4], "start": [6, 6, 0], "goal": [6, 1], "personal_space": 0.3}
    env = exact_robot(floor, world=world)
    env.reset(seed=0)
    place_one(env, 5.4, 6 + offset, 0.4)
    infos = [env.step(np.zeros(2))[-1] for _ in range(2)]
    assert [each["cost"] for each in infos] == [0, contact]
    assert infos[1]["person_distance"] == approx(max(offset - 0.45, 0), abs=2e-3)
    assert infos[1]["too_close"] == (offset < 0.75)


def test_the_certificate_counts_every_contact_and_those_at_rest_and_may_require_a_distance(floor):
    env = make_navigation(floor, world=CROWD | {"personal_space": 0.5, "time_limit": 9})
    certificate = certify(Standing(), env, 0.05, 600, seed=0, baselines=False)
    contacts = round(600 * certificate.constraints["collision"].estimate)
    assert contacts > 100
    assert [certificate.measures[f"contacts{kind}"] for kind in ("", "_with_people", "_at_rest")] == [contacts] * 3
    assert certificate.constraints["distance"].estimate > certificate.constraints["collision"].estimate
    said = " ".join(NavigationTask.describe(certificate.course, certificate.measures))
    assert f"{contacts} of those while the robot stood still" in said
    assert "20 people who ignore the robot" in said
    assert "The crowd is too much" in certificate.diagnoses[0]


@pytest.mark.parametrize(("speed", "sent"), [(0.5, 0.0), (0.6, 0.6)])
def test_a_fast_command_is_obeyed_even_at_the_goal(floor, speed, sent):
    env = exact_robot(floor, world=CROWD | {"people": 1, "start": [6, 6, 0], "goal": [8, 6, 3]})
    env.reset(seed=0)
    env.simulator.worlds["x"] += 2
    assert env.step([speed, 0])[0]["commands"][0] == approx(sent)


def test_a_crowd_that_would_not_fit_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"room for a crowd of 1\d, not of 20"):
        make_navigation(write_map(tmp_path, room()), world=CROWD)


@pytest.mark.parametrize("lidar", [{}, {"beams": 720, "rate": 0, "mount": [0.1, 0, 0.3]}], ids=["default", "another"])
def test_the_tracker_finds_the_true_people_and_their_velocities_from_a_turning_robot(floor, lidar):
    site = make_navigation(floor, world=CROWD, lidar=lidar).site
    batch = NavigationBatch(site, 100)
    tracker = PeopleTracker(site.robot, site.lidar, 10)
    seen = batch.reset(0)
    state = tracker.initial_state(torch.zeros(100))
    for _ in range(15):
        _, state = tracker(seen, state, None)
        seen = batch.step(torch.tensor([0.5, 0.6]).expand(100, 2)).observation
    tracks = torch.stack(Tracks.of(tracker(seen, state, None)[1])[:4], 1).numpy()

    errors = []
    for world, (x, y, vx, vy) in zip(batch.simulator.worlds, tracks, strict=True):
        discs = world["disc"][:20]
        to_robot = np.exp(-1j * world["yaw"])
        places = (discs[:, 0] + 1j * discs[:, 1] - complex(world["x"], world["y"])) * to_robot
        velocities = 10 * (discs[:, DISC_STEP_X] + 1j * discs[:, DISC_STEP_Y]) * to_robot
        for place, velocity in zip(places, velocities, strict=True):
            if world["clock"] == 15 and abs(place) < 2.5 and place.real > 0:
                nearest = abs(x + 1j * y - place).argmin()
                errors.append([abs((x + 1j * y)[nearest] - place), abs((vx + 1j * vy)[nearest] - velocity)])
    assert len(errors) > 50
    assert (np.median(errors, 0) < [0.05, 0.15]).all()
    assert (np.quantile(errors, 0.9, 0) < [0.15, 0.5]).all()


def test_clutter_is_found_to_stand_still_and_a_walker_to_move(floor):
    world = CROWD | {"people": 1, "start": [3, 6, 0], "goal": [9, 6], "clutter": 1, "clutter_radius": [0.25, 0.25]}
    env = make_navigation(floor, world=world)
    env.reset(seed=0)
    place_one(env, 4, 7.5, 0.08)
    env.simulator.worlds[0]["disc"][1, :2] = 6, 5
    tracker = PeopleTracker(env.site.robot, env.site.lidar, 8)
    state = tracker.initial_state(torch.zeros(1))
    for _ in range(40):
        seen, *_ = env.step([0.5, 0.0])
        _, state = tracker({name: torch.tensor(each)[None] for name, each in seen.items()}, state, None)
    tracks = Tracks.of(state)
    is_alive = tracks.position_variance > 0
    assert is_alive.sum() == 2
    assert tracks.mobility[is_alive & (tracks.y > 0)] == 1
    assert tracks.mobility[is_alive & (tracks.y < 0)] < 0.1
