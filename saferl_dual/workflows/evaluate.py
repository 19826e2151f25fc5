"""Certify a stored run again: on another engine, or with other settings. The folder is not changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from saferl_dual.envs.engines import choose_engine
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.errors import check_seed
from saferl_dual.evaluation.agent import Agent
from saferl_dual.evaluation.calibration import calibrate
from saferl_dual.evaluation.certificate import Certificate, certify, check_same_task
from saferl_dual.evaluation.episodes import EvaluationSettings, Played, play
from saferl_dual.recipes.config import Config
from saferl_dual.rl.devices import choose_device
from saferl_dual.rl.planning import default_episodes
from saferl_dual.rl.requirement_sets import rarest, with_delta
from saferl_dual.storage.folder import RunFolder
from saferl_dual.storage.weights import read_agent, read_config, require_named


@dataclass(frozen=True)
class RunEvaluation:
    """A run's policy, and the episodes on which it is to be judged."""

    run: RunFolder
    config: Config
    agent: Agent
    trial: EvaluationSettings
    seed: int

    def certify(
        self,
        confidence: float | None = None,
        on_progress: Callable[[int, int], None] | None = None,
        player: Callable[..., Played] = play,
    ) -> Certificate:
        return certify(
            self.agent,
            self.trial.task,
            episodes=self.trial.episodes,
            seed=self.seed,
            confidence=self.config.certificate.confidence if confidence is None else confidence,
            action_mode=self.trial.action_mode,
            engine=self.trial.engine,
            transfer=True,
            on_progress=on_progress,
            _play=player,
        )


def prepare_evaluation(
    path: Path,
    *,
    env: str | None = None,
    transfer: bool = False,
    engine: str | None = None,
    delta: float | None = None,
    cost_limit: float | None = None,
    episodes: int | None = None,
    action_mode: str | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> RunEvaluation:
    """What is left out is as in the run, so with no argument these are the episodes of the run's own certificate.

    An augmented policy is calibrated anew for another bound or task.
    """
    run = RunFolder.open(path)
    config = trained = read_config(run)
    require_named(config, env)
    check_same_task(config.task, env or config.task, transfer, "--transfer")
    settings, same_task = config.certificate, env in (None, config.task)
    seed = config.seed if seed is None else seed
    check_seed(seed)
    if not same_task:
        config = replace(config, task=env or "", course=None, engine=None)
    if cost_limit not in (None, config.cost_limit):
        config = replace(config, cost_limit=cost_limit, target=None)
    if delta not in (None, config.delta) and not config.has_bound:
        config = replace(config, delta=delta)
    engine = choose_engine(config.task, engine or (settings.engine if same_task else None))
    wanted = (
        config.all_requirements
        if delta is None or delta == config.delta
        else with_delta(config.all_requirements, delta)
    )
    action_mode = action_mode or settings.action_mode

    agent = read_agent(run, str(choose_device(device, native=engine == "native")))
    if config.augmented and (wanted, same_task, action_mode) != (trained.all_requirements, True, settings.action_mode):
        how: dict[str, Any] = {"requirements": wanted, "action_mode": action_mode, "engine": config.engine}
        agent = calibrate(agent, config.source, seed=config.seed, **how)
    if episodes is None:
        as_trained = same_task and engine == settings.engine and rarest(wanted) == rarest(trained.all_requirements)
        episodes = (as_trained and settings.episodes) or default_episodes(rarest(wanted), engine)
    signals = [each.cost for each in wanted.values()]
    first = first_seed(seed, Purpose.CERTIFICATE)
    trial = EvaluationSettings(config.source, engine, signals, episodes, first, action_mode)
    return RunEvaluation(run, config, replace(agent, requirements=wanted), trial, seed)
