"""A run with --memory is resumed, exported, reported on and started from like any other."""

import numpy as np
import pytest

from saferl_dual import load_policy
from saferl_dual.runs import checkpoint
from saferl_dual.workflows import learning
from tests.conftest import ROOT
from tests.workflows.test_resume import JUDGED, contents, fail_once

SMALL = ("--steps", 60_000, "--set", "certificate.episodes=40", "--set", "certificate.validation_episodes=10")


@pytest.mark.slow
def test_a_run_with_memory_goes_through_every_command(cli, quick_config, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", np.inf)
    first_hit = ("--set", "cost.signal=first_hit", "--set", "cost.gamma=1")
    train = ("train", quick_config, "--memory", *SMALL, *first_hit)
    whole = tmp_path / "whole"
    assert cli(*train, "--out", whole)[0] in JUDGED
    assert load_policy(whole).policy.memory.units > 0

    fail_once(monkeypatch, learning.MetricsWriter, "write", 4, KeyboardInterrupt())
    assert cli(*train, "--out", tmp_path / "broken")[0] == 1
    assert cli("train", "--resume", tmp_path / "broken")[0] in JUDGED
    assert contents(tmp_path / "broken") == contents(whole)

    assert cli("train", quick_config, *SMALL, "--init-from", whole, "--out", tmp_path / "next")[0] in JUDGED
    assert load_policy(tmp_path / "next").policy.memory.units > 0
    assert cli("export", whole, "--onnx", tmp_path / "policy.onnx")[0] == 0
    assert cli("evaluate", tmp_path / "policy.onnx", "--episodes", 10)[0] in JUDGED
    assert cli("report", whole)[0] == 0
    assert "a calibrated critic" in (whole / "report.html").read_text()


@pytest.mark.slow
def test_a_navigation_policy_can_have_memory(cli, tmp_path):
    run = tmp_path / "run"
    assert cli("train", ROOT / "examples/office.yaml", "--delta", 0.2, "--memory", *SMALL, "--out", run)[0] in JUDGED
    assert cli("export", run, "--onnx", tmp_path / "policy.onnx")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--augmented"], "cannot have policy.memory"), (["--set", "policy.mirror=true"], "mirrored")],
)
def test_what_does_not_go_with_memory_is_refused(cli, quick_config, tmp_path, flags, message):
    status, _, err = cli("train", quick_config, "--memory", *flags, "--out", tmp_path / "run")
    assert status == 2
    assert message in err
