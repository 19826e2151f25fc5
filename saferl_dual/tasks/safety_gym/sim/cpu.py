"""Many worlds of one task, stepped together on the CPU's threads."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.safety_gym.sim.arenas import Arena
from saferl_dual.tasks.safety_gym.sim.layout import try_layout
from saferl_dual.tasks.safety_gym.sim.records import OUTCOME, WORLD, pack, persistent_fields
from saferl_dual.tasks.safety_gym.sim.world import start, step

# The worlds that a thread steps together: enough for vector instructions, and few enough to stay in the L1 cache.
_BLOCK = 16


def _kernels(source_digest: str, cache: bool) -> tuple[Callable[..., Any], ...]:
    """Define the kernels. Each returns `source_digest` only so that numba's cache key includes it."""

    @njit(cache=cache)
    def start_all(arena: np.ndarray, worlds: np.ndarray, observations: np.ndarray) -> str:
        for i in range(len(worlds)):
            start(arena[0], worlds[i], observations[i], np.float64)
        return source_digest

    @njit(parallel=True, cache=cache)
    def step_all(
        arena: np.ndarray,
        worlds: np.ndarray,
        actions: np.ndarray,
        repeat: int,
        split: bool,
        outcomes: np.ndarray,
        observations: np.ndarray,
        final_observations: np.ndarray,
    ) -> str:
        count = len(worlds)
        for block in prange((count + _BLOCK - 1) // _BLOCK):
            first = block * _BLOCK
            stop = first + _BLOCK
            step(
                arena[0],
                worlds[first:stop],
                actions[first:stop],
                repeat,
                split,
                count,
                outcomes[first:stop],
                observations[first:stop],
                final_observations[first:stop],
                np.float64,
            )
        return source_digest

    @njit(cache=cache)
    def count_layouts(arena: np.ndarray, worlds: np.ndarray, tries: int) -> tuple[int, str]:
        placed = 0
        for _ in range(tries):
            placed += try_layout(arena[0], worlds[0])
        return placed, source_digest

    return start_all, step_all, count_layouts


_start_all, _step_all, _count_layouts = cached_kernels(_kernels)


def placement_rate(arena: Arena, tries: int = 2000) -> float:
    """Return the share of attempts at a layout that succeed. A reset tries until one does, so it must be above 0."""
    placed, _ = _count_layouts(pack(arena), np.zeros(1, WORLD), tries)
    return placed / tries


def check_actions(actions: Any, count: int) -> None:
    if tuple(np.shape(actions)) != (count, 2):
        raise ValueError(f"Actions must have the shape {(count, 2)}, not {tuple(np.shape(actions))}.")


class Simulator:
    """`count` worlds that reset by themselves. Each step makes a new `observations` array, and overwrites the others.

    After `reset(seed)`, episode j of world i has the seed `seed + i + j·count`. That seed and the actions alone
    decide the episode, so results do not depend on the number of threads.
    """

    device: Any = "cpu"

    def __init__(self, arena: Arena, count: int) -> None:
        self.arena = arena
        self.packed_arena = pack(arena)
        self.worlds = np.zeros(count, WORLD)
        self.outcomes = np.zeros(count, OUTCOME)
        self.observations = np.zeros((count, arena.observation_size), np.float32)
        # A row is valid only where the last step ended an episode.
        self.final_observations = np.zeros_like(self.observations)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes views of its own arrays."""
        return {name: value for name, value in vars(self).items() if name != "_views"}

    @cached_property
    def _views(self) -> dict[str, Tensor]:
        arrays = {name: self.outcomes[name] for name in OUTCOME.names or ()}
        arrays |= {name: self.worlds[name] for name in ("part_cost", "part_clearance")}
        arrays["final_observation"] = self.final_observations
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def reset(self, seed: int) -> None:
        self.worlds["seed"] = np.uint64(seed) + np.arange(len(self.worlds), dtype=np.uint64)
        self.observations = np.empty_like(self.observations)
        _start_all(self.packed_arena, self.worlds, self.observations)

    def stagger(self) -> np.ndarray:
        """Spread the step counts over the horizon, so that episodes end at a steady rate. Return which got shorter."""
        self.worlds["clock"] = np.arange(len(self.worlds)) * self.arena.horizon // len(self.worlds)
        return self.worlds["clock"] > 0

    def step(self, actions: Any, repeat: int = 1, split: bool = False) -> None:
        """Repeat `actions`, [count, 2], for `repeat` steps or to an episode's end. `split` counts the cost by part."""
        check_actions(actions, len(self.worlds))
        if isinstance(actions, Tensor):
            # NumPy's own conversion of a tensor is slow.
            actions = actions.numpy()
        actions = np.ascontiguousarray(actions, np.float32)
        self.observations = np.empty_like(self.observations)
        _step_all(
            self.packed_arena,
            self.worlds,
            actions,
            repeat,
            split,
            self.outcomes,
            self.observations,
            self.final_observations,
        )

    def latest(self) -> dict[str, Tensor]:
        """Return the results of the last step, by name and without a copy."""
        return self._views | {"observation": torch.from_numpy(self.observations)}

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return a copy of everything that the next step depends on, random generators included."""
        state = persistent_fields(self.worlds, self.arena) | {"observations": self.observations}
        return {name: values.copy() for name, values in state.items()}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for name, values in persistent_fields(self.worlds, self.arena).items():
            values[:] = state[name]
        self.observations = state["observations"].copy()
