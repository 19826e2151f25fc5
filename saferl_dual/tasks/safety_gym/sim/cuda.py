"""Many worlds of one task on a GPU, one for each thread.

The lidars are computed in float32. Motion and costs stay in float64: the Point's steering is chaotic, and in float32 it
would part from MuJoCo's within a few steps.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.kernels.gpu import as_records, cuda, field_of, launch, to_gpu, to_host
from saferl_dual.envs.kernels.interleaved import InterleavedRecords, load_record, store_record
from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.safety_gym.sim.arenas import Arena
from saferl_dual.tasks.safety_gym.sim.cpu import check_actions
from saferl_dual.tasks.safety_gym.sim.records import OUTCOME, WORLD, kept_entries, pack, persistent_fields
from saferl_dual.tasks.safety_gym.sim.world import start, step

_DOUBLE_WORDS = WORLD.itemsize // 8


def _kernels(source_digest: str, cache: bool) -> tuple[Any, Any]:
    """Define the kernels. Each mentions `source_digest` only so that numba's cache key includes it."""

    @cuda.jit(cache=cache)
    def start_all(
        arena: np.ndarray, words: np.ndarray, slots: np.ndarray, seed: np.uint64, observations: np.ndarray
    ) -> None:
        _ = source_digest
        i = cuda.grid(1)
        if i < len(observations):
            local = cuda.local.array(_DOUBLE_WORDS, np.int64)
            load_record(words, slots, i, local)
            world = local.view(WORLD)[0]
            world.seed = seed + np.uint64(i)
            start(arena[0], world, observations[i], np.float32)
            store_record(words, slots, i, local)

    @cuda.jit(cache=cache)
    def step_all(
        arena: np.ndarray,
        words: np.ndarray,
        slots: np.ndarray,
        actions: np.ndarray,
        repeat: int,
        split: bool,
        outcomes: np.ndarray,
        observations: np.ndarray,
        final_observations: np.ndarray,
    ) -> None:
        _ = source_digest
        i = cuda.grid(1)
        count = len(observations)
        if i < count:
            local = cuda.local.array(_DOUBLE_WORDS, np.int64)
            load_record(words, slots, i, local)
            stop = i + 1
            step(
                arena[0],
                local.view(WORLD),
                actions[i:stop],
                repeat,
                split,
                count,
                outcomes[i:stop],
                observations[i:stop],
                final_observations[i:stop],
                np.float32,
            )
            store_record(words, slots, i, local)

    return start_all, step_all


start_all, step_all = cached_kernels(_kernels)


class _KernelArrays(NamedTuple):
    """numba's views of a simulator's tensors, which the kernels take."""

    arena: Any
    outcomes: Any
    actions: Any
    observations: Any
    final_observations: Any


class CudaSimulator:
    """A `Simulator` on a GPU. Neither `step` nor `latest` copies to the host or waits; the numpy properties do."""

    def __init__(self, arena: Arena, count: int, device: torch.device) -> None:
        self.arena = arena
        self.device = device
        self._count = count
        self._worlds = InterleavedRecords(WORLD, kept_entries(arena), count, device)
        # torch has no structured dtypes, so these records are held as rows of bytes.
        self._outcomes = torch.zeros(count, OUTCOME.itemsize, dtype=torch.uint8, device=device)
        self._actions = torch.zeros(count, 2, dtype=torch.float32, device=device)
        self._observations = self._actions.new_zeros(count, arena.observation_size)
        self._final_observations = torch.zeros_like(self._observations)
        # The kernels write the observations here, where the worlds are the innermost axis in memory.
        self._interleaved_observations = self._actions.new_zeros(arena.observation_size, count).T

        self._latest = {}
        for name in OUTCOME.names or ():
            dtype = getattr(torch, OUTCOME[name].name)
            self._latest[name] = field_of(self._outcomes, OUTCOME, name, dtype)
        for name in ("part_cost", "part_clearance"):
            self._latest[name] = self._worlds.floats(name)
        self._latest["observation"] = self._observations
        self._latest["final_observation"] = self._final_observations

        # numba adopts the CUDA context that torch has made current.
        with torch.cuda.device(device):
            self._arrays = _KernelArrays(
                arena=to_gpu(pack(arena), device),
                outcomes=as_records(self._outcomes, OUTCOME),
                actions=cuda.as_cuda_array(self._actions, sync=False),
                observations=cuda.as_cuda_array(self._interleaved_observations, sync=False),
                final_observations=cuda.as_cuda_array(self._final_observations, sync=False),
            )

    def reset(self, seed: int) -> None:
        self._launch(start_all, np.uint64(seed), self._arrays.observations)

    def stagger(self) -> Tensor:
        clocks = np.arange(self._count) * self.arena.horizon // self._count
        self._worlds.write("clock", clocks)
        return torch.as_tensor(clocks > 0, device=self.device)

    def step(self, actions: Tensor | np.ndarray, repeat: int = 1, split: bool = False) -> None:
        check_actions(actions, self._count)
        self._actions.copy_(torch.as_tensor(actions))
        arrays = self._arrays
        self._launch(
            step_all, arrays.actions, repeat, split, arrays.outcomes, arrays.observations, arrays.final_observations
        )

    def _launch(self, kernel: Any, *arguments: Any) -> None:
        launch(kernel, self.device, self._count, self._arrays.arena, *self._worlds.arguments, *arguments)
        self._observations.copy_(self._interleaved_observations)

    def latest(self) -> dict[str, Tensor]:
        return self._latest

    @property
    def worlds(self) -> np.ndarray:
        return self._worlds.records()

    @property
    def outcomes(self) -> np.ndarray:
        return to_host(self._outcomes).ravel().view(OUTCOME)

    @property
    def observations(self) -> np.ndarray:
        return to_host(self._observations)

    @property
    def final_observations(self) -> np.ndarray:
        return to_host(self._final_observations)

    def state_dict(self) -> dict[str, np.ndarray]:
        return persistent_fields(self._worlds.read(), self.arena) | {"observations": self.observations}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for name in persistent_fields(np.zeros(0, WORLD), self.arena):
            self._worlds.write(name, state[name])
        self._observations.copy_(torch.from_numpy(state["observations"]))
