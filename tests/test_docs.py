"""Every example in the README and the docs runs, in a folder that has what a clone has."""

import math
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from saferl_dual.cli.arguments import _parsers
from saferl_dual.envs.registry import resolve
from saferl_dual.files.schema import keys_at
from saferl_dual.runs.task_configs import config_types
from saferl_dual.supervised.problems.common import Common
from saferl_dual.tasks.navigation.settings import Lidar, Robot, World
from saferl_dual.tasks.safety_gym.engines import DISAGREEING
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.workflows.solve import problem_names
from scripts import make_results, manual
from scripts.tables import pages
from scripts.tables.common import has, read
from scripts.tables.engines import has_cost, risks_disagree
from tests.conftest import ROOT
from tests.toys import Corridor

RESULTS = ROOT / "results"


def relative_names(paths):
    return sorted(path.relative_to(ROOT).as_posix() for path in paths)


PAGES = ["README.md", "CHANGELOG.md", *relative_names(ROOT.glob("docs/**/*.md"))]
RESULT_PAGES = relative_names(RESULTS.glob("**/*.md"))
SLOW_PAGES = ["docs/slow_simulator.md"]
# What must be true of a page's variables once its Python has run.
OUTCOMES = {
    "README": lambda v: v.run.certificate.choice.conclusion == "better",
    "architecture": lambda v: v.constraint.multiplier == approx(0.1),
    "classifier": lambda v: v.audit.verdict == "met" and v.audit.accuracy > 0.5,
    "dual": lambda v: (
        [v.x.item(), v.dual.size.price.multiplier, *v.line.tolist(), v.recall.history.values[-1].item()]
        == approx([1, 4, 0, 1, 0.9], abs=0.03)
    ),
    "navigation": lambda v: v.certificate.constraints["arrival"].verdict == "not_met",
    "own_controller": lambda v: v.certificate.verdict == "met" and v.certificate.mean_return > 200,
    "own_environment": lambda v: v.certificate.verdict == "met" and v.certificate.mean_return > 10,
    "price_of_safety": lambda v: v.certificate.verdict == "met" and v.online.dual.collision.steps == 10,
    "python": lambda v: v.done.all() and (v.state == 1000).all(),
    "fairness": lambda v: v.model.gap_ < 0.05 and v.audit.gap < 0.05 and v.audit.accuracy > 0.6,
    "invariance": lambda v: np.diff([each.relaxation for each in v.solution.constraints.values()]) > 0.3,
    "kernels": lambda v: [*v.radii, v.distances[1] / v.distances[2] / 10] == approx([1] * 4, abs=0.01),
    "manifold": lambda v: ((v.fitted.values > 0.5) == v.classes).all(),
    "pacc": lambda v: v.error == approx(0.05, abs=1e-5),
    "pde": lambda v: v.model(v.torch.tensor([[math.pi / 2, 1.0]])).item() == approx(1 / math.e, abs=0.01),
    "robustness": lambda v: v.solution.feasible and 0.27 < v.fooled < 0.302,
    "slow_simulator": lambda v: v.run.certificate.simulator_steps <= 25_000 and v.run.certificate.mean_return > -400,
    "sparse": lambda v: (abs(v.t[v.model.coef_ != 0] - 0.3) < 0.05).all() and v.model.support_ == 0.1,
    "trainer": lambda v: v.held_out.verdict == "met" and v.solution.objective == approx(0.61, abs=0.08),
    "tutorial": lambda v: 0.3 < v.speed <= 1 and v.turn > 0,
    "from_other_libraries": lambda v: v.certificate.verdict == "not_met" and v.again.dual.collision.multiplier > 0,
    "wireless": lambda v: (v.rates_of(v.fresh, v.powers).mean(0) > v.torch.tensor([1, 1.5])).all(),
}
# Added to commands that would take minutes. So little work need not end in "met".
SHORTENED = {
    " train ": "--steps 20000",
    " train --map ": "--set certificate.episodes=400 --set certificate.validation_episodes=20",
    " --seeds 5 ": "--seeds 2 --set certificate.episodes=100 --set certificate.validation_episodes=20",
    " train robot.toml ": "--set certificate.episodes=400 --set certificate.validation_episodes=20",
    " train navigation ": "--set certificate.episodes=400 --set certificate.validation_episodes=20",
    "evaluate runs/anywhere": "--episodes 10",
    " frontier ": "--steps 20000 --seeds 1 --deltas 0.2",
    "_augmented_": "--delta 0.2",
    " --vary ": "--episodes 10",
    "--engine mujoco": "--episodes 2",
}


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [line for line in lines if line.startswith("saferl-dual")]


