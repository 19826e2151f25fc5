import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from saferl_dual import Certificate, InputError, export, train
from saferl_dual.evaluation.advice import advise, conclude
from saferl_dual.evaluation.choice import Interval
from saferl_dual.evaluation.choosing import Choosing, pair_count
from saferl_dual.rl.diagnosis import OVER_BOUND
from saferl_dual.runs import checkpoint
from saferl_dual.workflows.policies import open_policy
from saferl_dual.workflows.specification.changes import named_changes
from saferl_dual.workflows.specification.question import specify
from tests.toys import Coin, Corridor, without_cost
from tests.workflows.test_train_arguments import SMALL, Watcher

pytestmark = pytest.mark.filterwarnings("ignore::saferl_dual.errors.TrainingWarning")


def at(speed):
    return lambda observation: np.float32([speed])


def slow(observation):
    return np.float32([0.2])


class Ramp:
    def __init__(self, slope=0.01):
        self.slope = slope
        self.speed = 0.0

    def reset(self):
        self.speed = 0.0

    def __call__(self, observation):
        self.speed += self.slope
        return np.float32([self.speed])


def short():
    """An episode at the speed v returns v, and collides with the chance v²."""
    return Corridor(horizon=1, danger=1.0)


def plan_for(policy, env=short, episodes=400, sequential=True, seed=0):
    plan = specify(open_policy(policy), named_changes(env, delta=0.3)).certification(episodes, sequential, seed)
    return replace(plan, baselines=False)


def choose(plan, controller, pairs=60):
    return Choosing(plan, open_policy(controller), "mine", None, pairs).run()


@pytest.mark.parametrize(
    ("policy", "controller", "conclusion", "words"),
    [
        (0.3, 0.1, "better", "Use the policy. Both meet"),
        (0.1, 0.3, "keep_controller", "returns 0.2 less"),
        (0.2, 0.2, "keep_controller", "does not beat it"),
        (0.9, 0.2, "keep_controller", "Keep your controller. It meets the requirements, and the policy breaks"),
        (0.2, 0.9, "repaired", "at a price of 0.7"),
        (0.8, 0.9, "neither", "Neither is certified"),
    ],
)
def test_the_conclusion_follows_the_truth_and_leaves_the_policys_certificate(policy, controller, conclusion, words):
    plan = plan_for(at(policy))
    certificate = choose(plan, at(controller))
    choice = certificate.choice
    assert choice.conclusion == conclusion
    assert words in choice.advice
    assert choice.gain.estimate == pytest.approx(policy - controller)
    assert replace(certificate, choice=None) == plan.run()[0]
    assert Certificate.from_dict(json.loads(json.dumps(certificate.to_dict()))).choice == choice


def test_each_candidate_is_tested_as_certify_would_at_half_the_chance_of_error():
    choice = choose(plan_for(at(0.3)), at(0.4), pairs=2).choice
    for candidate, speed in [(choice.policy, 0.3), (choice.controller, 0.4)]:
        plan = plan_for(at(speed))
        alone, _ = replace(plan, specification=replace(plan.specification, confidence=0.975)).run()
        assert (candidate.episodes, candidate.constraints) == (alone.episodes, alone.constraints)


def test_the_pairs_do_not_end_with_a_sequential_test():
    class Lottery(Coin):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action[0]) * self.np_random.random(), *rest

    plan = plan_for(at(1), lambda: Lottery(risk=0.9))
    certificate = choose(plan, at(0.5), pairs=100)
    _, table = plan_for(at(0.5), lambda: Lottery(risk=0.9), 100, sequential=False).run()
    assert certificate.episodes < 20
    assert certificate.choice.gain.estimate == pytest.approx(table.reward.mean())
    assert [pair_count(plan, steps, 100) for steps in (0, 60_000, 10**7)] == [50, 100, 400]


def test_a_narrow_met_or_a_useless_policy_is_not_recommended():
    gain = Interval(2, 1, 3)
    assert conclude("met", "undecided", "met", gain) == "keep_controller"
    assert conclude("met", "undecided", "not_met", gain) == "too_close"
    assert conclude("not_met", "met", "not_met", gain) == "neither"
    certificate = choose(replace(plan_for(at(0), episodes=60, sequential=False), baselines=True), at(0.9))
    assert "doing nothing" in certificate.diagnoses[0]
    assert "doing nothing" in certificate.choice.advice
    assert "Use the policy" not in advise("met", "met", "met", gain, is_useless=True)


