"""What docs/architecture.md says of the code's shape. The directions of imports are in pyproject.toml."""

import ast
import json
import re
import sys
from graphlib import TopologicalSorter

import grimp
import pytest

from saferl_dual import tasks
from saferl_dual.envs import registry
from saferl_dual.runs import task_configs
from scripts.density import density, folder_of
from tests.conftest import ROOT
from tests.third_task import config, task

PACKAGE = ROOT / "saferl_dual"
OF_A_TASK = re.compile("navigation|safety.?gym|Safety[A-Z]|mujoco|lidar|keepout|arrival|hazard|^native$", re.IGNORECASE)
# Old stored names and help texts.
MAY_NAME_TASKS = ("tasks/", "migrations.py", "cli/arguments", "envs/kernels/engine.py")


def test_no_import_goes_in_a_circle_even_for_types():
    graph = grimp.build_graph("saferl_dual", cache_dir=None)
    # It raises at a circle.
    TopologicalSorter({name: graph.find_modules_directly_imported_by(name) for name in graph.modules}).prepare()


def words_of(path):
    """Its names and strings, but not its docstrings."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if id(node) not in docstrings:
            yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str))


def test_no_code_outside_a_tasks_folder_names_a_task_or_a_simulator():
    found = []
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).as_posix()
        if not name.startswith(MAY_NAME_TASKS):
            found += [(name, word) for word in words_of(path) if OF_A_TASK.search(word)]
    assert found == []


def test_statements_are_at_most_three_times_as_dense_as_those_of_stable_baselines3():
    theirs = density(folder_of("stable_baselines3"))
    for construct, rate in density(PACKAGE).items():
        assert rate <= 3 * theirs[construct], construct


@pytest.fixture
def with_a_third_task(monkeypatch):
    """The folder, and the line in tasks/__init__.py."""
    monkeypatch.setitem(sys.modules, "saferl_dual.tasks.cart.task", task)
    monkeypatch.setitem(sys.modules, "saferl_dual.tasks.cart.config", config)
    for module in (registry, task_configs):
        monkeypatch.setattr(module, "FOLDERS", (*tasks.FOLDERS, "cart"))
    caches = registry.task_types, task_configs.config_types
    for each in caches:
        each.cache_clear()
    yield
    for each in caches:
        each.cache_clear()


def test_a_new_task_is_one_folder_and_one_line(with_a_third_task, cli, tmp_path):
    run = tmp_path / "run"
    status, out, err = cli("train", "cart", "--delta", 0.4, "--set", "slope.ice=0.02", "--out", run)
    assert (status, "P(stall in" in out, "Ice: 0.02." in out) == (0, True, True), err

    status, out, _ = cli("evaluate", run, "--set", "slope.ice=0.9", "--cost-limit", 4, "--json")
    icy = json.loads(out)
    assert (status, icy["requirements"]["cost"]["cost_range"]) == (3, [0, 5])
    assert icy["changes"]["slope.ice"] == {"stored": 0.02, "judged": 0.9}
    assert cli("replay", run)[0] == 0
    assert "slope is for the cart" in cli("train", "Pendulum-v1", "--set", "slope.ice=0.1", "--out", run)[2]
