import json
from functools import partial

import numpy as np
import pytest
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import InputError, LagrangianPPO, calibrate, certify, export, train
from saferl_dual.errors import TrainingWarning
from saferl_dual.evaluation.specification import Specification
from saferl_dual.runs import checkpoint
from saferl_dual.workflows.policies import open_policy
from saferl_dual.workflows.specification.changes import Changes, named_changes
from saferl_dual.workflows.specification.question import specify
from tests.batches import steady
from tests.toys import Coin
from tests.workflows.test_train_arguments import SMALL, Watcher

judge = partial(certify, episodes=20, seed=1, processes=False, baselines=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run on a partial in which every episode fails, and a model that its callback saved."""
    folder = tmp_path_factory.mktemp("partial")
    saving = CheckpointCallback(64, str(folder), "model")
    settings = SMALL | {"min_return": 0.5, "worst_return": 0, "augmented": True}
    train(partial(Coin, np.float64(1), horizon=2), out=folder / "run", callback=saving, **settings)
    return folder


@pytest.mark.slow
def test_a_partials_arguments_reach_every_form_of_the_policy(folder):
    model = open_policy(folder / "model_64_steps.zip", trust=True)
    export(model, folder / "model.onnx")
    export(folder / "run", folder / "run.onnx")
    for policy in (folder / "run", model, folder / "model.onnx", folder / "run.onnx"):
        certificate = judge(policy, Coin)
        assert (certificate.estimate, certificate.changes) == (1, {})
        assert certificate.env_kwargs == {"risk": 1, "horizon": 2}
        assert "return" in certificate.constraints
    changes = judge(model, partial(Coin, fatal=True)).changes
    assert changes == {"env_kwargs.fatal": {"stored": None, "judged": True}}


@pytest.mark.slow
def test_calibration_has_the_stored_arguments(folder):
    for name in ("run", "model_64_steps.zip"):
        calibrated = calibrate(open_policy(folder / name, trust=True), Coin, 0.4, episodes=20)
        certificate = judge(calibrated, Coin)
        assert "it measured 1." in " ".join(certificate.diagnoses)
        assert (certificate.estimate, certificate.constraints["collision"].bound) == (1, 0.4)


@pytest.mark.slow
def test_a_warm_start_warns_of_the_arguments_that_it_drops(folder, tmp_path):
    with pytest.warns(TrainingWarning, match="Left out: env_kwargs.risk"):
        train(Coin, init_from=folder / "run", out=tmp_path, augmented=True, **SMALL)


@pytest.mark.slow
def test_a_run_is_not_resumed_on_other_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    with pytest.raises(KeyboardInterrupt):
        train(partial(Coin, risk=1.0), out=tmp_path, callback=Watcher(70, KeyboardInterrupt), **SMALL)
    for other in (partial(Coin, risk=0.0), partial(Coin, horizon=2), partial(Coin, fatal=None)):
        with pytest.raises(InputError, match="This run"):
            train(other, resume=tmp_path)
    assert train(partial(Coin, risk=1.0), resume=tmp_path).certificate.estimate == 1


def test_a_model_that_no_run_built_has_no_runs_specification():
    assert judge(LagrangianPPO("MlpPolicy", Coin(), delta=0.5), Coin).env_kwargs == {}


def test_a_partial_that_cannot_be_stored_is_not_taken_for_its_function():
    certificate = judge(steady(), partial(Coin, np.array(1.0), horizon=2), 0.5)
    assert (certificate.task, certificate.env_kwargs) == ("tests.toys:Coin(risk=...)", {"horizon": 2})
    assert certificate.estimate == 1


def test_each_environment_has_its_own_copy_of_a_nested_argument():
    def make(plan, shape):
        assert shape == (1,)
        return Coin(plan["risks"].pop())

    plan = {"risks": [0.0, 1.0]}
    certificate = judge(steady(), partial(make, plan=plan, shape=(1,)), 0.5)
    assert certificate.estimate == 1
    assert certificate.env_kwargs == {"plan": {"risks": [0, 1]}, "shape": [1]}
    assert plan == {"risks": [0, 1]}


def sized(num_envs=2, seed=0):
    return DummyVecEnv([Coin] * num_envs)


def unsized(seed=0):
    return sized()


@pytest.mark.parametrize(("factory", "key"), [(sized, "num_envs"), (sized, "seed"), (unsized, "seed")])
def test_what_a_batched_factory_is_given_anew_is_refused(factory, key):
    changes = named_changes(factory, delta=0.5).with_settings(env_kwargs={key: 3})
    with pytest.raises(InputError, match=f"Leave {key} out"):
        specify(open_policy(steady()), changes)


def test_a_partial_may_still_set_the_size_of_a_batch():
    assert judge(steady(), partial(sized, num_envs=4), 0.5).env_kwargs == {}


def test_a_factorys_own_action_noise_is_the_one_that_is_varied():
    def make(action_noise=0.0):
        return Coin(action_noise)

    changes = Changes(partial(make, action_noise=0.0), {"delta": 0.5}, variation={"action_noise": 1.0})
    question = specify(open_policy(steady()), changes)
    certificate, _ = question.certification(20, False, 0).run()
    assert (certificate.estimate, certificate.env_kwargs) == (1, {"action_noise": 1})
    assert question.disturbance.action_noise == 0


def test_a_release_that_would_drop_the_arguments_cannot_read_them():
    assert json.loads(Specification().to_json())["format"] == 1
    assert json.loads(Specification(env_kwargs={"risk": 1}).to_json())["format"] == 2
