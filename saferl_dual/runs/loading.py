"""From settings to a complete config. Flags override the file, which overrides the recipe."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from saferl_dual.envs.batched import MAX_ENVS
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.own_environment import GymnasiumEngine, OwnTask, with_env_kwargs
from saferl_dual.envs.registry import engine_for, resolve, same_task_on
from saferl_dual.envs.wrapped_task import WrappedTask
from saferl_dual.errors import InputError
from saferl_dual.evaluation.counts import certificate_episodes, validation_episodes
from saferl_dual.evaluation.prospects import CertificatePlan
from saferl_dual.files.settings import merged, value_at, with_keys, without_nulls
from saferl_dual.hardware import has_bfloat16
from saferl_dual.rl.requirement_sets import can_stop_early, collision_bound, rarest
from saferl_dual.rl.requirements import Chance
from saferl_dual.runs.config import Config
from saferl_dual.runs.division import batch_of, divide, targets_of, with_budget_divided
from saferl_dual.runs.env_kwargs import as_stored, of_partial
from saferl_dual.runs.learner_choice import check_learner, default_learner
from saferl_dual.runs.models import training_envs
from saferl_dual.runs.recipes import for_sac, general_recipe, resized, with_controller
from saferl_dual.runs.settings import read_settings, requirement_settings, with_flags, with_paths_from
from saferl_dual.runs.tables import MAX_ROLLOUT, CertificateConfig
from saferl_dual.runs.task_configs import build_config, without_bound
from saferl_dual.stats.binomial import fewest_trials
from saferl_dual.stats.verdicts import each_confidence

_MAX_SINGLE_ENVS = 1024
# A recipe is sized before a budget is divided, for about this share of it.
_TRAINING_SHARE = 0.7


def load_config(task_or_path: str, **flags: Any) -> Config:
    """The complete config for a task's name or a TOML file, with flags."""
    return complete_config(with_flags(read_settings(task_or_path), **flags))


def engine_of(config: Config, source: Any = None) -> Engine:
    """The one that trains. `source` is the factory or the environment that `config.task` only names."""
    if not isinstance(config.built_task, OwnTask):
        return engine_for(config.built_task, config.engine)
    engine = resolve(config.task if source is None else source, config.engine, processes=True)
    engine = with_env_kwargs(engine, config.env_kwargs or {})
    if isinstance(engine, GymnasiumEngine):
        return replace(engine, batch_size=training_envs(config))
    return engine


def certificate_plan(config: Config, engine: Engine) -> CertificatePlan:
    """The test that a complete config's run is expected to end with."""
    settings = config.certificate
    episodes = settings.episodes
    if config.episode_length:
        episodes = divide(config, config.episode_length, batch_of(config, engine)).episodes
    assert episodes
    return CertificatePlan(
        config.all_requirements,
        episodes,
        bool(settings.sequential),
        settings.confidence,
        config.return_requirement,
    )


def complete_config(given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None, source: Any = None) -> Config:
    """`inherited` tables, those of a run that this one starts from, take the place of the recipe's."""
    given = with_paths_from(Path(), given)
    # A run's config has this of the environment as it was then.
    given.pop("wrapped", None)
    if given.get("env_kwargs") is not None:
        given["env_kwargs"] = as_stored(given["env_kwargs"])
    if of_partial(source):
        given["env_kwargs"] = of_partial(source) | (given.get("env_kwargs") or {})
    engine = engine_of(without_bound(given), source)
    wrapped = engine.survey.wrapped_task
    if wrapped:
        given = _with_wrapped_task(given, wrapped)
    plain = build_config(given)
    if "algorithm" not in given:
        algorithm = (inherited or {}).get("algorithm") or default_learner(plain, engine, given)
        plain = replace(plain, algorithm=algorithm)
        given = {**given, "algorithm": algorithm}
    check_learner(plain, engine, given)
    device = engine.choose_device(plain.device, plain.budget or given.get("steps", math.inf))
    if plain.budget:
        given = {"fill_budget": "steps" not in given, "steps": math.ceil(_TRAINING_SHARE * plain.budget), **given}

    recipe = plain.recipe(engine, given)
    if recipe is None:
        recipe = general_recipe(engine, given)
    elif engine.traits.is_fast:
        recipe = resized(recipe, given, device)
    if plain.controller:
        recipe = with_controller(recipe)
    if plain.algorithm == "sac":
        recipe = for_sac(recipe, engine, given)
    config = build_config(merged({**recipe, **(inherited or {})}, given, depth=2))
    config = _with_every_choice_made(config, engine, device)
    if config.budget:
        config = with_budget_divided(config, engine)
    if config.episode_length:
        config = _with_targets(config, plain, targets_of(config, engine))
    _check_together(config, engine)
    return config


