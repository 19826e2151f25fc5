"""The native simulator as a `BatchedEnv`, as an SB3 `VecEnv` and as a Gymnasium `VectorEnv`."""

import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from saferl_dual.envs.adapters.sb3 import BatchedVecEnv
from saferl_dual.envs.batched import MAX_ENVS, BatchedEnv, Step
from saferl_dual.envs.kernels.engine import gpu_fault, share_threads
from saferl_dual.envs.signals import TERMINATED
from saferl_dual.envs.wrappers import MAX_ACTION_REPEAT
from saferl_dual.errors import InputError, check_choice, check_count
from saferl_dual.hardware import CPU, check_memory
from saferl_dual.tasks.safety_gym.course import Scenario, lay_out, scenario_of
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS, Aim, Arena
from saferl_dual.tasks.safety_gym.sim.cpu import Simulator
from saferl_dual.tasks.safety_gym.sim.records import WORLD

if TYPE_CHECKING:
    from saferl_dual.tasks.safety_gym.sim.cuda import CudaSimulator


class NativeEnv(BatchedEnv):
    """The native simulator as a `BatchedEnv`. The tensors of a `Step` are views of the simulator's own arrays.

    With `cost_parts`, the cost is also counted part by part.
    """

    seeds_each_episode = True
    is_capturable = True
    simulator: "Simulator | CudaSimulator"

    def __init__(self, scenario: Scenario, num_envs: int, action_repeat: int, cost_parts: bool) -> None:
        check_choice("native task", scenario.name, ARENAS)
        check_count("num_envs", num_envs, MAX_ENVS)
        check_count("action_repeat", action_repeat, MAX_ACTION_REPEAT)
        share_threads()
        arena = lay_out(scenario)
        self.scenario = scenario
        self.num_envs = num_envs
        self.action_repeat = action_repeat
        self.cost_parts = cost_parts
        self.has_started = False
        # The memory of one environment: its world, and its previous, current and final observations.
        self.bytes_each = WORLD.itemsize + 3 * arena.observation_size * np.float32().itemsize
        check_memory(num_envs, self.bytes_each, CPU)
        self.simulator = Simulator(arena, num_envs)
        self.observation_space = _observation_space(arena)
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:
        self.cost_names = [name for name in cost_names if name != TERMINATED]
        if not self.cost_names:
            self.cost_names = ["cost"]
        known = ["cost", *self.simulator.arena.cost_parts]
        for name in self.cost_names:
            if name != "cost":
                check_choice(f"cost of {self.scenario}:", name.removeprefix("cost_"), known)
                self.cost_parts = True
        if gpu_fault(device):
            device = CPU
        self.move_to(device)

    def reset(self, seed: int) -> Tensor:
        check_count("seed", seed, 2**63, least=0)
        self.simulator.reset(seed)
        self.has_started = True
        return self.simulator.latest()["observation"]

    def step(self, actions: Tensor) -> Step:
        self.simulator.step(actions, self.action_repeat, self.cost_parts)
        latest = self.simulator.latest()
        goals = None
        if self.simulator.arena.aim != Aim.CIRCLE:
            goals = latest["goals"]
        return Step(
            observation=latest["observation"],
            reward=latest["reward"],
            cost=self._cost_columns(latest["cost"], latest["part_cost"]),
            terminated=latest["terminated"],
            truncated=latest["truncated"],
            final_observation=latest["final_observation"],
            goals=goals,
            clearance=self._cost_columns(latest["clearance"], latest["part_clearance"]),
        )

    def _cost_columns(self, whole: Tensor, by_part: Tensor) -> Tensor:
        """Return [N, K], with a column for each of `cost_names`: the value for the whole cost, or for one part."""
        columns = []
        for name in self.cost_names:
            part = name.removeprefix("cost_")
            if part == "cost":
                columns.append(whole)
            else:
                columns.append(by_part[:, self.simulator.arena.cost_parts.index(part)])
        return torch.stack(columns, 1)

    def info_columns(self) -> dict[str, np.ndarray]:
        """Return the last step's infos, as an array [N] for each key."""
        outcomes = self.simulator.outcomes
        columns = {"goals": outcomes["goals"]}
        for kind in ("cost", "clearance"):
            columns[kind] = outcomes[kind]
            if self.cost_parts:
                by_part = self.simulator.worlds[f"part_{kind}"]
                for index, part in enumerate(self.simulator.arena.cost_parts):
                    columns[f"{kind}_{part}"] = by_part[:, index]
        return columns

    def infos(self) -> list[dict[str, Any]]:
        columns = self.info_columns()
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def stagger(self) -> Tensor:
        return torch.as_tensor(self.simulator.stagger())

    def steps_since_reset(self) -> Tensor:
        return torch.tensor(self.simulator.worlds["clock"].copy())

    def state_dict(self) -> dict[str, Any]:
        return self.simulator.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        self.simulator.load_state_dict(state)
        return self.simulator.latest()["observation"]

    def move_to(self, device: torch.device) -> None:
        """Move the simulator to this device. Episodes that have begun continue there."""
        if device == self.device:
            return
        fault = gpu_fault(device)
        if fault:
            raise InputError(fault)
        old = self.simulator
        if device.type == "cpu":
            self.simulator = Simulator(old.arena, self.num_envs)
        else:
            from saferl_dual.tasks.safety_gym.sim.cuda import CudaSimulator

            check_memory(self.num_envs, self.bytes_each, device)
            self.simulator = CudaSimulator(old.arena, self.num_envs, device)
        self.device = device
        if self.has_started:
            self.simulator.load_state_dict(old.state_dict())


