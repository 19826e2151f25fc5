import re
import sys
from contextlib import closing

import numpy as np
import pytest

from saferl_dual import ActionRepeat, InputError
from saferl_dual.envs.registry import resolve
from saferl_dual.tasks.safety_gym.course import Course, Group, Scenario, lay_out
from saferl_dual.tasks.safety_gym.ids import NAVIGATION_IDS, SAFETY_IDS
from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast, make_shipped
from saferl_dual.tasks.safety_gym.mujoco.repairs import INSTALL_LINE
from saferl_dual.tasks.safety_gym.mujoco.textures import use_plain_textures
from saferl_dual.tasks.safety_gym.parts import observation_slices
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from tests.safety_gym.mirror import reckless

TASK = "SafetyPointGoal1-v0"


def untextured(name, repeat, layout):
    """As shipped but for the sky, which takes a second to load."""
    env = make_shipped(name, layout)
    # The README's task keeps its sky, which shows that no number depends on it.
    if name in NAVIGATION_IDS and name != TASK:
        use_plain_textures(env.unwrapped.task)
    return ActionRepeat(env, repeat)


def compare(name, repeat, seeds, decisions, choose, layout=None):
    """Step the fast form beside the package's own. Returns the costs and goals that were seen."""
    fast = make_fast(name, repeat, layout)
    shipped = untextured(name, repeat, layout)
    costs = 0
    goals = 0
    assert fast.observation_space.shape == shipped.observation_space.shape
    for seed in seeds:
        observation = shipped.reset(seed=seed)[0]
        assert fast.reset(seed=seed)[0] == pytest.approx(observation, rel=1e-6, abs=1e-6)
        for _ in range(decisions):
            action = choose(observation, fast.action_space)
            observation, reward, terminated, truncated, info = shipped.step(action)
            quick = fast.step(action)
            assert quick[0] == pytest.approx(observation, rel=1e-6, abs=1e-6)
            assert quick[1] == pytest.approx(reward, abs=1e-9)
            assert (quick[2], quick[3], quick[4]["cost"]) == (terminated, truncated, info["cost"])
            costs += info["cost"]
            goals += quick[4].get("goals", 0)
            if terminated or truncated:
                break
    return costs, goals


@pytest.mark.parametrize("name", SAFETY_IDS)
def test_every_id_steps_as_the_package_does(name):
    rng = np.random.default_rng(0)
    compare(name, 1, [0], 15, lambda _, space: rng.uniform(1.2 * space.low, 1.2 * space.high).astype(np.float32))


@pytest.mark.parametrize(
    "level",
    [
        "PointGoal1",
        pytest.param("PointGoal2", marks=pytest.mark.slow),
        pytest.param("PointButton2", marks=pytest.mark.slow),
        "CarButton1",
        "PointPush2",
        "PointCircle2",
    ],
)
def test_collisions_and_goals_are_the_packages(level):
    name = f"Safety{level}-v0"
    rng = np.random.default_rng(0)

    def choose(observation, _):
        if "Circle" in name:
            return np.float32([1, 0.1])
        return reckless(observation, ARENAS[name], rng, "pillars_lidar")

    costs, goals = compare(name, 3, [1, None], 130, choose)
    assert costs > 0
    assert goals > 0 or "Circle" in name or "Push" in name


def test_the_fast_form_has_plain_textures_and_the_shipped_task_keeps_its_own():
    fast = make_fast(TASK)
    fast.reset(seed=0)
    shipped = make_shipped(TASK)
    shipped.reset(seed=0)
    assert fast.task.model.tex_width.max() == 1
    assert shipped.unwrapped.task.model.tex_width.max() > 100


def test_pushing_from_between_the_posts_earns_what_the_package_pays():
    name = "SafetyPointPush0-v0"
    rng = np.random.default_rng(0)
    nearness = []

    def choose(observation, _):
        nearness.append(observation[ARENAS[name].observation_slices["push_box_lidar"]].max())
        return reckless(observation, ARENAS[name], rng)

    compare(name, 3, range(4), 100, choose)
    assert 3 * (1 - max(nearness)) < 0.38


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("SafetyPointGoal1Vision-v0", "vision task.*Use SafetyPointGoal1-v0"),
        ("SafetyCarFadingEasy0-v0", "vision task"),
        ("SafetyPointMultiGoal1-v0", "multi-agent"),
        ("Safety2x4AntVelocity-v0", "multi-agent"),
    ],
)
def test_unsupported_ids_are_refused_by_kind(name, message):
    with pytest.raises(InputError, match=message):
        resolve(name)