def _with_wrapped_task(given: Mapping[str, Any], wrapped: WrappedTask) -> dict[str, Any]:
    """A task keeps its specification inside a user's wrappers. What the user has `given` takes precedence."""
    named = requirement_settings(wrapped.settings)
    for key in ("certificate.confidence", "certificate.action_mode"):
        named = with_keys(named, {key: value_at(wrapped.settings, key)})
    settings = merged(named, given)
    delta = collision_bound(without_bound(settings).all_requirements)
    record = {
        "task": wrapped.task.name,
        "conditions": without_nulls(wrapped.task.conditions()),
        "requirements": {name: each._asdict() for name, each in wrapped.task.own_requirements(delta).items()},
    }
    return settings | {"wrapped": record}


def _with_every_choice_made(config: Config, engine: Engine, device: torch.device) -> Config:
    """So that the stored config gives the same run under later defaults."""
    precision = config.ppo.precision
    if precision == "auto":
        precision = "bfloat16" if device.type == "cuda" and has_bfloat16(device) else "float32"
    requirements = config.all_requirements
    target = None
    if config.delta is not None or config.cost_limit is not None:
        target = next(iter(requirements.values())).target
    return replace(
        config,
        engine=engine.name,
        device=str(device),
        steps=math.ceil(config.steps * (config.effort or 1)),
        effort=None,
        target=target,
        requirements={
            name: replace(each, target=requirements[name].target) for name, each in config.requirements.items()
        },
        ppo=replace(config.ppo, precision=precision),
        certificate=_complete_certificate(config, engine),
    )


def _with_targets(config: Config, plain: Config, targets: Mapping[str, float]) -> Config:
    """With these targets, except where the `plain` config has one of the user's own."""
    target = config.target
    if target is not None and plain.target is None:
        target = next(iter(targets.values()))
    requirements = dict(config.requirements)
    for name, each in plain.requirements.items():
        if each.target is None:
            requirements[name] = replace(requirements[name], target=targets[name])
    return replace(config, target=target, requirements=requirements)


def _complete_certificate(config: Config, engine: Engine) -> CertificateConfig:
    """By default a test is sequential wherever episodes are slow, and no count is given.

    Under a budget it has a fixed count, which is chosen once training has ended.
    """
    given = config.certificate
    requirements = config.all_requirements
    if given.sequential and not all(each.limits for each in requirements.values()):
        raise InputError("A sequential test is for chances and means, and not for a CVaR. Leave it out.")
    certifier = same_task_on(engine, given.engine or config.certifying_engine(engine))
    may_stop = can_stop_early(requirements)

    sequential = given.sequential
    if sequential is None:
        sequential = may_stop and not (given.episodes or config.budget) and not certifier.traits.is_fast
    sequential_validation = given.sequential_validation
    if sequential_validation is None:
        has_count = given.validation_episodes or config.augmented
        sequential_validation = not has_count and not engine.traits.is_fast
    if config.budget:
        sequential_validation = True

    rarity = rarest(requirements)
    episodes = given.episodes
    if not (episodes or config.budget):
        episodes = certificate_episodes(certifier, rarity, sequential)
    return replace(
        given,
        engine=certifier.name,
        sequential=sequential,
        sequential_validation=sequential_validation,
        episodes=episodes,
        validation_episodes=given.validation_episodes or validation_episodes(engine, rarity, sequential_validation),
    )


def _check_together(config: Config, engine: Engine) -> None:
    if config.ppo.n_envs * config.ppo.n_steps > MAX_ROLLOUT:
        raise InputError(f"ppo.n_envs × ppo.n_steps must be at most {MAX_ROLLOUT:,}. Lower one of them.")
    most_envs = MAX_ENVS if engine.survey.is_batched else _MAX_SINGLE_ENVS
    if training_envs(config) > most_envs:
        raise InputError(f"{config.algorithm}.n_envs must be at most {most_envs:,}, unless the environment is batched.")

    episodes = config.certificate.episodes
    verdicts = len(config.all_requirements) + (config.min_return is not None)
    verdicts *= config.certificate.candidates or 1
    confidence = each_confidence(config.certificate.confidence, verdicts)
    for name, each in config.all_requirements.items():
        needed = fewest_trials(each.bound, confidence) if isinstance(each, Chance) else 2
        if episodes and episodes < needed:
            raise InputError(f"certificate.episodes is {episodes}, but meeting {name} takes {needed} or more.")
    config.check_complete()
