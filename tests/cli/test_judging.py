"""`evaluate` on any policy, `--vary` and `compare`."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytest import approx
from scipy.stats import norm
from stable_baselines3 import PPO, SAC

from saferl_dual import certify, compare, train
from saferl_dual.workflows.vary import conditions_of
from tests.conftest import REFERENCE, ROOT
from tests.toys import Coin, Corridor

CORRIDOR = "--env", "tests.toys:Corridor", "--seed", 1, "--json"
HERE = "tests.cli.test_judging"


def slow(observation):
    return np.float32([0.3])


def fast(observation):
    return np.float32([1.0])


def echo(observation):
    return observation


def test_a_function_and_its_table(cli, tmp_path):
    status, out, err = cli("evaluate", f"{HERE}:slow", *CORRIDOR, "--delta", 0.05, "--csv", tmp_path / "e.csv")
    result, table = json.loads(out), pd.read_csv(tmp_path / "e.csv")
    assert (status, result["episodes"], len(table)) == (0, 1000, 1000)
    assert (table["collision"] > 0).mean() == result["constraints"]["collision"]["estimate"]
    assert "Certifying" in err
    env, row = Corridor(), table[table["collision"] > 0].iloc[0]
    env.reset(seed=int(row["seed"]))
    assert sum(env.step(slow(None))[4]["cost"] for _ in range(10)) == row["collision"]


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_a_zip_opens_only_with_trust(kind, cli, tmp_path):
    (model := kind("MlpPolicy", Corridor(), seed=0)).save(path := tmp_path / "model.zip")
    words = "evaluate", path, *CORRIDOR, "--delta", 0.5, "--episodes", 20
    status, _, err = cli(*words)
    assert (status, "--trust" in err) == (2, True)
    assert json.loads(cli(*words, "--trust")[1])["mean_return"] == approx(certify(model, Corridor, 0.5, 20).mean_return)


@pytest.mark.slow
def test_an_export_acts_as_its_run_with_its_state_and_repeat(cli, tmp_path):
    run, task = ROOT / "results/runs/SafetyPointButton1-v0_delta0.05_seed1", "SafetyPointButton1-v0"
    cli("export", run, "--onnx", graph := tmp_path / "policy.onnx")
    found = compare(run, graph, task, episodes=200, seed=0)
    assert found.mean_return.a > 12
    assert found.mean_return.lower < 0 < found.mean_return.upper < 1
    status, out, _ = cli("evaluate", graph, "--env", task, "--delta", 0.2, "--sequential", "--seed", 0)
    assert (status, "held for 4 steps" in out) == (0, True)


@pytest.mark.parametrize("batch", [{0: "batch"}, None])
def test_someone_elses_graph(batch, tmp_path):
    module, path = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Sigmoid()).eval(), tmp_path / "theirs.onnx"
    torch.onnx.export(module, (torch.zeros(2 if batch else 1, 1),), path, dynamic_shapes=[batch], verbose=False)
    assert certify(path, Corridor, 0.5, 40).mean_return == approx(certify(module, Corridor, 0.5, 40).mean_return)


def test_compare_finds_the_true_differences(cli, tmp_path):
    status, out, _ = cli("compare", f"{HERE}:slow", f"{HERE}:fast", *CORRIDOR, "--csv", tmp_path / "pairs.csv")
    result, table = json.loads(out), pd.read_csv(tmp_path / "pairs.csv")
    risk, truth = result["risks"]["collision"], (1 - 0.02 * 0.09) ** 10 - 0.98**10
    assert (status, result["paired"], result["mean_return"]["estimate"]) == (0, True, approx(7))
    assert 0.1 < risk["lower"] < truth < risk["upper"] < 0.25
    # On one seed, whatever hits the slow one hits the fast one too.
    assert (table["collision_a"] <= table["collision_b"]).all()
    assert "no clear difference" in cli("compare", REFERENCE, REFERENCE, "--episodes", 50)[1]


def test_each_condition_has_its_true_risk(cli, tmp_path):
    vary = "observation_noise=0,0.2", "action_noise=0.1", "horizon=3"
    words = "evaluate", f"{HERE}:echo", "--env", "tests.toys:Wall", "--delta", 0.03, "--seed", 0, "--json"
    status, out, _ = cli(*words, *(f"--vary={each}" for each in vary), "--plot", tmp_path / "vary.png")
    result = json.loads(out)
    assert (status, result["verdict"]) == (3, "not_met")
    for each, truth in zip(result["certificates"], [0, 2 * norm.cdf(-1), 2 * norm.cdf(-2), 0], strict=True):
        assert each["constraints"]["collision"]["lower"] <= truth < each["constraints"]["collision"]["upper"]
        assert each["confidence"] == approx(1 - 0.05 / 4)
    assert result["certificates"][-1]["mean_return"] == 3
    assert Image.open(tmp_path / "vary.png").width > 1000


def test_a_delay_shows_the_policy_an_earlier_observation(cli, tmp_path):
    words = "evaluate", f"{HERE}:echo", *CORRIDOR, "--delta", 0.5, "--episodes", 10, "--plot", tmp_path / "vary.png"
    returns = [each["mean_return"] for each in json.loads(cli(*words, "--vary", "delay=0,2")[1])["certificates"]]
    assert returns == approx([sum(range(10)) / 10, sum(range(8)) / 10])


def test_a_key_that_a_factory_swallows_is_refused_and_one_that_it_reads_is_varied(cli, tmp_path):
    words = "evaluate", f"{HERE}:slow", "--env", "tests.toys:lenient", "--delta", 0.3, "--episodes", 40, "--seed", 0
    words += "--plot", tmp_path / "vary.png"
    status, _, err = cli(*words, "--vary", "action-noise=0,0.9")
    assert (status, "Did you mean 'action_noise'" in err) == (2, True)
    status, _, err = cli(*words, "--vary", "risk=5ms")
    assert (status, "fails with risk = '5ms'" in err) == (2, True)
    certificates = json.loads(cli(*words, "--vary", "risk=0,.9", "--json")[1])["certificates"]
    assert [each["verdict"] for each in certificates] == ["met", "not_met"]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        (".5, 1., 05,", [0.5, 1, 5]),
        ("10%,1/4,−2,1e-2", [0.1, 0.25, -2, 0.01]),
        ("0,1; 0,25", [0.1, 0.25]),
        ("[0,.1],[.1, .2]", [[0, 0.1], [0.1, 0.2]]),
        ("True,icy", [True, "icy"]),
    ],
)
def test_values_are_read_as_people_type_them(typed, values):
    assert conditions_of([f"key={typed}"]) == [("key", value) for value in values]


def test_a_denser_course_is_riskier(cli, tmp_path):
    words = "evaluate", REFERENCE, "--episodes", 600, "--plot", tmp_path / "vary.png", "--json", "--vary"
    few, many = json.loads(cli(*words, "course.objects.hazards.size=0.1,0.3")[1])["certificates"]
    assert few["constraints"]["collision"]["upper"] < many["constraints"]["collision"]["lower"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.onnx", *CORRIDOR, "--delta", 0.1], "no file"),
        ([f"{HERE}:slow", "--delta", 0.1], "--env"),
        ([f"{HERE}:slow", *CORRIDOR], "--delta"),
        ([f"{HERE}:slow", *CORRIDOR, "--delta", 0.1, "--vary", "dangr=1"], "Did you mean 'danger'"),
        ([f"{HERE}:slow", *CORRIDOR, "--delta", 0.1, "--vary", "delay=0,-1"], "delay must be"),
        ([f"{HERE}:slow", *CORRIDOR, "--delta", 0.1, "--vary", "delay"], "KEY=V,V"),
        ([REFERENCE, "--vary", "course.extnt=1"], "extent"),
        ([REFERENCE, "--csv", ROOT / "README.md"], "exists"),
        ([], "POLICY"),
    ],
)
def test_mistakes_are_named_before_any_episode(words, message, cli):
    status, _, err = cli("evaluate", *words)
    assert (status, message in err, "Certifying" in err) == (2, True, False), err


@pytest.mark.slow
def test_slow_episodes_are_certified_sequentially_and_the_run_repeats_that(cli, tmp_path):
    status, out, err = cli("train", "tests.toys:Doors", "--delta", 0.05, "--steps", 8000, "--out", tmp_path, "--json")
    certificate, again = json.loads(out), ("evaluate", tmp_path, "--env", "tests.toys:Doors", "--json")
    assert (status, certificate["sequential"], "Validating" in err) == (0, True, True)
    assert certificate["episodes"] < 200
    assert json.loads(cli(*again)[1]) == certificate
    fixed = json.loads(cli(*again, "--episodes", 300)[1])
    assert (fixed["episodes"], fixed["sequential"], fixed["policy"]) == (300, False, certificate["policy"])


def test_a_given_count_is_a_fixed_one(tmp_path):
    certificate = train(Coin, delta=0.5, steps=1, certificate={"episodes": 300}, out=tmp_path).certificate
    assert (certificate.episodes, certificate.sequential) == (300, False)
