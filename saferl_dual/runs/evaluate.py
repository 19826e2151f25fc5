"""Certify a stored run again: on another engine, or with other settings. The folder is not changed."""

from collections.abc import Callable
from pathlib import Path

from saferl_dual.errors import InputError
from saferl_dual.rl.certificate import Certificate, certify
from saferl_dual.rl.devices import choose_device
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_agent, read_config


def evaluate(
    path: Path,
    *,
    env: str | None = None,
    engine: str | None = None,
    delta: float | None = None,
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
    if env is None and ":" in config.task:
        raise InputError(
            f"This run was trained on {config.task!r}, and a run folder never causes an import. If you trust that "
            "module, name it again with --env."
        )
    if env not in (None, config.task):
        raise InputError(f"This run was trained on {config.task!r}, not on {env!r}.")
    as_trained = engine in (None, config.certificate.engine) and delta in (None, config.delta)
    engine = engine or config.certificate.engine
    return certify(
        read_agent(run, str(choose_device(device, native=engine == "native"))),
        config.source,
        config.delta if delta is None else delta,
        config.certificate.episodes if episodes is None and as_trained else episodes,
        config.seed if seed is None else seed,
        confidence=config.certificate.confidence if confidence is None else confidence,
        action_mode=action_mode or config.certificate.action_mode,
        engine=engine,
        on_progress=on_progress,
    )
