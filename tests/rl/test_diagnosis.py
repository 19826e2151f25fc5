import re
from dataclasses import fields
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import Chance, InputError, LagrangianPPO, MeanCost, certify
from saferl_dual.cli.main import main
from saferl_dual.errors import TrainingWarning
from saferl_dual.evaluation import usefulness
from saferl_dual.rl import diagnosis
from saferl_dual.rl.diagnosis import FEW_EPISODES, Diagnostics, Window, confirmed, too_few_episodes
from saferl_dual.rl.pacing import LearningCurve
from saferl_dual.runs.tables import DualConfig
from saferl_dual.stats.binomial import judge_probability
from tests.toys import Coin, Corridor, Engine, Rewritten, with_nan


def test_an_unreachable_bound_is_told_during_training_and_in_the_result():
    make_env = partial(Coin, 0.3)
    with pytest.warns(TrainingWarning) as told:
        model = LagrangianPPO("MlpPolicy", DummyVecEnv([make_env] * 16), max_multiplier=2, seed=0).learn(8000)
    cap, over = (str(each.message) for each in told)
    assert "λ is at its cap, 2," in cap
    assert float(re.search(r"seen in training was ([\d.]+),", over)[1]) == pytest.approx(0.3, abs=0.05)
    assert "If the certificate's estimate is above it too" in over
    assert "unreachable" not in over
    certificate = certify(model, make_env, episodes=200, seed=0)
    assert certificate.verdict == "not_met"
    assert certificate.diagnoses == (cap, f"The bound on collision looks unreachable. {over}")
    assert len(model.diagnoses) == 2
    assert certify(model, make_env, 0.5, episodes=200, seed=0).diagnoses == ()

    # Under the bound but undecided; under training's bound but over a stricter one; under another name.
    for risk, asked in [
        (0.0, {"episodes": 20}),
        (0.02, {"delta": 0.001}),
        (0.0, {"requirements": {"a": Chance(0.05)}}),
    ]:
        found = certify(model, partial(Coin, risk), seed=0, **{"episodes": 200} | asked)
        assert found.estimate < 0.05
        assert not any("training" in each or "cap" in each for each in found.diagnoses)


@pytest.mark.parametrize(
    ("curve", "variance", "rises"),
    [
        (lambda t: 10 * t - 20, 1, True),
        (lambda t: 10 * t * (2 - t), 1, True),
        (lambda t: 10 * min(2 * t, 1), 1, False),
        (lambda t: -10 * t, 1, False),
        (lambda t: 10 * t, 10_000, False),
    ],
    ids=["steady", "slowing", "plateau", "falling", "within noise"],
)
def test_a_rise_is_told_from_a_plateau_and_from_noise(curve, variance, rises):
    learning = LearningCurve()
    for rollout in range(40):
        learning.add(curve(rollout / 40), variance, 100, {}, [])
    assert bool(learning.late_rise()) == rises


def test_a_met_certificate_says_that_the_return_was_still_rising():
    make_env = partial(Corridor, danger=0)
    options = {"n_steps": 20, "batch_size": 320, "n_epochs": 2, "learning_rate": 1e-3}
    model = LagrangianPPO("MlpPolicy", DummyVecEnv([make_env] * 16), delta=0.1, seed=0, **options).learn(3840)
    certificate = certify(model, make_env, episodes=50, seed=0)
    assert certificate.verdict == "met"
    assert certificate.mean_return < 9.5
    assert any("still rising" in each for each in certificate.diagnoses)


@pytest.mark.parametrize(("risks", "words"), [((0.9, 0.5, 0.2), "still falling"), ((0.9, 0.2, 0.2), "loosen")])
def test_a_risk_that_still_falls_is_not_called_unreachable(risks, words):
    diagnostics = Diagnostics(episodes=1200)
    window = Window()
    for risk in risks:
        window.add(risk, 400, 400)
    diagnostics._check_one("collision", Chance(0.05), window, None, 1.0)
    [message] = diagnostics.current.values()
    assert words in message


def test_every_option_in_a_diagnosis_exists(capsys):
    text = "".join(Path(module.__file__).read_text(encoding="utf-8") for module in (diagnosis, usefulness))
    for command in ("train", "evaluate"):
        with pytest.raises(SystemExit):
            main([command, "--help"])
    helps = capsys.readouterr().out
    flags = set(re.findall(r"--[a-z][a-z-]+", text))
    assert "--controller" in flags
    assert flags <= set(re.findall(r"--[a-z][a-z-]+", helps))
    assert set(re.findall(r"\(dual\.(\w+)\)", text)) <= {each.name for each in fields(DualConfig)}


