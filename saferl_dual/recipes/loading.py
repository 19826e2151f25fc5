"""From a task or a TOML file to a complete config. Flags override the file, which overrides the preset."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from saferl_dual.envs.engines import certifying_engine, choose_engine, observation_slices
from saferl_dual.envs.safety_gym.course import Scenario, lay_out
from saferl_dual.errors import InputError, check_choice, check_format
from saferl_dual.recipes.config import CONFIG_FORMAT, MAX_ROLLOUT, Config
from saferl_dual.recipes.schema import build, read_toml
from saferl_dual.recipes.tuned import merged, preset, resized
from saferl_dual.rl.devices import choose_device, has_bfloat16
from saferl_dual.rl.planning import default_episodes, validation_episodes
from saferl_dual.rl.requirement_sets import rarest
from saferl_dual.rl.requirements import Chance
from saferl_dual.stats.binomial import fewest_trials
from saferl_dual.stats.verdicts import each_confidence

_MAX_COPIES = 1024


def load_config(task_or_path: str, inherited: Mapping[str, Any] | None = None, **flags: Any) -> Config:
    """The complete config for a task's name or a TOML file, with flags."""
    return complete_config(with_flags(read_settings(task_or_path), **flags), inherited)


def read_settings(task_or_path: str) -> dict[str, Any]:
    path = Path(task_or_path)
    given: dict[str, Any] = read_toml(path) if path.suffix.lower() == ".toml" else {"task": task_or_path}
    check_format(path, given.get("format"), CONFIG_FORMAT)
    return given


def with_flags(settings: Mapping[str, Any], **flags: Any) -> dict[str, Any]:
    """Flags that are None are not given."""
    given = dict(settings)
    if any(flags.get(key) not in (None, given.get(key)) for key in ("delta", "cost_limit")):
        # The file's target was chosen for the file's bound.
        given.pop("target", None)
    return given | {name: value for name, value in flags.items() if value is not None}


def complete_config(given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Config:
    """`inherited` tables, those of a run that this one starts from, take the place of the preset's."""
    plain = build(Config, given)
    engine = choose_engine(plain.task, plain.engine)
    device = choose_device(plain.device, native=engine == "native")
    tuned = preset(plain.task, engine, rarest(plain.all_requirements), plain.augmented)
    if engine == "native":
        tuned = resized(tuned, given, device)
    if "features" in given.get("policy", {}) and tuned:
        # The user's own features may have no mirror image.
        tuned["policy"]["mirror"] = False
    config = build(Config, merged({**tuned, **(inherited or {})}, given, depth=2))
    config = _with_every_choice_made(config, engine, device)
    _check_together(config)
    return config


def _with_every_choice_made(config: Config, engine: str, device: torch.device) -> Config:
    if config.ppo.precision == "auto":
        config = replace(config, ppo=replace(config.ppo, precision="bfloat16" if has_bfloat16(device) else "float32"))
    judge = choose_engine(config.task, config.certificate.engine or certifying_engine(config.task, engine))
    certificate = replace(
        config.certificate,
        engine=judge,
        episodes=config.certificate.episodes or default_episodes(rarest(config.all_requirements), judge),
        validation_episodes=config.certificate.validation_episodes
        or validation_episodes(rarest(config.all_requirements), engine),
    )
    target = (
        next(iter(config.all_requirements.values())).target
        if (config.delta, config.cost_limit) != (None, None)
        else None
    )
    named = {
        name: replace(each, target=config.all_requirements[name].target) for name, each in config.requirements.items()
    }
    return replace(
        config, engine=engine, device=str(device), target=target, requirements=named, certificate=certificate
    )


def _check_together(config: Config) -> None:
    ppo, certificate = config.ppo, config.certificate
    if ppo.n_envs * ppo.n_steps > MAX_ROLLOUT:
        raise InputError(f"ppo.n_envs × ppo.n_steps must be at most {MAX_ROLLOUT:,}. Lower one of them.")
    if config.engine != "native" and ppo.n_envs > _MAX_COPIES:
        raise InputError(f"ppo.n_envs must be at most {_MAX_COPIES:,} on the {config.engine} engine.")
    for name, each in config.all_requirements.items():
        confidence = each_confidence(certificate.confidence, len(config.all_requirements))
        needed = fewest_trials(each.bound, confidence) if isinstance(each, Chance) else 2
        if certificate.episodes and certificate.episodes < needed:
            raise InputError(
                f"certificate.episodes is {certificate.episodes}, but meeting {name} takes {needed} or more."
            )
    if config.course:
        lay_out(Scenario(config.task, config.course))
    parts = observation_slices(config.task)
    if config.policy.features and not parts:
        raise InputError(f"{config.task} has no named observation parts, so leave policy.features out.")
    if config.policy.mirror and not config.policy.features:
        raise InputError("policy.mirror needs policy.features, which Point and Car tasks have. Leave it out.")
    for name in config.policy.features:
        check_choice("observation part in policy.features:", name, parts)
