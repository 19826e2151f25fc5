"""Many worlds of one task on a GPU, one for each thread."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.kernels.gpu import as_records, cuda, field_of, launch, to_host
from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.safety_gym.sim.arenas import Arena
from saferl_dual.tasks.safety_gym.sim.cpu import check_actions, saved_state
from saferl_dual.tasks.safety_gym.sim.records import ARENA, OUTCOME, WORLD, pack, persistent_fields
from saferl_dual.tasks.safety_gym.sim.world import start, step


def _kernels(source_digest: str, cache: bool) -> tuple[Any, Any]:
    """Define the kernels. Each mentions `source_digest` only so that numba's cache key includes it."""

    @cuda.jit(cache=cache)
    def start_all(arena: np.ndarray, worlds: np.ndarray, seed: np.uint64, observations: np.ndarray) -> None:
        _ = source_digest
        i = cuda.grid(1)
        if i < len(worlds):
            worlds[i].seed = seed + np.uint64(i)
            start(arena[0], worlds[i], observations[i])

    @cuda.jit(cache=cache)
    def step_all(
        arena: np.ndarray,
        worlds: np.ndarray,
        actions: np.ndarray,
        repeat: int,
        split: bool,
        outcomes: np.ndarray,
        observations: np.ndarray,
        final_observations: np.ndarray,
    ) -> None:
        _ = source_digest
        i = cuda.grid(1)
        count = len(worlds)
        if i < count:
            stop = i + 1
            step(
                arena[0],
                worlds[i:stop],
                actions[i:stop],
                repeat,
                split,
                count,
                outcomes[i:stop],
                observations[i:stop],
                final_observations[i:stop],
            )

    return start_all, step_all


start_all, step_all = cached_kernels(_kernels)


class _KernelArrays(NamedTuple):
    """numba's views of a simulator's tensors, which the kernels take."""

    arena: Any
    worlds: Any
    outcomes: Any
    actions: Any
    observations: Any
    final_observations: Any


class CudaSimulator:
    """A `Simulator` on a GPU. Neither `step` nor `latest` copies to the host or waits; the numpy properties do."""

    def __init__(self, arena: Arena, count: int, device: torch.device) -> None:
        self.arena = arena
        self.device = device
        # torch has no structured dtypes, so records are held as rows of bytes.
        self._packed_arena = torch.as_tensor(pack(arena).view(np.uint8), device=device)
        self._worlds = torch.zeros(count, WORLD.itemsize, dtype=torch.uint8, device=device)
        self._outcomes = torch.zeros(count, OUTCOME.itemsize, dtype=torch.uint8, device=device)
        self._actions = torch.zeros(count, 2, dtype=torch.float32, device=device)
        self._observations = self._actions.new_zeros(count, arena.observation_size)
        self._final_observations = torch.zeros_like(self._observations)

        self._latest = {}
        for name in OUTCOME.names or ():
            dtype = getattr(torch, OUTCOME[name].name)
            self._latest[name] = field_of(self._outcomes, OUTCOME, name, dtype)
        for name in ("part_cost", "part_clearance"):
            self._latest[name] = field_of(self._worlds, WORLD, name, torch.float32)
        self._latest["observation"] = self._observations
        self._latest["final_observation"] = self._final_observations

        # numba adopts the CUDA context that torch has made current.
        with torch.cuda.device(device):
            self._arrays = _KernelArrays(
                arena=as_records(self._packed_arena, ARENA),
                worlds=as_records(self._worlds, WORLD),
                outcomes=as_records(self._outcomes, OUTCOME),
                actions=cuda.as_cuda_array(self._actions, sync=False),
                observations=cuda.as_cuda_array(self._observations, sync=False),
                final_observations=cuda.as_cuda_array(self._final_observations, sync=False),
            )

    def reset(self, seed: int) -> None:
        arrays = self._arrays
        count = len(self._worlds)
        launch(start_all, self.device, count, arrays.arena, arrays.worlds, np.uint64(seed), arrays.observations)

    def stagger(self) -> Tensor:
        clocks = field_of(self._worlds, WORLD, "clock", torch.int64)
        count = len(clocks)
        clocks.copy_(torch.arange(count, device=self.device) * self.arena.horizon // count)
        return clocks > 0

    def step(self, actions: Tensor | np.ndarray, repeat: int = 1, split: bool = False) -> None:
        count = len(self._worlds)
        check_actions(actions, count)
        self._actions.copy_(torch.as_tensor(actions))
        arrays = self._arrays
        launch(
            step_all,
            self.device,
            count,
            arrays.arena,
            arrays.worlds,
            arrays.actions,
            repeat,
            split,
            arrays.outcomes,
            arrays.observations,
            arrays.final_observations,
        )

    def latest(self) -> dict[str, Tensor]:
        return self._latest

    @property
    def worlds(self) -> np.ndarray:
        return to_host(self._worlds).ravel().view(WORLD)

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
        return saved_state(self.worlds, self.arena, self.observations)

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        worlds = np.zeros(len(self._worlds), WORLD)
        for name, values in persistent_fields(worlds, self.arena).items():
            values[:] = state[name]
        self._worlds.copy_(torch.from_numpy(worlds.view(np.uint8)).view_as(self._worlds))
        self._observations.copy_(torch.from_numpy(state["observations"]))
