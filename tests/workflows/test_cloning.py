"""Training from a controller: the clone, its noise, and what training makes of them."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from pytest import approx
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import KeepBestFeasible, LagrangianPPO, export, train
from saferl_dual.evaluation.episodes import EvaluationSettings
from saferl_dual.evaluation.memory_check import has_memory
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.evaluation.prospects import TrainingValues
from saferl_dual.runs import checkpoint
from saferl_dual.runs.loading import complete_config, engine_of
from saferl_dual.runs.models import build_model
from saferl_dual.workflows.cloning import start_from
from tests.toys import Corridor, Doors

pytestmark = pytest.mark.filterwarnings("ignore::saferl_dual.errors.TrainingWarning")


class Servo(gym.Env):
    """The action moves a position towards a set point, and any position beyond ±1 is a failure.

    It sees the position and the set point. The best action is their difference, for a return of 0.
    """

    observation_space = spaces.Box(-5, 5, (2,))
    steps = 0
    failures = 0

    def __init__(self, limit=2.0):
        self.action_space = spaces.Box(-limit, limit, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.9, 0.9, 2)
        self.clock = 0
        self.has_failed = False
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.state[0] = np.clip(self.state[0] + action[0], -5, 5)
        self.clock += 1
        fails = abs(self.state[0]) > 1
        Servo.steps += 1
        Servo.failures += fails and not self.has_failed
        self.has_failed |= fails
        reward = -abs(self.state[1] - self.state[0])
        return self.state.astype(np.float32), reward, False, self.clock == 10, {"cost": float(fails)}


def sluggish(observation):
    return np.float32([0.3 * (observation[1] - observation[0])])


class WithIntegral:
    def __init__(self):
        self.integral = 0.0

    def reset(self):
        self.integral = 0.0

    def __call__(self, observation):
        error = observation[1] - observation[0]
        self.integral += 0.1 * error
        return np.float32([0.3 * error + self.integral])


def cloned(env, controller, **settings):
    config = complete_config(
        {"task": "toy:env", "delta": 0.1, "steps": 20_000, "controller": "c", **settings}, None, env
    )
    model = build_model(config, env)
    note = start_from(policy_of(controller), model, config, engine_of(config, env)).note
    return model, note


def largest_error(model, controller, env):
    """Over ten episodes in which the clone acts."""
    errors = []
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        getattr(controller, "reset", lambda: None)()
        state = None
        for _ in range(10):
            action, state = model.predict(observation, state, deterministic=True)
            errors.append(abs(action - controller(observation)).max())
            observation, *_ = env.step(action)
    return max(errors)


@pytest.mark.parametrize("limit", [2.0, pytest.param(np.inf, marks=pytest.mark.slow)])
def test_the_clone_acts_as_the_controller_and_every_step_and_failure_is_counted(limit):
    envs = DummyVecEnv([lambda: Servo(limit)] * 4)
    Servo.steps = 0
    Servo.failures = 0
    model, note = cloned(envs, sluggish)
    assert model.num_timesteps == Servo.steps
    assert model.controller.failures == {"collision": Servo.failures}
    assert f"{Servo.steps:,} steps" in note
    assert largest_error(model, sluggish, Servo()) < 0.02
    # Ten steps of noise cost about 12 σ of return, whose standard deviation is about 1.
    noise = (model.policy.log_std.exp() * model.policy.action_unit).item()
    assert 0.01 < noise < 0.08

    model.lr_schedule = lambda _: 0.0
    model.learn(1, reset_num_timesteps=False)
    assert largest_error(model, sluggish, Servo()) < 0.02


@pytest.mark.slow
def test_a_controller_with_an_integral_is_cloned_into_the_memory():
    model, _ = cloned(DummyVecEnv([Servo]), WithIntegral(), policy={"memory": True})
    assert largest_error(model, WithIntegral(), Servo()) < 0.03


@pytest.mark.slow
def test_discrete_actions_are_cloned():
    model, _ = cloned(DummyVecEnv([Doors] * 4), lambda observation: observation["sign"])
    for sign in range(3):
        assert model.predict({"sign": sign, "noise": np.float32([0.3, -0.2])}, deterministic=True)[0] == sign


@pytest.mark.parametrize(("controller", "expected"), [(sluggish, False), (WithIntegral(), True)])
def test_a_memory_is_found_by_experiment(controller, expected):
    config = complete_config({"task": "toy:env", "delta": 0.1}, None, Servo())
    settings = EvaluationSettings(engine_of(config, Servo()), ["cost"], 1, 0, "mean")
    assert has_memory(policy_of(controller), settings) == expected


class Wreck(BaseCallback):
    """Ruins the policy after every update, and reschedules the checkpoints as early stopping does."""

    def __init__(self, selection):
        super().__init__()
        self.selection = selection

    def _on_rollout_start(self):
        self.model.policy.action_net.bias.data.fill_(1.0)
        self.selection.schedule(0, self.model.planned_timesteps)

    def _on_step(self):
        return True


@pytest.mark.parametrize("steps", [64, 2048])
def test_a_training_that_goes_wrong_ends_with_its_start_however_short_it_is(steps):
    model = LagrangianPPO("MlpPolicy", DummyVecEnv([Servo] * 4), n_steps=16, batch_size=64, n_epochs=1, seed=0)
    model.num_timesteps = 1000
    selection = KeepBestFeasible(Servo(), keep_start=True)
    model.learn(steps, [selection, Wreck(selection)], reset_num_timesteps=False)
    assert selection.best.timesteps == 1000
    assert abs(model.policy.action_net.bias.item()) < 0.1


def test_the_start_is_judged_by_the_controllers_episodes_and_not_by_noisy_ones():
    model = LagrangianPPO("MlpPolicy", DummyVecEnv([Servo] * 4), n_steps=16, batch_size=64, n_epochs=1, seed=0)
    selection = KeepBestFeasible(Servo(), keep_start=True)
    selection.start_values = TrainingValues((0.0,), 40)
    model.learn(256, selection)
    assert selection.candidates[0].training == selection.start_values
    assert selection.candidates[-1].training.values[0] > 0.3


class Interrupt(BaseCallback):
    def _on_step(self):
        if self.num_timesteps > 8000:
            raise KeyboardInterrupt
        return True


@pytest.mark.slow
def test_a_resumed_run_beats_its_controller_and_its_graph_stands_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    with pytest.raises(KeyboardInterrupt):
        train(Servo, delta=0.1, controller=sluggish, steps=40_000, out=tmp_path / "run", callback=Interrupt())
    run = train(Servo, resume=tmp_path / "run", controller=sluggish)
    choice = run.certificate.choice
    assert choice.conclusion == "better"
    # The controller earns −0.6·0.7·(1 − 0.7¹⁰)/0.3, since the mean distance at the start is 0.6.
    assert choice.controller.mean_return.estimate == approx(-1.36, abs=0.2)
    assert choice.policy.mean_return.estimate > -0.7

    export(run, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    observations = np.float32([[0.5, -0.2], [0.0, 0.8]])
    actions = session.run(None, {session.get_inputs()[0].name: observations})[0]
    assert actions == approx(run.policy.predict(observations)[0], abs=1e-5)


@pytest.mark.slow
def test_a_controller_that_breaks_the_requirement_is_repaired(tmp_path):
    run = train(Corridor, delta=0.05, controller=lambda _: np.float32([0.9]), steps=150_000, out=tmp_path)
    mean_return, risk = Corridor().truth(run.policy)
    assert run.certificate.choice.conclusion == "repaired"
    assert risk < 0.05
    assert mean_return > 0.5 * Corridor().optimum(0.05)
