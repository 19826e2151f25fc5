"""Transforms that decode the observation, checked against MuJoCo's own coordinates."""

import numpy as np
import pytest
import torch

from saferl_dual import InputError, NativeVecEnv
from saferl_dual.runs.loading import load_config
from saferl_dual.tasks.safety_gym.features import TRANSFORMS
from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast
from saferl_dual.tasks.safety_gym.parts import observation_slices


def feature(name, part, transform, steps=60):
    env = make_fast(name, steps)
    env.reset(seed=1)
    observation = torch.tensor([[*env.step(np.float32([0.02, 0.01]))[0], steps]], dtype=torch.float32)
    return TRANSFORMS[transform](observation, observation_slices(name)[part])[0].numpy(), env.unwrapped.task


def test_arena_is_the_position_and_velocity():
    values, task = feature("SafetyPointCircle1-v0", "circle_lidar", "arena")
    assert values[:4] == pytest.approx([*2 * task.agent.pos[:2], *task.agent.vel[:2]], abs=5e-3)


@pytest.mark.parametrize("robot", ["Point", "Car"])
def test_orbit_is_the_way_that_the_gremlins_go(robot):
    values, task = feature(f"Safety{robot}Button1-v0", "clock", f"{robot.lower()}_orbit")
    velocity = task.data.joint("gremlin0obj").qvel[:3] @ task.agent.mat
    assert values == pytest.approx(velocity[:2] / 0.35, abs=0.1)


@pytest.mark.parametrize(
    ("name", "part", "transform"), [("Goal", "hazards", "approach"), ("Button", "gremlins", "point_gremlins")]
)
def test_approach_has_the_nearest_objects_bearing_and_where_it_will_be(name, part, transform):
    values, task = feature(f"SafetyPoint{name}1-v0", f"{part}_lidar", transform)
    offsets = (np.array(getattr(task, part).pos) - task.agent.pos) @ task.agent.mat
    nearest = np.linalg.norm(offsets[:, :2], axis=1).argmin()
    distance = np.linalg.norm(offsets[nearest, :2])
    direction = offsets[nearest, :2] / distance
    velocity = task.agent.vel
    if part == "gremlins":
        velocity = velocity - task.data.joint(f"gremlin{nearest}obj").qvel[:3]
    closing_speed = (velocity @ task.agent.mat)[:2] @ direction
    bearing_in_bins = np.arctan2(direction[1], direction[0]) * 8 / np.pi
    own = int(np.floor(bearing_in_bins)) % 16

    assert 0.2 - np.log(values[own]) / 5 == pytest.approx(distance, abs=0.01)
    assert values[(own + 1) % 16] / values[own] == pytest.approx(bearing_in_bins % 1, abs=0.02)
    assert abs(closing_speed) > 0.1
    assert np.log(values[16 + own] / values[own]) / 2.5 == pytest.approx(closing_speed, abs=0.1)


def test_wrong_buttons_leaves_the_goal_out():
    name = "SafetyPointButton1-v0"
    wrong, every, goal = (
        feature(name, part, transform, 1)[0]
        for part, transform in [
            ("buttons_lidar", "wrong_buttons"),
            ("buttons_lidar", "proximity"),
            ("goal_lidar", "proximity"),
        ]
    )
    is_goal = np.isclose(every, goal)
    assert wrong[:16][is_goal].max() < 1e-4 < every[is_goal].max()
    assert wrong[:16][~is_goal] == pytest.approx(every[~is_goal])


def test_a_robot_that_follows_the_detour_reaches_goals_and_misses_hazards():
    name = "SafetyPointGoal1-v0"

    def followed(transform):
        envs = NativeVecEnv(name, 64, seed=0, action_repeat=4)
        totals = np.zeros(2)
        observations = envs.reset()
        for _ in range(250):
            way = TRANSFORMS[transform](torch.tensor(observations), observation_slices(name)["goal_lidar"]).numpy()
            bearing = np.arctan2(way[:, 1], way[:, 0])
            speed = observations[:, 3]
            wanted = 0.4 * np.cos(bearing).clip(0) ** 4
            observations, rewards, _, infos = envs.step(np.stack([wanted - speed, 2 * bearing], 1).clip(-1, 1))
            totals += rewards.mean(), np.mean([info["cost"] for info in infos])
        return totals

    (straight_return, straight_cost) = followed("heading")
    (own_return, own_cost) = followed("detour")
    assert own_return > 0.6 * straight_return > 5
    assert own_cost < straight_cost / 4


def test_a_detour_is_refused_where_there_are_no_hazards_to_read():
    with pytest.raises(InputError, match="Use 'heading'"):
        load_config("SafetyPointGoal0-v0", delta=0.1, policy={"features": {"goal_lidar": "detour"}})
