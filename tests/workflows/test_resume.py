import errno
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from saferl_dual import load_policy
from saferl_dual.evaluation.certification import Certification
from saferl_dual.files.archive import read_tree
from saferl_dual.runs import checkpoint
from saferl_dual.runs.folder import RunFolder
from saferl_dual.workflows import learning

JUDGED = (0, 3, 4)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def checkpoint_after_every_rollout(monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", np.inf)


def fail_once(monkeypatch, owner, name, call, error):
    """Raises on that call of the function, counted from 1."""
    function, calls = getattr(owner, name), iter(range(1, 10**9))

    def failing(*arguments, **keywords):
        if next(calls) == call:
            raise error
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, failing)


FULL_DISK = OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    "failure",
    [
        (learning, "build_model", 1, KeyboardInterrupt()),
        (learning.MetricsWriter, "write", 30, KeyboardInterrupt()),
        (os, "fsync", 21, FULL_DISK),
        (learning, "pack_weights", 1, FULL_DISK),
        (Certification, "run", 1, KeyboardInterrupt()),
    ],
    ids=["before the first checkpoint", "after a validation", "in a checkpoint", "at the end", "in the certificate"],
)
def test_a_resumed_run_has_the_files_of_an_unbroken_one(cli, quick_config, trained_run, tmp_path, monkeypatch, failure):
    fail_once(monkeypatch, *failure)
    status, _, err = cli("train", quick_config, "--out", tmp_path / "run")
    assert (status, f"saferl-dual train --resume {tmp_path / 'run'}" in err) == (1, True)
    assert cli("train", "--resume", tmp_path / "run")[0] in JUDGED
    assert contents(tmp_path / "run") == contents(trained_run)


@pytest.mark.slow
def test_signals_lose_no_run_and_two_processes_cannot_write_one(cli, quick_config, trained_run, tmp_path):
    out, reached = tmp_path / "run", 0
    code = (
        "import saferl_dual.runs.checkpoint as c; c.SECONDS_BETWEEN, c._MOST_SHARE = 0, 1\n"
        # A shell's background job, as the tests may be, inherits SIGINT as ignored.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import runpy; runpy.run_module('saferl_dual', run_name='__main__')"
    )
    words = [quick_config, "--out", out]
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        command = [sys.executable, "-c", code, "train", *map(str, words)]
        with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.DEVNULL) as process:
            path, before = out / "checkpoint.safetensors", reached
            while reached <= before:
                assert process.poll() is None
                time.sleep(0.01)
                reached = read_tree(path)["learner"]["num_timesteps"] if path.exists() else 0
            process.send_signal(signal.SIGSTOP)
            status, _, err = cli("train", "--resume", out)
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
        assert (status, "Another process is writing" in err) == (2, True)
        assert process.returncode == (-9 if number == signal.SIGKILL else 1)
        words = ["--resume", out]
    assert "--resume" in cli("evaluate", out)[2]
    assert cli("train", *words)[0] in JUDGED
    assert contents(out) == contents(trained_run)


@pytest.mark.slow
def test_another_engine_gets_back_its_weights_optimisers_multipliers_and_normaliser(cli, tmp_path, monkeypatch):
    out, restored = tmp_path / "run", []
    fail_once(monkeypatch, learning.MetricsWriter, "write", 3, KeyboardInterrupt())
    assert cli("train", "tests.toys:Corridor", "--delta", 0.5, "--steps", 8000, "--out", out)[0] == 1
    saved, restore = read_tree(out / "checkpoint.safetensors"), checkpoint.Checkpointer._restore

    def watched(self, state):
        restore(self, state)
        restored.append({name: tensor.clone() for name, tensor in self.model.networks.state_dict().items()})
        assert {int(entry["step"]) for entry in self.model.policy.optimizer.state.values()} == {2 * 6 * 8}

    monkeypatch.setattr(checkpoint.Checkpointer, "_restore", watched)
    assert "--env" in cli("train", "--resume", out)[2]
    assert cli("train", "--resume", out, "--env", "tests.toys:Corridor")[0] in JUDGED
    torch.testing.assert_close(restored, [saved["learner"]["networks"]])
    weights = load_file(out / "weights.safetensors")
    assert weights["policy.features_extractor.count"] >= 3 * 2048
    steps = [int(line.split(",")[0]) for line in (out / "metrics.csv").read_text().splitlines()[1:]]
    assert steps == [2048, 4096, 6144, 8192, 8192]


