"""From a task or a TOML file to a complete config. Flags override the file, which overrides the recipe."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from fractions import Fraction
from glob import escape
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from saferl_dual.envs.engines import Engine, resolve
from saferl_dual.envs.wrapped_task import WrappedTask
from saferl_dual.errors import InputError, check_choice, check_format
from saferl_dual.files.schema import build, read_toml
from saferl_dual.hardware import has_bfloat16
from saferl_dual.rl.requirement_sets import can_stop_early, rarest
from saferl_dual.rl.requirements import Chance
from saferl_dual.runs.config import CONFIG_FORMAT, MAX_ROLLOUT, Bounds, Config
from saferl_dual.runs.recipes import general_recipe, merged, resized, shortened_finish, suite_recipe
from saferl_dual.stats.binomial import fewest_trials
from saferl_dual.stats.verdicts import each_confidence
from saferl_dual.tasks.navigation.engine import NavigationEngine
from saferl_dual.tasks.navigation.settings import NAVIGATION, USUAL_ARRIVAL, Lidar, Robot, World
from saferl_dual.tasks.navigation.site import Site
from saferl_dual.tasks.safety_gym.course import Scenario, lay_out
from saferl_dual.tasks.safety_gym.parts import observation_slices

_ANY_DEPTH = 10
_MAP_SUFFIXES = (".yaml", ".yml")
# The keys of a config that are part of a specification, beside the task and some of [certificate].
CONDITION_KEYS = ("course", "robot", "lidar", "world")
REQUIREMENT_KEYS = tuple(entry.name for entry in fields(Bounds))


def load_config(task_or_path: str, **flags: Any) -> Config:
    """The complete config for a task's name or a TOML file, with flags."""
    return complete_config(with_flags(read_settings(task_or_path), **flags))


def read_settings(task_or_path: str | PathLike[str]) -> dict[str, Any]:
    path = Path(task_or_path)
    given: dict[str, Any] = read_toml(path) if path.suffix.lower() == ".toml" else {"task": str(task_or_path)}
    check_format(path, given.get("format"), CONFIG_FORMAT)
    return on_map({}, [str(path)]) if path.suffix.lower() in _MAP_SUFFIXES else with_paths_from(path.parent, given)


def with_paths_from(folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The maps' paths as seen from here. One path may stand for a list of one."""
    world = given.get("world")
    for key in ("maps", "keepout") if isinstance(world, dict) else ():
        paths = [found] if isinstance(found := given["world"].get(key), str | PathLike) else found
        if isinstance(paths, list | tuple) and all(isinstance(each, str | PathLike) for each in paths):
            given = with_flags(given, **{f"world.{key}": [_path_from(folder, each) for each in paths]})
    return dict(given)


def _path_from(folder: Path, pattern: str | PathLike[str]) -> str:
    """A bracket in the folder's name is no pattern."""
    return str(path if (path := folder / pattern).exists() else Path(escape(str(folder))) / pattern)


def on_map(settings: Mapping[str, Any], maps: Sequence[str] | None) -> dict[str, Any]:
    return with_flags({"task": NAVIGATION, **settings}, **{"world.maps": list(maps)}) if maps else dict(settings)


def names_file(source: Any) -> bool:
    """Whether it is the path of a config or of a map."""
    return isinstance(source, str | PathLike) and Path(source).suffix.lower() in (".toml", *_MAP_SUFFIXES)


def requirement_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: settings[key] for key in REQUIREMENT_KEYS if key in settings}


def without_bound(given: Mapping[str, Any]) -> Config:
    """For settings that are not to be trained with, and so need no bound."""
    return build(Config, {**given, "penalty": 0.0, "augmented": False})


def site_of(config: Config) -> Site:
    return Site.read(config.robot or Robot(), config.lidar or Lidar(), config.world or World())


def parse_setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f"Write KEY=VALUE, such as ppo.gamma=0.995, not {text!r}.")
    return key, parse_value(value)


def parse_value(text: str) -> Any:
    """As in TOML, or as people type it: a bare word, True, or a number such as .5, 05, 5%, 1/3 or −2."""
    text = text.strip()
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"\[[^][]*\]", text):
        return [parse_value(each) for each in text[1:-1].split(",") if each.strip()]
    number = text.replace("−", "-")
    with suppress(ValueError):
        return int(number)
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        return float(Fraction(number[:-1]) / 100 if number.endswith("%") else Fraction(number))
    return text


def with_flags(settings: Mapping[str, Any], **flags: Any) -> dict[str, Any]:
    """Flags that are None are not given. A name may have dots, as in ppo.gamma."""
    given = dict(settings)
    if any(flags.get(key) not in (None, given.get(key)) for key in ("delta", "cost_limit")):
        # The file's target was chosen for the file's bound.
        given.pop("target", None)
    for name, value in flags.items():
        if value is not None:
            for key in reversed(name.split(".")):
                value = {key: value}
            given = merged(given, value, _ANY_DEPTH)
    return given


def engine_of(config: Config, source: Any = None) -> Engine:
    """The one that trains. `source` is the factory or the environment that `config.task` only names."""
    if config.task == NAVIGATION:
        return NavigationEngine(NAVIGATION, site=site_of(config), least_arrival=config.arrival or USUAL_ARRIVAL).on(
            config.engine
        )
    return resolve(
        config.task if source is None else source,
        config.engine,
        config.course,
        processes=True,
        copies=config.ppo.n_envs,
    )


