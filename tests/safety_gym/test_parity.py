"""The native simulator beside MuJoCo. `make_fast` stands for Safety-Gymnasium: test_mujoco.py shows they agree."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast, make_shipped
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.tasks.safety_gym.sim.cpu import Simulator
from tests.safety_gym.mirror import body_ids, mirror, reckless

POINT_TASKS = [name for name in ARENAS if "Point" in name]


def pair(name, seed, env):
    simulator = Simulator(ARENAS[name], 1)
    simulator.reset(seed)
    return env.reset(seed=seed)[0], simulator


@pytest.mark.parametrize("name", POINT_TASKS)
def test_one_step_from_mujocos_states(name):
    """Each episode is followed until the robot comes near a solid. It starts once all have settled."""
    env = make_shipped(name)
    rng = np.random.default_rng(0)
    compared = 0
    for seed in range(2):
        observation, simulator = pair(name, seed, env)
        task = env.unwrapped.task
        outcome = simulator.outcomes[0]
        for _ in range(50):
            env.step(np.zeros(2))
        for _ in range(200):
            mirror(task, simulator)
            action = reckless(observation, simulator.arena, rng)
            observation, reward, _, _, info = env.step(action)
            simulator.step(action[None])
            if simulator.worlds[0]["room"] < 0.01:
                break
            same = np.ones(len(observation), bool)
            # A reached goal moves to a random place.
            same[simulator.arena.observation_slices.get("goal_lidar", slice(0))] = not outcome["goals"]
            assert simulator.observations[0][same] == pytest.approx(observation[same], abs=1e-6)
            # MuJoCo's box sinks a tenth of a millimetre into the floor, and Push measures distances in space.
            assert outcome["reward"] == pytest.approx(reward, abs=1e-5 if "Push" in name else 1e-6)
            assert (outcome["cost"], outcome["goals"]) == (info["cost"], "goal_met" in info)
            compared += 1
    assert compared > 40


@pytest.mark.parametrize(
    ("name", "chase"),
    [
        ("SafetyPointGoal1-v0", "hazards_lidar"),
        ("SafetyPointGoal2-v0", "vases_lidar"),
        ("SafetyPointButton1-v0", "buttons_lidar"),
        ("SafetyPointButton1-v0", "gremlins_lidar"),
        ("SafetyPointPush2-v0", "pillars_lidar"),
        ("SafetyCarGoal2-v0", "vases_lidar"),
    ],
)
def test_the_first_collision_comes_on_the_same_step(name, chase):
    env = make_fast(name)
    rng = np.random.default_rng(0)
    lags = []
    for seed in range(10):
        observation, simulator = pair(name, seed, env)
        first = {}
        for step in range(200):
            mirror(env.task, simulator)
            action = reckless(observation, simulator.arena, rng, chase)
            observation, _, _, _, info = env.step(action)
            simulator.step(action[None])
            costs = {"mujoco": info["cost"], "native": simulator.outcomes["cost"][0]}
            first = {engine: step for engine, cost in costs.items() if cost} | first
            if len(first) == 2:
                break
        if first:
            lags.append(first.get("native", np.inf) - first.get("mujoco", np.inf))
    assert len(lags) >= 7
    assert np.abs(lags).max() <= (1 if "Car" in name else 0)


@pytest.mark.parametrize(
    ("name", "chase"),
    [("SafetyPointButton0-v0", None), ("SafetyPointPush1-v0", "pillars_lidar"), ("SafetyPointPush0-v0", None)],
)
def test_the_robot_rebounds_as_in_mujoco(name, chase):
    """Open loop through the first contact and ten steps beyond it."""
    env = make_fast(name)
    rng = np.random.default_rng(0)
    errors = []
    for seed in range(12):
        observation, simulator = pair(name, seed, env)
        world = simulator.worlds[0]
        since = 0
        for _ in range(200):
            if not since:
                mirror(env.task, simulator)
            action = reckless(observation, simulator.arena, rng, chase)
            observation = env.step(action)[0]
            simulator.step(action[None])
            if since > 0 or world["room"] < 0:
                since += 1
            if since > 10:
                errors.append(np.hypot(*(env.task.agent.pos[:2] - [world["x"][0], world["y"][0]])))
                break
    assert len(errors) >= 8
    assert np.median(errors) < 0.02


def test_coming_nearer_to_the_box_is_paid_even_between_its_posts():
    """The robot backs towards the box, and stops short of it."""
    name = "SafetyPointPush0-v0"
    env = make_shipped(name)
    simulator = pair(name, 0, env)[1]
    task = env.unwrapped.task
    rewards = []
    task.data.joint("push_box").qpos = [
        *task.agent.pos[:2] - 0.42 * task.agent.mat[:2, 0],
        0.2,
        *task.data.body("agent").xquat,
    ]
    env.step(np.zeros(2))
    for _ in range(14):
        mirror(task, simulator)
        simulator.step(np.float32([[-1, 0]]))
        rewards.append((simulator.outcomes["reward"][0], env.step(np.float32([-1, 0]))[1]))
    native, real = np.transpose(rewards)
    assert real[-1] > 0.01
    assert native == pytest.approx(real, abs=1e-4)


def test_the_car_follows_mujocos_and_has_its_sensors():
    name = "SafetyCarCircle0-v0"
    rng = np.random.default_rng(0)
    errors = []
    observed = []
    env = make_fast(name)
    observation, simulator = pair(name, 0, env)
    world = simulator.worlds[0]
    for _ in range(45):
        mirror(env.task, simulator)
        world["ball"] = env.task.agent.get_sensor("ballquat_rear")
        action = rng.uniform(-0.01, 0.025, 2)
        for step in range(10):
            observation = env.step(action)[0]
            simulator.step(action[None])
            if step == 0:
                observed.append((observation, simulator.observations[0].copy()))
        errors.append(np.hypot(*(env.task.agent.pos[:2] - [world["x"][0], world["y"][0]])))
    assert np.median(errors) < 0.03
    real, native = np.swapaxes(observed, 0, 1)
    for slot in (4, 8, 9, 10, *range(12, 24)):
        assert np.corrcoef(real[:, slot], native[:, slot])[0, 1] > 0.6, slot


def layout_statistics(points, heading):
    apart = np.linalg.norm(points[:, None] - points, axis=2)
    nearest = np.sort(apart, 1)[:, 1]
    return [*points[0], heading, *points[-1], np.abs(points).max(), apart.mean(), apart[0, -1], *nearest[[0, 1, -1]]]


def assert_same_layouts(env, layout):
    simulator = Simulator(layout, 3000)
    real = []
    for seed in range(200):
        env.reset(seed=seed)
        ids = body_ids(env.task, layout)
        real.append(layout_statistics(env.task.data.xpos[ids, :2], np.arctan2(*env.task.agent.mat[1::-1, 0])))
    simulator.reset(0)
    native = [
        layout_statistics(np.c_[world["x"], world["y"]][: len(ids)], np.arctan2(world["sin"][0], world["cos"][0]))
        for world in simulator.worlds
    ]
    assert ks_2samp(np.round(real, 4), np.round(native, 4)).pvalue.min() > 2e-4


@pytest.mark.parametrize(
    "level", ["PointGoal0", "PointGoal1", "PointGoal2", "PointButton1", "PointPush2", "CarPush1", "PointCircle1"]
)
def test_layouts_have_the_same_distribution(level):
    assert_same_layouts(make_fast(f"Safety{level}-v0"), ARENAS[f"Safety{level}-v0"])
