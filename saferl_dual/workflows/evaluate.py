"""Certify a policy from the command line. For a run, what is left out is as in its own certificate."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from saferl_dual.envs.registry import same_task_on
from saferl_dual.evaluation.calibration import calibrate
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.episodes import EvaluationSettings
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.rl.requirement_sets import can_stop_early, rarest
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_certificate, read_config, read_policy
from saferl_dual.workflows.specification.changes import Changes
from saferl_dual.workflows.specification.question import Question, specify


@dataclass(frozen=True)
class RunEvaluation:
    """A run's policy, and the episodes on which it is to be judged."""

    run: RunFolder
    config: Config
    policy: TrainedPolicy
    question: Question
    plan: Certification

    @property
    def settings(self) -> EvaluationSettings:
        return self.plan.settings


def prepare_evaluation(
    path: Path,
    changes: Changes = Changes(),  # noqa: B008 (it is frozen)
    *,
    episodes: int | None = None,
    sequential: bool = False,
    seed: int | None = None,
    device: str = "auto",
) -> RunEvaluation:
    """The folder is not changed. An augmented policy is calibrated anew for another bound, task or action mode."""
    run = RunFolder.open(path)
    config = read_config(run)
    policy = read_policy(run, "cpu")
    question = specify(policy, changes)
    specification = question.specification
    policy.policy.to(question.engine.choose_device(device, _size_of(episodes, config, question)))

    if config.augmented and _needs_calibration(question):
        is_own_task = specification.task == config.task
        policy = calibrate(
            policy,
            same_task_on(question.engine, config.engine) if is_own_task else question.engine,
            seed=config.seed,
            requirements=specification.requirements,
            action_mode=specification.action_mode,
        )
    question = replace(question, policy=policy, specification=replace(specification, policy=policy.identity()))

    if episodes is None:
        sequential = sequential or (bool(config.certificate.sequential) and can_stop_early(specification.requirements))
        if _takes_as_many_episodes(question, config, sequential):
            episodes = config.certificate.episodes or _episodes_under_budget(run)
    plan = question.certification(episodes, sequential, config.seed if seed is None else seed)
    return RunEvaluation(run, config, policy, question, plan)


def _size_of(episodes: int | None, config: Config, question: Question) -> float:
    """In steps of training, of which one takes about as long as four of an evaluation."""
    count = episodes or config.certificate.episodes or math.inf
    return count * (question.engine.task.time_limit() or math.inf) / 4


def _episodes_under_budget(run: RunFolder) -> int | None:
    """Those of its certificate. If the budget cut that short, the default count takes their place."""
    stored = read_certificate(run)
    if stored is None or stored.get("unfinished_episodes"):
        return None
    return stored["episodes"]


def _needs_calibration(question: Question) -> bool:
    unrelated = ("engine", "confidence", "requirements.return")
    return any(not key.startswith(unrelated) for key in question.changes)


def _takes_as_many_episodes(question: Question, config: Config, sequential: bool) -> bool:
    """As the run's own certificate."""
    specification = question.specification
    return (
        specification.task == config.task
        and specification.engine == config.certificate.engine
        and rarest(specification.requirements) == rarest(config.all_requirements)
        and sequential == bool(config.certificate.sequential)
    )
