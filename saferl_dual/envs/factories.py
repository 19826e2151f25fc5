"""Making a user's environments from an id or a factory. Worker processes import this, so it loads no torch."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym

from saferl_dual.envs.arguments import split_factory
from saferl_dual.envs.wrappers import ActionRepeat, CostInInfo, held_steps
from saferl_dual.errors import InputError, unknown


class GivesBatch(InputError):
    """A factory that was asked for one environment gave a batched one."""


def is_batched(env: Any) -> bool:
    """Whether it is a batch of environments. Isaac Lab's batches are `gymnasium.Env`s, so the type does not tell."""
    if isinstance(env, type):
        return False
    if not isinstance(env, gym.Env):
        return hasattr(env, "num_envs")
    base = env.unwrapped
    return hasattr(base, "num_envs") and hasattr(base, "single_action_space") and not _is_unbatched(env)


def _is_unbatched(env: gym.Env) -> bool:
    """Whether a wrapper makes a single environment of a batch of one, as ManiSkill's CPUGymWrapper does."""
    base: Any = env.unwrapped
    if not isinstance(env, gym.Wrapper) or getattr(base, "num_envs", None) != 1:
        return False
    single_space = getattr(base, "single_observation_space", None)
    drops_batch_axis = env.observation_space is single_space and env.env.observation_space is not single_space
    return drops_batch_axis or _is_unbatched(env.env)


def is_instance(env: Any) -> bool:
    """Whether it is an environment or a batch that exists already, and not an id or a factory."""
    return isinstance(env, gym.Env) or is_batched(env)


def name_of(source: Any) -> str:
    """Return an id as it is, and a factory or an environment as module:name.

    A `functools.partial` whose arguments cannot be stored has them in its name, lest it be taken for its bare function.
    """
    if isinstance(source, str):
        return source
    if isinstance(source, partial):
        named: Any = source.func
    elif isinstance(source, type):
        named = source
    else:
        named = getattr(source, "unwrapped", source)
    if not hasattr(named, "__qualname__"):
        named = type(named)
    name = f"{named.__module__}:{named.__qualname__}"
    unstorable = sorted(split_factory(source).unstorable)
    if unstorable:
        name += f"({', '.join(f'{each}=...' for each in unstorable)})"
    return name


def names_module(task: str) -> bool:
    """Whether the task is given as module:factory, so that using it imports the user's code."""
    return ":" in task


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def import_named(name: str) -> Any:
    """Return the object that module:name stands for, or a factory for a Gymnasium id that the module may register."""
    module_name, _, name = name.rpartition(":")
    if module_name:
        try:
            module = import_module(module_name)
        except (ModuleNotFoundError, TypeError) as error:
            raise InputError(
                f"Cannot import {module_name!r}: {error}. Write module:name, with no .py, and run from the "
                "module's folder or install it."
            ) from error
        if hasattr(module, name):
            return getattr(module, name)
        if name not in gym.registry:
            known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
            raise unknown(f"name in {module_name}", name, known)
    if name not in gym.registry:
        raise unknown("task", name, gym.registry)
    # The factory holds the spec, because a worker process does not know the ids that this process has registered.
    return partial(_make_registered, gym.registry[name])


def home_of(task: str) -> Path:
    """Return the file of a module:factory's module, or the folder of its top-level package."""
    import_named(task)
    module_name = task.partition(":")[0]
    top_level = import_module(module_name.partition(".")[0])
    folders = list(getattr(top_level, "__path__", ()))
    if folders:
        return Path(folders[0])
    return Path(top_level.__file__ or "")


def _make_registered(spec: gym.envs.registration.EnvSpec, render_mode: str | None = None, **arguments: Any) -> gym.Env:
    """Make it as `gym.make` does, but with the time limit outside `CostInInfo`, as it takes only five-value steps."""
    bare = replace(spec, max_episode_steps=None, order_enforce=False, disable_env_checker=True)
    try:
        env = gym.make(bare, **arguments)
        if render_mode in env.metadata.get("render_modes", ()):
            env.close()
            env = gym.make(bare, render_mode=render_mode, **arguments)
    except (gym.error.Error, ImportError, TypeError) as error:
        raise InputError(f"Gymnasium cannot make {spec.id}: {error}") from error
    if is_batched(env) or not spec.max_episode_steps:
        return env
    return gym.wrappers.TimeLimit(CostInInfo(env), spec.max_episode_steps)


def make_one(factory: Callable[[], Any], name: str, action_repeat: int) -> gym.Env:
    """Make a single environment with five-value steps, and with this action repeat unless it has one of its own."""
    env = factory()
    if is_batched(env):
        if hasattr(env, "close"):
            env.close()
        raise GivesBatch(f"{name} gives a batched environment, and this takes a single one.")
    if not isinstance(env, gym.Env):
        raise InputError(f"{name} must return a gymnasium.Env or a batched environment, not {type(env).__name__}.")
    if action_repeat > 1 and held_steps(env) == 1:
        return ActionRepeat(env, action_repeat)
    return CostInInfo(env)


def rendering(factory: Callable[..., Any]) -> Any:
    """Make the factory's environment with the render mode "rgb_array"."""
    # pygame, which Gymnasium's own environments draw with, would look for a screen.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if "render_mode" in parameters_of(factory):
        return factory(render_mode="rgb_array")
    env = factory()
    getattr(env, "unwrapped", env).render_mode = "rgb_array"
    return env
