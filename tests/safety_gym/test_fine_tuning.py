import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from saferl_dual import InputError, train
from saferl_dual.runs import checkpoint
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.loading import load_config
from saferl_dual.runs.metrics import MetricsWriter, read_metrics
from saferl_dual.tasks.safety_gym.engines import MujocoEngine

PUSH, ANT = "SafetyPointPush1-v0", "SafetyAntVelocity-v1"
SMALL = {
    "delta": 0.9,
    "steps": 2048,
    "ppo": {"n_envs": 16, "n_steps": 16, "batch_size": 128},
    "certificate": {"episodes": 2, "validation_episodes": 2, "engine": "native"},
}
FINISH = {"steps": 384, "n_envs": 1, "n_steps": 32, "learning_rate": 1e-4}


def fine_tuning_steps(config):
    fine_tuning = config.fine_tuning()
    return fine_tuning.config.steps if fine_tuning else 0


@pytest.fixture
def opened(monkeypatch):
    """For each time that MuJoCo is opened, whether it is with Euler's integrator."""
    calls, make = [], MujocoEngine.make
    monkeypatch.setattr(MujocoEngine, "make", lambda self, *rest: calls.append(self.is_euler) or make(self, *rest))
    return calls


def test_a_finish_goes_on_from_the_trained_weights_on_mujoco(tmp_path, opened):
    plain = train(PUSH, out=tmp_path / "plain", **SMALL)
    assert not opened
    finished = train(PUSH, out=tmp_path / "finished", finish=FINISH, **SMALL)
    assert opened == [False]
    before, after = (load_file(each.path / "weights.safetensors") for each in (plain, finished))
    name = "policy.mlp_extractor.policy_net.0.weight"
    assert 0 < torch.dist(before[name], after[name]) < 0.05 * before[name].norm()
    assert list(read_metrics(RunFolder.open(finished.path))["steps"][-3:]) == [2176, 2304, 2432]


def test_a_finish_that_is_broken_off_goes_on_where_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", np.inf)
    write, written = MetricsWriter.write, []

    def write_or_stop(self, values, excluded, step):
        if self.steps_before:
            written.append(step)
            if len(written) == 2:
                raise KeyboardInterrupt
        write(self, values, excluded, step)

    monkeypatch.setattr(MetricsWriter, "write", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        train(PUSH, out=tmp_path / "run", finish=FINISH, **SMALL)
    run = train(resume=tmp_path / "run")
    assert written == [32, 64, 64, 96]
    assert list(read_metrics(RunFolder.open(run.path))["steps"][-3:]) == [2176, 2304, 2432]


def test_euler_is_for_training_alone(tmp_path, opened):
    settings = {"ppo": {"n_envs": 1, "n_steps": 8}, "certificate": {"episodes": 2, "validation_episodes": 1}}
    train("SafetyHopperVelocity-v1", out=tmp_path / "run", delta=0.9, steps=8, euler=True, **settings)
    # The check before training comes first, and validation and the certificate follow.
    assert opened[:3] == [False, True, False]
    assert sum(opened) == 1


def test_a_recipe_has_a_finish_where_the_engines_differ_and_mujoco_will_judge():
    def steps(task=PUSH, **flags):
        return fine_tuning_steps(load_config(task, delta=0.05, device="cpu", **flags))

    usual = load_config(PUSH, delta=0.05, device="cpu")
    assert (usual.certificate.engine, steps(steps=usual.steps // 2)) == ("mujoco", fine_tuning_steps(usual) // 2)
    assert steps("SafetyCarCircle1-v0") > 0
    assert steps("SafetyPointGoal1-v0") == steps(engine="mujoco") == steps(augmented=True) == 0
    assert steps(certificate={"engine": "native"}) == steps(finish={"steps": 0}) == 0


def test_a_recipe_that_trains_with_euler_may_finish_with_the_model_s_own_integrator(tmp_path, opened):
    assert fine_tuning_steps(load_config(ANT, cost_limit=25)) > 0
    assert fine_tuning_steps(load_config(ANT, cost_limit=25, euler=False)) == 0
    settings = {"ppo": {"n_envs": 1, "n_steps": 8}, "certificate": {"episodes": 2, "validation_episodes": 1}}
    run = train(ANT, out=tmp_path / "run", cost_limit=25, steps=8, finish=FINISH, **settings)
    assert sum(opened) == 1
    assert read_metrics(RunFolder.open(run.path))["steps"][-1] == 8 + FINISH["steps"]


@pytest.mark.parametrize(
    ("task", "flags"), [("CartPole-v1", {"finish": {"steps": 9}}), (PUSH, {"euler": True})], ids=["finish", "euler"]
)
def test_they_are_refused_where_they_mean_nothing(task, flags):
    with pytest.raises(InputError, match="Leave it out"):
        load_config(task, delta=0.1, **flags)