def _observation_space(arena: Arena) -> gym.spaces.Box:
    """Return the space in which lidars read from 0 to 1, and the other sensors are unbounded."""
    high = np.full(arena.observation_size, np.inf, np.float32)
    low = -high
    for name, part in arena.observation_slices.items():
        if name.endswith("_lidar"):
            low[part] = 0
            high[part] = 1
    return gym.spaces.Box(low, high)


class _NativeMixin:
    """What `NativeVecEnv` and `NativeVectorEnv` share. `observation_slices` names the parts of an observation.

    With `cost_parts`, infos also have "cost_hazards", "clearance_hazards" and so on, for each part of the task's cost.
    """

    batched: NativeEnv

    def _open(self, task: str | Scenario, num_envs: int, action_repeat: int, cost_parts: bool) -> None:
        self.batched = NativeEnv(scenario_of(task), num_envs, action_repeat, cost_parts)
        self.task = str(task)
        self.held_steps = action_repeat
        self.observation_slices = self.simulator.arena.observation_slices

    @property
    def simulator(self) -> "Simulator | CudaSimulator":
        return self.batched.simulator

    def _restart(self, seed: int | None) -> np.ndarray:
        if seed is None:
            seed = self._unused_seed()
        self.batched.reset(seed)
        return self.simulator.observations

    def _unused_seed(self) -> int:
        if not self.batched.has_started:
            return secrets.randbits(62)
        # Continue after the latest episode, so that one seed fixes all later resets.
        return int(self.simulator.worlds["seed"].max()) + 1

    def _check_step(self, actions: np.ndarray) -> None:
        if not self.batched.has_started:
            raise InputError("Call reset() before step().")
        if not np.isfinite(actions).all():
            raise InputError("An action is not finite.")


class NativeVectorEnv(_NativeMixin, VectorEnv):
    """A Gymnasium vector environment with same-step autoreset.

    `info` has "cost", "goals" and "clearance" for every environment on every step, an episode's last included.
    """

    def __init__(
        self,
        task: str | Scenario,
        num_envs: int,
        *,
        seed: int | None = None,
        action_repeat: int = 1,
        cost_parts: bool = False,
    ) -> None:
        self._open(task, num_envs, action_repeat, cost_parts)
        self.num_envs = num_envs
        self._first_seed = seed
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = self.batched.observation_space
        self.single_action_space = self.batched.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise InputError(f"The native simulator takes no reset options, but got {sorted(options)}.")
        if seed is None:
            seed = self._first_seed
        self._first_seed = None
        return self._restart(seed), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self._check_step(actions)
        self.simulator.step(actions, self.held_steps, self.batched.cost_parts)
        outcomes = self.simulator.outcomes
        terminated = outcomes["terminated"].copy()
        truncated = outcomes["truncated"].copy()
        done = terminated | truncated
        info = self._info(np.ones_like(done))
        if done.any():
            finals = np.full(self.num_envs, None)
            for i in np.flatnonzero(done):
                finals[i] = self.simulator.final_observations[i].copy()
            info |= {"final_obs": finals, "_final_obs": done, "final_info": self._info(done), "_final_info": done}
        return self.simulator.observations, outcomes["reward"].copy(), terminated, truncated, info

    def _info(self, present: np.ndarray) -> dict[str, Any]:
        """Return a vector info, in which "_key" says which rows of "key" are present. The other rows are 0."""
        values = {key: np.where(present, column, 0) for key, column in self.batched.info_columns().items()}
        return values | {f"_{key}": present for key in values}


class NativeVecEnv(_NativeMixin, BatchedVecEnv):
    """An SB3 VecEnv. `LagrangianPPO` reads its arrays directly; other algorithms get ordinary infos."""

    batched: NativeEnv

    def __init__(
        self,
        task: str | Scenario,
        num_envs: int,
        *,
        seed: int | None = None,
        action_repeat: int = 1,
        cost_parts: bool = False,
    ) -> None:
        self._open(task, num_envs, action_repeat, cost_parts)
        super().__init__(self.batched)
        self._seeds[0] = seed

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Episode j of environment i will have the seed `seed + i + j·num_envs`."""
        return super().seed(seed)

    def reset(self) -> np.ndarray:
        seed = self._seeds[0]
        self._reset_seeds()
        return self._restart(seed)

    def step_async(self, actions: np.ndarray) -> None:
        self._check_step(actions)
        super().step_async(actions)
