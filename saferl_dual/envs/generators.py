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

_GLOBALS = {"numpy.random": np.random, "random": random}
_DEPTH = 2


class GeneratorState(NamedTuple):
    name: str
    place: tuple[int, int]  # the process and the object: several copies may share one
    digest: bytes
    is_unused: bool  # whether it is known to be as it was seeded


def _is_generator(value: Any) -> bool:
    torch_kind = getattr(sys.modules.get("torch"), "Generator", random.Random)
    if not issubclass(type(value), (np.random.Generator, np.random.RandomState, random.Random, torch_kind)):
        return False
    # Two subclasses have no state of their own: the system's generator, and one that holds others, as ManiSkill's does.
    holds_others = any(map(_is_generator_list, getattr(value, "__dict__", {}).values()))
    return not holds_others and not isinstance(value, random.SystemRandom)


def _is_generator_list(value: Any) -> bool:
    return type(value) in (list, tuple) and len(value) > 0 and all(map(_is_generator, value))


def generators_of(env: Any) -> dict[str, Any]:
    """Those among the attributes of an environment and its wrappers, and in the class and the module of each."""
    found: dict[str, Any] = {}
    while env is not None:
        kind = type(env)
        for owner, depth in ((sys.modules.get(kind.__module__), 0), (kind, 0), (env, _DEPTH)):
            found |= _generators_in(owner, kind.__name__, depth)
        env = vars(env).get("env")
    return found


def _generators_in(owner: Any, prefix: str, depth: int) -> dict[str, Any]:
    """With those of the objects that it holds, such as its simulator."""
    found = {}
    for name, each in (vars(owner) if type(owner).__dictoffset__ else {}).items():
        if _is_generator(each):
            found[f"{prefix}.{name}"] = each
        elif _is_generator_list(each):
            found |= {f"{prefix}.{name}[{index}]": generator for index, generator in enumerate(each)}
        elif depth and name != "env" and not issubclass(type(each), ModuleType | type | gym.Space):
            found |= _generators_in(each, f"{prefix}.{name}", depth - 1)
    return found


def state_of(name: str, generator: Any) -> GeneratorState:
    is_unused = False
    if isinstance(generator, np.random.Generator):
        bits: Any = generator.bit_generator
        state = pickle.dumps(bits.state)
        is_unused = bits.seed_seq is not None and state == pickle.dumps(type(bits)(bits.seed_seq).state)
    else:
        held = (getattr(generator, "get_state", None) or generator.getstate)()
        state = held.cpu().numpy().tobytes() if hasattr(held, "numpy") else pickle.dumps(held)
    return GeneratorState(name, (os.getpid(), id(generator)), sha256(state).digest(), is_unused)


def generator_states(*envs: Any) -> list[GeneratorState]:
    """Of their own generators, of those that their last resets replaced, and of this process's global ones."""
    named: list[tuple[str, Any]] = list(_GLOBALS.items())
    if torch := sys.modules.get("torch"):
        named += [("torch", each) for each in (torch.default_generator, *torch.cuda.default_generators)]
    for env in envs:
        named += generators_of(env).items()
        for name, each in vars(env).get("spent_attributes", {}).items():
            named += [(f"{type(env.unwrapped).__name__}.{name}", each)] * _is_generator(each)
    return [state_of(name, each) for name, each in named]


def reseed(env: Any, seed: int) -> None:
    """For a simulator that seeds its generators when it is built, and would give the same episodes each time."""
    for index, each in enumerate(generators_of(env).values()):
        own = int(np.random.SeedSequence([seed, index]).generate_state(1)[0])
        if isinstance(each, np.random.Generator):
            each.bit_generator.state = type(each.bit_generator)(own).state
        else:
            (getattr(each, "manual_seed", None) or each.seed)(own)