@pytest.mark.parametrize("policy", ["met", "undecided"])
def test_a_worse_policy_is_not_urged_on_a_controller_that_is_only_undecided(policy):
    advice = advise("met", policy, "undecided", Interval(-8, -9, -7), is_useless=False)
    assert "Use the policy" not in advice
    assert "your controller once more" in advice
    assert " 8 " in advice


def test_a_bound_that_the_controller_meets_is_not_called_unreachable():
    plan = plan_for(at(0.9))
    plan.policy.requirements = plan.specification.requirements
    plan.policy.diagnoses = {OVER_BOUND + "collision": "Loosen the bound."}
    [diagnosis] = choose(plan, at(0.1)).diagnoses
    assert "can be met" in diagnosis
    assert "unreachable" in choose(plan, at(0.9)).diagnoses[0]


def test_a_controller_that_fails_late_leaves_the_policy_its_certificate():
    certificate = choose(plan_for(at(0.1)), lambda observation: 1 / 0)
    assert (certificate.verdict, certificate.choice) == ("met", None)
    assert "ZeroDivisionError" in certificate.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"controller": lambda observation: [1, 2, 3]}, "cannot act in .*action"),
        ({"controller": lambda observation: observation[7]}, "cannot act in .*IndexError"),
        ({"controller": 3}, "no policy"),
        ({"controller": "missing.onnx"}, "no file"),
        ({"controller": slow, "augmented": True}, "augmented run cannot start"),
        ({"controller": slow, "init_from": "runs/old"}, "only one of the two"),
        ({"controller": slow, "delta": None, "penalty": 0, "certificate": {}}, "under a requirement"),
    ],
)
def test_a_bad_controller_is_refused_before_any_file_is_made(arguments, words, tmp_path):
    with pytest.raises(InputError, match=words):
        train(Corridor(), out=tmp_path / "run", **SMALL | arguments)
    assert not list(tmp_path.iterdir())


def test_a_config_never_imports_its_controller_and_an_environment_takes_its_own_blame(tmp_path):
    with pytest.raises(InputError, match="give it again with --controller"):
        train({"task": "Pendulum-v1", "controller": "this:main"}, out=tmp_path / "run", **SMALL)
    with pytest.raises(InputError, match=r"^(?!The controller)"):
        train(without_cost(), controller=slow, out=tmp_path / "run", **SMALL)


@pytest.mark.slow
def test_a_run_is_resumed_with_its_own_controller_and_reported(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    ramp = Ramp()
    with pytest.raises(KeyboardInterrupt):
        train(Corridor, controller=ramp, out=tmp_path, callback=Watcher(70, KeyboardInterrupt), **SMALL)
    with pytest.raises(InputError, match="give it again with --controller"):
        train(Corridor, resume=tmp_path)
    with pytest.raises(InputError, match="another one"):
        train(Corridor, resume=tmp_path, controller=Ramp(0.02))
    choice = train(Corridor, resume=tmp_path, controller=ramp).certificate.choice
    assert choice.controller.mean_return.estimate == pytest.approx(0.55)
    assert json.loads((tmp_path / "certificate.json").read_text())["choice"]["advice"] == choice.advice

    names = ("--env", "tests.toys:Corridor", "--controller", f"{__name__}:slow")
    assert "another one" in cli("train", "--resume", tmp_path, *names)[2]
    assert cli("report", tmp_path)[0] == 0
    assert "Beside your controller" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_every_kind_of_controller_is_taken(tmp_path, cli):
    first = train(Corridor(), controller=torch.nn.Linear(1, 1), out=tmp_path / "first", **SMALL)
    export(first, tmp_path / "first.onnx")
    for index, controller in enumerate([first, tmp_path / "first.onnx"]):
        choice = train(Corridor(), controller=controller, out=tmp_path / str(index), **SMALL).certificate.choice
        assert choice.controller.mean_return.estimate == pytest.approx(first.certificate.mean_return, rel=1e-4)

    PPO("MlpPolicy", Corridor()).save(tmp_path / "stock.zip")
    sizes = ["--steps", 64, "--set", "ppo.n_envs=1", "--set", "ppo.n_steps=32", "--set", "certificate.episodes=20"]
    command = ["train", "tests.toys:Corridor", "--delta", 0.5, *sizes, "--out", tmp_path / "stock"]
    command += ["--set", "certificate.validation_episodes=4", "--controller", tmp_path / "stock.zip"]
    assert "--trust" in cli(*command)[2]
    assert "Your controller, " in cli(*command, "--trust")[1]