def test_a_nan_keeps_the_last_checkpoint_and_damage_to_it_is_named(cli, tmp_path):
    out, env = tmp_path / "run", "tests.toys:with_late_nan"
    status, _, err = cli("train", env, "--delta", 0.5, "--out", out)
    assert (status, "not finite" in err, "--resume" in err) == (2, True, True)
    path = out / "checkpoint.safetensors"
    whole = path.read_bytes()
    for damaged in (whole[:1000], whole[:-1] + bytes([whole[-1] ^ 1]), b""):
        path.write_bytes(damaged)
        status, _, err = cli("train", "--resume", out, "--env", env)
        assert (status, "checkpoint.safetensors is damaged" in err) == (2, True)


def test_a_finished_run_is_not_changed_and_keeps_its_settings(cli, run):
    before = contents(run)
    assert json.loads(cli("train", "--resume", run, "--json")[1]) | {"format": 2} == json.loads(
        before["certificate.json"]
    )
    for words in (["--seed", 0], ["--delta", 0.5], ["SafetyPointGoal2-v0"]):
        status, _, err = cli("train", "--resume", run, *words)
        assert (status, "keeps its own settings" in err) == (2, True)
    assert contents(run) == before


def test_a_start_that_was_killed_at_once_leaves_a_usable_folder(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 1, "files": {}}')
    with RunFolder.create(tmp_path, 0, {"config.toml": b"task = 'any'"}) as run:
        assert run.has("config.toml")


@pytest.mark.parametrize("choice", ["keep", "reset"])
def test_a_warm_start_has_the_old_policy_and_says_what_became_of_the_multiplier(
    cli, run, quick_config, tmp_path, choice
):
    config, out = tmp_path / "frozen.toml", tmp_path / "warm"
    config.write_text(quick_config.read_text().replace("[ppo]", "[ppo]\nlearning_rate = 1e-8") + "[dual]\ninitial = 2")
    _, _, err = cli("train", config, "--steps", 1, "--init-from", run, "--multipliers", choice, "--out", out)
    old, new = (load_file(each / "weights.safetensors")["dual.collision.multiplier"].item() for each in (run, out))
    assert old > 3
    assert new == pytest.approx(old if choice == "keep" else 2)
    assert ("collision keeps" if choice == "keep" else "collision starts anew") in err
    observations = np.random.default_rng(0).random((5, 60), np.float32)
    assert load_policy(out).predict(observations)[0] == pytest.approx(
        load_policy(run).predict(observations)[0], abs=1e-3
    )


@pytest.mark.slow
def test_another_task_is_refused_by_name_unless_it_is_a_transfer(cli, run, tmp_path):
    other = "SafetyPointGoal2-v0"
    start = ["--delta", 0.5, "--steps", 1, "--init-from", run, "--out", tmp_path / "new"]
    for words in (["evaluate", run, "--env", other, "--episodes", 5], ["train", other, *start]):
        status, _, err = cli(*words)
        assert (status, "Goal1" in err, "Goal2" in err, "--transfer" in err) == (2, True, True, True)
        assert json.loads(cli(*words, "--transfer", "--json")[1])["task"] == other
    status, _, err = cli("evaluate", run, "--env", "SafetyPointButton1-v0", "--transfer")
    assert (status, "trained for the observations" in err) == (2, True)
