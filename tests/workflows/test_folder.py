import csv
import json
import os
import pickle
import shutil
import sys
from importlib.metadata import version

import numpy as np
import pytest
import torch
from gymnasium import spaces

from saferl_dual import InputError, NativeVecEnv, load_policy
from saferl_dual.files.disk import write_atomically
from saferl_dual.runs.spaces import describe_space, rebuild_space
from tests.conftest import ROOT

FILES = ["certificate.json", "config.toml", "metrics.csv", "run.json", "weights.safetensors"]


def test_what_a_run_holds(run):
    assert sorted(path.name for path in run.iterdir()) == FILES
    manifest = json.loads((run / "run.json").read_text())
    assert (manifest["format"], manifest["seed"], manifest["versions"]["torch"]) == (1, 0, version("torch"))
    rows = list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))
    assert int(rows[-1]["steps"]) >= 200_000
    assert rows[-1]["validation_risk"]


def test_opening_unpickles_nothing(run, monkeypatch):
    observations = NativeVecEnv("SafetyPointGoal1-v0", 5, seed=0).reset()
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    monkeypatch.setattr(torch, "load", None)
    policy = load_policy(run)
    assert policy.action_repeat == 6
    assert np.array_equal(policy.predict(observations)[0], load_policy(run).predict(observations)[0])


DAMAGES = {
    "cut in half": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "replaced": lambda data: b"[]",
    "zeroed": lambda data: data[:-40] + bytes(40),
    "one bit": lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
    "removed": None,
}


def commands_on(run):
    yield from ([name, run] for name in ("evaluate", "report", "replay"))
    yield ["export", run, "--onnx", run.parent / "policy.onnx"]
    yield ["train", "--resume", run]
    yield ["train", "SafetyPointGoal1-v0", "--delta", 0.5, "--init-from", run, "--out", run.parent / "next"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_named_by_every_command(cli, run, name, damage):
    path = run / name
    path.write_bytes(DAMAGES[damage](path.read_bytes())) if DAMAGES[damage] else path.unlink()
    for words in commands_on(run):
        status, _, err = cli(*words)
        assert (status, name in err) == (2, True), words


@pytest.mark.parametrize(
    ("name", "damage"),
    [("fair/model.safetensors", each) for each in DAMAGES]
    + [("frontier/frontier.json", each) for each in DAMAGES if each != "one bit"],
)
def test_damage_to_other_results_is_named(cli, tmp_path, name, damage):
    """A frontier's points are read from its runs, so a wrong digit among them in its own file does no harm."""
    path = shutil.copytree(ROOT / "tests/fixtures/format1", tmp_path / "stored") / name
    path.write_bytes(DAMAGES[damage](path.read_bytes())) if DAMAGES[damage] else path.unlink()
    words = ["predict", path.parent, path.parents[1] / "rows.csv"] if "fair" in name else ["report", path.parent]
    status, _, err = cli(*words, "--out", tmp_path / "out")
    assert (status, path.name in err) == (2, True)


def test_no_command_imports_what_a_run_names(cli, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("from tests.toys import Painted\nopen('sprung', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    cli("train", "trap:Painted", "--delta", 0.5, "--steps", 1, "--out", run := tmp_path / "run")
    (tmp_path / "sprung").unlink()
    del sys.modules["trap"]
    load_policy(run)
    assert [cli(*words)[0] for words in commands_on(run)] == [2, 0, 2, 0, 2, 2]
    assert not (tmp_path / "sprung").exists()
    cli("evaluate", run, "--env", "trap:Painted")
    assert (tmp_path / "sprung").exists()


def test_a_newer_format_asks_for_an_upgrade(run):
    manifest = run / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load_policy(run)


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-np.inf, 0.1, (2, 3)),
        spaces.Box(0, 9, (2,), np.int64),
        spaces.MultiDiscrete([2, 3]),
        spaces.Dict([("z", spaces.Discrete(3)), ("a", spaces.MultiBinary(4))]),
    ],
)
def test_spaces_survive_json(space):
    assert rebuild_space(json.loads(json.dumps(describe_space(space), allow_nan=False))) == space
