"""The same worlds on a GPU, one for each thread."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.kernels.gpu import as_records, cuda, field_of, launch, to_host
from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.safety_gym.sim.arenas import Arena
from saferl_dual.tasks.safety_gym.sim.cpu import check_actions, state_of
from saferl_dual.tasks.safety_gym.sim.records import OUTCOME, TASK, WORLD, lasting_fields, pack
from saferl_dual.tasks.safety_gym.sim.world import start, step


def _kernels(source_digest: str, cache: bool) -> tuple[Any, Any]:
    @cuda.jit(cache=cache)
    def start_all(task: np.ndarray, worlds: np.ndarray, seed: np.uint64, observations: np.ndarray) -> None:
        i, _ = cuda.grid(1), source_digest
        if i < len(worlds):
            worlds[i].seed = seed + np.uint64(i)
            start(task[0], worlds[i], observations[i])

    @cuda.jit(cache=cache)
    def step_all(
        task: np.ndarray,
        worlds: np.ndarray,
        actions: np.ndarray,
        repeat: int,
        split: bool,
        outcomes: np.ndarray,
        observations: np.ndarray,
        finals: np.ndarray,
    ) -> None:
        a, count, _ = cuda.grid(1), len(worlds), source_digest
        if a < count:
            b = a + 1
            step(
                task[0], worlds[a:b], actions[a:b], repeat, split, count, outcomes[a:b], observations[a:b], finals[a:b]
            )

    return start_all, step_all


start_all, step_all = cached_kernels(_kernels)


class CudaSimulator:
    """A `Simulator` on a GPU. Neither `step` nor `latest` copies to the host or waits; the numpy properties do."""

    def __init__(self, task: Arena, count: int, device: torch.device) -> None:
        self.task, self.device = task, device
        self._task = torch.as_tensor(pack(task).view(np.uint8), device=device)
        self._worlds = torch.zeros(count, WORLD.itemsize, dtype=torch.uint8, device=device)
        self._outcomes = torch.zeros(count, OUTCOME.itemsize, dtype=torch.uint8, device=device)
        self._actions = torch.zeros(count, 2, dtype=torch.float32, device=device)
        self._observations = self._actions.new_zeros(count, task.observation_size)
        self._finals = torch.zeros_like(self._observations)
        kinds = {name: getattr(torch, OUTCOME[name].name) for name in OUTCOME.names or ()}
        self._latest = {name: field_of(self._outcomes, OUTCOME, name, kind) for name, kind in kinds.items()}
        for name in ("part_cost", "part_clearance"):
            self._latest[name] = field_of(self._worlds, WORLD, name, torch.float32)
        self._latest |= {"observation": self._observations, "final_observation": self._finals}

        # numba adopts the context that torch has made current.
        with torch.cuda.device(device):
            records = ((self._task, TASK), (self._worlds, WORLD), (self._outcomes, OUTCOME))
            self._records = [as_records(data, layout) for data, layout in records]
            plain = (self._actions, self._observations, self._finals)
            self._arrays = [cuda.as_cuda_array(data, sync=False) for data in plain]

    def reset(self, seed: int) -> None:
        (task, worlds, _), (_, observations, _) = self._records, self._arrays
        launch(start_all, self.device, len(self._worlds), task, worlds, np.uint64(seed), observations)

    def stagger(self) -> Tensor:
        clocks = field_of(self._worlds, WORLD, "clock", torch.int64)
        return clocks.copy_(torch.arange(len(clocks), device=self.device) * self.task.horizon // len(clocks)) > 0

    def step(self, actions: Tensor | np.ndarray, repeat: int = 1, split: bool = False) -> None:
        check_actions(actions, len(self._worlds))
        self._actions.copy_(torch.as_tensor(actions))
        (task, worlds, outcomes), (sent, observations, finals) = self._records, self._arrays
        launch(
            step_all, self.device, len(self._worlds), task, worlds, sent, repeat, split, outcomes, observations, finals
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
        return to_host(self._finals)

    def state_dict(self) -> dict[str, np.ndarray]:
        return state_of(self.worlds, self.task, self.observations)

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        worlds = np.zeros(len(self._worlds), WORLD)
        for name, values in lasting_fields(worlds, self.task).items():
            values[:] = state[name]
        self._worlds.copy_(torch.from_numpy(worlds.view(np.uint8)).view_as(self._worlds))
        self._observations.copy_(torch.from_numpy(state["observations"]))
