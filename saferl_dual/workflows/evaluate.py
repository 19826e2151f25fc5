"""Certify a stored run again: on another engine, or with other settings. The folder is not changed."""

from dataclasses import dataclass, replace
from pathlib import Path

from saferl_dual.evaluation.agent import Agent
from saferl_dual.evaluation.calibration import calibrate
from saferl_dual.evaluation.certificate import Certification, check_same_task
from saferl_dual.evaluation.episodes import EvaluationSettings
from saferl_dual.evaluation.policies import AgentPolicy
from saferl_dual.recipes.config import Config
from saferl_dual.recipes.loading import describes_navigation, engine_of
from saferl_dual.rl.requirement_sets import can_stop_early, rarest
from saferl_dual.storage.folder import RunFolder
from saferl_dual.storage.weights import read_agent, read_config, require_named
from saferl_dual.workflows.certify import plan_certification
from saferl_dual.workflows.navigation import moved


@dataclass(frozen=True)
class RunEvaluation:
    """A run's policy, and the episodes on which it is to be judged."""

    run: RunFolder
    config: Config
    agent: Agent
    plan: Certification

    @property
    def settings(self) -> EvaluationSettings:
        return self.plan.settings


def prepare_evaluation(
    path: Path,
    *,
    env: str | None = None,
    map: list[str] | None = None,
    transfer: bool = False,
    engine: str | None = None,
    delta: float | None = None,
    cost_limit: float | None = None,
    min_return: float | None = None,
    episodes: int | None = None,
    sequential: bool = False,
    confidence: float | None = None,
    action_mode: str | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> RunEvaluation:
    """What is left out is as in the run, so with no argument these are the episodes of the run's own certificate.

    An augmented policy is calibrated anew for another bound or task.
    """
    run = RunFolder.open(path)
    config = trained = read_config(run)
    if map or describes_navigation(env):
        config, env = moved(config, env, map), None
    require_named(config, env)
    check_same_task(config.task, env or config.task, transfer, "--transfer")
    settings, same_task = config.certificate, env in (None, config.task)
    seed = config.seed if seed is None else seed
    if not same_task:
        config = replace(
            config, task=env or "", course=None, engine=None, robot=None, lidar=None, world=None, arrival=None
        )
    if cost_limit not in (None, config.cost_limit):
        config = replace(config, cost_limit=cost_limit, target=None)
    if not config.has_bound:
        config = replace(config, delta=delta)
    judge = engine_of(replace(config, engine=engine or (settings.engine if same_task else None)))
    requirements = config.requirements_at(delta)
    action_mode = action_mode or settings.action_mode

    agent = read_agent(run, str(judge.choose_device(device)))
    if config.augmented and (requirements, same_task, action_mode) != (
        trained.all_requirements,
        True,
        settings.action_mode,
    ):
        agent = calibrate(
            agent, engine_of(config), seed=config.seed, requirements=requirements, action_mode=action_mode
        )
    if episodes is None:
        sequential |= bool(settings.sequential) and can_stop_early(requirements)
        as_trained = (judge.name, rarest(requirements), sequential) == (
            settings.engine,
            rarest(trained.all_requirements),
            bool(settings.sequential),
        )
        episodes = settings.episodes if same_task and as_trained else None
    policy = AgentPolicy(agent := replace(agent, requirements=requirements))
    confidence = settings.confidence if confidence is None else confidence
    min_return = config.min_return if min_return is None else min_return
    plan = plan_certification(
        policy, judge, requirements, episodes, seed, confidence, sequential, action_mode, min_return
    )
    return RunEvaluation(run, config, agent, plan)
