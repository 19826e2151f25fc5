"""Certify any policy, or compare two."""

import csv as csv_module
import io
import secrets
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from saferl_dual.envs.engines import Engine, EnvSource
from saferl_dual.envs.seeds import Purpose
from saferl_dual.errors import InputError, check_confidence
from saferl_dual.evaluation.certificate import Certificate, Certification, check_same_task
from saferl_dual.evaluation.comparison import Comparison, comparison_of
from saferl_dual.evaluation.episodes import EvaluationSettings, Progress, Source, run_episodes
from saferl_dual.evaluation.policies import Policy
from saferl_dual.recipes.config import Config
from saferl_dual.recipes.loading import describes_navigation, engine_of
from saferl_dual.rl.requirement_sets import completed, rarest, with_delta, with_navigation
from saferl_dual.rl.requirements import CONFIDENCE, USUAL_DELTA, Requirement
from saferl_dual.storage.files import check_new, write_output
from saferl_dual.workflows.navigation import open_engine, run_on
from saferl_dual.workflows.policies import open_policy

File = str | PathLike[str]


def certify(
    model: Any,
    make_env: EnvSource,
    delta: float | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    *,
    requirements: Mapping[str, Requirement] | None = None,
    min_return: float | None = None,
    confidence: float = CONFIDENCE,
    sequential: bool = False,
    action_mode: str = "mean",
    engine: str | None = None,
    transfer: bool = False,
    processes: bool | None = None,
    baselines: bool = True,
    csv: File | None = None,
    on_progress: Progress | None = None,
) -> Certificate:
    """Test the requirements on fresh episodes; for one, whether P(any collision in an episode) ≤ delta.

    Each call is one look. Calling again with other seeds until it says "met" voids the confidence.

    :param model: an SB3 model or anything else with its `predict`; a torch module or the path of an ONNX file, which
        take a batch; a function, which takes one observation; or the path of a run.
    :param make_env: whatever `LagrangianPPO` or `make_navigation` accepts. One that you have made is reset, and left
        open.
    :param delta: the bound on the chance of a collision; by default the model's own.
    :param episodes: by default max(4,000, 100/δ) on the native engine and 50/δ elsewhere. With `sequential`, the most.
    :param seed: chooses the episodes, from a range that training and validation don't use. By default it is drawn.
    :param requirements: by default the model's own.
    :param min_return: one more requirement, named "return": that the mean return be at least this.
    :param sequential: stop as soon as the episodes decide. It is for chances, and for means with a `cost_range`.
    :param action_mode: "mean" takes the policy's mean or likeliest action; "sample" draws one, as training does.
    :param engine: "native" or "mujoco" for a Safety-Gymnasium id; by default the fastest.
    :param transfer: allow an id other than the one that the model was trained on.
    :param processes: whether copies of your own environment run in other processes. By default those of an id do.
    :param baselines: also run a few episodes of doing nothing and of random actions. Turn it off on a real robot.
    :param csv: a new file for the table of episodes.
    :param on_progress: called with the episodes finished and their total.
    """
    policy = open_policy(model)
    own = run_on(policy.config, make_env)
    resolved = _engine_for(own, make_env, engine, processes=processes)
    _check_task(policy, make_env, resolved, transfer)
    if own and requirements is None:
        chosen: Mapping[str, Requirement] = own.requirements_at(delta)
    else:
        chosen = requirements_for(policy, requirements, delta)
    plan = plan_certification(policy, resolved, chosen, episodes, seed, confidence, sequential, action_mode, min_return)
    return certify_and_save(replace(plan, baselines=baselines), csv, on_progress)


def compare(
    a: Any,
    b: Any,
    env: EnvSource,
    episodes: int | None = None,
    seed: int | None = None,
    *,
    requirements: Mapping[str, Requirement] | None = None,
    confidence: float = CONFIDENCE,
    action_mode: str = "mean",
    engine: str | None = None,
    csv: File | None = None,
    on_progress: Progress | None = None,
) -> Comparison:
    """Run two policies on the same episode seeds, and bound the differences, b minus a, in return and in risk.

    The arguments are as for `certify`. The seeds are none that a certificate uses, so the better one can be certified.

    :param requirements: whose risks are compared; by default those of a or of b, or else the chance of any cost.
    """
    policies = open_policy(a), open_policy(b)
    resolved = _engine_for(run_on(policies[0].config or policies[1].config, env), env, engine)
    chosen = completed(requirements) if requirements else policies[0].requirements or policies[1].requirements
    chosen = _with_the_tasks_own(chosen or with_delta({}, USUAL_DELTA), resolved)
    check_confidence(confidence)
    episodes = resolved.certificate_episodes(rarest(chosen)) if episodes is None else episodes
    seed = secrets.randbits(32) if seed is None else seed
    settings = EvaluationSettings.of(resolved, chosen, episodes, seed, Purpose.COMPARISON, action_mode)
    if episodes < 2:
        raise InputError("A comparison takes at least 2 episodes.")
    if csv:
        check_new(Path(csv))
    comparison = comparison_of(policies, settings, chosen, confidence, seed, on_progress)
    if csv:
        _write_csv(Path(csv), comparison.table)
    return comparison


def _engine_for(own: Config | None, source: EnvSource, name: str | None, **options: Any) -> Engine:
    if own and describes_navigation(source):
        return engine_of(own).on(name)
    return open_engine(source, name, **options)


def _check_task(policy: Policy, source: EnvSource, engine: Engine, transfer: bool) -> None:
    if isinstance(source, str) or engine.is_built_in:
        check_same_task(policy.task, engine.task, transfer, "transfer=True")


def requirements_for(
    policy: Policy, given: Mapping[str, Requirement] | None, delta: float | None
) -> Mapping[str, Requirement]:
    requirements = policy.requirements if given is None else completed(given)
    if not (requirements := requirements if delta is None else with_delta(requirements, delta)):
        raise InputError("This policy has no δ of its own. Give one, as delta=0.05 or --delta 0.05.")
    return requirements


def _with_the_tasks_own(requirements: Mapping[str, Requirement], engine: Engine) -> Mapping[str, Requirement]:
    if engine.arrival is None:
        return requirements
    delta = requirements["collision"].bound if "collision" in requirements else USUAL_DELTA
    return with_navigation(requirements, engine.arrival, delta if "keepout" in engine.maps else None)


def plan_certification(
    policy: Policy,
    engine: Engine,
    requirements: Mapping[str, Requirement],
    episodes: int | None,
    seed: int | None,
    confidence: float,
    sequential: bool,
    action_mode: str,
    min_return: float | None,
) -> Certification:
    requirements = _with_the_tasks_own(requirements, engine)
    episodes = engine.certificate_episodes(rarest(requirements), sequential) if episodes is None else episodes
    seed = secrets.randbits(32) if seed is None else seed
    settings = EvaluationSettings.of(engine, requirements, episodes, seed, Purpose.CERTIFICATE, action_mode)
    return Certification(policy, settings, requirements, confidence, sequential, int(seed), min_return)


def certify_and_save(
    plan: Certification, csv: File | None, on_progress: Progress | None, source: Source = run_episodes
) -> Certificate:
    if csv:
        check_new(Path(csv))
    certificate, table = plan.run(on_progress, source)
    if csv:
        _write_csv(Path(csv), table.columns(plan.requirements))
    return certificate


def _write_csv(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Its cells are numbers, and a requirement's name begins with a letter, so a spreadsheet finds no formula."""
    writer = csv_module.writer(text := io.StringIO())
    writer.writerows([columns, *zip(*(column.tolist() for column in columns.values()), strict=True)])
    write_output(path, text.getvalue().encode())
