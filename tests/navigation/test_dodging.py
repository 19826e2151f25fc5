"""The shield among people, against the simulator."""

import numpy as np
import pytest
import torch
from pytest import approx

from saferl_dual import make_navigation
from saferl_dual.runs.loading import complete_config, engine_of
from saferl_dual.runs.models import build_model
from saferl_dual.tasks.navigation.dodging import Dodge
from saferl_dual.tasks.navigation.manoeuvres import SECONDS, Manoeuvres
from saferl_dual.tasks.navigation.tracking import PeopleTracker
from tests.navigation.test_crowds import CROWD, place_one
from tests.navigation.worlds import exact_robot, room, write_map

DRIVES = {
    "differential": {},
    "omni": {"drive": "omni"},
    "ackermann": {"drive": "ackermann", "min_turn_radius": 0.6},
}
ONE_PERSON = CROWD | {"people": 1, "start": [2, 6, 0], "goal": [11, 6]}


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    return write_map(tmp_path_factory.mktemp("floor"), room(242, 242))


def batch_of_one(seen):
    return {name: torch.tensor(each)[None] for name, each in seen.items()}


def forward(env, speed):
    command = np.zeros(env.action_space.shape, np.float32)
    command[0] = speed
    return command


@pytest.mark.parametrize(
    ("drive", "manoeuvre", "command"),
    [
        ("omni", (-0.6, 0.8), (-0.6, 0.8, 0)),
        ("differential", (-0.2, 0), (-0.2, 0)),
        ("differential", (1, 9), (1, 2)),
        ("ackermann", (0.5, -9), (0.5, -2)),
    ],
)
def test_a_predicted_path_is_the_one_that_the_simulator_drives(floor, drive, manoeuvre, command):
    env = exact_robot(floor, robot=DRIVES[drive] | {"delay": [0.2, 0.2]}, world=ONE_PERSON)
    env.reset(seed=0)
    place_one(env, 10, 10, 0.01)
    for _ in range(8):
        seen, *_, info = env.step(forward(env, 0.6))
    paths = Manoeuvres(env.site.robot).paths(batch_of_one(seen), torch.tensor(manoeuvre).view(2, 1, 1))
    driven = np.array([env.step(command)[-1]["pose"][:2] - info["pose"][:2] for _ in range(15)])
    for point in (0, 2, 4, 6):
        expected = driven[round(10 * SECONDS[point]) - 1]
        assert [paths.x[point].item(), paths.y[point].item()] == approx(expected, abs=0.12)


def drive_straight(env, seed, person_y, dodges, personal_space=0.0):
    """Return the collisions of a robot that always wants to go straight on, and the commands that it sent."""
    seen, _ = env.reset(seed=seed)
    place_one(env, 8, person_y, -0.1)
    tracker = PeopleTracker(env.site.robot, env.site.lidar, 8)
    dodge = Dodge(env.site.robot, env.site.lidar, personal_space)
    state = tracker.initial_state(torch.zeros(1))
    sent = []
    for _ in range(45):
        command = torch.tensor(forward(env, 0.9))[None]
        _, state = tracker(batch_of_one(seen), state, None)
        if dodges:
            command = dodge(batch_of_one(seen), state, command)
        sent.append(command[0].numpy())
        seen, _, terminated, _, info = env.step(sent[-1])
        if terminated:
            break
    return info["cost"], np.array(sent)


@pytest.mark.parametrize("drive", DRIVES)
def test_someone_who_comes_head_on_is_dodged_and_someone_who_passes_far_off_changes_nothing(floor, drive):
    env = make_navigation(floor, robot=DRIVES[drive] | {"slip": [0, 0]}, world=ONE_PERSON)
    for seed, person_y in enumerate((5.9, 6.0, 6.2)):
        assert drive_straight(env, seed, person_y, dodges=False)[0] == 1
        assert drive_straight(env, seed, person_y, dodges=True)[0] == 0
    _, sent = drive_straight(env, 0, 9.0, dodges=True)
    assert sent == approx(np.tile(forward(env, 0.9), (45, 1)), abs=1e-6)


def test_a_personal_space_widens_the_dodge(floor):
    env = make_navigation(floor, world=ONE_PERSON)
    distances = []
    for personal_space in (0.0, 0.5):
        drive_straight(env, 0, 6.2, dodges=True, personal_space=personal_space)
        distances.append(env.simulator.worlds[0]["least_distance"])
    assert distances[1] > max(distances[0] + 0.2, 0.5)


@pytest.mark.parametrize("has_memory", [False, True])
def test_training_drives_through_the_shield_and_learns_from_its_own_commands(floor, has_memory):
    world = CROWD | {"maps": [str(floor)]}
    config = complete_config({"task": "navigation", "delta": 0.1, "world": world, "policy": {"memory": has_memory}})
    with engine_of(config).open(32, 0, 1) as envs:
        rollout = build_model(config, envs).learn(1).rollout
    low, high = torch.tensor(np.array([envs.action_space.low, envs.action_space.high]))
    goes_on = ~rollout.done
    is_changed = ((rollout.actions.clamp(low, high) - rollout.observations["commands"][1:, :, :2]).abs() > 1e-4).any(2)
    assert 0.1 < is_changed[goes_on].float().mean() < 0.95
