import json
from functools import partial

import pytest
from stable_baselines3.common.callbacks import BaseCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from saferl_dual import InputError, certify, compare, export, train
from saferl_dual.runs import checkpoint
from tests.toys import Coin

pytestmark = pytest.mark.filterwarnings("ignore::saferl_dual.errors.TrainingWarning")

SMALL = {
    "delta": 0.5,
    "steps": 96,
    "ppo": {"n_envs": 1, "n_steps": 32, "n_epochs": 1},
    "certificate": {"episodes": 20, "validation_episodes": 4},
}


class Watcher(BaseCallback):
    """Records each step's cost. After `last` steps, it stops the training or raises the `error`."""

    def __init__(self, last=None, error=None):
        super().__init__()
        self.last = last
        self.error = error
        self.costs = []

    def _on_step(self):
        self.costs += [info["cost"] for info in self.locals["infos"]]
        if self.error and self.num_timesteps == self.last:
            raise self.error
        return self.num_timesteps != self.last


@pytest.fixture(scope="module")
def doomed(tmp_path_factory):
    """A run in which every episode fails, though at the factory's default few do."""
    return train(Coin, env_kwargs={"risk": 1.0}, out=tmp_path_factory.mktemp("doomed") / "run", **SMALL)


@pytest.mark.slow
def test_the_factorys_arguments_are_part_of_the_specification(doomed, cli, tmp_path):
    assert doomed.certificate.estimate == 1
    assert doomed.certificate.env_kwargs == {"risk": 1.0}
    export(doomed, tmp_path / "policy.onnx")
    for policy in (doomed, tmp_path / "policy.onnx"):
        again = certify(policy, Coin, episodes=20, seed=1)
        assert (again.verdict, again.estimate, again.changes) == ("not_met", 1, {})
    assert compare(doomed, doomed, Coin, 10).risks["collision"].a == 1

    named = certify(doomed, partial(Coin, risk=0.0), episodes=20, seed=1)
    assert (named.estimate, named.changes) == (0, {"env_kwargs.risk": {"stored": 1.0, "judged": 0.0}})
    made = certify(doomed, Coin(0.0), episodes=20, seed=1)
    assert made.changes == {"env_kwargs.risk": {"stored": 1.0, "judged": None}}

    command = ("evaluate", doomed.path, "--env", "tests.toys:Coin")
    assert "made with risk = 1.0" in cli(*command)[1]
    changed = json.loads(cli(*command, "--set", "env_kwargs.risk=0", "--json")[1])
    assert (changed["mean_cost"], list(changed["changes"])) == (0, ["env_kwargs.risk"])


@pytest.mark.slow
def test_a_resumed_run_keeps_the_factorys_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    with pytest.raises(KeyboardInterrupt):
        train(Coin, env_kwargs={"risk": 1.0}, out=tmp_path, callback=Watcher(70, KeyboardInterrupt), **SMALL)
    watcher = Watcher()
    assert train(Coin, resume=tmp_path, callback=watcher).certificate.estimate == 1
    assert set(watcher.costs) == {1}


def test_a_callback_sees_and_stops_the_training_and_tensorboard_has_its_rollouts(tmp_path):
    watcher = Watcher(last=70)
    run = train(Coin(1.0), out=tmp_path / "run", callback=watcher, tensorboard_log=tmp_path / "logs", **SMALL)
    assert watcher.costs == [1] * 70
    assert run.certificate.verdict == "not_met"
    assert run.certificate.training_failures == {"collision": 70}
    risks = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("rollout/collision_probability")
    assert [(each.step, each.value) for each in risks] == [(32, 1), (64, 1)]


@pytest.mark.parametrize(
    ("task", "arguments", "words"),
    [
        (Coin, {"env_kwargs": {"rsik": 1}}, "Did you mean 'risk'"),
        (Coin, {"env_kwargs": {"risk": None}}, "cannot hold"),
        (Coin, {"env_kwargs": {"risk": print}}, "cannot hold"),
        (Coin, {"env_kwargs": [1]}, "by name"),
        (Coin(), {"env_kwargs": {"risk": 1}}, "takes your own factory"),
        ("SafetyPointGoal1-v0", {"env_kwargs": {"risk": 1}}, "for your own environment"),
        (Coin, {"callback": Watcher}, "an instance"),
        (Coin, {"tensorboard_log": __file__}, "is a file"),
    ],
)
def test_bad_arguments_are_refused_before_any_file_is_made(task, arguments, words, tmp_path):
    with pytest.raises(InputError, match=words):
        train(task, out=tmp_path / "run", **SMALL, **arguments)
    assert not list(tmp_path.iterdir())