@pytest.fixture
def clone(page, tmp_path, monkeypatch):
    """A block that begins with a file's name is saved under it."""
    for folder in ("configs", "examples", "results"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for block in blocks(page, "python") + blocks(page, "toml"):
        named = re.match(r"# (\w+\.\w+)\n", block)
        if named:
            (tmp_path / named[1]).write_text(block)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def python_pages():
    for page in PAGES:
        if page in SLOW_PAGES:
            yield pytest.param(page, marks=pytest.mark.slow)
        elif blocks(page, "python"):
            yield page


@pytest.mark.parametrize("page", list(python_pages()))
def test_the_python_examples(page, clone):
    variables = {"__name__": "example", "make_env": Corridor, "my_pid": lambda _: np.float32([0.1])}
    exec("".join(blocks(page, "python")), variables)
    assert OUTCOMES[Path(page).stem](SimpleNamespace(**variables))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands(page, clone, cli):
    for line in commands(page):
        more = " ".join(words for sign, words in SHORTENED.items() if sign in line)
        status, out, err = cli(*shlex.split(line, comments=True)[1:], *more.split())
        allowed = {0}
        if more:
            allowed = {0, 3, 4}
        assert status in allowed, f"{line}\n{out}{err}"


@pytest.mark.skipif(Path(sys.prefix) != ROOT / ".venv", reason="it would set up a second environment")
def test_the_demo(tmp_path):
    demo = subprocess.run([ROOT / "scripts/demo", "--steps", "1", "--out", tmp_path], capture_output=True, text=True)
    assert demo.stdout.startswith("Verdict:"), demo.stderr


@pytest.mark.parametrize("page", PAGES)
def test_no_example_is_left_out(page):
    """`text` is output or a synopsis. tests/test_install.py stands for the lines with pip."""
    assert set(re.findall("^```(.*)", (ROOT / page).read_text(), re.M)[::2]) <= {"python", "sh", "toml", "text"}
    for line in "".join(blocks(page, "sh")).splitlines():
        assert line.startswith(("saferl-dual", "scripts/demo", "scripts/test", "pip install"))
    for block in blocks(page, "toml"):
        assert any(block.split()[1] in line for line in commands(page))


@pytest.mark.parametrize("page", PAGES + RESULT_PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https:)([^)"]+)', (ROOT / page).read_text()):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / (name or Path(page).name)
        assert target.exists(), link
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], link


def flags():
    for command, parser in _parsers()[1].items():
        # The first action is --help.
        for action in parser._actions[1:]:
            for flag in action.option_strings:
                yield command, flag


def test_every_flag_and_config_key_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    for command, flag in flags():
        synopses = re.findall(rf"^saferl-dual {command} .*(?:\n  .*)*", page, re.M)
        assert flag in re.findall(r"[\w-]+", "".join(synopses))
    for config_type in config_types().values():
        # A task's conditions have a page or a section of their own.
        for key in set(keys_at(config_type, [])) - set(config_type.specification_keys):
            inner = [f"{key}.{each}" for each in keys_at(config_type, [key])]
            assert all(f"`{each}`" in page for each in inner or [key]), key


def test_every_key_of_a_robot_is_documented():
    page = (ROOT / "docs/navigation.md").read_text()
    for table in (Robot, Lidar, World):
        assert all(f"`{table.__name__.lower()}.{each.name}`" in page for each in fields(table))


@pytest.mark.parametrize("problem", problem_names())
def test_every_key_of_a_problem_is_documented(problem):
    for entry in fields(import_module(f"saferl_dual.supervised.problems.{problem}").Settings):
        page = "README" if entry in fields(Common) else problem
        assert f"`{entry.name}`" in (ROOT / f"docs/supervised/{page}.md").read_text()


def test_the_first_screens_pictures_are_small():
    sizes = [(ROOT / name).stat().st_size for name in re.findall('src="(.*?)"', (ROOT / "README.md").read_text())]
    assert len(sizes) == 3
    assert max(sizes) < 1_000_000


def test_warnings_follow_the_fidelity_table():
    disagreeing = set()
    for task in ARENAS:
        if not has(RESULTS, f"fidelity/{task}"):
            assert resolve(task).warnings
        elif has_cost(task) and risks_disagree(read(RESULTS, f"fidelity/{task}")):
            disagreeing.add(task)
    assert disagreeing == DISAGREEING
    assert all("known to differ" in resolve(task).warnings[0] for task in DISAGREEING)


def test_the_tables_are_those_of_the_stored_results():
    with_tables = pages.with_tables(RESULTS)
    assert {ROOT / "README.md", ROOT / "docs/performance.md", RESULTS / "suite/README.md"} <= set(with_tables)
    for page in with_tables:
        message = f"{page} is out of date: run `python -m scripts.make_results results --tables-only`"
        assert pages.filled(page, RESULTS) == page.read_text(encoding="utf-8"), message


def test_filling_replaces_a_table_and_keeps_the_prose(tmp_path):
    (tmp_path / "false_verdicts.json").write_text('{"met": 1, "undecided": 4}')
    page = tmp_path / "README.md"
    page.write_text("Before.\n<!-- safety_gym.false_verdicts -->\nstale\n<!-- end -->\nAfter.\n")
    lines = pages.filled(page, tmp_path).splitlines()
    assert lines[:2] == ["Before.", "<!-- safety_gym.false_verdicts -->"]
    assert lines[4:] == ["| 5 | 1 | 4 | 0 |", "<!-- end -->", "After."]


def test_the_driver_runs_only_the_missing_jobs_that_match(tmp_path):
    (tmp_path / "done.json").write_text("1")
    jobs = [("done", lambda: 2), ("group/new", lambda: 3), ("other", lambda: 4)]
    make_results.run_missing(tmp_path, jobs, "done|new")
    assert read(tmp_path, "done") == 1
    assert read(tmp_path, "group/new") == 3
    assert not has(tmp_path, "other")


@pytest.mark.slow
def test_every_stored_result_has_a_job(tmp_path):
    """scripts/compare_stacks.py is run by hand, and scripts/gpu-check writes gpu.json."""
    names = [name for name, _ in make_results.all_jobs(RESULTS, tmp_path)]
    assert len(names) == len(set(names))
    for path in RESULTS.glob("**/*.json"):
        name = path.relative_to(RESULTS).as_posix().removesuffix(".json")
        assert name in names or name.startswith(("stacks/", "runs/", "frontier/runs/", "gpu"))


@pytest.mark.parametrize("module", manual.PUBLIC_MODULES)
def test_the_docs_show_every_exported_name(module):
    """So the generated reference, which lists only the names that are shown, leaves none out."""
    exported = {name for name in import_module(module).__all__ if not name.startswith("_")}
    assert exported - manual.shown_names() == set()
