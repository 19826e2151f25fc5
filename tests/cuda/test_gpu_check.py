import json
import sys

import pytest

from saferl_dual.errors import TrainingWarning
from saferl_dual.tasks.safety_gym.sim import cuda
from scripts import gpu_check
from tests.cuda.pretend import GPU, pretend_gpu

pytestmark = pytest.mark.cuda


def test_the_parity_check_passes_and_can_fail():
    with pretend_gpu():
        assert gpu_check.parity(GPU, worlds=4, decisions=2)["passed"]
        step = cuda.step_all.function
        cuda.step_all.function = lambda task, words, slots, actions, *rest: step(
            task, words, slots, 0.9 * actions, *rest
        )
        assert not gpu_check.parity(GPU, worlds=4, decisions=2)["passed"]


def test_without_a_gpu_it_says_so_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_check.main(tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_check_that_raises_crashes_or_hangs_fails_and_the_next_still_runs(tmp_path, monkeypatch):
    programs = {
        "raising": "raise RuntimeError('out of memory')",
        "crashing": "import os; os._exit(9)",
        "hanging": "import time; time.sleep(60)",
        "passing": """print('a warning'); print('{"passed": true}')""",
    }
    monkeypatch.setattr(gpu_check, "CHECKS", programs)
    monkeypatch.setattr(gpu_check, "SECONDS_EACH", 3)
    monkeypatch.setattr(gpu_check, "command_for", lambda name: [sys.executable, "-S", "-c", programs[name]])
    with pretend_gpu():
        assert gpu_check.main(tmp_path) == 1
    report = json.loads((tmp_path / "gpu.json").read_text())
    assert [report[name]["passed"] for name in programs] == [False, False, False, True]
    assert "out of memory" in report["raising"]["error"]
    assert "stopped after" in report["hanging"]["error"]


@pytest.mark.slow
def test_the_check_of_an_evaluations_graph_passes_and_can_fail(monkeypatch):
    with pretend_gpu():
        assert gpu_check.evaluation_graph(GPU, episodes=2)["passed"]
        monkeypatch.setattr("tests.cuda.recording.Graph.replay", lambda graph: None)
        with pytest.raises(TrainingWarning, match="did not match"):
            gpu_check.evaluation_graph(GPU, episodes=2)
