from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

from saferl_dual import InputError, NativeVecEnv, NativeVectorEnv
from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast

TASK = "SafetyPointGoal1-v0"


def test_the_gymnasium_and_sb3_interfaces_agree():
    vector, vec = (kind(TASK, 16, seed=3, action_repeat=50) for kind in (NativeVectorEnv, NativeVecEnv))
    assert np.array_equal(vector.reset()[0], vec.reset())
    actions = np.tile(np.float32([1, 0.1]), (16, 1))
    costs = 0
    for _ in range(20):
        observations, rewards, terminated, truncated, info = vector.step(actions)
        *same, infos = vec.step(actions)
        assert all(map(np.array_equal, (observations, rewards, terminated | truncated), same))
        assert info["cost"].tolist() == [each["cost"] for each in infos]
        assert observations in vector.observation_space
        costs += info["cost"].sum()
    assert costs > 0
    assert truncated.all()
    assert np.array_equal(info["final_obs"][2], infos[2]["terminal_observation"])
    assert infos[2]["TimeLimit.truncated"]


def test_spaces_and_slices_are_those_of_the_real_task():
    native = NativeVecEnv(TASK, 1)
    real = make_fast(TASK)
    assert (native.observation_space, native.action_space) == (real.observation_space, real.action_space)
    assert list(native.observation_slices) == list(real.task.obs_info.obs_space_dict)


def test_gymnasiums_vector_wrappers_work():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(NativeVectorEnv(TASK, 3, action_repeat=100))
    envs.reset(seed=0)
    for _ in range(10):
        info = envs.step(envs.action_space.sample())[-1]
    assert info["episode"]["l"].tolist() == [10] * 3


def test_stock_ppo_learns_from_it():
    envs = VecMonitor(NativeVecEnv(TASK, 8, action_repeat=100))
    model = PPO("MlpPolicy", envs, n_steps=16, seed=0).learn(128)
    assert [episode["l"] for episode in model.ep_info_buffer] == [10] * 8


def test_mistakes_are_named():
    with pytest.raises(InputError, match="Did you mean 'SafetyPointGoal1-v0'"):
        NativeVecEnv("SafetyPointGoal1", 1)
    with pytest.raises(InputError, match="num_envs"):
        NativeVecEnv(TASK, 10**9)
    envs = NativeVectorEnv(TASK, 2)
    with pytest.raises(InputError, match="reset"):
        envs.step(np.zeros((2, 2)))
    envs.reset()
    with pytest.raises(InputError, match="not finite"):
        envs.step(np.full((2, 2), np.nan))
    with pytest.raises(ValueError, match="shape"):
        envs.step(np.zeros((3, 2)))


def test_a_copied_environment_reports_its_own_steps():
    original = NativeVecEnv(TASK, 4).batched
    actions = torch.ones(4, 2)
    original.reset(0)
    original.step(actions)
    copy = deepcopy(original)
    assert torch.equal(copy.step(actions).reward, original.step(actions).reward)
