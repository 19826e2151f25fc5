"""A simulator that allows one instance in a process, and offers a group of observations for the critic."""

from contextlib import contextmanager

import numpy as np
import pytest

from saferl_dual import InputError, KeepBestFeasible, LagrangianPPO, certify, export, train
from saferl_dual.runs import checkpoint
from saferl_dual.runs.metrics import MetricsWriter
from tests.batches import RslRlFace, Simulator
from tests.workflows.test_resume import fail_once

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be built a second time")
SMALL = {"n_steps": 8, "batch_size": 256, "n_epochs": 1}
BRIEF = {"delta": 0.5, "steps": 1024, "ppo": SMALL, "certificate": {"episodes": 64, "validation_episodes": 32}}


@pytest.fixture(autouse=True)
def no_simulator_is_open():
    Simulator.is_open = False


def through_rsl_rl(num_envs=32):
    return RslRlFace(Simulator(num_envs))


def of_one_size():
    return Simulator()


@contextmanager
def critic_group_shown(monkeypatch):
    """To make policies that have seen it."""
    with monkeypatch.context() as patch:
        patch.setattr("saferl_dual.envs.adapters.groups.PRIVILEGED_GROUPS", ())
        yield


@pytest.mark.parametrize("factory", [Simulator, through_rsl_rl])
def test_train_gets_through_and_closes_it(factory, tmp_path):
    run = train(factory, out=tmp_path / "run", **BRIEF)
    assert run.certificate.episodes == 64
    assert not Simulator.is_open


@pytest.mark.parametrize("factory", [Simulator, through_rsl_rl, pytest.param(of_one_size, marks=pytest.mark.slow)])
def test_validation_and_the_certificate_borrow_the_models_simulator(factory):
    model = LagrangianPPO("MlpPolicy", factory, delta=0.5, seed=0, **SMALL)
    selection = KeepBestFeasible(factory, 32)
    model.learn(2048, selection)
    assert selection.best is not None
    # Training's episodes began anew after each validation, so none ran on past the horizon.
    assert model.controller.statistics.recent[..., 0].max() == Simulator.max_episode_length
    with pytest.warns(UserWarning, match="There is a simulation already"):
        borrowed = certify(model, factory, episodes=64, seed=0)
    assert borrowed.episodes == 64
    assert Simulator.is_open


def test_another_factory_never_gets_the_open_simulator_and_is_refused_before_training():
    model = LagrangianPPO("MlpPolicy", Simulator, **SMALL)
    with pytest.raises(InputError, match="get_env"):
        model.learn(10**6, KeepBestFeasible(through_rsl_rl))
    assert model.num_timesteps == 0
    with pytest.raises(InputError, match="get_env"):
        certify(model, of_one_size, episodes=32)
    assert certify(model, model.get_env(), episodes=32).episodes == 32


def test_a_closed_simulator_is_not_lent():
    model = LagrangianPPO("MlpPolicy", Simulator, **SMALL)
    model.env.close()
    Simulator()
    with pytest.raises(InputError, match="could not be built"):
        certify(model, Simulator, episodes=32)


def test_the_actor_does_not_see_the_critics_group(tmp_path):
    run = train(Simulator, out=tmp_path / "run", **BRIEF)
    assert list(run.policy.observation_space) == ["policy"]
    own = {"policy": np.zeros(1, np.float32)}
    assert run.policy.predict(own | {"critic": np.ones(3, np.float32)})[0] == run.policy.predict(own)[0]


def test_a_stored_model_that_saw_the_critics_group_still_gets_it(tmp_path, monkeypatch):
    simulator = Simulator()
    with critic_group_shown(monkeypatch):
        model = LagrangianPPO("MlpPolicy", simulator, delta=0.5, seed=0, **SMALL).learn(256)
        then = certify(model, simulator, episodes=64, seed=0, baselines=False)
    model.save(tmp_path / "model")
    loaded = LagrangianPPO.load(tmp_path / "model", env=simulator)
    assert "critic" in loaded.observation_space.keys()  # noqa: SIM118
    assert certify(loaded, simulator, episodes=64, seed=0, baselines=False).mean_return == then.mean_return
    loaded.set_env(simulator)
    assert loaded.learn(256).rollout.observations["critic"].any()


@pytest.mark.slow
def test_a_stored_run_that_saw_the_critics_group_is_resumed_exported_and_started_from(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", 1)
    fail_once(monkeypatch, MetricsWriter, "write", 3, KeyboardInterrupt())
    with critic_group_shown(monkeypatch), pytest.raises(KeyboardInterrupt):
        train(Simulator, out=tmp_path / "old", **BRIEF)
    old = train(Simulator, resume=tmp_path / "old")
    new = train(Simulator, init_from=old, out=tmp_path / "new", **BRIEF)
    assert set(old.policy.observation_space) == set(new.policy.observation_space) == {"critic", "policy"}
    export(old.policy, tmp_path / "old.onnx")
    graph, run = (certify(each, Simulator, 0.5, 64, 0) for each in (tmp_path / "old.onnx", old))
    assert graph.mean_return == pytest.approx(run.mean_return, rel=1e-4)
