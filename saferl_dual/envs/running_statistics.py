"""The running statistics in one environment's wrappers. Worker processes import this, so it loads no torch."""

from collections.abc import Iterator
from itertools import product
from numbers import Number
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.wrappers import vector

from saferl_dual.envs.wrappers import snapshot

# Where Gymnasium's NormalizeObservation, and most wrappers like it, keep their statistics.
OBSERVATION_STATISTICS = "obs_rms"
# The attributes in which Gymnasium's, SB3's and ManiSkill's wrappers keep what they wrap.
_INNER_NAMES = ("env", "venv", "_env")
_MEAN_WORDS = {"mean", "mu"}
_SPREAD_WORDS = {"var", "variance", "std", "sigma", "m2", "sq", "sumsq"}
_REWARD_NORMALIZERS = (gym.wrappers.NormalizeReward, vector.NormalizeReward)
_REWARD_WRAPPERS = (gym.RewardWrapper, gym.vector.VectorRewardWrapper)
_OBSERVATION_WRAPPERS = (gym.ObservationWrapper, gym.vector.VectorObservationWrapper)


class Place(NamedTuple):
    """Where statistics are kept."""

    depth: int
    wrapper: str
    attribute: str  # empty if they are the wrapper's own attributes


Statistics = dict[Place, dict[str, Any]]


def layers_of(env: Any) -> list[Any]:
    """Return its wrappers from the outside in, and last the environment that they wrap."""
    attributes = getattr(env, "__dict__", {})
    for name in _INNER_NAMES:
        inner = attributes.get(name)
        if inner is not env and hasattr(inner, "step"):
            return [env, *layers_of(inner)]
    return [env]


def numbers_of(owner: Any) -> dict[str, Any]:
    """Return its attributes that are numbers, arrays or tensors, including a torch module's buffers."""
    attributes = getattr(owner, "__dict__", {})
    attributes = {**attributes, **attributes.get("_buffers", {})}
    return {name: value for name, value in attributes.items() if isinstance(value, Number) or _is_array(value)}


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__")


def moment_names(numbers: dict[str, Any]) -> set[str]:
    """Return the names that pair up as a mean and a spread, such as obs_mean and obs_var."""
    words = {name: set(name.lower().split("_")) - {""} for name in numbers}
    means = [name for name in numbers if words[name] & _MEAN_WORDS]
    spreads = [name for name in numbers if words[name] & _SPREAD_WORDS]
    found = set()
    for mean, spread in product(means, spreads):
        differing_words = words[mean] ^ words[spread]
        if mean != spread and differing_words.issubset(_MEAN_WORDS | _SPREAD_WORDS):
            found |= {mean, spread}
    return found


def _candidates(wrapper: Any) -> dict[str, Any]:
    """Return what may hold statistics: the wrapper, its attributes, and the entries of those that are dicts."""
    found = {"": wrapper}
    for name, value in vars(wrapper).items():
        if isinstance(value, dict):
            found |= {f"{name}[{key!r}]": entry for key, entry in value.items()}
        elif name not in _INNER_NAMES:
            found[name] = value
    return found


def _holders(env: Any) -> Iterator[tuple[Place, Any]]:
    """Yield the objects that keep a mean and a spread."""
    *wrappers, base = layers_of(env)
    for depth, wrapper in enumerate(wrappers):
        # An evaluation bypasses a NormalizeReward and freezes SB3's VecNormalize, so these may learn in training.
        if isinstance(wrapper, _REWARD_NORMALIZERS) or hasattr(type(wrapper), "get_original_obs"):
            continue
        for name, candidate in _candidates(wrapper).items():
            if moment_names(numbers_of(candidate)):
                yield Place(depth, type(wrapper).__name__, name), candidate
    # Any other mean and spread in the environment itself are part of its task.
    if OBSERVATION_STATISTICS in vars(base):
        yield Place(len(wrappers), type(base).__name__, OBSERVATION_STATISTICS), vars(base)[OBSERVATION_STATISTICS]


def transforms_observations(env: Any) -> bool:
    return any(isinstance(wrapper, _OBSERVATION_WRAPPERS) for wrapper in layers_of(env))


def read_statistics(env: Any) -> Statistics:
    return {place: snapshot(numbers_of(holder)) for place, holder in _holders(env)}


def write_statistics(env: Any, statistics: Statistics) -> None:
    for place, holder in _holders(env):
        for name, value in statistics.get(place, {}).items():
            setattr(holder, name, value)


def _reward_scalers(env: Any) -> list[Any]:
    """Return each NormalizeReward, and the reward wrappers outside one, which work on normalised rewards."""
    found: list[Any] = []
    for wrapper in reversed(layers_of(env)):
        is_outside_normalizer = len(found) > 0 and isinstance(wrapper, _REWARD_WRAPPERS)
        if isinstance(wrapper, _REWARD_NORMALIZERS) or is_outside_normalizer:
            found.append(wrapper)
    return found


def bypass_reward_scalers(env: Any) -> bool:
    """Make its steps give raw rewards. Return whether that changed anything."""
    active = [wrapper for wrapper in _reward_scalers(env) if "step" not in vars(wrapper)]
    for wrapper in active:
        wrapper.step = wrapper.env.step
    return bool(active)


def restore_reward_scalers(env: Any) -> None:
    for wrapper in _reward_scalers(env):
        del wrapper.step
