import sys
from contextlib import closing

import numpy as np
import pytest

from saferl_dual import ActionRepeat, InputError
from saferl_dual.envs.catalog import choose_engine, make_envs
from saferl_dual.envs.repairs import INSTALL_LINE
from saferl_dual.envs.safety import make_fast, make_shipped
from tests.sim.mirror import towards_goal

TASK = "SafetyPointGoal1-v0"


@pytest.mark.parametrize("repeat", [1, 4])
def test_the_shortcuts_change_no_number(repeat):
    fast, shipped, rng = make_fast(TASK, repeat), ActionRepeat(make_shipped(TASK), repeat), np.random.default_rng(0)
    costs = 0
    for seed in (1, None):
        observation, done = shipped.reset(seed=seed)[0], False
        assert fast.reset(seed=seed)[0] == pytest.approx(observation, abs=1e-6)
        while not done:
            action = towards_goal(observation, rng)
            observation, reward, _, done, info = shipped.step(action)
            quick = fast.step(action)
            assert quick[0] == pytest.approx(observation, abs=1e-6)
            assert (quick[1], quick[3], quick[4]["cost"]) == (reward, done, info["cost"])
            assert (quick[4]["clearance"] < 0) == (info["cost"] > 0)
            costs += info["cost"]
    assert costs > 0


def test_processes_play_the_episodes_of_their_seeds():
    alone = make_fast(TASK, 100)
    with closing(make_envs(TASK, "mujoco", 3, 100)) as pool:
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
    monkeypatch.setattr("saferl_dual.envs.repairs.find_spec", lambda name: None)
    assert choose_engine(TASK) == "native"
    with pytest.raises(InputError) as error:
        choose_engine(TASK, "mujoco")
    assert INSTALL_LINE in str(error.value)
