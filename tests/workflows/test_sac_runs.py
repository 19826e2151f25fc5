"""Runs whose learner is SAC: when it is chosen, and that all which follows a PPO run follows these too."""

import tomllib
from copy import deepcopy
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from pytest import approx

from saferl_dual import InputError, export, train
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.files.archive import read_tree
from saferl_dual.runs import checkpoint
from saferl_dual.runs.loading import complete_config, engine_of
from saferl_dual.runs.models import build_model
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.cloning import start_from
from tests.toys import Corridor, Doors
from tests.workflows.counted import counted, limited
from tests.workflows.test_cloning import Servo, WithIntegral, sluggish

SMALL = {"policy": {"hidden": [16], "critic_hidden": [16]}, "sac": {"batch_size": 16, "gradient_steps": 8}}
OBSERVATIONS = np.float32([[0.5, -0.5], [0.0, 0.8], [-0.3, 0.1]])


def config_of(env, **settings):
    return complete_config(
        {"task": "tests.toys:Corridor", "engine": "gymnasium", "delta": 0.2, **settings}, None, env()
    )


@pytest.mark.parametrize(
    ("env", "settings", "learner"),
    [
        (Corridor, {"budget": 500_000}, "sac"),
        (Corridor, {"budget": 500_001}, "ppo"),
        (Corridor, {"steps": 30_000}, "ppo"),
        (Doors, {"budget": 30_000}, "ppo"),
        (Corridor, {"budget": 30_000, "policy": {"memory": True}}, "ppo"),
        (Corridor, {"budget": 30_000, "ppo": {"gamma": 0.9}}, "ppo"),
        (Corridor, {"budget": 30_000, "algorithm": "ppo"}, "ppo"),
        (Corridor, {"sac": {"gamma": 0.9}}, "sac"),
    ],
)
def test_the_learner_follows_from_the_budget_and_the_spaces(env, settings, learner):
    config = config_of(env, **settings)
    assert config.algorithm == learner
    # The stored config is one that can be given again.
    assert complete_config(config.to_dict(), None, env()) == config


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Doors, {"algorithm": "sac"}, "the actions are discrete. Give --algorithm ppo"),
        (Corridor, {"algorithm": "sac", "policy": {"memory": True}}, "a memory to learn"),
        (Corridor, {"algorithm": "sac", "ppo": {"gamma": 0.9}}, "ppo is for PPO"),
        (Corridor, {"algorithm": "ppo", "sac": {"gamma": 0.9}}, "sac is for SAC"),
    ],
)
def test_settings_that_the_learner_would_ignore_are_refused(env, settings, message):
    with pytest.raises(InputError, match=message):
        config_of(env, **settings)


class Interrupts(Callback):
    def __init__(self):
        self.notes = []

    def on_note(self, note):
        self.notes.append(note)

    def on_rollout(self, row):
        if row["steps"] >= 1000:
            raise KeyboardInterrupt


def test_an_interrupted_run_resumes_with_its_replay_buffer_and_within_its_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", np.inf)
    tally = tmp_path / "tally"
    make_env = partial(limited, str(tally))
    progress = Interrupts()
    with pytest.raises(KeyboardInterrupt):
        train(make_env, delta=0.2, budget=2500, out=tmp_path / "run", _callback=progress, **SMALL)
    assert any("The learner is SAC" in note for note in progress.notes)
    saved = read_tree(tmp_path / "run" / "checkpoint.safetensors")["learner"]
    assert len(saved["replay"]["rows"]) == saved["num_timesteps"] > 0

    run = train(make_env, resume=tmp_path / "run")
    assert run.certificate.verdict == "met"
    assert 2000 < counted(tally) <= 2500
    assert "ppo" not in tomllib.loads((run.path / "config.toml").read_text())


def test_a_restored_state_takes_the_same_gradient_steps():
    config = config_of(Corridor, steps=512, **SMALL)
    models = []
    for steps in (384, 128):
        with engine_of(config, Corridor()).open(1, 0) as envs:
            models.append(build_model(config, envs).learn(steps))
    first, second = models
    second.load_state_dict(deepcopy(first.state_dict()))
    for model in models:
        model._current_progress_remaining = 0.5
        torch.manual_seed(0)
        model.train(4, 16)
    torch.testing.assert_close(second.networks.state_dict(), first.networks.state_dict(), atol=0, rtol=0)


def test_a_controllers_episodes_fill_the_replay_buffer_and_its_clone_acts(monkeypatch):
    monkeypatch.setattr("saferl_dual.rl.cloning._UPDATES", 100)
    monkeypatch.setattr("saferl_dual.rl.sac.algorithm._FIRST_CRITIC_STEPS", 10)
    env = Servo()
    config = complete_config({"task": "a:b", "delta": 0.2, "steps": 2000, "controller": "c", **SMALL}, None, env)
    engine = engine_of(config, env)
    with engine.open(1, 0) as envs:
        model = build_model(config, envs)
        steps_before = Servo.steps
        start_from(policy_of(sluggish), model, config, engine)

    rows = model.replay_buffer.all()
    assert len(rows.rewards) == Servo.steps - steps_before
    assert model.predict(OBSERVATIONS, deterministic=True)[0] == approx(
        np.array(list(map(sluggish, OBSERVATIONS))), abs=0.03
    )
    # The inputs end with the clone's action. With the stored correction, that moves the position as it was moved.
    clone = model.policy.clone.features_extractor
    deviation = clone.variance[0].sqrt()
    moved = (rows.next_inputs[:, 0] - rows.inputs[:, 0]) * deviation
    sent = rows.inputs[:, -1] + model.policy.action_unit * rows.actions[:, 0]
    is_one_step = rows.steps[:, 0] == 1
    torch.testing.assert_close(moved[is_one_step], sent[is_one_step], atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("controller", "conclusion"), [(sluggish, "better"), (WithIntegral(), "repaired")])
def test_it_beats_or_repairs_a_controller_and_is_exported_and_trained_on(tmp_path, controller, conclusion):
    run = train(Servo, delta=0.1, controller=controller, budget=10_000, seed=1, out=tmp_path / "run")
    assert run.certificate.verdict == "met"
    assert run.certificate.choice.conclusion == conclusion
    assert run.certificate.simulator_steps <= 10_000

    export(run, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    inputs = {each.name: np.zeros((3, each.shape[1]), np.float32) for each in session.get_inputs()}
    actions = session.run(["action"], inputs | {"observation": OBSERVATIONS})[0]
    assert actions == approx(run.policy.predict(OBSERVATIONS)[0], abs=1e-5)

    more = train(Servo, delta=0.1, init_from=run, budget=4000, out=tmp_path / "more")
    assert more.certificate.mean_return > run.certificate.mean_return - 0.2