@pytest.mark.parametrize(
    ("risk", "cap", "advises_cap"), [(0.2, 2, True), (0.2, 10 / 0.03, False), (0.95, 2, False)], ids=str
)
def test_a_higher_cap_is_advised_only_where_it_can_help(risk, cap, advises_cap):
    diagnostics = Diagnostics()
    diagnostics._check_one("collision", Chance(0.05, target=0.03), Window(latest=risk), cap, 0.3)
    [message] = diagnostics.current.values()
    assert ("raise the cap" in message) == advises_cap
    assert ("--controller" in message) != advises_cap


def test_more_episodes_are_not_advised_for_an_estimate_above_the_bound():
    def advice(failures):
        return too_few_episodes("collision", Chance(0.05), judge_probability(failures, 200, 0.05, 0.95), 200, 0.95)

    assert "--episodes" in advice(7)
    assert "--episodes" not in advice(13)
    assert "--target" in advice(13)


@pytest.mark.parametrize(("failures", "is_kept"), [(0, False), (9, True)])
def test_a_met_certificate_does_not_say_that_training_was_too_short(failures, is_kept):
    results = {"collision": judge_probability(failures, 200, 0.05, 0.95)}
    assert bool(confirmed({FEW_EPISODES: "Too few."}, {"collision": Chance(0.05)}, results)) == is_kept


def test_too_short_a_training_does_not_show_a_bound_to_be_unreachable():
    diagnoses = {diagnosis.OVER_BOUND + "collision": "Above the bound.", FEW_EPISODES: "Too few."}
    results = {"collision": judge_probability(100, 200, 0.05, 0.95)}
    assert confirmed(diagnoses, {"collision": Chance(0.05)}, results) == diagnoses


def test_a_sound_run_gets_no_diagnosis():
    model = LagrangianPPO("MlpPolicy", DummyVecEnv([partial(Corridor, danger=0)] * 16), seed=0).learn(8000)
    assert certify(model, partial(Corridor, danger=0), episodes=100, seed=0).diagnoses == ()


def test_a_policy_that_is_safe_by_standing_still_is_flagged():
    make_env = partial(Corridor, danger=1.0)
    with pytest.warns(TrainingWarning, match="barely moves"):
        envs = DummyVecEnv([make_env] * 16)
        model = LagrangianPPO("MlpPolicy", envs, initial_multiplier=50, n_steps=32, n_epochs=3, seed=0).learn(20_000)
    certificate = certify(model, make_env, episodes=100, seed=0)
    assert certificate.verdict == "met"
    assert sum("barely moves" in each for each in certificate.diagnoses) == 1


@pytest.mark.parametrize(
    ("change", "sign"),
    [
        (lambda *step: (step[0] * 0, *step[1:]), "stays the same"),
        (lambda *step: (*step[:4], step[4] | {"goals": 0}), "reaches 0 goals"),
    ],
)
def test_standing_still_is_seen_without_any_training(change, sign):
    [message] = certify(
        LagrangianPPO("MlpPolicy", Corridor()), lambda: Rewritten(Corridor(danger=0), change), 0.5, 10
    ).diagnoses
    assert sign in message


@pytest.mark.parametrize(
    ("make_env", "arguments"),
    [
        (partial(Coin, 0.0), {"delta": 0.01}),
        (Engine, {"requirements": {"fuel": MeanCost(2.9, cost="fuel", cost_range=(0, 5))}}),
    ],
)
def test_too_few_episodes_gives_a_number_that_decides(make_env, arguments):
    model = LagrangianPPO("MlpPolicy", make_env(), seed=0)
    few = certify(model, make_env, episodes=40, seed=0, **arguments)
    needed = int(re.search(r"takes about ([\d,]+)", few.diagnoses[-1])[1].replace(",", ""))
    assert few.verdict == "undecided"
    assert certify(model, make_env, episodes=2 * needed, seed=0, **arguments).verdict == "met"


def test_a_value_that_is_not_finite_is_named_with_its_place_at_once():
    def with_dict(env):
        return gym.wrappers.TransformObservation(env, lambda x: {"arm": x}, gym.spaces.Dict(arm=env.observation_space))

    model = LagrangianPPO("MlpPolicy", DummyVecEnv([lambda: with_dict(Corridor()), lambda: with_dict(with_nan(13))]))
    with pytest.raises(
        InputError, match=r"observation\['arm'\]\[0\] is not finite \(nan\) in environment 1, at step 4"
    ):
        model.learn(1000)
    assert model.num_timesteps == 2 * 13


def test_an_update_that_overflows_is_named():
    huge = Rewritten(Corridor(), lambda *step: (step[0], 1e30, *step[2:]))
    with pytest.raises(InputError, match=r"update's \w+ is not finite"):
        LagrangianPPO("MlpPolicy", huge, reward_scale=1, n_steps=32, batch_size=32, n_epochs=1).learn(32)
