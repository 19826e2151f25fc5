"""Certify any policy."""

import csv as csv_module
import io
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from saferl_dual.envs.registry import EnvSource
from saferl_dual.errors import InputError
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.decidability import warn_of_what_cannot_be_met
from saferl_dual.evaluation.episodes import Progress, Source, run_episodes
from saferl_dual.files.disk import check_new, write_new
from saferl_dual.rl.requirements import Requirement
from saferl_dual.workflows.policies import open_policy
from saferl_dual.workflows.specification.changes import named_changes
from saferl_dual.workflows.specification.question import specify

File = str | PathLike[str]


def certify(
    model: Any,
    make_env: EnvSource,
    delta: float | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    *,
    requirements: Mapping[str, Requirement] | None = None,
    worst_cost: float | None = None,
    min_return: float | None = None,
    worst_return: float | None = None,
    confidence: float | None = None,
    sequential: bool = False,
    action_mode: str | None = None,
    engine: str | None = None,
    transfer: bool = False,
    processes: bool | None = None,
    baselines: bool = True,
    csv: File | None = None,
    on_progress: Progress | None = None,
) -> Certificate:
    """Test the requirements on fresh episodes; for one, whether P(any collision in an episode) ≤ delta.

    A run, an exported graph and a `LagrangianPPO` are judged on the specification that they were stored with: their
    requirements, robot or course, engine, confidence and action mode. Only what you name here changes, and the
    certificate's `changes` lists it.

    Each call is one look. Calling again with other seeds until it says "met" voids the confidence.

    :param model: an SB3 model or anything else with its `predict`; a torch module or the path of an ONNX file, which
        take a batch; a function, which takes one observation; or the path of a run.
    :param make_env: whatever `LagrangianPPO` or `make_navigation` accepts. One that you have made is reset, and left
        open.
    :param delta: the bound on the chance of a collision; by default the model's own.
    :param episodes: by default max(4,000, 100/δ) on the native engine and 50/δ elsewhere. With `sequential`, the most.
    :param seed: chooses the episodes, from a range that training and validation don't use. By default it is drawn.
    :param requirements: they take the place of the model's own. Those of the task, such as `arrival`, stay.
    :param worst_cost: the most that an episode can cost, for a mean or a CVaR that has no `cost_range`.
    :param min_return: one more requirement, named "return": that the mean return be at least this.
    :param worst_return: the least that an episode can return. Without it, `min_return` is never "met".
    :param confidence: by default the stored one, or else 0.95.
    :param sequential: stop as soon as the episodes decide. It is for chances and means.
    :param action_mode: "mean" takes the policy's mean or likeliest action; "sample" draws one, as training does. By
        default the stored one, or else "mean".
    :param engine: "native" or "mujoco" for a Safety-Gymnasium id; by default the stored one, or else the fastest.
    :param transfer: allow an id other than the one that the model was trained on.
    :param processes: whether copies of your own environment run in other processes. By default those of an id do.
    :param baselines: also run a few episodes of doing nothing and of random actions. Turn it off on a real robot.
    :param csv: a new file for the table of episodes.
    :param on_progress: called with the episodes finished and their total.
    """
    changes = named_changes(
        make_env,
        delta=delta,
        requirements=requirements,
        worst_cost=worst_cost,
        min_return=min_return,
        worst_return=worst_return,
        confidence=confidence,
        action_mode=action_mode,
        engine=engine,
        transfer=transfer,
        processes=processes,
    )
    plan = specify(open_policy(model), changes).certification(episodes, sequential, seed)
    return certify_and_save(replace(plan, baselines=baselines), csv, on_progress)


def certify_and_save(
    plan: Certification, csv: File | None, on_progress: Progress | None, source: Source = run_episodes
) -> Certificate:
    if csv:
        check_new(Path(csv))
    plan.check()
    warn_of_what_cannot_be_met(plan.specification, plan.policy, plan.settings, plan.seed)
    certificate, table = plan.run(on_progress, source)
    if not csv:
        return certificate
    troubles = write_csv(Path(csv), table.columns(plan.specification.requirements))
    return replace(certificate, warnings=(*certificate.warnings, *troubles))


def write_csv(path: Path, columns: Mapping[str, np.ndarray]) -> list[str]:
    """Returns what went wrong, which must not cost the user the result of the episodes.

    Its cells are numbers, and a requirement's name begins with a letter, so a spreadsheet finds no formula.
    """
    text = io.StringIO()
    writer = csv_module.writer(text)
    writer.writerow(columns)
    writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))
    try:
        place = write_new(path, text.getvalue().encode())
    except InputError as error:
        return [f"The table of episodes is not saved. {error}"]
    if place != path:
        return [f"The table of episodes is in {place}."]
    return []
