"""From a task's name, or a factory, to a batch of environments on the right engine."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from saferl_dual.envs.native import NativeVecEnv
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.repairs import require_installed
from saferl_dual.envs.safety import SAFETY_IDS, make_fast
from saferl_dual.envs.wrappers import ActionRepeat, CostInInfo, SeedEachEpisode, held_steps
from saferl_dual.errors import InputError, check_choice, unknown
from saferl_dual.sim.tasks import TASKS

EnvSource = str | Callable[[], gym.Env]
ENGINES = ("native", "mujoco", "gymnasium")


def choose_engine(task: EnvSource, engine: str | None = None) -> str:
    """`engine` if it can run the task, and by default the fastest that can. Imports nothing of the user's."""
    if not (isinstance(task, str) or callable(task)):
        raise InputError(f"Expected an environment's id, or a function that makes a new one, not {task!r}.")
    if isinstance(task, str) and task in SAFETY_IDS:
        able = ["native", "mujoco"] if task in TASKS else ["mujoco"]
    elif callable(task) or ":" in task or task in gym.registry:
        able = ["gymnasium"]
    elif task.startswith("Safety") and "Vision" in task:
        raise InputError(f"{task} gives camera images, which are not supported. Use {task.replace('Vision', '')}.")
    else:
        advice = "Give a Safety-Gymnasium id such as SafetyPointGoal1-v0, a Gymnasium id, or module:factory."
        raise unknown("task", task, [*SAFETY_IDS, *gym.registry], advice)
    engine = engine or able[0]
    check_choice("engine", engine, ENGINES)
    if engine not in able:
        raise InputError(f"The {engine} engine cannot run {task_name(task)}. Leave the engine out, to use {able[0]}.")
    if engine == "mujoco":
        require_installed()
    return engine


def task_name(task: EnvSource) -> str:
    if isinstance(task, str):
        return task
    return f"{task.__module__}:{task.__qualname__}" if hasattr(task, "__qualname__") else type(task).__name__


def observation_slices(task: str) -> dict[str, slice]:
    """The named parts of a task's observation. Only tasks with a native form have them."""
    return TASKS[task].observation_slices if task in TASKS else {}


def make_envs(task: EnvSource, engine: str | None, count: int, action_repeat: int = 1) -> VecEnv:
    """`count` copies. On every engine, after `seed(s)` episode j of copy i has the seed s + i + j·count."""
    engine = choose_engine(task, engine)
    if engine == "native":
        return NativeVecEnv(str(task), count, action_repeat=action_repeat)
    if engine == "mujoco":
        return EnvPool([partial(_seeded, partial(make_fast, str(task), action_repeat), count)] * count)
    make_env = _user_factory(task)
    # A factory may hand out one object again and again; that is one copy.
    envs = {id(env.unwrapped): env for env in (_checked(make_env(), task) for _ in range(count))}.values()
    return DummyVecEnv([partial(_seeded, partial(_held, env, action_repeat), len(envs)) for env in envs])


def _seeded(make_env: Callable[[], gym.Env], stride: int) -> gym.Env:
    return SeedEachEpisode(make_env(), stride)


def _held(env: gym.Env, action_repeat: int) -> gym.Env:
    already = held_steps(env)
    if already == action_repeat:
        return CostInInfo(env)
    if already != 1:
        raise InputError(f"The policy holds each action for {action_repeat} steps, but this environment for {already}.")
    return ActionRepeat(env, action_repeat)


def _checked(env: Any, task: EnvSource) -> gym.Env:
    if not isinstance(env, gym.Env):
        raise InputError(f"{task_name(task)} must return one gymnasium.Env, not {type(env).__name__}.")
    return env


def _user_factory(task: EnvSource) -> Callable[[], Any]:
    if callable(task):
        return task
    module_name, _, name = task.rpartition(":")
    if module_name:
        try:
            module = import_module(module_name)
        except (ModuleNotFoundError, TypeError) as error:
            raise InputError(
                f"Cannot import {module_name!r}: {error}. Write module:factory, with no .py, and run from the "
                "module's folder or install it."
            ) from error
        if callable(factory := getattr(module, name, None)):
            return factory
        if name not in gym.registry:
            factories = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
            raise unknown(f"factory in {module_name}", name, factories)
    return partial(_make_registered, name)


def _make_registered(name: str) -> gym.Env:
    try:
        return gym.make(name)
    except (gym.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {name}: {error}") from error
