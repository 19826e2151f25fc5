"""Certify a stored run again: on another engine, or with other settings. The folder is not changed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from saferl_dual.envs.catalog import choose_engine
from saferl_dual.rl.certificate import Certificate, certify, check_same_task
from saferl_dual.rl.devices import choose_device
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_agent, read_config, require_named


def evaluate(
    path: Path,
    *,
    env: str | None = None,
    transfer: bool = False,
    engine: str | None = None,
    delta: float | None = None,
    cost_limit: float | None = None,
    episodes: int | None = None,
    confidence: float | None = None,
    action_mode: str | None = None,
    seed: int | None = None,
    device: str = "auto",
    on_progress: Callable[[int, int], None] | None = None,
) -> Certificate:
    """What is left out is as in the run, so with no argument this repeats the run's certificate and is no new look."""
    run = RunFolder.open(path)
    config = read_config(run)
    require_named(config, env)
    check_same_task(config.task, env or config.task, transfer, "--transfer")
    settings = config.certificate
    as_trained = engine in (None, settings.engine) and delta in (None, config.delta) and env in (None, config.task)
    if env in (None, config.task):
        engine = engine or settings.engine
    else:
        config = replace(config, task=env, course=None)
    if cost_limit is not None:
        config = replace(config, cost_limit=cost_limit, target=None)
    return certify(
        read_agent(run, str(choose_device(device, native=choose_engine(config.task, engine) == "native"))),
        config.source,
        delta,
        settings.episodes if episodes is None and as_trained else episodes,
        config.seed if seed is None else seed,
        requirements=config.wanted,
        confidence=settings.confidence if confidence is None else confidence,
        action_mode=action_mode or settings.action_mode,
        engine=engine,
        transfer=transfer,
        on_progress=on_progress,
    )
