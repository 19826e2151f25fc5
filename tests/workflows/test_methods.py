"""The ways to come by λ other than the dual: an input, or a constant."""

import csv
import json

import numpy as np
import onnx
import onnxruntime
import pytest

from saferl_dual import KeepBestFeasible, LagrangianPPO, NativeVecEnv, load_policy
from saferl_dual.runs import checkpoint
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.specification.changes import named_changes
from tests.conftest import AUGMENTED


@pytest.mark.parametrize(("flags", "weight"), [(["--unconstrained"], 0), (["--penalty", 80], 80)])
def test_a_baseline_holds_its_weight(cli, quick_config, tmp_path, flags, weight):
    config = tmp_path / "unbounded.toml"
    config.write_text(quick_config.read_text().replace("delta = 0.2", ""))
    status, out, err = cli("train", config, *flags, "--out", tmp_path / "run", "--json")
    assert status == 0
    assert "nothing to judge" in err
    assert not any("cap" in each or "unreachable" in each for each in json.loads(out)["diagnoses"])
    rows = list(csv.DictReader((tmp_path / "run/metrics.csv").open()))
    assert {float(row["multiplier"]) for row in rows} == {weight}
    assert not any(row["validation_return"] for row in rows)
    assert cli("evaluate", tmp_path / "run", "--delta", 0.001, "--episodes", 100)[0] in (3, 4)
    status, out, _ = cli("evaluate", tmp_path / "run", "--min-return", 1000, "--episodes", 100)
    assert (status, out.splitlines()[0]) == (4, "Verdict on the return: undecided")


def test_the_smallest_delta_can_be_trained_for():
    model = LagrangianPPO("MlpPolicy", NativeVecEnv("SafetyPointGoal1-v0", 4), delta=1e-5, seed=0, n_epochs=1)
    model.learn(1, selection := KeepBestFeasible("SafetyPointGoal1-v0", 2))
    assert selection.best.findings[0].bound < 1e-5


@pytest.mark.slow
def test_the_graph_holds_the_multiplier_that_evaluate_finds(cli, tmp_path):
    graph = tmp_path / "bold.onnx"
    assert cli("export", AUGMENTED, "--delta", 0.2, "--onnx", graph)[0] == 0
    metadata = {each.key: each.value for each in onnx.load(graph).metadata_props}
    certificate, agent = (
        json.loads(metadata["certificate"]),
        prepare_evaluation(AUGMENTED, named_changes(delta=0.2)).policy,
    )
    assert certificate["multipliers"] == agent.multipliers
    assert 0.05 < certificate["constraints"]["collision"]["estimate"] < certificate["constraints"]["collision"]["bound"]

    observations = NativeVecEnv("SafetyPointGoal1-v0", 200, seed=0).reset()
    [actions] = onnxruntime.InferenceSession(graph).run(None, {"observation": observations})
    assert actions == pytest.approx(agent.predict(observations)[0], abs=1e-4)
    assert np.abs(actions - load_policy(AUGMENTED).predict(observations)[0]).max() > 0.05


@pytest.mark.slow
def test_an_augmented_run_resumes_exactly(cli, quick_config, tmp_path, monkeypatch):
    words = ["train", quick_config, "--augmented", "--out"]
    cli(*words, tmp_path / "whole")
    write, calls = checkpoint.write_atomically, iter(range(1000))

    def stopping(*arguments):
        write(*arguments)
        if next(calls) == 25:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "write_atomically", stopping)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", 1e9)
    assert cli(*words, tmp_path / "broken")[0] == 1
    cli("train", "--resume", tmp_path / "broken")
    whole, broken = ((tmp_path / name / "run.json").read_text() for name in ("whole", "broken"))
    assert whole == broken
    stored = json.loads((tmp_path / "whole/certificate.json").read_text())
    assert load_policy(tmp_path / "whole").multipliers == stored["multipliers"]


def test_a_graph_of_mean_actions_is_not_covered_by_a_certificate_of_sampled_ones(cli, tmp_path):
    (tmp_path / "a.toml").write_text(
        'task = "tests.toys:Coin"\ndelta = 0.5\nsteps = 100\ncertificate.action_mode = "sample"'
    )
    cli("train", tmp_path / "a.toml", "--out", tmp_path / "run")
    assert "--action-mode mean" in cli("export", tmp_path / "run", "--onnx", tmp_path / "a.onnx")[2]


def test_mistakes(cli, run, tmp_path):
    for words, message in [
        (["export", run, "--delta", 0.01, "--onnx", tmp_path / "x"], "train with --augmented"),
        (["train", "SafetyPointGoal1-v0", "--augmented", "--penalty", 1, "--out", tmp_path / "x"], "not allowed"),
        (["train", "SafetyPointGoal1-v0", "--penalty", -1, "--out", tmp_path / "x"], "penalty must be from 0"),
        (["train", "SafetyPointGoal1-v0", "--augmented", "--init-from", run, "--out", tmp_path / "x"], "augmented"),
        (["evaluate", AUGMENTED, "--cost-limit", 3], "one requirement"),
    ]:
        status, _, err = cli(*words)
        assert (status, message in err, (tmp_path / "x").exists()) == (2, True, False), err
