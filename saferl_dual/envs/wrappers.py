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
    """Return the environment's action repeat, whether from `ActionRepeat` or its own."""
    if env.has_wrapper_attr("held_steps"):
        return env.get_wrapper_attr("held_steps")
    return 1


def snapshot(value: Any) -> Any:
    """Return a copy of the containers, arrays and tensors in it. Other objects, such as a simulator, are shared."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        # Most entries of an info are plain numbers, and this saves a call for each.
        return {key: each if isinstance(each, _PLAIN) else snapshot(each) for key, each in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(snapshot, value))
    if type(value).__module__ == "torch" and hasattr(value, "clone"):
        return value.clone()
    return value


class CostInInfo(gym.Wrapper):
    """Turns a six-value step, with the cost third, into Gymnasium's five.

    It also copies what it passes on, since some environments reuse an array or a dict that the next reset overwrites.
    """

    def reset(self, **keywords: Any) -> Any:
        return snapshot(self.env.reset(**keywords))

    def step(self, action: Any) -> Any:
        result: tuple[Any, ...] = self.env.step(snapshot(action))
        if len(result) == 5:
            observation, reward, terminated, truncated, info = result
            info = dict(info)
        elif len(result) == 6:
            observation, reward, cost, terminated, truncated, info = result
            info = {**info, "cost": cost}
        else:
            raise InputError(
                f"The environment's step returns {len(result)} values. It must return observation, reward, "
                "terminated, truncated and info, with or without a cost after the reward."
            )
        info = snapshot(last_step(info))
        if "final_info" in info:
            # The environment has reset itself, so the observation is already the next episode's.
            observation = info.get("final_observation", info.get("final_obs", observation))
            del info["final_info"]
        return snapshot(observation), snapshot(reward), bool(terminated), bool(truncated), info


class ActionRepeat(gym.Wrapper):
    """Holds each action for `repeat` steps or until the episode ends. Rewards, costs and goals add up."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        check_count("action_repeat", repeat, MAX_ACTION_REPEAT)
        super().__init__(CostInInfo(env))
        self._repeat = repeat
        self.held_steps = repeat * held_steps(env)
        self.records_held_steps = self.held_steps > 1

    def step(self, action: Any) -> Any:
        total_reward = 0.0
        infos = []
        # These list the innermost steps. They differ from `infos` if there is another ActionRepeat inside this one.
        held_infos = []
        held_observations = []
        for _ in range(self._repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total_reward += float(reward)
            infos.append(info)
            held_infos += info.get(HELD_INFOS, [info])
            held_observations += info.get(HELD_OBSERVATIONS, [observation])
            if terminated or truncated:
                break

        info = _combined(infos)
        if self.records_held_steps:
            info[HELD_INFOS] = held_infos
            info[HELD_OBSERVATIONS] = held_observations
        return observation, total_reward, terminated, truncated, info


def _combined(infos: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the last info, with the total cost, the total goals and the least clearance of them all."""
    combined = dict(infos[-1])
    if any("cost" in info for info in infos):
        combined["cost"] = sum(map(read_cost, infos))
    goals = [info["goals"] for info in infos if "goals" in info]
    if goals:
        combined["goals"] = sum(goals)
    clearances = [info["clearance"] for info in infos if "clearance" in info]
    if clearances:
        combined["clearance"] = min(clearances)
    return combined


class SeedEachEpisode(gym.Wrapper):
    """After `reset(seed=s)`, seeds the following episodes with s + stride, s + 2·stride, and so on."""

    seeds_each_episode = True

    def __init__(self, env: gym.Env, stride: int) -> None:
        super().__init__(env)
        self._stride = stride
        self._next_seed: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.attributes_before_reset = {}
        if seed is None:
            # A seeded reset replaces the generators. The freshness check needs the old ones, to see if they were used.
            self.attributes_before_reset = vars(self.unwrapped).copy()
            seed = self._next_seed
        if seed is not None:
            self._next_seed = seed + self._stride
        return self.env.reset(seed=seed, options=options)


def seeded(make_env: Callable[[], gym.Env], stride: int) -> gym.Env:
    return SeedEachEpisode(make_env(), stride)


def time_limit(env: gym.Env) -> int | None:
    """The most steps that an episode can have, if a `TimeLimit` wrapper says so."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps * held_steps(env.env)
        env = env.env
    return None
