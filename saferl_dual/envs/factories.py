"""A user's environments, from an id or a factory. Worker processes import this, so it loads no torch."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym

from saferl_dual.envs.wrappers import ActionRepeat, CostInInfo, held_steps
from saferl_dual.errors import InputError, unknown


class GivesBatch(InputError):
    """A factory that was asked for one environment gave a batched one."""


def is_batched(env: Any) -> bool:
    """Isaac Lab's environments are batched, and yet are `gymnasium.Env`s."""
    owner = env.unwrapped if isinstance(env, gym.Env) else env
    is_single = isinstance(env, gym.Env) and (not hasattr(owner, "single_action_space") or _is_unbatched(env))
    return hasattr(owner, "num_envs") and not is_single and not isinstance(env, type)


def _is_unbatched(env: gym.Env) -> bool:
    """Whether a wrapper makes a single environment of a batch of one, as ManiSkill's CPUGymWrapper does."""
    base: Any = env.unwrapped
    if not isinstance(env, gym.Wrapper) or getattr(base, "num_envs", None) != 1:
        return False
    single_space = getattr(base, "single_observation_space", None)
    drops_batch_axis = env.observation_space is single_space and env.env.observation_space is not single_space
    return drops_batch_axis or _is_unbatched(env.env)


def is_instance(env: Any) -> bool:
    return isinstance(env, gym.Env) or is_batched(env)


def name_of(source: Any) -> str:
    """An id as it is, and anything else as module:name."""
    if isinstance(source, str):
        return source
    named = source.func if isinstance(source, partial) else getattr(source, "unwrapped", source)
    named = source if isinstance(source, type) else named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"


def names_module(task: str) -> bool:
    """Whether it is module:factory, whose use imports the user's code."""
    return ":" in task


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def import_named(name: str) -> Any:
    """What module:name stands for, or the factory of a Gymnasium id, which the module may have registered."""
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
    # The spec itself, since a worker process does not know what this one has registered.
    return partial(_make_registered, gym.registry[name])


def home_of(task: str) -> Path:
    """The file of a module:factory's module, or the folder of its package."""
    import_named(task)
    top = import_module(task.partition(":")[0].partition(".")[0])
    return Path(next(iter(getattr(top, "__path__", ())), top.__file__ or ""))


def _make_registered(spec: gym.envs.registration.EnvSpec, render_mode: str | None = None, **arguments: Any) -> gym.Env:
    """Gymnasium's own wrappers take five values from a step, so they go on after `CostInInfo`."""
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
    """With five values to a step. It holds each action for `action_repeat` steps, unless it has a repeat of its own."""
    if is_batched(env := factory()):
        getattr(env, "close", bool)()
        raise GivesBatch(f"{name} gives a batched environment, and this takes a single one.")
    if not isinstance(env, gym.Env):
        raise InputError(f"{name} must return a gymnasium.Env or a batched environment, not {type(env).__name__}.")
    return ActionRepeat(env, action_repeat) if action_repeat > 1 and held_steps(env) == 1 else CostInInfo(env)


def rendering(factory: Callable[..., Any]) -> Any:
    """The factory's environment, set to draw pictures."""
    # pygame, which Gymnasium's own environments draw with, would look for a screen.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if "render_mode" in parameters_of(factory):
        return factory(render_mode="rgb_array")
    env = factory()
    getattr(env, "unwrapped", env).render_mode = "rgb_array"
    return env
