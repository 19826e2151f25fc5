import json

import pytest

from saferl_dual.tasks.safety_gym.sim import cuda
from scripts import gpu_check
from tests.cuda.pretend import GPU, pretend_gpu

pytestmark = pytest.mark.cuda


def test_the_parity_check_passes_and_can_fail():
    with pretend_gpu():
        assert gpu_check.parity(GPU, worlds=4, decisions=2)["passed"]
        step = cuda.step_all.function
        cuda.step_all.function = lambda task, worlds, actions, *rest: step(task, worlds, 0.9 * actions, *rest)
        assert not gpu_check.parity(GPU, worlds=4, decisions=2)["passed"]


def test_without_a_gpu_it_says_so_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_check.main(tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_check_that_raises_fails_and_the_next_still_runs(tmp_path, monkeypatch):
    def crashing(device):
        raise RuntimeError("out of memory")

    def passing(device):
        return {"passed": True}

    monkeypatch.setattr(gpu_check, "CHECKS", (crashing, passing))
    with pretend_gpu():
        assert gpu_check.main(tmp_path) == 1
    report = json.loads((tmp_path / "gpu.json").read_text())
    assert not report["crashing"]["passed"]
    assert "out of memory" in report["crashing"]["error"]
    assert report["passing"]["passed"]
