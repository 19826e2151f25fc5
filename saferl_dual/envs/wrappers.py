"""Small wrappers for single Gymnasium environments. Worker processes import this, so it loads no torch."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from saferl_dual.errors import InputError, check_count

MAX_ACTION_REPEAT = 100


def read_cost(info: Mapping[str, Any]) -> float:
    """The cost of one step. A missing one is an error, never 0: that would certify anything."""
    if "cost" not in info:
        raise InputError(
            'The environment gives no cost. Every step must set info["cost"]: 0 when it is safe, above 0 on a '
            f"collision. This step's info has the keys {sorted(map(str, info))}."
        )
    value = info["cost"]
    try:
        cost = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        cost = math.nan
    if not 0 <= cost < math.inf:
        raise InputError(f'The environment\'s info["cost"] must be one finite number, 0 or more, not {value!r}.')
    return cost


def held_steps(env: Any) -> int:
    """For how many steps an environment of any kind holds each action, through `ActionRepeat` or natively."""
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr("held_steps") if env.has_wrapper_attr("held_steps") else 1
    return env.get_attr("held_steps", 0)[0] if env.has_attr("held_steps") else 1


class CostInInfo(gym.Wrapper):
    """Turns Safety-Gymnasium's six-value step, with the cost third, into Gymnasium's five."""

    def step(self, action: Any) -> Any:
        result: tuple[Any, ...] = self.env.step(action)
        if len(result) != 6:
            return result
        observation, reward, cost, terminated, truncated, info = result
        return observation, reward, terminated, truncated, {**info, "cost": cost}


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
            # A copy, since some environments reuse one dict.
            infos.append({**info, "cost": read_cost(info)})
            if terminated or truncated:
                break
        info = dict(infos[-1])
        for key, combine in (("cost", sum), ("goals", sum), ("clearance", min)):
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
