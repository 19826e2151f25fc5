"""No certificate runs on statistics that are empty or still learn, and its return is the raw one."""

from contextlib import closing
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import ClipReward, NormalizeObservation, NormalizeReward, TransformObservation, vector
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from saferl_dual import InputError, KeepBestFeasible, LagrangianPPO, certify, check, train
from saferl_dual.envs.pool import EnvPool

BATCHES = {
    "single": lambda make: make(),
    "dummy": lambda make: DummyVecEnv([make] * 2),
    "sync": lambda make: SyncVectorEnv([make] * 2),
    "subproc": lambda make: SubprocVecEnv([make] * 2, start_method="fork"),
    "async": lambda make: AsyncVectorEnv([make] * 2),
    "pool": lambda make: EnvPool([make] * 2, workers=1),
}
# A pool's worker has to import this module, and torch with it.
KINDS = [pytest.param(name, marks=pytest.mark.slow) if name == "pool" else name for name in BATCHES]
ECHO = SimpleNamespace(predict=lambda rows: rows)
run = partial(certify, delta=0.5, episodes=8, seed=0, baselines=False)


class Gauge(gym.Env):
    """It reads 70 at every step, and pays 10 times the action, for 3 steps."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-100, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.float32([70]), {}

    def step(self, action):
        self.clock += 1
        return np.float32([70]), 10 * float(action[0]), False, self.clock == 3, {"cost": 0.0}


def normalized(is_live=False):
    """With a mean of 50 and a deviation of 10, the gauge reads 2."""
    env = NormalizeObservation(Gauge())
    env.obs_rms.mean[:] = 50
    env.obs_rms.var[:] = 100
    env.obs_rms.count = 1000
    env.update_running_mean = is_live
    return env


def live():
    return NormalizeObservation(Gauge())


class MovingAverage(gym.ObservationWrapper):
    """With `is_filter` it begins anew in each episode."""

    def __init__(self, is_filter):
        super().__init__(Gauge())
        self.is_filter = is_filter
        self.obs_mean = 0.0
        self.obs_var = 1.0

    def reset(self, **keywords):
        if self.is_filter:
            self.obs_mean = 0.0
        return super().reset(**keywords)

    def observation(self, observation):
        self.obs_mean += (float(observation[0]) - self.obs_mean) / 2
        return observation - self.obs_mean


def attribute_of(env, name):
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr(name)
    return env.get_attr(name)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_live_statistics_are_refused_and_left_as_they_were(kind):
    with closing(BATCHES[kind](lambda: NormalizeReward(normalized(is_live=True)))) as env:
        with pytest.raises(InputError, match=r"NormalizeObservation .* update_running_mean"):
            run(ECHO, env)
        statistics = attribute_of(env, "obs_rms")
        assert (statistics.mean, statistics.var, statistics.count) == (50, 100, 1000)


@pytest.mark.parametrize("kind", KINDS)
def test_frozen_statistics_are_used_and_the_return_is_raw(kind):
    with closing(BATCHES[kind](lambda: NormalizeReward(normalized()))) as env:
        assert run(ECHO, env).mean_return == pytest.approx(3 * 10 * 2)
        assert attribute_of(env, "return_rms").count < 1
        # Afterwards it learns again.
        env.reset()
        env.step(np.ones(1 if kind == "single" else (2, 1), np.float32))
        assert attribute_of(env, "return_rms").count > 1


def test_the_vector_forms():
    batch = SyncVectorEnv([Gauge] * 2)
    assert run(ECHO, vector.ClipReward(vector.NormalizeReward(batch), -10, 10)).mean_return == 3 * 10 * 70
    with pytest.raises(InputError, match="NormalizeObservation"):
        run(ECHO, vector.NormalizeObservation(batch))


def test_a_clip_of_normalised_rewards_is_passed_over_or_refused():
    def make():
        return ClipReward(NormalizeReward(Gauge()), -10, 10)

    assert run(ECHO, make).mean_return == 3 * 10 * 70
    with closing(BATCHES["subproc"](make)) as env, pytest.raises(InputError, match="raw return"):
        run(ECHO, env)


def test_statistics_that_are_frozen_while_empty_are_refused():
    env = live()
    env.update_running_mean = False
    with pytest.raises(InputError, match="before it has any statistics"):
        run(ECHO, env)


def test_a_users_own_running_statistics_are_refused_but_not_a_filter():
    env = MovingAverage(is_filter=False)
    with pytest.raises(InputError, match="MovingAverage has running statistics"):
        run(ECHO, env)
    assert env.obs_mean == 0
    assert run(ECHO, MovingAverage(is_filter=True)).mean_return == 10 * (35 + 17.5 + 8.75)


def test_training_and_validation_refuse_live_statistics_at_once(tmp_path):
    for trained_in, callback in ((live(), None), (normalized(), KeepBestFeasible(live))):
        # With a scale given, the wide action limits are not measured, and nothing steps before `learn`.
        model = LagrangianPPO("MlpPolicy", trained_in, policy_kwargs={"action_scale": [1.0]})
        with pytest.raises(InputError, match="standardise"):
            model.learn(10**6, callback)
        assert model.num_timesteps == 0
    with pytest.raises(InputError, match="standardise"):
        train(live(), delta=0.1, out=tmp_path / "run")
    [found] = check(live())
    assert found.level == "fatal"


def test_a_stock_model_needs_the_statistics_that_it_was_trained_behind():
    model = PPO("MlpPolicy", normalized(is_live=True), seed=0)
    for make in (live, Gauge):
        with pytest.raises(InputError, match="NormalizeObservation"):
            run(model, make)
    by_hand = TransformObservation(Gauge(), lambda observation: (observation - 50) / 10, None)
    expected = 3 * 10 * model.predict(np.float32([2]), deterministic=True)[0].item()
    assert [run(model, each).mean_return for each in (normalized, by_hand)] == pytest.approx([expected] * 2)


def test_an_empty_vec_normalize_does_not_stand_in_for_trainings(tmp_path):
    def make():
        return VecNormalize(DummyVecEnv([Gauge]))

    PPO("MlpPolicy", make(), n_steps=8, batch_size=8, n_epochs=1).learn(8).save(tmp_path / "model")
    with pytest.raises(InputError, match="VecNormalize"):
        run(PPO.load(tmp_path / "model"), make)
