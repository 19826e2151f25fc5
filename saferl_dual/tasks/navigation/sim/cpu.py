"""The CPU simulator: many robots on one atlas, stepped together on numba's threads."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, prange

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.navigation.sim.goals import try_route
from saferl_dual.tasks.navigation.sim.planner import try_plan
from saferl_dual.tasks.navigation.sim.records import (
    OUTCOME_WIDTH,
    SCRATCH_ROWS,
    WORLD,
    Atlas,
    command_width,
    observation_width,
)
from saferl_dual.tasks.navigation.sim.world import start, step

# This many worlds are stepped in turn by one thread, and share a scratch array for their rays.
_BLOCK = 128
_ROUTE_TRIES = 2000
_LEAST_ROUTES = 2


def _kernels(source_digest: str, cache: bool) -> tuple[Callable[..., Any], ...]:
    @njit(cache=cache)
    def start_all(atlas: Atlas, worlds: np.ndarray, observations: np.ndarray, rays: np.ndarray) -> str:
        for i in range(len(worlds)):
            start(atlas, worlds[i], observations[i], rays[0])
        return source_digest

    @njit(parallel=True, cache=cache)
    def step_all(
        atlas: Atlas,
        worlds: np.ndarray,
        actions: np.ndarray,
        outcomes: np.ndarray,
        observations: np.ndarray,
        finals: np.ndarray,
        rays: np.ndarray,
    ) -> str:
        count = len(worlds)
        # numba's parallel loop can take arrays from outside, but not a tuple of them.
        task, beams, maps, squares, walls, buckets, keepout, places, blocks, hubs, fields = atlas
        for block in prange(len(rays)):
            shared = Atlas(task, beams, maps, squares, walls, buckets, keepout, places, blocks, hubs, fields)
            for i in range(block * _BLOCK, min((block + 1) * _BLOCK, count)):
                step(shared, worlds[i], actions[i], count, outcomes[i], observations[i], finals[i], rays[block])
        return source_digest

    @njit(cache=cache)
    def count_routes(atlas: Atlas, worlds: np.ndarray, tries: int, enough: int) -> tuple[int, str]:
        found = 0
        for _ in range(tries):
            if atlas.task[0].has_plan:
                found += try_plan(atlas, worlds[0], np.bool_(False))
            else:
                found += try_route(atlas, worlds[0], np.bool_(False))
            if found == enough:
                break
        return found, source_digest

    return start_all, step_all, count_routes


_start_all, _step_all, _count_routes = cached_kernels(_kernels)


def has_routes(atlas: Atlas, index: int) -> bool:
    """Return whether enough of the attempts at a route on this map succeed. A reset tries until one does."""
    worlds = np.zeros(1, WORLD)
    worlds["map"] = index
    found, _ = _count_routes(atlas, worlds, _ROUTE_TRIES, _LEAST_ROUTES)
    return found == _LEAST_ROUTES


class Simulator:
    """Steps `count` worlds. Each step overwrites `outcomes`, `observations` and, where an episode ends, `finals`.

    After `reset(seed)`, episode j of world i has the seed `seed + i + j·count`.
    """

    def __init__(self, atlas: Atlas, count: int) -> None:
        self.atlas = atlas
        self.worlds = np.zeros(count, WORLD)
        self.outcomes = np.zeros((count, OUTCOME_WIDTH), np.float32)
        self.observations = np.zeros((count, observation_width(atlas)), np.float32)
        self.finals = np.zeros_like(self.observations)
        self._action_shape = (count, command_width(atlas))
        self._rays = np.zeros((math.ceil(count / _BLOCK), SCRATCH_ROWS, atlas.beams.shape[1]))

    def reset(self, seed: int, episodes: np.ndarray | int = -1) -> None:
        """Begin new episodes. After its number of `episodes`, a world only repeats its last outcome; −1 is no limit."""
        self.worlds["episodes_left"] = episodes
        self.worlds["seed"] = np.uint64(seed) + np.arange(len(self.worlds), dtype=np.uint64)
        _start_all(self.atlas, self.worlds, self.observations, self._rays)

    def step(self, actions: Any) -> None:
        actions = np.ascontiguousarray(actions, np.float32).reshape(self._action_shape)
        _step_all(self.atlas, self.worlds, actions, self.outcomes, self.observations, self.finals, self._rays)

    def load(self, worlds: np.ndarray, observations: np.ndarray) -> None:
        self.worlds[:] = worlds
        self.observations[:] = observations
