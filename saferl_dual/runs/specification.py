"""The specification that a run's config holds."""

from dataclasses import replace

from saferl_dual.evaluation.specification import Specification
from saferl_dual.files.settings import value_at
from saferl_dual.runs.config import Config


def specification_of_config(config: Config) -> Specification:
    """It imports nothing that the config names, and needs no simulator."""
    settings = config.to_dict()
    specification = Specification(
        task=config.task,
        engine=config.certificate.engine,
        conditions=config.built_task.conditions(),
        env_kwargs=config.env_kwargs or {},
        stated=config.stated_requirements,
        requirements=config.all_requirements,
        min_return=config.return_requirement,
        confidence=config.certificate.confidence,
        action_mode=config.certificate.action_mode,
        files={key: value_at(settings, key) for key in config.path_keys},
    )
    if config.wrapped:
        return replace(specification, wrapped_task=config.wrapped.task, conditions=config.wrapped.conditions)
    return specification