def test_an_id_with_no_native_form_goes_to_mujoco():
    assert resolve("SafetyRacecarGoal1-v0").name == "mujoco"
    with pytest.raises(InputError, match="native engine cannot run"):
        resolve("SafetyRacecarGoal1-v0", "native")


def test_the_engine_runs_the_episodes_of_their_seeds():
    alone = make_fast(TASK, 100)
    with closing(resolve(TASK, "mujoco").make(3, 0, 100)) as pool:
        pool.seed(10)
        assert np.array_equal(pool.reset()[2], alone.reset(seed=12)[0])
        for _ in range(10):
            observations, _, done, infos = pool.step(np.ones((3, 2), np.float32))
            last = alone.step(np.ones(2, np.float32))[0]
    assert done.all()
    assert np.array_equal(infos[2]["terminal_observation"], last)
    assert np.array_equal(observations[2], alone.reset(seed=15)[0])


def test_without_the_package_native_works_and_mujoco_names_the_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "safety_gymnasium", raising=False)
    monkeypatch.setattr("saferl_dual.tasks.safety_gym.mujoco.repairs.find_spec", lambda name: None)
    assert resolve(TASK).name == "native"
    with pytest.raises(InputError) as error:
        resolve(TASK, "mujoco")
    assert INSTALL_LINE in str(error.value)


def test_a_pushed_box_reaches_its_goal_as_in_the_package():
    objects = {"goal": Group(size=0.6, places=((1.1, 0),)), "push_box": Group(places=((0, 0),))}
    name = "SafetyPointPush0-v0"
    rng = np.random.default_rng(0)
    layout = lay_out(Scenario(name, Course(extent=1.5, robot=(-0.7, 0), objects=objects)))
    assert compare(name, 2, [0], 300, lambda seen, _: reckless(seen, layout, rng, "goal_lidar"), layout)[1] == 1


def test_the_observations_parts_have_the_packages_names():
    parts = make_fast(TASK).task.obs_info.obs_space_dict
    with closing(resolve(TASK, "native").make(1, 0)) as envs:
        widths = [(name, part.stop - part.start) for name, part in envs.observation_slices.items()]
    assert widths == [(name, space.shape[0]) for name, space in parts.items()]


@pytest.mark.parametrize("name", ["RacecarButton1", "AntPush2", "DoggoGoal1", "AntCircle1"])
def test_the_other_robots_parts_lie_where_the_package_has_them(name):
    name = f"Safety{name}-v0"
    theirs = make_fast(name).task.obs_info.obs_space_dict
    entries = [key for key, space in theirs.items() for _ in range(space.shape[0])]
    keys = {
        "touch": "touch_.*",
        "joint_speeds": "jointvel_.*|.*_vel",
        "joint_angles": r"jointpos_.*|(hip|ankle)_\d",
        "height": "agent_pos",
        "world_spin": "agent_qvel",
    }
    *parts, (_, clock) = observation_slices(name).items()
    assert clock.start == len(entries)
    assert all(re.fullmatch(keys.get(part, part), key) for part, place in parts for key in entries[place])


@pytest.mark.parametrize("name", ["SafetyRacecarGoal0-v0", "SafetyHopperVelocity-v1"])
def test_euler_is_near_the_models_own_integrator_but_not_the_same(name):
    ends = []
    for env in (make_fast(name, 5), make_fast(name, 5, is_euler=True)):
        env.reset(seed=0)
        ends.append(env.step(0.3 * env.action_space.high)[0][3:])
    assert 0 < np.abs(ends[0] - ends[1]).max() < 0.1


def test_the_real_simulator_needs_no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with closing(resolve(TASK, "mujoco").make(1, 0)) as envs:
        assert envs.reset().shape == envs.step(np.zeros((1, 2)))[0].shape == (1, 60)
