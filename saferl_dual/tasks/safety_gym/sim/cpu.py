"""Many worlds of one task, stepped together on the CPU's threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, prange

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.safety_gym.sim.arenas import Arena
from saferl_dual.tasks.safety_gym.sim.layout import try_layout
from saferl_dual.tasks.safety_gym.sim.records import OUTCOME, WORLD, lasting_fields, pack
from saferl_dual.tasks.safety_gym.sim.world import start, step

# Worlds that a thread steps together: enough for vector instructions, few enough to stay in its nearest cache.
_BLOCK = 16


def _kernels(source_digest: str, cache: bool) -> tuple[Callable[..., Any], ...]:
    @njit(cache=cache)
    def start_all(task: np.ndarray, worlds: np.ndarray, observations: np.ndarray) -> str:
        for i in range(len(worlds)):
            start(task[0], worlds[i], observations[i])
        return source_digest

    @njit(parallel=True, cache=cache)
    def step_all(
        task: np.ndarray,
        worlds: np.ndarray,
        actions: np.ndarray,
        repeat: int,
        split: bool,
        outcomes: np.ndarray,
        observations: np.ndarray,
        finals: np.ndarray,
    ) -> str:
        count = len(worlds)
        for block in prange((count + _BLOCK - 1) // _BLOCK):
            a, b = block * _BLOCK, (block + 1) * _BLOCK
            step(
                task[0], worlds[a:b], actions[a:b], repeat, split, count, outcomes[a:b], observations[a:b], finals[a:b]
            )
        return source_digest

    @njit(cache=cache)
    def count_layouts(task: np.ndarray, worlds: np.ndarray, tries: int) -> tuple[int, str]:
        placed = 0
        for _ in range(tries):
            placed += try_layout(task[0], worlds[0])
        return placed, source_digest

    return start_all, step_all, count_layouts


_start_all, _step_all, _count_layouts = cached_kernels(_kernels)


def placement_rate(task: Arena, tries: int = 2000) -> float:
    """The share of attempts at a layout that succeed. A reset goes on until one does, so it must be above 0."""
    return _count_layouts(pack(task), np.zeros(1, WORLD), tries)[0] / tries


def check_actions(actions: Any, count: int) -> None:
    if tuple(np.shape(actions)) != (count, 2):
        raise ValueError(f"Actions must have the shape {(count, 2)}, not {tuple(np.shape(actions))}.")


def state_of(worlds: np.ndarray, task: Arena, observations: np.ndarray) -> dict[str, np.ndarray]:
    """Everything that the next step depends on, random streams included, as plain arrays."""
    state = lasting_fields(worlds, task) | {"observations": observations}
    return {name: values.copy() for name, values in state.items()}


class Simulator:
    """`count` worlds that restart by themselves. Each step makes new `observations`, and overwrites the rest.

    After `reset(seed)`, episode j of world i has the seed `seed + i + j·count`. That seed and the actions alone
    decide the episode, so results do not depend on the number of threads.
    """

    device: Any = "cpu"

    def __init__(self, task: Arena, count: int) -> None:
        self.task = task
        self.packed_task = pack(task)
        self.worlds = np.zeros(count, WORLD)
        self.outcomes = np.zeros(count, OUTCOME)
        self.observations = np.zeros((count, task.observation_size), np.float32)
        # A row is valid only where the last step ended an episode.
        self.final_observations = np.zeros_like(self.observations)

    def reset(self, seed: int) -> None:
        self.worlds["seed"] = np.uint64(seed) + np.arange(len(self.worlds), dtype=np.uint64)
        self.observations = np.empty_like(self.observations)
        _start_all(self.packed_task, self.worlds, self.observations)

    def stagger(self) -> np.ndarray:
        """Spread the clocks over the horizon, so that episodes end at a steady rate. Returns which were cut short."""
        self.worlds["clock"] = np.arange(len(self.worlds)) * self.task.horizon // len(self.worlds)
        return self.worlds["clock"] > 0

    def step(self, actions: Any, repeat: int = 1, split: bool = False) -> None:
        """Hold `actions`, [count, 2], for `repeat` steps or to an episode's end. `split` counts the cost's parts."""
        check_actions(actions, len(self.worlds))
        actions, self.observations = np.ascontiguousarray(actions, np.float32), np.empty_like(self.observations)
        _step_all(
            self.packed_task,
            self.worlds,
            actions,
            repeat,
            split,
            self.outcomes,
            self.observations,
            self.final_observations,
        )

    def latest(self) -> dict[str, np.ndarray]:
        """What the last step gave, by name and without a copy."""
        outcomes = {name: self.outcomes[name] for name in OUTCOME.names or ()}
        outcomes |= {name: self.worlds[name] for name in ("part_cost", "part_clearance")}
        return outcomes | {"observation": self.observations, "final_observation": self.final_observations}

    def state_dict(self) -> dict[str, np.ndarray]:
        return state_of(self.worlds, self.task, self.observations)

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for name, values in lasting_fields(self.worlds, self.task).items():
            values[:] = state[name]
        self.observations = state["observations"].copy()
