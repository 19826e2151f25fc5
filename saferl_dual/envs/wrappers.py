"""Small wrappers for single Gymnasium environments. Worker processes import this, so it loads no torch."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from saferl_dual.envs.signals import HELD_INFOS, read_cost
from saferl_dual.errors import InputError, check_count

MAX_ACTION_REPEAT = 100


def held_steps(env: Any) -> int:
    """For how many steps an environment of any kind holds each action, through `ActionRepeat` or natively."""
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr("held_steps") if env.has_wrapper_attr("held_steps") else 1
    return env.get_attr("held_steps", 0)[0] if env.has_attr("held_steps") else 1


class CostInInfo(gym.Wrapper):
    """Turns Safety-Gymnasium's six-value step, with the cost third, into Gymnasium's five."""

    def step(self, action: Any) -> Any:
        result: tuple[Any, ...] = self.env.step(action)
        if len(result) not in (5, 6):
            raise InputError(
                f"The environment's step returns {len(result)} values. It must return observation, reward, "
                "terminated, truncated and info, with or without a cost after the reward."
            )
        observation, reward, *cost, terminated, truncated, info = result
        # Some environments reuse one array, which the reset would overwrite, and one dict.
        observation = deepcopy(observation) if terminated or truncated else observation
        return observation, reward, terminated, truncated, {**info, "cost": cost[0]} if cost else {**info}


class ActionRepeat(gym.Wrapper):
    """Holds each action for `repeat` steps or until the episode ends. Rewards, costs and goals add up."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        check_count("action_repeat", repeat, MAX_ACTION_REPEAT)
        super().__init__(CostInInfo(env))
        self.held_steps = repeat

    def step(self, action: Any) -> Any:
        total, infos = 0.0, []
        for _ in range(self.held_steps):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            infos.append(info)
            if terminated or truncated:
                break
        info = {**infos[-1], HELD_INFOS: infos}
        if any("cost" in each for each in infos):
            info["cost"] = sum(map(read_cost, infos))
        for key, combine in (("goals", sum), ("clearance", min)):
            if values := [each[key] for each in infos if key in each]:
                info[key] = combine(values)
        return observation, total, terminated, truncated, info


class ObserveClock(gym.Wrapper):
    """Ends a flat observation with the number of steps since the reset, each held action counted in full."""

    has_clock = True

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        size = gym.spaces.flatdim(env.observation_space) + 1
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self._stride, self._clock = held_steps(env), 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._clock = 0
        return np.append(observation, 0).astype(np.float32), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        self._clock += self._stride
        return np.append(observation, self._clock).astype(np.float32), *rest


class SeedEachEpisode(gym.Wrapper):
    """After `reset(seed=s)`, seeds the following episodes with s + stride, s + 2·stride, and so on."""

    def __init__(self, env: gym.Env, stride: int) -> None:
        super().__init__(env)
        self._stride = stride
        self._next_seed: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        seed = self._next_seed if seed is None else seed
        self._next_seed = None if seed is None else seed + self._stride
        return self.env.reset(seed=seed, options=options)


def seeded(make_env: Callable[[], gym.Env], stride: int, clock: bool) -> gym.Env:
    return SeedEachEpisode(ObserveClock(make_env()) if clock else make_env(), stride)


def make_registered(spec: gym.envs.registration.EnvSpec, render_mode: str | None = None) -> gym.Env:
    """Gymnasium's own wrappers take five values from a step, so they go on after `CostInInfo`."""
    bare = replace(spec, max_episode_steps=None, order_enforce=False, disable_env_checker=True)
    try:
        env = CostInInfo(gym.make(bare))
        if render_mode in env.metadata.get("render_modes", ()):
            env.close()
            env = CostInInfo(gym.make(bare, render_mode=render_mode))
    except (gym.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {spec.id}: {error}") from error
    return gym.wrappers.TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env


def user_env(make_env: Callable[[], Any], name: str, action_repeat: int) -> gym.Env:
    """A user's environment, with five values to a step, that holds each action for as long as the policy does."""
    if not isinstance(env := make_env(), gym.Env):
        raise InputError(f"{name} must return one gymnasium.Env, not {type(env).__name__}.")
    if (already := held_steps(env)) == action_repeat:
        return CostInInfo(env)
    if already != 1:
        raise InputError(f"The policy holds each action for {action_repeat} steps, but this environment for {already}.")
    return ActionRepeat(env, action_repeat)
