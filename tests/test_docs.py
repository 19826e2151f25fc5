import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

from saferl_dual.envs.fidelity import DISAGREEING, native_warnings
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_agent
from saferl_dual.sim.tasks import TASKS
from scripts.result_tables import read, risks_disagree

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


TRAINED_RUN, DUAL_CORE = blocks("python.md", "python")
LEDGE, TRAINING = blocks("own_environment.md", "python")


def run_example(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(code, names := {"__name__": "example"})
    return names


def test_the_guide_in_python(monkeypatch):
    certificate = run_example(LEDGE + TRAINING, monkeypatch)["certificate"]
    assert (certificate.verdict, certificate.approximate, certificate.diagnoses) == ("met", False, ())
    assert certificate.mean_return > 10


def test_the_guide_on_the_command_line(cli, tmp_path, monkeypatch):
    (tmp_path / "ledge.py").write_text(LEDGE)
    (tmp_path / "ledge.toml").write_text(*blocks("own_environment.md", "toml"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert cli("check", "ledge:Ledge", "--cost", "fell", "--cost", "effort")[0] == 0
    assert cli("train", "ledge.toml", "--out", "runs/ledge")[0] == 0


def test_the_example_of_a_trained_run(monkeypatch):
    names = run_example(TRAINED_RUN, monkeypatch)
    assert names["done"].all()
    assert (names["state"] == 1000).all()


def test_the_example_of_the_dual_core(monkeypatch):
    names = run_example(DUAL_CORE, monkeypatch)
    assert (names["x"].item(), names["dual"].size.multiplier.item()) == pytest.approx((1, 4), abs=0.01)


def test_every_config_key_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    for entry in fields(Config):
        inner = [f"{entry.name}.{each.name}" for each in fields(entry.default)] if is_dataclass(entry.default) else []
        assert entry.name == "course" or all(f"`{key}`" in page for key in inner or [entry.name]), entry.name


@pytest.mark.parametrize("path", sorted(ROOT.glob("results/runs/*seed1")), ids=lambda path: path.name)
def test_the_stored_runs_still_open(path):
    assert read_agent(RunFolder.open(path)).action_repeat == 4


def test_warnings_follow_the_fidelity_table():
    pairs = {task: read(ROOT / "results", f"fidelity/{task}") for task in TASKS}
    assert {task for task, pair in pairs.items() if pair and risks_disagree(pair)} == DISAGREEING
    assert all(pair or native_warnings(task) for task, pair in pairs.items())
    assert all("known to differ" in native_warnings(task)[0] for task in DISAGREEING)