def complete_config(given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None, source: Any = None) -> Config:
    """`inherited` tables, those of a run that this one starts from, take the place of the recipe's."""
    given = with_paths_from(Path(), given)
    engine = engine_of(without_bound(given), source)
    if engine.wrapped_task:
        given = _with_wrapped_requirements(given, engine.wrapped_task)
    plain = build(Config, given)
    device = engine.choose_device(plain.device)
    if engine.is_built_in:
        lone = {"delta": plain.delta, "cost_limit": plain.cost_limit} if len(plain.all_requirements) == 1 else {}
        recipe = suite_recipe(engine, rarest(plain.all_requirements), plain.augmented, lone)
        if "features" in given.get("policy", {}):
            # The user's own features may have no mirror image.
            recipe["policy"]["mirror"] = False
        is_judged_elsewhere = (plain.certificate.engine or engine.judge) != engine.name
        if "finish" in recipe and (plain.augmented or not (is_judged_elsewhere or (recipe | given).get("euler"))):
            # It is for policies that are judged under other physics than they learn under.
            del recipe["finish"]
        elif "finish" in recipe:
            recipe["finish"]["steps"] = shortened_finish(recipe, given.get("steps"))
    else:
        recipe = general_recipe(engine, given)
    recipe = resized(recipe, given, device) if engine.is_fast else recipe
    config = build(Config, merged({**recipe, **(inherited or {})}, given, depth=2))
    config = _with_every_choice_made(config, engine, device)
    _check_together(config, engine)
    return config


def _with_wrapped_requirements(given: Mapping[str, Any], wrapped: WrappedTask) -> dict[str, Any]:
    """A robot on a map keeps its requirements inside a user's wrappers, where they become named ones."""
    keys = requirement_settings(with_flags(requirement_settings(wrapped.settings), **given))
    inner = without_bound({**wrapped.settings, **keys, "target": None})
    own = {
        name: {"bound": each.bound, "cost": each.cost}
        for name, each in inner.all_requirements.items()
        if name not in inner.stated_requirements and name != "collision"
    }
    keys.pop("arrival", None)
    others = {key: value for key, value in given.items() if key not in REQUIREMENT_KEYS}
    return others | keys | ({"requirements": keys.get("requirements", {}) | own} if inner.has_bound else {})


def _with_every_choice_made(config: Config, engine: Engine, device: torch.device) -> Config:
    if config.ppo.precision == "auto":
        config = replace(config, ppo=replace(config.ppo, precision="bfloat16" if has_bfloat16(device) else "float32"))
    requirements, judge = config.all_requirements, engine.on(config.certificate.engine or engine.judge)
    given, rarity, may_stop = config.certificate, rarest(requirements), can_stop_early(requirements)
    if (given.sequential or given.sequential_validation) and not all(each.limits for each in requirements.values()):
        raise InputError("A sequential test is for chances and means, and not for a CVaR. Leave it out.")

    def stops(wish: bool | None, count: int | None, on: Engine) -> bool:
        """By default wherever episodes are slow, and no count is given."""
        return may_stop and not count and not on.is_fast if wish is None else wish

    certificate = replace(
        given,
        engine=judge.name,
        sequential=(sequential := stops(given.sequential, given.episodes, judge)),
        sequential_validation=(
            validates := stops(given.sequential_validation, given.validation_episodes or config.augmented, engine)
        ),
        episodes=given.episodes or judge.certificate_episodes(rarity, sequential),
        validation_episodes=given.validation_episodes or engine.validation_episodes(rarity, validates),
    )
    target = next(iter(requirements.values())).target if (config.delta, config.cost_limit) != (None, None) else None
    named = {name: replace(each, target=requirements[name].target) for name, each in config.requirements.items()}
    return replace(
        config,
        engine=engine.name,
        device=str(device),
        steps=math.ceil(config.steps * (config.effort or 1)),
        effort=None,
        target=target,
        arrival=engine.arrival,
        requirements=named,
        certificate=certificate,
    )


def _check_together(config: Config, engine: Engine) -> None:
    ppo, certificate = config.ppo, config.certificate
    if ppo.n_envs * ppo.n_steps > MAX_ROLLOUT:
        raise InputError(f"ppo.n_envs × ppo.n_steps must be at most {MAX_ROLLOUT:,}. Lower one of them.")
    if ppo.n_envs > engine.max_copies:
        raise InputError(f"ppo.n_envs must be at most {engine.max_copies:,}, unless the environment is batched.")
    for name, each in config.all_requirements.items():
        confidence = each_confidence(
            certificate.confidence, len(config.all_requirements) + (config.min_return is not None)
        )
        needed = fewest_trials(each.bound, confidence) if isinstance(each, Chance) else 2
        if certificate.episodes and certificate.episodes < needed:
            raise InputError(
                f"certificate.episodes is {certificate.episodes}, but meeting {name} takes {needed} or more."
            )
    if config.policy.beams and not config.lidar:
        raise InputError(f"policy.beams is for the {NAVIGATION} task. Leave it out.")
    if config.finishing_steps:
        engine.on(config.finishing.engine)
    if config.euler:
        engine.with_euler()
    if config.course:
        lay_out(Scenario(config.task, config.course))
    parts = observation_slices(config.task)
    if config.policy.features and not parts:
        raise InputError(f"{config.task} has no named observation parts, so leave policy.features out.")
    if config.policy.mirror and not config.policy.features:
        raise InputError("policy.mirror needs policy.features, and this run has none. Leave it out.")
    for name in config.policy.features:
        check_choice("observation part in policy.features:", name, parts)
    if "detour" in config.policy.features.values() and ("goal_lidar", "hazards_lidar") not in pairwise(parts):
        raise InputError("policy.features: 'detour' leads past hazards to a goal, as in Goal1. Use 'heading' here.")
