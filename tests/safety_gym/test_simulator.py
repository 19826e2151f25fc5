import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saferl_dual.envs.kernels.engine import use_threads
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.tasks.safety_gym.sim.cpu import Simulator
from saferl_dual.tasks.safety_gym.sim.sensors import bearing_of

TASK = ARENAS["SafetyPointGoal1-v0"]


def started(count, seed=0):
    simulator = Simulator(TASK, count)
    simulator.reset(seed)
    return simulator


def drive(simulator, decisions, repeat=10):
    actions = np.random.default_rng(0).uniform(-1, 1, (decisions, 1, 2))
    for action in actions.repeat(len(simulator.worlds), 1):
        simulator.step(action, repeat)
    return simulator.observations.copy()


def test_results_do_not_depend_on_the_threads():
    use_threads(64)
    expected = drive(started(64), 250)
    use_threads(1)
    assert np.array_equal(drive(started(64), 250), expected)


def test_an_episode_depends_on_its_seed_alone():
    assert np.array_equal(drive(started(8, seed=100), 50)[5], drive(started(1, seed=105), 50)[0])
    assert np.array_equal(drive(started(8, seed=100), 100), started(8, seed=108).observations)
    assert len(np.unique(started(100).observations, axis=0)) == 100


def test_a_held_action_is_that_many_steps():
    held = started(200)
    single = started(200)
    actions = np.tile([1, 0.1], (200, 1))
    held.step(actions, 100)
    sums = dict.fromkeys(("reward", "cost", "goals"), 0)
    for _ in range(100):
        single.step(actions)
        sums = {key: total + single.outcomes[key] for key, total in sums.items()}
    assert np.array_equal(held.observations, single.observations)
    for key, total in sums.items():
        assert total.any()
        assert held.outcomes[key] == pytest.approx(total, abs=1e-5)


def test_the_final_observation_is_from_before_the_reset():
    simulator = started(4)
    for _ in range(10):
        assert not simulator.outcomes["truncated"].any()
        simulator.step(np.ones((4, 2)), 100)
    assert simulator.outcomes["truncated"].all()
    gyro = TASK.observation_slices["gyro"].stop - 1
    assert (simulator.final_observations[:, gyro] > 1).all()
    assert not simulator.observations[:, gyro].any()


def test_saved_state_continues_exactly():
    first = started(16)
    second = Simulator(TASK, 16)
    drive(first, 70)
    second.load_state_dict(first.state_dict())
    assert np.array_equal(drive(first, 70), drive(second, 70))


@given(st.floats(-math.pi, math.pi), st.floats(1e-6, 1e3))
def test_bearing_is_atan2(angle, distance):
    error = bearing_of.py_func(distance * math.cos(angle), distance * math.sin(angle), float) - angle
    assert math.remainder(error, math.tau) == pytest.approx(0, abs=1e-8)


def test_a_task_is_one_line(cli, tmp_path, monkeypatch):
    """No recipe lists it, so it trains with the general defaults."""
    goal = ARENAS["SafetyPointGoal1-v0"]
    monkeypatch.setitem(ARENAS, "SafetyPointGoal3-v0", replace(goal, extent=2.5))
    flags = ["--delta", 0.5, "--steps", 1, "--out", tmp_path / "run"]
    for setting in ("ppo.n_envs=8", "policy.action_repeat=20", "certificate.episodes=20"):
        flags += ["--set", setting]
    status, out, _ = cli("train", "SafetyPointGoal3-v0", *flags)
    assert status in (0, 3, 4)
    assert "SafetyPointGoal3-v0, native engine" in out
    assert cli("evaluate", tmp_path / "run", "--engine", "mujoco")[0] == 2
