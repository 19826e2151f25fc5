"""The stop check inside the graph, and training's retries of the seconds before a collision."""

import numpy as np
import pytest
import torch
from pytest import approx

from saferl_dual import certify, make_navigation
from saferl_dual.tasks.navigation.env import NavigationBatch
from saferl_dual.tasks.navigation.stop_check import StopCheck
from saferl_dual.tasks.navigation.task import NavigationTask
from tests.navigation.worlds import OFFICE, exact_robot, room, write_map

BOX = [[0.25, 0.15], [-0.15, 0.15], [-0.15, -0.15], [0.25, -0.15]]
ROBOTS = {
    "round": {},
    "box": {"footprint": BOX, "max_turn": 1.0},
    "car": {"drive": "ackermann", "min_turn_radius": 0.5},
    "omni": {"drive": "omni"},
}
ALL_AROUND = {"beams": 240, "angle_min": -3.1416, "angle_max": 3.1154}


class Reckless(torch.nn.Module):
    """Drives at top speed for the goal itself, through whatever is in the way."""

    def __init__(self, check=None):
        super().__init__()
        self.check = check

    def forward(self, seen):
        command = torch.ones_like(seen["velocity"])
        command[:, -1] = 2 * torch.atan2(seen["goal"][:, 1], seen["goal"][:, 0])
        return self.check(seen, command) if self.check else command


@pytest.mark.parametrize("name", ROBOTS)
def test_a_reckless_driver_no_longer_collides(name):
    env = make_navigation(OFFICE, robot=ROBOTS[name], lidar=ALL_AROUND, world={"time_limit": 8})
    check = StopCheck(env.site.robot, env.site.lidar)
    without, checked = (certify(Reckless(each), env, 0.1, 100, seed=0, baselines=False) for each in (None, check))
    assert without.mean_cost > 0.6
    assert checked.mean_cost <= 0.02


@pytest.mark.parametrize(("wall", "speed"), [(0.9, 1.0), (0.4, 0.0)])
def test_a_command_passes_unchanged_if_there_is_room_to_brake(wall, speed):
    """At 1 m/s, a scan and a delay take up to 0.33 m, the period 0.1 m, braking 0.17 m, and the robot 0.2 m."""
    site = make_navigation(OFFICE).site
    scan = torch.tensor(wall / np.cos(site.lidar.angles).clip(0.01), dtype=torch.float32)[None]
    command = torch.tensor([[1.0, 0.0]])
    seen = {"scan": scan, "velocity": command, "commands": command.repeat(1, 2)}
    check = StopCheck(site.robot, site.lidar)
    assert check(seen, command).tolist() == [[speed, 0.0]]
    at_rest = {"scan": scan, "velocity": torch.zeros(1, 2), "commands": torch.zeros(1, 4)}
    assert check(at_rest, torch.tensor([[-0.2, 0.5]])).tolist() == [[0.0, 0.5]]


def test_training_drives_the_seconds_before_a_collision_again_and_no_certificate_does(tmp_path):
    solid = room()
    solid[25:55, 90] = True
    site = exact_robot(write_map(tmp_path, solid), world={"start": [0.5, 2.0, 0.0], "goal": [5.5, 2.0]}).site
    batch = NavigationBatch(site, 1, retries=2)
    batch.reset(0)
    starts = []
    while len(starts) < 4:
        step = batch.step(torch.tensor([[1.0, 0.0]]))
        if step.terminated:
            world = batch.simulator.worlds[0]
            starts.append([world["x"] - 0.05, world["velocity"][0], world["seed"]])
    again = [starts[0][0], 1, 0]
    assert np.array(starts) == approx(np.array([again, again, [0.5, 0, 1], [*again[:2], 1]]), abs=1e-4)
    assert 4.3 - 2.6 < again[0] < 4.3 - 1.2

    task = NavigationTask("navigation", world=site.world, retries=2)
    [engine] = (each(task) for each in task.engine_types())
    assert [each.make(1, 0).batched.atlas.task["retries"] for each in (engine, engine.for_training())] == [0, 2]
