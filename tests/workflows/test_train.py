"""`train` in Python, and the command on batched environments."""

import json
import tomllib

import numpy as np
import onnxruntime
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from saferl_dual import Chance, InputError, LagrangianPPO, export, train
from saferl_dual.runs import checkpoint
from saferl_dual.runs.metrics import MetricsWriter
from tests.batches import Own, risk_at
from tests.conftest import QUICK_CONFIG
from tests.toys import Coin, Corridor, Engine
from tests.workflows.test_resume import contents, fail_once

BRIEF = ("--delta", 0.5, "--steps", 2000, "--set", "certificate.validation_episodes=20")


def stacked():
    return VecFrameStack(VecNormalize(DummyVecEnv([Corridor] * 4)), 2)


def test_python_writes_the_commands_files(trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = tomllib.loads(QUICK_CONFIG)
    run = train(settings.pop("task"), **settings)
    assert contents(run.path) == contents(trained_run)
    assert run.path.as_posix() == "runs/SafetyPointGoal1-v0-1"
    assert (
        run.certificate.to_dict()["constraints"] == json.loads(contents(trained_run)["certificate.json"])["constraints"]
    )
    assert run.policy.action_repeat == 6


@pytest.mark.slow
def test_a_batched_simulator_learns_its_optimum_and_a_resumed_run_is_an_unbroken_one(tmp_path, monkeypatch):
    settings = {"delta": 0.2, "steps": 120_000, "ppo.n_envs": 64}
    run = train(Own, out=tmp_path / "whole", **settings)
    speed = run.policy.predict(np.float32([[0], [0.25], [0.5], [0.75]]))[0].mean()
    assert run.certificate.verdict == "met"
    assert 0.05 < risk_at(speed) < 0.2

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", 1)
    fail_once(monkeypatch, MetricsWriter, "write", 45, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train(Own, out=tmp_path / "broken", **settings)
    assert contents(train(Own, resume=tmp_path / "broken").path) == contents(run.path)


@pytest.mark.parametrize(
    ("task", "n_envs", "repeat"),
    [
        ("tests.batches:rsl_rl_lanes", 16, 1),
        pytest.param(f"{__name__}:stacked", 4, 1, marks=pytest.mark.slow),
        ("tests.toys:held", 16, 5),
    ],
)
def test_the_command_takes_what_a_factory_gives(cli, tmp_path, task, n_envs, repeat):
    status, out, err = cli("train", task, *BRIEF, "--out", tmp_path / "run", "--json")
    assert status in (0, 3, 4), err
    config = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert (config["ppo"]["n_envs"], config["policy"]["action_repeat"]) == (n_envs, repeat)
    again = json.loads(cli("evaluate", tmp_path / "run", "--env", task, "--json")[1])
    assert again == json.loads(out) | {"simulator_steps": None}


@pytest.mark.slow
def test_a_termination_can_be_the_collision(cli, tmp_path):
    words = ("Hopper-v5", "--fail-on", "terminated", "--set", "certificate.episodes=10", "--set", "ppo.n_envs=2")
    status, out, _ = cli("train", *words, *BRIEF, "--steps", 1, "--out", tmp_path / "run", "--json")
    result = json.loads(out)
    assert (status, result["requirements"]["collision"]["cost"], result["mean_cost"]) == (3, "terminated", 1)
    assert "--fail-on terminated" in cli("train", "CartPole-v1", "--delta", 0.1, "--out", tmp_path / "other")[2]
    assert cli("check", "CartPole-v1", "--fail-on", "terminated")[0] == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("ppo.gama=0.9", "Did you mean 'gamma'"),
        ("gamma=0.9", "belongs in the table [ppo]"),
        ("ppo.gamma", "KEY=VALUE"),
        ("ppo.gamma=high", "must be a finite number"),
        ("policy.activation=sine", "Choose from"),
        ("policy.hidden=[8, 0]", "from 1 to"),
    ],
)
def test_a_bad_setting_is_named(cli, tmp_path, setting, message):
    status, _, err = cli("train", "SafetyPointGoal1-v0", "--delta", 0.1, "--set", setting, "--out", tmp_path / "run")
    assert (status, message in err) == (2, True), err


def test_requirements_may_be_objects_but_a_run_holds_no_function(tmp_path):
    counts = {"episodes": 20, "validation_episodes": 2}
    run = train(
        Engine(), requirements={"crash": Chance(0.5, cost="crash")}, steps=1, certificate=counts, out=tmp_path / "a"
    )
    assert list(run.policy.requirements) == ["crash"]
    with pytest.raises(InputError, match="holds no code"):
        train(Coin, requirements={"any": Chance(0.5, cost=lambda *_: 0)}, out=tmp_path / "b")
    with pytest.raises(InputError, match="decides for itself"):
        train(Own(4), delta=0.1, ppo={"n_envs": 8}, out=tmp_path / "b")


def test_a_model_is_exported_with_its_normaliser(tmp_path):
    envs = VecNormalize(DummyVecEnv([Corridor]))
    model = LagrangianPPO("MlpPolicy", envs, n_steps=32, batch_size=32, seed=0).learn(32)
    model.policy.action_net.weight.data *= 30
    export(model, tmp_path / "policy.onnx")
    rows = np.float32([[0.1], [0.5], [0.9]])
    [actions] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": rows})
    assert actions == pytest.approx(model.predict(envs.normalize_obs(rows), deterministic=True)[0], abs=1e-5)
    assert b"site-packages" not in (tmp_path / "policy.onnx").read_bytes()
    model.learn(32)
