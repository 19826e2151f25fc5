"""Small wrappers for single Gymnasium environments. Worker processes import this, so it loads no torch."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from saferl_dual.envs.signals import HELD_INFOS, HELD_OBSERVATIONS, last_step, read_cost
from saferl_dual.errors import InputError, check_count

MAX_ACTION_REPEAT = 100
_PLAIN = (float, int, str, np.generic)


def held_steps(env: gym.Env) -> int:
    """For how many steps an environment holds each action, through `ActionRepeat` or by itself."""
    return env.get_wrapper_attr("held_steps") if env.has_wrapper_attr("held_steps") else 1


def snapshot(value: Any) -> Any:
    """A copy of the containers and arrays in it. Other objects, such as a simulator's handle, are shared."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return {key: each if isinstance(each, _PLAIN) else snapshot(each) for key, each in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(snapshot, value))
    return value.clone() if type(value).__module__ == "torch" and hasattr(value, "clone") else value


class CostInInfo(gym.Wrapper):
    """Turns a six-value step, with the cost third, into Gymnasium's five.

    It passes on copies, since some environments reuse one array or one dict, which the next reset would overwrite.
    """

    def reset(self, **keywords: Any) -> Any:
        return snapshot(self.env.reset(**keywords))

    def step(self, action: Any) -> Any:
        result: tuple[Any, ...] = self.env.step(snapshot(action))
        if len(result) not in (5, 6):
            raise InputError(
                f"The environment's step returns {len(result)} values. It must return observation, reward, "
                "terminated, truncated and info, with or without a cost after the reward."
            )
        observation, reward, *cost, terminated, truncated, info = result
        info = snapshot(last_step({**info, "cost": cost[0]} if cost else dict(info)))
        if "final_info" in info:
            observation = info.get("final_observation", info.get("final_obs", observation))
            del info["final_info"]
        return snapshot(observation), snapshot(reward), bool(terminated), bool(truncated), info


class ActionRepeat(gym.Wrapper):
    """Holds each action for `repeat` steps or until the episode ends. Rewards, costs and goals add up."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        check_count("action_repeat", repeat, MAX_ACTION_REPEAT)
        super().__init__(CostInInfo(env))
        self._repeat, self.held_steps = repeat, repeat * held_steps(env)
        self.records_held_steps = self.held_steps > 1

    def step(self, action: Any) -> Any:
        total, joined, infos, observations = 0.0, [], [], []
        for _ in range(self._repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            # An ActionRepeat within has joined steps already.
            infos += info.get(HELD_INFOS, [info])
            observations += info.get(HELD_OBSERVATIONS, [observation])
            joined.append(info)
            if terminated or truncated:
                break
        info = {**info, HELD_INFOS: infos, HELD_OBSERVATIONS: observations} if self.records_held_steps else info
        if any("cost" in each for each in joined):
            info["cost"] = sum(map(read_cost, joined))
        for key, combine in (("goals", sum), ("clearance", min)):
            if values := [each[key] for each in joined if key in each]:
                info[key] = combine(values)
        return observation, total, terminated, truncated, info


class SeedEachEpisode(gym.Wrapper):
    """After `reset(seed=s)`, seeds the following episodes with s + stride, s + 2·stride, and so on."""

    seeds_each_episode = True

    def __init__(self, env: gym.Env, stride: int) -> None:
        super().__init__(env)
        self._stride = stride
        self._next_seed: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # A seeded reset replaces generators, and with them the proof that the last episode drew on its seed.
        self.spent_attributes = vars(self.unwrapped).copy() if seed is None else {}
        seed = self._next_seed if seed is None else seed
        self._next_seed = None if seed is None else seed + self._stride
        return self.env.reset(seed=seed, options=options)


def seeded(make_env: Callable[[], gym.Env], stride: int) -> gym.Env:
    return SeedEachEpisode(make_env(), stride)
