"""The adapters wrap the inside of a user's batch without changing it."""

import gc
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import vector
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from saferl_dual import InputError
from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.checked import CheckedEnv
from saferl_dual.hardware import CPU
from tests.toys import Corridor, Thrifty

ACTIONS = torch.ones(2, 1)
two_steps = partial(Corridor, horizon=2)


def steps_of(env, count, signal="cost"):
    checked = CheckedEnv(env, [signal], CPU)
    checked.reset(0)
    return [checked.step(ACTIONS) for _ in range(count)]


@pytest.mark.parametrize("kind", [DummyVecEnv, SyncVectorEnv])
def test_the_users_objects_are_unchanged_even_during_a_step(kind):
    seen = []

    class Observer(Corridor):
        def step(self, action):
            seen.append((base.envs is envs, set(vars(base)) - {"actions"} == names))
            return super().step(action)

    base = kind([Observer] * 2)
    envs = base.envs
    names = set(vars(base))
    steps_of(base, 1)
    gc.collect()
    assert seen == [(True, True)] * 2
    assert not getattr(base, "closed", False)


def test_the_users_wrappers_keep_counting_and_their_settings_still_apply():
    monitor = VecMonitor(DummyVecEnv([two_steps] * 2))
    normalizer = VecNormalize(monitor)
    checked = CheckedEnv(normalizer, ["cost"], CPU)
    checked.reset(0)
    assert checked.step(ACTIONS).reward.tolist() != [1, 1]
    normalizer.norm_reward = False
    assert checked.step(ACTIONS).reward.tolist() == [1, 1]
    assert normalizer.venv is monitor
    assert monitor.episode_count == 2
    assert normalizer.obs_rms.count == pytest.approx(6, abs=0.01)


def test_a_cost_function_sees_the_final_observation_before_it_is_clipped():
    normalizer = VecNormalize(DummyVecEnv([two_steps] * 2), clip_obs=0.01)
    steps = steps_of(VecMonitor(normalizer), 2, lambda before, action, after, info: after[0])
    assert [step.cost[0, 0].item() for step in steps] == [0.5, 1.0]


def test_a_wrapper_may_keep_what_it_wraps_under_any_name():
    class Holder:
        def __init__(self, batch):
            self.unwrapped = batch
            self.batch = batch

        def reset(self, **keywords):
            return self.batch.reset(**keywords)

        def step(self, actions):
            return self.batch.step(actions)

    steps = steps_of(Holder(SyncVectorEnv([Thrifty] * 2, autoreset_mode="SameStep")), 2)
    assert steps[-1].cost.tolist() == [[1], [1]]


def test_steps_that_would_escape_the_checks_are_refused():
    class Shortcut(VecEnvWrapper):
        def __init__(self, venv):
            super().__init__(venv)
            self.wait = venv.step_wait

        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            return self.wait()

    recorded = vector.RecordEpisodeStatistics(SyncVectorEnv([Thrifty] * 2))
    recorded.step = partial(type(recorded).step, recorded)
    for env in (Shortcut(DummyVecEnv([Thrifty] * 2)), recorded):
        with pytest.raises(InputError, match="stored function"):
            steps_of(env, 1)


def test_a_copy_of_an_adapter_steps_its_own_environments():
    original = as_batched(SyncVectorEnv([Corridor] * 2))
    steps_of(original, 1)
    copy = deepcopy(original)
    copy.step(ACTIONS)
    np.testing.assert_equal([each.base.envs[0].clock for each in (original, copy)], [1, 2])
