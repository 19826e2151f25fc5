"""A new learner is one folder and one line: nothing outside its folder knows which learner it has."""

import sys
import tomllib

import numpy as np
import onnxruntime
import pytest
import torch
from stable_baselines3 import SAC

from saferl_dual import InputError, KeepBestFeasible, certify, export, load_policy, train
from saferl_dual.files.archive import read_tree
from saferl_dual.rl import LEARNERS, builder
from saferl_dual.runs import checkpoint, config
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_weights
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.policies import open_policy
from tests import second_learner
from tests.second_learner import TinySAC
from tests.toys import Corridor
from tests.workflows.counted import counted, limited

OBSERVATIONS = np.linspace(0, 1, 7, dtype=np.float32)[:, None]
SETTINGS = {"delta": 0.5, "algorithm": "tiny", "steps": 400, "certificate": {"episodes": 20, "validation_episodes": 4}}


@pytest.fixture(autouse=True)
def with_a_second_learner(monkeypatch):
    """The folder, and the line in rl/__init__.py."""
    monkeypatch.setitem(sys.modules, "saferl_dual.rl.tiny.builder", second_learner)
    for module in (builder, config):
        monkeypatch.setattr(module, "LEARNERS", (*LEARNERS, "tiny"))


class Interrupts(Callback):
    def on_rollout(self, row):
        if row["steps"] >= 320:
            raise KeyboardInterrupt


def test_a_second_learner_is_resumed_selected_stored_and_certified(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", np.inf)
    with pytest.raises(KeyboardInterrupt):
        train(Corridor, out=tmp_path, _callback=Interrupts(), **SETTINGS)
    saved = read_tree(tmp_path / "checkpoint.safetensors")
    assert saved["learner"]["num_timesteps"] == 280
    assert saved["learner"]["networks"]["dual.collision.multiplier"] != 1

    run = train(Corridor, resume=tmp_path)
    assert tomllib.loads((tmp_path / "config.toml").read_text())["algorithm"] == "tiny"
    tensors, description = read_weights(RunFolder.open(tmp_path))
    assert description["kept_steps"] in range(40, 401, 40)
    assert torch.equal(run.policy.policy.actor.mu.weight, tensors["policy.actor.mu.weight"])
    assert run.certificate.policy == load_policy(tmp_path).identity()
    assert (run.certificate.episodes, list(run.certificate.constraints)) == (20, ["collision"])


@pytest.mark.slow
def test_a_second_learner_keeps_to_a_budget(tmp_path):
    tally = tmp_path / "tally"
    settings = {"delta": 0.5, "algorithm": "tiny", "ppo": {"n_envs": 1, "n_steps": 20}}
    run = train(lambda: limited(tally), budget=400, out=tmp_path / "run", **settings)
    assert 340 < counted(tally) == run.certificate.simulator_steps <= 400


@pytest.mark.slow
def test_a_second_learner_takes_the_callback_and_is_saved_and_exported(tmp_path):
    model = TinySAC("MlpPolicy", Corridor(), delta=0.3, seed=0, policy_kwargs={"net_arch": [8]})
    keep_best = KeepBestFeasible(Corridor, episodes=4)
    model.learn(200, keep_best)
    [kept] = [each for each in keep_best.candidates if each.timesteps == keep_best.best.timesteps]
    torch.testing.assert_close(model.networks.state_dict(), kept.weights)
    assert certify(model, Corridor, episodes=10, baselines=False).constraints["collision"].bound == 0.3

    expected, _ = model.predict(OBSERVATIONS, deterministic=True)
    model.save(tmp_path / "model")
    assert open_policy(tmp_path / "model.zip", trust=True).predict(OBSERVATIONS)[0] == pytest.approx(expected)
    export(model, tmp_path / "policy.onnx")
    [actions] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": OBSERVATIONS})
    assert actions == pytest.approx(expected, abs=1e-6)


def test_what_is_no_learner_is_refused_in_words(tmp_path):
    with pytest.raises(InputError, match="a SAC has none"):
        SAC("MlpPolicy", Corridor(), buffer_size=10).learn(1, KeepBestFeasible(Corridor))
    with pytest.raises(InputError, match="algorithm"):
        train(Corridor, delta=0.5, algorithm="dqn", out=tmp_path)
