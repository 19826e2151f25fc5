import json
import subprocess
import sys

import pytest
import torch

from saferl_dual.tasks.safety_gym import bench

TASK = "SafetyPointGoal1-v0"
STATUS = {"met": 0, "not_met": 3, "undecided": 4}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_equal_seeds_give_equal_runs(cli, quick_config, run, tmp_path):
    status, out, err = cli("train", quick_config, "--out", tmp_path / "again", "--json")
    assert contents(tmp_path / "again") == contents(run)
    assert status == STATUS[json.loads(out)["verdict"]]
    assert all(word in err for word in ("return", "risk", "δ 0.2", "λ", "steps/s", "left"))


def test_evaluate_repeats_the_certificate_and_changes_nothing(cli, run):
    before = contents(run)
    result = json.loads(cli("evaluate", run, "--json")[1])
    assert {"format": 2, **result} == json.loads(before["certificate.json"]) | {"simulator_steps": None}
    assert set(result["constraints"]["collision"]) == {"estimate", "lower", "upper", "bound", "verdict"}
    assert contents(run) == before


@pytest.mark.parametrize(
    ("delta", "episodes", "verdict"), [(0.999, 200, "met"), (1e-5, 500, "not_met"), (0.5, 1, "undecided")]
)
def test_the_exit_status_is_the_verdict(cli, run, delta, episodes, verdict):
    status, out, _ = cli("evaluate", run, "--delta", delta, "--episodes", episodes, "--action-mode", "sample")
    assert status == STATUS[verdict]
    assert f"Verdict: {verdict.replace('_', ' ')}" in out
    assert all(words in out for words in ("native engine", "sample actions", "95% confidence", "goals reached"))


@pytest.mark.slow
def test_a_native_policy_is_evaluated_on_mujoco(cli, run):
    result = json.loads(cli("evaluate", run, "--engine", "mujoco", "--episodes", 4, "--json")[1])
    assert (result["engine"], result["episodes"], result["action_repeat"]) == ("mujoco", 4, 4)


@pytest.mark.slow
def test_a_policy_trained_on_mujoco_is_evaluated_natively(cli, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        f'task = "{TASK}"\ndelta = 0.8\n[ppo]\nn_envs = 2\n[certificate]\nepisodes = 2\nvalidation_episodes = 2'
    )
    _, out, _ = cli("train", config, "--engine", "mujoco", "--steps", 1000, "--out", tmp_path / "run")
    assert "mujoco engine" in out
    assert "standing still" in out
    assert "native engine" in cli("evaluate", tmp_path / "run", "--engine", "native", "--episodes", 10)[1]


def test_a_factorys_run_is_reopened_only_by_naming_it(cli, tmp_path):
    out = tmp_path / "run"
    assert cli("train", "tests.toys:Doors", "--delta", 0.2, "--steps", 6000, "--out", out)[0] == 0
    status, _, err = cli("evaluate", out)
    assert (status, "--env" in err) == (2, True)
    status, _, err = cli("evaluate", out, "--env", "tests.toys:Coin")
    assert (status, "Doors" in err, "Coin" in err) == (2, True, True)
    assert cli("evaluate", out, "--env", "tests.toys:Doors")[0] == 0


