"""The CUDA simulator: the same worlds as on the CPU, one for each GPU thread."""

from typing import Any

import numpy as np
import torch

from saferl_dual.envs.kernels.gpu import as_records, cuda, field_of, launch, to_gpu, to_host
from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.navigation.sim.records import (
    OUTCOME_WIDTH,
    SCRATCH_ROWS,
    WORLD,
    Atlas,
    command_width,
    observation_width,
)
from saferl_dual.tasks.navigation.sim.world import start, step


def _kernels(source_digest: str, cache: bool) -> tuple[Any, Any]:
    @cuda.jit(cache=cache)
    def start_all(
        atlas: Atlas, worlds: np.ndarray, seed: np.uint64, observations: np.ndarray, rays: np.ndarray
    ) -> None:
        _ = source_digest  # makes it part of the key of the cache
        i = cuda.grid(1)
        if i < len(worlds):
            worlds[i].seed = seed + np.uint64(i)
            start(atlas, worlds[i], observations[i], rays[i])

    @cuda.jit(cache=cache)
    def step_all(
        atlas: Atlas,
        worlds: np.ndarray,
        actions: np.ndarray,
        outcomes: np.ndarray,
        observations: np.ndarray,
        finals: np.ndarray,
        rays: np.ndarray,
    ) -> None:
        _ = source_digest  # makes it part of the key of the cache
        i = cuda.grid(1)
        if i < len(worlds):
            step(atlas, worlds[i], actions[i], len(worlds), outcomes[i], observations[i], finals[i], rays[i])

    return start_all, step_all


start_all, step_all = cached_kernels(_kernels)


class CudaSimulator:
    """A `Simulator` whose arrays are tensors on a GPU. Only `worlds` copies to the host."""

    def __init__(self, atlas: Atlas, count: int, device: torch.device) -> None:
        self.device = device
        self._worlds = torch.zeros(count, WORLD.itemsize, dtype=torch.uint8, device=device)
        self._actions = torch.zeros(count, command_width(atlas), device=device)
        self.outcomes = torch.zeros(count, OUTCOME_WIDTH, device=device)
        self.observations = torch.zeros(count, observation_width(atlas), device=device)
        self.finals = torch.zeros_like(self.observations)
        # The worlds are the innermost axis in memory, so that neighbouring threads read neighbouring numbers.
        rays = torch.zeros(SCRATCH_ROWS, atlas.beams.shape[1], count, dtype=torch.float64, device=device)
        tensors = (self._actions, self.outcomes, self.observations, self.finals, rays.permute(2, 0, 1))
        # numba adopts the context that torch has made current.
        with torch.cuda.device(device):
            self._atlas = Atlas(*(to_gpu(array, device) for array in atlas))
            self._records = as_records(self._worlds, WORLD)
            self._arrays = [cuda.as_cuda_array(tensor, sync=False) for tensor in tensors]

    def reset(self, seed: int, episodes: np.ndarray | int = -1) -> None:
        field_of(self._worlds, WORLD, "episodes_left", torch.int64).copy_(torch.as_tensor(episodes))
        _, _, observations, _, rays = self._arrays
        launch(
            start_all, self.device, len(self._worlds), self._atlas, self._records, np.uint64(seed), observations, rays
        )

    def step(self, actions: Any) -> None:
        self._actions.copy_(torch.as_tensor(actions))
        launch(step_all, self.device, len(self._worlds), self._atlas, self._records, *self._arrays)

    @property
    def worlds(self) -> np.ndarray:
        return to_host(self._worlds).ravel().view(WORLD)

    def load(self, worlds: np.ndarray, observations: np.ndarray) -> None:
        self._worlds.copy_(torch.from_numpy(worlds.view(np.uint8)).view_as(self._worlds))
        self.observations.copy_(torch.from_numpy(observations))
