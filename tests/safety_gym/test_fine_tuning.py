from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import InputError, train
from saferl_dual.runs import checkpoint
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.loading import complete_config, engine_of, load_config
from saferl_dual.runs.metrics import MetricsWriter, read_metrics
from saferl_dual.runs.models import build_model
from saferl_dual.tasks.safety_gym.engines import MujocoEngine
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.fine_tuning import MOST_LENGTH, ExtendUntilSafe
from tests.toys import Coin

PUSH = "SafetyPointPush1-v0"
ANT = "SafetyAntVelocity-v1"
SMALL = {
    "delta": 0.9,
    "steps": 2048,
    "ppo": {"n_envs": 16, "n_steps": 16, "batch_size": 128},
    "certificate": {"episodes": 2, "validation_episodes": 2, "engine": "native"},
}
FINE_TUNING = {"steps": 384, "n_envs": 1, "n_steps": 32, "learning_rate": 1e-4}


def fine_tuning_steps(config):
    fine_tuning = config.fine_tuning()
    return fine_tuning.config.steps if fine_tuning else 0


@pytest.fixture
def opened(monkeypatch):
    """For each time that MuJoCo is opened, whether it is with Euler's integrator."""
    calls = []
    make = MujocoEngine.make

    def recording_make(self, *rest):
        calls.append(self.is_euler)
        return make(self, *rest)

    monkeypatch.setattr(MujocoEngine, "make", recording_make)
    return calls


@pytest.fixture
def is_safe(monkeypatch):
    """Spares a fine-tuning its validation, whose whole episodes are slow."""
    monkeypatch.setattr(ExtendUntilSafe, "_chance_of_met", lambda _: 1.0)


@pytest.mark.parametrize(("risk", "timesteps", "factor"), [(0.0, 64, 1), (1.0, 192, 16)])
def test_it_goes_on_under_a_higher_multiplier_while_validation_fails(risk, timesteps, factor):
    make_env = partial(Coin, risk=risk)
    given = {"task": "a:b", "delta": 0.2, "steps": 64, "penalty": 1.0, "ppo": {"n_envs": 1, "n_steps": 32}}
    config = complete_config(given, None, make_env())
    model = build_model(config, DummyVecEnv([make_env]))
    model.learn(MOST_LENGTH * 64, ExtendUntilSafe(config, engine_of(config, make_env()), Callback(), 0))
    assert (model.num_timesteps, model.controller.multipliers.item()) == (timesteps, factor)


def test_fine_tuning_continues_from_the_trained_weights_on_mujoco(tmp_path, opened, is_safe):
    plain = train(PUSH, out=tmp_path / "plain", **SMALL)
    assert not opened
    fine_tuned = train(PUSH, out=tmp_path / "fine_tuned", finish=FINE_TUNING, **SMALL)
    assert opened == [False]
    before, after = (load_file(each.path / "weights.safetensors") for each in (plain, fine_tuned))
    name = "policy.mlp_extractor.policy_net.0.weight"
    assert 0 < torch.dist(before[name], after[name]) < 0.05 * before[name].norm()
    assert list(read_metrics(RunFolder.open(fine_tuned.path))["steps"][-3:]) == [2176, 2304, 2432]


@pytest.mark.slow
def test_interrupted_fine_tuning_resumes_where_it_was(tmp_path, monkeypatch, is_safe):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", np.inf)
    write = MetricsWriter.write
    written = []

    def write_or_stop(self, values, excluded, step):
        if self.steps_before:
            written.append(step)
            if len(written) == 2:
                raise KeyboardInterrupt
        write(self, values, excluded, step)

    monkeypatch.setattr(MetricsWriter, "write", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        train(PUSH, out=tmp_path / "run", finish=FINE_TUNING, **SMALL)
    run = train(resume=tmp_path / "run")
    assert written == [32, 64, 64, 96]
    assert list(read_metrics(RunFolder.open(run.path))["steps"][-3:]) == [2176, 2304, 2432]


@pytest.mark.slow
def test_euler_is_for_training_alone(tmp_path, opened):
    settings = {"ppo": {"n_envs": 1, "n_steps": 8}, "certificate": {"episodes": 2, "validation_episodes": 1}}
    train("SafetyHopperVelocity-v1", out=tmp_path / "run", delta=0.9, steps=8, euler=True, **settings)
    # The check before training comes first, and validation and the certificate follow.
    assert opened[:3] == [False, True, False]
    assert sum(opened) == 1


def test_a_recipe_fine_tunes_where_the_engines_differ_and_mujoco_will_judge():
    def steps(task=PUSH, **flags):
        return fine_tuning_steps(load_config(task, delta=0.05, device="cpu", **flags))

    default = load_config(PUSH, delta=0.05, device="cpu")
    assert (default.certificate.engine, steps(steps=default.steps // 2)) == ("mujoco", fine_tuning_steps(default) // 2)
    assert steps("SafetyCarCircle1-v0") > 0
    assert steps("SafetyPointGoal1-v0") == steps(engine="mujoco") == steps(augmented=True) == 0
    assert steps(certificate={"engine": "native"}) == steps(finish={"steps": 0}) == 0


def test_a_recipe_that_trains_with_euler_may_fine_tune():
    assert fine_tuning_steps(load_config(ANT, cost_limit=25)) > 0
    assert fine_tuning_steps(load_config(ANT, cost_limit=25, euler=False)) == 0


@pytest.mark.slow
def test_fine_tuning_after_euler_uses_the_models_own_integrator(tmp_path, opened, is_safe):
    settings = {"ppo": {"n_envs": 1, "n_steps": 8}, "certificate": {"episodes": 2, "validation_episodes": 1}}
    run = train(ANT, out=tmp_path / "run", cost_limit=25, steps=8, finish=FINE_TUNING, **settings)
    assert sum(opened) == 1
    assert read_metrics(RunFolder.open(run.path))["steps"][-1] == 8 + FINE_TUNING["steps"]


@pytest.mark.parametrize(
    ("task", "flags"), [("CartPole-v1", {"finish": {"steps": 9}}), (PUSH, {"euler": True})], ids=["finish", "euler"]
)
def test_fine_tuning_and_euler_are_refused_where_they_mean_nothing(task, flags):
    with pytest.raises(InputError, match="Leave it out"):
        load_config(task, delta=0.1, **flags)