@pytest.mark.slow
def test_a_multiplier_at_its_cap_is_reported(cli, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('task = "tests.toys:Coin"\ndelta = 0.02\nsteps = 4000\n[dual]\ncap = 0.5')
    status, _, err = cli("train", config, "--out", tmp_path / "run")
    assert (status, "λ is at its cap" in err) == (3, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([TASK, "--delta", 0], "between 0 and 1"),
        ([TASK, "--delta", 5], "between 0 and 1"),
        ([TASK, "--delta", "nan"], "delta"),
        ([TASK, "--delta", "five"], "--delta"),
        ([TASK], "No delta"),
        ([TASK, "--detla", 0.05], "Did you mean '--delta'"),
        ([TASK, "--delta", 0.05, "--steps", -1], "steps"),
        ([TASK, "--delta", 0.05, "--seed", -1], "seed"),
        ([TASK, "--delta", 0.05, "--engine", "mujco"], "Did you mean 'mujoco'"),
        ([TASK, "--delta", 0.05, "--device", "cuda"], "no GPU"),
        (["SafetyPointGaol1-v0", "--delta", 0.05], f"Did you mean '{TASK}'"),
        (["CartPole-v1", "--delta", 0.05], 'info["cost"]'),
        (["tests.toys:Coridor", "--delta", 0.05], "Did you mean 'Corridor'"),
        (["no_such_module:make", "--delta", 0.05], "Cannot import"),
        (["missing.toml"], "Cannot read missing.toml"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, out, err = cli("train", *words, "--out", tmp_path / "run")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(cli, run):
    before = contents(run)
    for words, message in [
        (["train", TASK, "--delta", 0.05, "--out", run], "already holds a run"),
        (["train", TASK, "--delta", 0.05, "--out", run.parent], "not an empty folder"),
        (["train", TASK, "--delta", 0.05, "--out", run / "run.json"], "not an empty folder"),
        (["export", run, "--onnx", run / "metrics.csv"], "exists already"),
    ]:
        status, _, err = cli(*words)
        assert (status, message in err) == (2, True)
    assert contents(run) == before


def test_a_damaged_run_exits_2(cli, run):
    (run / "weights.safetensors").write_bytes(b"junk")
    status, _, err = cli("evaluate", run)
    assert (status, "weights.safetensors is damaged" in err) == (2, True)


@pytest.mark.slow
def test_bench_reports_ratios_of_its_rates(cli, monkeypatch):
    monkeypatch.setattr(bench, "_ROUNDS", 1)
    result = json.loads(cli("bench", "--json")[1])
    rates = result["rates"]
    assert result["ratios"] == {
        "simulator": rates["native_simulator"] / rates["shipped_simulator"],
        "training": rates["native_training"] / rates["stock_training"],
    }


def test_help_loads_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "saferl_dual", "--help"], capture_output=True, text=True
    )
    assert (result.returncode, "evaluate" in result.stdout) == (0, True)
    assert not any(f" {name}\n" in result.stderr for name in ("torch", "numpy", "numba"))


def train_briefly(cli, folder, task, extra=""):
    counts = "certificate = { episodes = 2, validation_episodes = 1 }"
    (folder / "config.toml").write_text(f'task = "{task}"\ndelta = 0.8\nsteps = 100\nppo.n_envs = 2\n{counts}\n{extra}')
    return cli("train", folder / "config.toml", "--out", folder / "run")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["SafetyHopperVelocity-v1", "SafetyRacecarCircle1-v0"])
def test_an_id_with_no_native_form_says_so_and_how_long_it_takes(cli, tmp_path, task):
    _, out, err = train_briefly(cli, tmp_path, task)
    assert "no native form" in err
    assert "expect under a minute" in err
    assert "mujoco engine" in out


def test_the_car_is_certified_on_mujoco_and_a_native_verdict_has_a_warning(cli, tmp_path):
    _, out, err = train_briefly(cli, tmp_path, "SafetyCarCircle1-v0")
    assert "native engine" in err
    assert "mujoco engine" in out
    assert "Certify with" not in out
    assert "Certify with the mujoco" in cli("evaluate", tmp_path / "run", "--engine", "native", "--episodes", 2)[1]


@pytest.mark.slow
def test_a_course_travels_with_the_run(cli, tmp_path):
    assert (
        "own course"
        in train_briefly(
            cli, tmp_path, TASK, "course.objects.hazards = { count = 1, places = [[1.4, 1.4]], size = 0.05 }"
        )[1]
    )
    for engine in ("native", "mujoco"):
        words = ("--engine", engine, "--episodes", 4, "--action-mode", "sample", "--json")
        result = json.loads(cli("evaluate", tmp_path / "run", *words)[1])
        assert (result["course"]["objects"]["hazards"]["count"], result["mean_cost"]) == (1, 0)
