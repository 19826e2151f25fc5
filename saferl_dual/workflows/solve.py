"""Run one of the supervised problems from its config."""

import warnings
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from saferl_dual.errors import InputError, TrainingWarning, check_choice, check_format
from saferl_dual.files.disk import check_unused, to_json, versions, write_output
from saferl_dual.files.schema import build, read_toml
from saferl_dual.supervised import problems
from saferl_dual.supervised.problems.common import SOLVE_FORMAT, held_out_as_json
from saferl_dual.supervised.seeding import seeded
from saferl_dual.viz.figures import to_png

RESULT = "result.json"
PICTURE = "plot.png"


def problem_names() -> list[str]:
    return [each.name for each in iter_modules(problems.__path__) if each.name != "common"]


def solve(path: Path, out: Path, on_progress: Callable[[object], None], **flags: Any) -> dict[str, Any]:
    """Solve a config's problem, and write its result and plot. Flags override it, and its paths are relative to it."""
    given = read_toml(path) | flags
    check_format(path, given.get("format"), SOLVE_FORMAT)
    if "problem" not in given:
        raise InputError(
            f'{path} names no problem. Add a line such as problem = "pde"; a config with a task is for `train`.'
        )
    check_choice("problem", given["problem"], problem_names())
    problem = import_module(f"{problems.__name__}.{given['problem']}")
    if isinstance(given.get("data"), str):
        given["data"] = str(path.parent / given["data"])
    settings = build(problem.Settings, given)
    check_unused(out)
    with seeded(settings.seed), warnings.catch_warnings(action="always", category=TrainingWarning):
        warnings.showwarning = lambda message, *_: on_progress(f"Warning: {message}")
        outcome = problem.solve(settings, on_progress)
    result = {
        "problem": settings.problem,
        "objective": outcome.objective,
        "constraints": {name: asdict(each) for name, each in outcome.constraints.items()},
        "verdict": outcome.verdict,
        **outcome.findings,
    }
    if outcome.held_out is not None:
        result["held_out"] = held_out_as_json(outcome.held_out)
    write_output(out / PICTURE, to_png(outcome.figure))
    stored = {"format": SOLVE_FORMAT, **result, "settings": asdict(settings), "versions": versions()}
    write_output(out / RESULT, to_json(stored))
    return result
