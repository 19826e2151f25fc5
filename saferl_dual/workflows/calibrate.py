"""Calibrate an augmented policy, under the specification that it was stored with."""

from collections.abc import Mapping

from stable_baselines3.common.base_class import BaseAlgorithm

from saferl_dual.envs.registry import EnvSource, same_task_on
from saferl_dual.evaluation import calibration
from saferl_dual.evaluation.trained_policy import TrainedPolicy, multiplier_inputs, trained_policy_of
from saferl_dual.rl.requirements import Requirement
from saferl_dual.workflows.specification.changes import named_changes
from saferl_dual.workflows.specification.question import specify


def calibrate(
    model: BaseAlgorithm | TrainedPolicy,
    make_env: EnvSource,
    delta: float | None = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    requirements: Mapping[str, Requirement] | None = None,
    action_mode: str | None = None,
    engine: str | None = None,
) -> TrainedPolicy:
    """Returns a copy of an augmented policy, at the least λ that is clearly under the requirement's target.

    It runs under the stored conditions, such as `env_kwargs` or a course, as `certify` does. It promises nothing until
    `certify` has tested it, on episodes that calibration never uses.

    :param episodes: for each of the five λ that are tried. By default as many as `KeepBestFeasible` runs.
    :param action_mode: by default the stored one, or else "mean".
    :param engine: by default the one that the policy was trained on, or else the fastest.
    """
    trained = trained_policy_of(model)
    multiplier_inputs(trained)
    question = specify(trained, named_changes(make_env, engine=engine, action_mode=action_mode, transfer=True))
    resolved = question.engine
    is_own_task = trained.config and trained.config.task == make_env
    if engine is None and is_own_task:
        resolved = same_task_on(resolved, trained.config.engine)
    action_mode = question.specification.action_mode
    return calibration.calibrate(
        trained, resolved, delta, episodes, seed, requirements=requirements, action_mode=action_mode
    )
