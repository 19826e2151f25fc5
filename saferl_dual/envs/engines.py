"""From a task's name, or a factory, to a batch of environments on the right engine."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from saferl_dual.envs.native import NativeVecEnv
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.safety_gym.course import Scenario, lay_out, scenario_of
from saferl_dual.envs.safety_gym.repairs import missing_modules, require_installed
from saferl_dual.envs.safety_gym.suite import SAFETY_IDS, make_fast, refuse_unsupported
from saferl_dual.envs.wrappers import make_registered, seeded, user_env
from saferl_dual.errors import InputError, check_choice, unknown
from saferl_dual.sim.safety_gym.tasks import TASKS

EnvSource = str | Scenario | Callable[[], gym.Env]
ENGINES = ("native", "mujoco", "gymnasium")


def choose_engine(task: EnvSource, engine: str | None = None) -> str:
    """`engine` if it can run the task, and by default the fastest that can. Imports nothing of the user's."""
    task = str(task) if isinstance(task, Scenario) else task
    if not (isinstance(task, str) or callable(task)):
        raise InputError(f"Expected an environment's id, or a function that makes a new one, not {task!r}.")
    if isinstance(task, str) and (task in TASKS or task in SAFETY_IDS):
        able = [name for name, ids in {"native": TASKS, "mujoco": SAFETY_IDS}.items() if task in ids]
    elif callable(task) or names_module(task) or task in gym.registry:
        able = ["gymnasium"]
    else:
        refuse_unsupported(task)
        advice = "Give a Safety-Gymnasium id such as SafetyPointGoal1-v0, a Gymnasium id, or module:factory."
        raise unknown("task", task, [*SAFETY_IDS, *gym.registry], advice)
    engine = engine or able[0]
    check_choice("engine", engine, ENGINES)
    if engine not in able:
        raise InputError(f"The {engine} engine cannot run {task_name(task)}. Leave the engine out, to use {able[0]}.")
    if engine == "mujoco":
        require_installed()
    return engine


def certifying_engine(task: str, engine: str) -> str:
    """Where a policy that was trained on `engine` is judged. The native Car is only fitted, so MuJoCo judges it."""
    is_fitted = task in TASKS and task in SAFETY_IDS and TASKS[task].robot.gains
    return "mujoco" if is_fitted and not missing_modules() else engine


def task_name(task: EnvSource) -> str:
    if not callable(task):
        return str(task)
    return f"{task.__module__}:{task.__qualname__}" if hasattr(task, "__qualname__") else type(task).__name__


def names_module(task: str) -> bool:
    """Whether it is module:factory, whose use imports the user's code."""
    return ":" in task


def home_of(task: str) -> Path:
    """The file of a module:factory's module, or the folder of its package."""
    user_factory(task)
    top = import_module(task.partition(":")[0].partition(".")[0])
    return Path(next(iter(getattr(top, "__path__", ())), top.__file__ or ""))


def has_goals(task: EnvSource) -> bool:
    """Circle and Run count goals like the rest of the suite, but have none to reach."""
    return not re.fullmatch(r"Safety\w+(Circle|Run)\d-v0", task_name(task))


def observation_slices(task: str) -> dict[str, slice]:
    """The named parts of a task's observation, the optional clock last. Only tasks with a native form have them."""
    return replace(TASKS[task], clock=True).observation_slices if task in TASKS else {}


def mirror_images(task: str, clock: bool) -> tuple[Sequence[tuple[int, int]], ...]:
    """For a native task's observation and action: each entry's source and sign once left and right are swapped."""
    return replace(TASKS[task], clock=clock).mirrored_observation, TASKS[task].robot.mirrored_controls


def make_envs(
    task: EnvSource,
    engine: str | None,
    count: int,
    action_repeat: int = 1,
    clock: bool = False,
    processes: bool | None = None,
) -> VecEnv:
    """`count` copies. On every engine, after `seed(s)` episode j of copy i has the seed s + i + j·count.

    With `clock`, each observation ends with the number of steps since the reset: the memory of a policy that has one.
    `processes` says whether a user's environments run in worker processes; by default they do if given by name.
    """
    engine = choose_engine(task, engine)
    if engine != "gymnasium" and not callable(task):
        scenario = scenario_of(task)
        if engine == "native":
            return NativeVecEnv(replace(scenario, clock=clock), count, action_repeat=action_repeat)
        make_one = partial(make_fast, scenario.name, action_repeat, lay_out(scenario) if scenario.course else None)
        return EnvPool([partial(seeded, make_one, count, clock)] * count)
    make_env = user_factory(task)
    make_one = partial(user_env, make_env, task_name(task), action_repeat)
    if isinstance(task, str) if processes is None else processes:
        return EnvPool([partial(seeded, make_one, count, clock)] * count)
    # A factory may hand out one object again and again; that is one copy.
    envs = {id(env.unwrapped): env for env in (make_one() for _ in range(count))}.values()
    return DummyVecEnv([partial(seeded, partial(lambda env: env, env), len(envs), clock) for env in envs])


def user_factory(task: EnvSource) -> Callable[..., Any]:
    if callable(task):
        return task
    module_name, _, name = str(task).rpartition(":")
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
    if name not in gym.registry:
        raise unknown("task", name, gym.registry)
    # The spec itself, since a worker process does not know what this one has registered.
    return partial(make_registered, gym.registry[name])
