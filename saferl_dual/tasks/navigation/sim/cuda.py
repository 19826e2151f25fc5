"""The same robots on a GPU, one for each thread."""

from typing import Any

import numpy as np
import torch

from saferl_dual.envs.kernels.gpu import as_records, cuda, field_of, launch, to_gpu, to_host
from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.navigation.sim.records import OUTCOME_WIDTH, SCRATCH_ROWS, WORLD, Atlas
from saferl_dual.tasks.navigation.sim.world import start, step


def _kernels(source_digest: str, cache: bool) -> tuple[Any, Any]:
    @cuda.jit(cache=cache)
    def start_all(
        atlas: Atlas, worlds: np.ndarray, seed: np.uint64, observations: np.ndarray, rays: np.ndarray
    ) -> None:
        i, _ = cuda.grid(1), source_digest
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
        i, _ = cuda.grid(1), source_digest
        if i < len(worlds):
            step(atlas, worlds[i], actions[i], len(worlds), outcomes[i], observations[i], finals[i], rays[i])

    return start_all, step_all


start_all, step_all = cached_kernels(_kernels)


class CudaSimulator:
    """A `Simulator` whose arrays are tensors on a GPU. Only `worlds` copies to the host."""

    def __init__(self, atlas: Atlas, count: int, device: torch.device) -> None:
        self.device, width = device, atlas.beams.shape[1]
        self._worlds = torch.zeros(count, WORLD.itemsize, dtype=torch.uint8, device=device)
        self._actions, self.outcomes, self.observations, self.finals = plain = [
            torch.zeros(count, size, device=device) for size in (2, OUTCOME_WIDTH, width + 4, width + 4)
        ]
        # Neighbouring threads then read neighbouring numbers.
        rays = torch.zeros(SCRATCH_ROWS, width, count, dtype=torch.float64, device=device).permute(2, 0, 1)
        # numba adopts the context that torch has made current.
        with torch.cuda.device(device):
            self._shared = Atlas(*(to_gpu(each, device) for each in atlas)), as_records(self._worlds, WORLD)
            self._arrays = [cuda.as_cuda_array(each, sync=False) for each in (*plain, rays)]

    def reset(self, seed: int, episodes: np.ndarray | int = -1) -> None:
        field_of(self._worlds, WORLD, "episodes_left", torch.int64).copy_(torch.as_tensor(episodes))
        _, _, observations, _, rays = self._arrays
        launch(start_all, self.device, len(self._worlds), *self._shared, np.uint64(seed), observations, rays)

    def step(self, actions: Any) -> None:
        self._actions.copy_(torch.as_tensor(actions))
        launch(step_all, self.device, len(self._worlds), *self._shared, *self._arrays)

    @property
    def worlds(self) -> np.ndarray:
        return to_host(self._worlds).ravel().view(WORLD)

    def load(self, worlds: np.ndarray, observations: np.ndarray) -> None:
        self._worlds.copy_(torch.from_numpy(worlds.view(np.uint8)).view_as(self._worlds))
        self.observations.copy_(torch.from_numpy(observations))
