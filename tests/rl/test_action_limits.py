from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import LagrangianPPO, certify, export, train
from saferl_dual.envs.step_count import StepBudget, counting_steps, spending
from tests.toys import Rewritten

pytestmark = pytest.mark.filterwarnings("ignore::saferl_dual.errors.TrainingWarning")


def bell(miss):
    return np.exp(-4 * miss**2)


def parabola(miss):
    return 1 - miss**2


class Dial(gym.Env):
    """Set each dial to the number shown, times its `size`, plus `offset`. The best return is 5."""

    def __init__(self, space, size=1.0, offset=0.0, pay=bell):
        self.action_space = space
        self.observation_space = Box(-1, 1, space.shape)
        self.size = np.array(size)
        self.offset = offset
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.show(), {}

    def show(self):
        self.shown = np.float32(self.np_random.uniform(-0.8, 0.8, self.action_space.shape))
        return self.shown

    def step(self, action):
        reward = self.pay((action - self.offset) / self.size - self.shown).mean()
        self.clock += 1
        return self.show(), reward, False, self.clock == 5, {"cost": 0.0}


class Mass(gym.Env):
    """Push a mass to the origin. A force of `size` is a strong push, and any beyond `clip` is cut off."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, limit, size, clip=np.inf, alive_bonus=False):
        self.action_space = Box(-limit, limit, (1,))
        self.size = size
        self.clip = clip
        self.alive_bonus = alive_bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2) * [1, 0.1]
        self.clock = 0
        return np.float32(self.state), {}

    def step(self, action):
        force = np.clip(action[0], -self.clip, self.clip) / self.size
        self.state += 0.1 * np.array([self.state[1], force])
        self.clock += 1
        reward = -abs(self.state[0])
        has_left = False
        if self.alive_bonus:
            reward = 1.0
            has_left = abs(self.state[0]) > 1.5
        return np.float32(self.state), reward, has_left, self.clock == 50, {"cost": 0.0}


def wide_mountain_car():
    """It clips the force at ±1, and charges for the action as it was given."""
    env = gym.make("MountainCarContinuous-v0")
    env.action_space = Box(-100, 100, (1,))
    return Rewritten(env, lambda *step: (*step[:4], {"cost": 0.0}))


class Fragile(Dial):
    """An action beyond ±3 is a failure. It keeps count of what is done to it."""

    def __init__(self):
        super().__init__(Box(-1000, 1000, (1,)))
        self.largest = 0
        self.failures = 0
        self.steps = 0

    def reset(self, **arguments):
        self.has_failed = False
        return super().reset(**arguments)

    def step(self, action):
        fails = abs(action[0]) > 3
        self.failures += fails and not self.has_failed
        self.has_failed |= fails
        self.largest = max(self.largest, abs(action[0]))
        self.steps += 1
        return *super().step(action)[:4], {"cost": float(fails)}


def model_of(make_env, **options):
    return LagrangianPPO("MlpPolicy", DummyVecEnv([make_env] * 16), seed=0, **options)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("make_env", "least", "most"),
    [
        (partial(Dial, Box(-100, 100, (1,))), 1, 3),
        slow(partial(Dial, Box(-np.inf, np.inf, (1,)), 50, pay=parabola), 10, 100),
        (partial(Mass, 500, 500), 500, 500),
        (wide_mountain_car, 1, 1),
        slow(partial(Dial, Box(-100, 100, (1,)), pay=parabola), 1, 3),
        slow(partial(Dial, Box(-500, 500, (1,)), 500), 500, 500),
        slow(partial(Dial, Box(-500, 500, (1,)), 500, pay=parabola), 500, 500),
        slow(partial(Dial, Box(0, np.inf, (1,)), 1000, 1500), 300, 3000),
        slow(partial(Dial, Box(-np.float32([100, 500]), np.float32([100, 500])), [1, 500]), [1, 500], [3, 500]),
        slow(partial(Mass, 100, 1), 1, 10),
        slow(partial(Mass, 100, 1, clip=1), 1, 3),
        slow(partial(Mass, 100, 1, alive_bonus=True), 1, 10),
        slow(partial(Mass, 500, 500, alive_bonus=True), 500, 500),
    ],
)
def test_a_new_policy_explores_the_range_that_is_of_use(make_env, least, most):
    unit = model_of(make_env).learn(0).policy.action_unit.numpy()
    assert (least <= unit).all()
    assert (unit <= most).all()


def test_the_measurement_stops_at_the_first_harm_and_counts_its_failures_and_steps():
    model = model_of(Fragile)
    with counting_steps() as count:
        model.learn(0)
    envs = [env.unwrapped for env in model.env.envs]
    assert max(env.largest for env in envs) < 30
    assert model.controller.failures["collision"] == sum(env.failures for env in envs) > 0
    assert count.steps == sum(env.steps for env in envs)


def test_under_a_budget_the_measurement_takes_a_small_share():
    budget = StepBudget(20_000)
    with spending(budget):
        model = model_of(Fragile).learn(0)
    assert 0 < budget.spent < 0.15 * budget.limit
    assert model.policy.action_unit.item() < 30


@pytest.mark.parametrize("origin", ["loaded", "resumed", "narrowed"])
def test_weights_from_elsewhere_need_no_measurement(origin):
    model = model_of(Fragile)
    if origin == "loaded":
        model.policy.load_state_dict(model_of(Fragile).policy.state_dict())
    elif origin == "resumed":
        model.num_timesteps = 2048
    else:
        model.policy.narrow_actions(np.array([2.0]))
    model.learn(0, reset_num_timesteps=False)
    assert not any(env.unwrapped.steps for env in model.env.envs)


def test_a_range_that_is_meant_trains_as_if_it_had_not_been_measured():
    make_env = partial(Mass, 500, 500)
    options = {"n_steps": 8, "batch_size": 128, "n_epochs": 1}
    measured = model_of(make_env, **options).learn(128)
    given = model_of(make_env, policy_kwargs={"action_scale": [1.0]}, **options).learn(128)
    torch.testing.assert_close(measured.policy.state_dict(), given.policy.state_dict(), rtol=0, atol=0)


def test_a_model_with_no_limits_is_loaded_as_it_was(tmp_path):
    env = Dial(Box(-np.inf, np.inf, (1,)), 5)
    model = model_of(lambda: Dial(env.action_space, 5)).learn(0)
    model.save(tmp_path / "model")
    loaded = LagrangianPPO.load(tmp_path / "model", env)
    assert loaded.action_space == env.action_space
    assert loaded.predict([0.5], deterministic=True)[0] == model.predict([0.5], deterministic=True)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        (Box(-100, 100, (1,)), 1, 0, parabola),
        (Box(-np.inf, np.inf, (1,)),),
        (Box(0, 20, (1,), np.int32), 10, 10),
    ],
    ids=str,
)
def test_it_trains_and_exports(arguments, tmp_path):
    env = Dial(*arguments)
    settings = {"certificate": {"episodes": 100, "validation_episodes": 20}, "ppo": {"n_steps": 1024}}
    run = train(env, delta=0.1, steps=8000, out=tmp_path / "run", **settings)
    assert run.certificate.mean_return > 4.7
    assert not any("no better" in each or "barely moves" in each for each in run.certificate.diagnoses)

    export(run, tmp_path / "policy.onnx")
    shown = np.float32(np.linspace(-1, 1, 9))[:, None]
    [exported] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": shown})
    predicted, _ = run.policy.predict(shown)
    assert all(action in env.action_space for action in predicted)
    assert exported.dtype.kind == predicted.dtype.kind
    np.testing.assert_allclose(exported, predicted, atol=1e-5)
    assert certify(tmp_path / "policy.onnx", env, episodes=50, seed=0).mean_return > 4.7
