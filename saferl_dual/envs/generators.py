"""The random generators that an environment holds. Worker processes import this, so it loads no torch."""

import os
import pickle
import random
import sys
from hashlib import sha256
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

_GLOBAL_GENERATORS = {"numpy.random": np.random, "random": random}
# How far the search goes into the objects that an environment holds.
_SEARCH_DEPTH = 2


class GeneratorState(NamedTuple):
    name: str
    place: tuple[int, int]  # the ids of the process and of the object, since environments may share a generator
    digest: bytes
    is_unused: bool  # whether it is known to be still as it was seeded


def _is_generator(value: Any) -> bool:
    kinds: tuple[type, ...] = (np.random.Generator, np.random.RandomState, random.Random)
    torch = sys.modules.get("torch")
    if torch is not None:
        kinds += (torch.Generator,)
    if not issubclass(type(value), kinds):
        return False
    # Two subclasses have no state of their own: the system's generator, and one that holds others, as ManiSkill's does.
    holds_others = any(map(_is_generator_list, getattr(value, "__dict__", {}).values()))
    return not holds_others and not isinstance(value, random.SystemRandom)


def _is_generator_list(value: Any) -> bool:
    return type(value) in (list, tuple) and len(value) > 0 and all(map(_is_generator, value))


def generators_of(env: Any) -> dict[str, Any]:
    """Return, by name, the generators of an environment and its wrappers, and those in their classes and modules."""
    found: dict[str, Any] = {}
    while env is not None:
        kind = type(env)
        found |= _generators_in(sys.modules.get(kind.__module__), kind.__name__, depth=0)
        found |= _generators_in(kind, kind.__name__, depth=0)
        found |= _generators_in(env, kind.__name__, _SEARCH_DEPTH)
        env = vars(env).get("env")
    return found


def _generators_in(owner: Any, prefix: str, depth: int) -> dict[str, Any]:
    """Return the generators among an object's attributes, and `depth` levels into those, such as in a simulator."""
    # Asking the type runs none of the object's own code, as `hasattr(owner, "__dict__")` might.
    has_attributes = type(owner).__dictoffset__ != 0
    if not has_attributes:
        return {}
    found = {}
    for name, value in vars(owner).items():
        path = f"{prefix}.{name}"
        if _is_generator(value):
            found[path] = value
        elif _is_generator_list(value):
            found |= {f"{path}[{index}]": generator for index, generator in enumerate(value)}
        elif depth > 0 and name != "env" and not issubclass(type(value), ModuleType | type | gym.Space):
            found |= _generators_in(value, path, depth - 1)
    return found


def state_of(name: str, generator: Any) -> GeneratorState:
    is_unused = False
    if isinstance(generator, np.random.Generator):
        bits: Any = generator.bit_generator
        state = pickle.dumps(bits.state)
        if bits.seed_seq is not None:
            freshly_seeded = type(bits)(bits.seed_seq)
            is_unused = state == pickle.dumps(freshly_seeded.state)
    else:
        state = _state_bytes(generator)
    return GeneratorState(name, (os.getpid(), id(generator)), sha256(state).digest(), is_unused)


def _state_bytes(generator: Any) -> bytes:
    """Return the state of one of Python's or torch's generators, or of NumPy's legacy one."""
    if not hasattr(generator, "get_state"):
        return pickle.dumps(generator.getstate())
    state = generator.get_state()
    if hasattr(state, "numpy"):
        return state.cpu().numpy().tobytes()
    return pickle.dumps(state)


def generator_states(*envs: Any) -> list[GeneratorState]:
    """Return the states of their generators, of those that their last resets replaced, and of the global ones."""
    named: list[tuple[str, Any]] = list(_GLOBAL_GENERATORS.items())
    torch = sys.modules.get("torch")
    if torch is not None:
        named += [("torch", generator) for generator in (torch.default_generator, *torch.cuda.default_generators)]
    for env in envs:
        named += generators_of(env).items()
        # `SeedEachEpisode` keeps these.
        for name, value in vars(env).get("attributes_before_reset", {}).items():
            if _is_generator(value):
                named.append((f"{type(env.unwrapped).__name__}.{name}", value))
    return [state_of(name, generator) for name, generator in named]


def reseed(env: Any, seed: int) -> None:
    """Seed all its generators. A simulator that seeds them when it is built would give the same episodes each time."""
    for index, generator in enumerate(generators_of(env).values()):
        own_seed = int(np.random.SeedSequence([seed, index]).generate_state(1)[0])
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        elif hasattr(generator, "manual_seed"):
            generator.manual_seed(own_seed)
        else:
            generator.seed(own_seed)
