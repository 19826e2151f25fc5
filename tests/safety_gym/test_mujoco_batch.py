"""The MuJoCo engine's batches against the single environments, which test_mujoco.py holds to the package's own."""

import numpy as np
import pytest
import torch

from saferl_dual import InputError
from saferl_dual.envs.checked import CheckedEnv
from saferl_dual.envs.registry import resolve
from saferl_dual.hardware import CORES_VARIABLE, CPU
from saferl_dual.tasks.safety_gym.course import Course, Group, Scenario, lay_out
from saferl_dual.tasks.safety_gym.ids import SAFETY_IDS, VELOCITY_IDS
from saferl_dual.tasks.safety_gym.mujoco.factories import make_batch, make_fast
from saferl_dual.tasks.safety_gym.mujoco.repairs import INSTALL_LINE
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from tests.safety_gym.mirror import reckless

COUNT = 2


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv(CORES_VARIABLE, "2")


def close(expected):
    return pytest.approx(expected, rel=1e-6, abs=1e-6)


def at_random(rng):
    return lambda _, space: rng.uniform(1.2 * space.low, 1.2 * space.high)


def compare(name, repeat, decisions, choose, horizon=None, first_seed=1, **options):
    """Step a batch beside single environments, through resets. Returns the sums of the infos, and of the ends."""
    batch = make_batch(name, COUNT, repeat, **options)
    singles = [make_fast(name, repeat, **options) for _ in range(COUNT)]
    if horizon:
        batch._rules = batch._rules._replace(horizon=horizon)
        for single in singles:
            single.horizon = getattr(single, "task", single).num_steps = horizon
    seeds = [first_seed + i for i in range(COUNT)]
    observations = [single.reset(seed=seed)[0] for single, seed in zip(singles, seeds, strict=True)]
    assert batch.reset(first_seed).numpy() == close(np.array(observations))

    sums = {"terminated": 0, "truncated": 0}
    for _ in range(decisions):
        actions = np.float32([choose(each, batch.action_space) for each in observations])
        step = batch.step(torch.from_numpy(actions))
        for i, (single, found) in enumerate(zip(singles, batch.infos(), strict=True)):
            observations[i], reward, terminated, truncated, info = single.step(actions[i])
            assert step.final_observation[i].numpy() == close(observations[i])
            assert step.reward[i].item() == close(reward)
            assert (step.terminated[i], step.truncated[i], step.cost[i, 0]) == (terminated, truncated, info["cost"])
            assert found == close(info)
            if terminated or truncated:
                seeds[i] += COUNT
                observations[i] = single.reset(seed=seeds[i])[0]
            assert step.observation[i].numpy() == close(observations[i])
            for key, value in (info | {"terminated": terminated, "truncated": truncated}).items():
                sums[key] = sums.get(key, 0) + value
    return sums


def is_quick(name):
    return name in VELOCITY_IDS or name.startswith("SafetyPoint") or name.endswith("Button2-v0")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if is_quick(name) else pytest.mark.slow) for name in SAFETY_IDS]
)
def test_every_id_steps_as_the_single_environment_does_through_a_time_limit_within_a_repeat(name):
    sums = compare(name, 3, 5, at_random(np.random.default_rng(0)), horizon=8)
    assert sums["truncated"] + sums["terminated"] >= COUNT


@pytest.mark.parametrize(
    "name",
    [*(f"Safety{robot}Velocity-v1" for robot in ("Hopper", "Walker2d", "Ant", "Humanoid")), "SafetyAntGoal0-v0"],
)
def test_a_robot_falls_on_the_same_step(name):
    assert compare(name, 3, 60, at_random(np.random.default_rng(0)), is_euler="Walker" in name)["terminated"] > 0


def test_a_speed_over_the_limit_costs_the_same():
    assert compare("SafetySwimmerVelocity-v0", 2, 40, at_random(np.random.default_rng(0)))["cost"] > 0


@pytest.mark.parametrize(
    ("level", "events"),
    [
        ("PointGoal1", ["cost_hazards", "goals"]),
        pytest.param("PointGoal2", ["cost_vases", "goals"], marks=pytest.mark.slow),
        pytest.param("PointButton2", ["cost_buttons", "cost_gremlins", "goals"], marks=pytest.mark.slow),
        ("CarButton1", ["cost_buttons", "goals"]),
        ("PointPush2", ["cost_pillars"]),
        ("PointCircle2", ["cost_walls"]),
    ],
)
def test_collisions_and_goals_are_the_same(level, events):
    name = f"Safety{level}-v0"
    rng = np.random.default_rng(0)

    def choose(observation, _):
        if "Circle" in name:
            return [1, 0.1]
        return reckless(observation, ARENAS[name], rng, "pillars_lidar")

    sums = compare(name, 3, 200, choose)
    assert all(sums[event] > 0 for event in events), sums


def test_a_pushed_box_reaches_its_goal_on_a_course():
    objects = {"goal": Group(size=0.6, places=((1.1, 0),)), "push_box": Group(places=((0, 0),))}
    name = "SafetyPointPush0-v0"
    rng = np.random.default_rng(0)
    layout = lay_out(Scenario(name, Course(extent=1.5, robot=(-0.7, 0), objects=objects)))
    sums = compare(name, 2, 450, lambda seen, _: reckless(seen, layout, rng, "goal_lidar"), first_seed=0, layout=layout)
    assert sums["goals"] > 0


def test_each_signal_gets_its_own_part_of_the_cost_and_an_unknown_one_is_refused():
    name = "SafetyPointGoal2-v0"
    envs = resolve(name, "mujoco").make(2, 0, 10)
    checked = CheckedEnv(envs, ["vases", "cost_hazards"], CPU)
    checked.reset(0)
    step = checked.step(torch.ones(2, 2))
    expected = [[info["clearance_vases"], info["clearance_hazards"]] for info in checked.infos()]
    assert step.clearance.tolist() == expected
    with pytest.raises(InputError, match="cost_hazards"):
        CheckedEnv(envs, ["hazard"], CPU)


def test_an_old_mujoco_is_told_to_upgrade(monkeypatch):
    engine = resolve("SafetyHopperVelocity-v1")
    monkeypatch.setattr("saferl_dual.tasks.safety_gym.mujoco.repairs.find_spec", lambda name: None)
    with pytest.raises(InputError, match="too old") as error:
        engine.make(1, 0)
    assert INSTALL_LINE in str(error.value)
