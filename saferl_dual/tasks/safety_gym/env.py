"""The native simulator as a `BatchedEnv`, with faces for SB3 and for Gymnasium."""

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
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS, Aim
from saferl_dual.tasks.safety_gym.sim.cpu import Simulator
from saferl_dual.tasks.safety_gym.sim.records import WORLD

if TYPE_CHECKING:
    from saferl_dual.tasks.safety_gym.sim.cuda import CudaSimulator


class NativeEnv(BatchedEnv):
    """Its steps are views of the simulator's own arrays. With `cost_parts`, the cost is also counted by its parts."""

    seeds_each_episode = is_capturable = True
    simulator: "Simulator | CudaSimulator"

    def __init__(self, scenario: Scenario, num_envs: int, action_repeat: int, cost_parts: bool) -> None:
        check_choice("native task", scenario.name, ARENAS)
        check_count("num_envs", num_envs, MAX_ENVS)
        share_threads()
        check_count("action_repeat", action_repeat, MAX_ACTION_REPEAT)
        layout = lay_out(scenario)
        self.scenario, self.num_envs, self.action_repeat = scenario, num_envs, action_repeat
        self.bytes_each = WORLD.itemsize + 3 * layout.observation_size * np.float32().itemsize
        check_memory(num_envs, self.bytes_each, CPU)
        self.simulator = Simulator(layout, num_envs)
        self.has_started, self.cost_parts = False, cost_parts
        high = np.full(layout.observation_size, np.inf, np.float32)
        low = -high
        for name, part in layout.observation_slices.items():
            if name.endswith("_lidar"):
                low[part], high[part] = 0, 1
        self.observation_space, self.action_space = gym.spaces.Box(low, high), gym.spaces.Box(-1, 1, (2,))

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:
        self.cost_names = [name for name in cost_names if name != TERMINATED] or ["cost"]
        for name in set(self.cost_names) - {"cost"}:
            check_choice(
                f"cost of {self.scenario}:", name.removeprefix("cost_"), ["cost", *self.simulator.arena.cost_parts]
            )
            self.cost_parts = True
        self.move_to(CPU if gpu_fault(device) else device)

    def reset(self, seed: int) -> Tensor:
        check_count("seed", seed, 2**63, least=0)
        self.simulator.reset(seed)
        self.has_started = True
        return torch.as_tensor(self.simulator.latest()["observation"])

    def step(self, actions: Tensor) -> Step:
        self.simulator.step(actions, self.action_repeat, self.cost_parts)
        latest = {name: torch.as_tensor(array) for name, array in self.simulator.latest().items()}
        for kind in ("cost", "clearance"):
            columns = self._by_name(kind, latest[kind], latest[f"part_{kind}"])
            names = (kind if name == "cost" else f"{kind}_{name.removeprefix('cost_')}" for name in self.cost_names)
            latest[kind] = torch.stack([columns[name] for name in names], 1)
        if self.simulator.arena.aim == Aim.CIRCLE:
            del latest["goals"]
        return Step(**{name: latest[name] for name in Step._fields if name in latest})

    def info_columns(self) -> dict[str, np.ndarray]:
        outcomes = self.simulator.outcomes
        columns = {"goals": outcomes["goals"]}
        for kind in ("cost", "clearance"):
            columns |= self._by_name(kind, outcomes[kind], self.cost_parts and self.simulator.worlds[f"part_{kind}"])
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
        return torch.as_tensor(self.simulator.latest()["observation"])

    def move_to(self, device: torch.device) -> None:
        old = self.simulator
        if device == self.device:
            return
        if device.type == "cpu":
            self.simulator = Simulator(old.arena, self.num_envs)
        elif advice := gpu_fault(device):
            raise InputError(advice)
        else:
            from saferl_dual.tasks.safety_gym.sim.cuda import CudaSimulator

            check_memory(self.num_envs, self.bytes_each, device)
            self.simulator = CudaSimulator(old.arena, self.num_envs, device)
        self.device = device
        if self.has_started:
            self.simulator.load_state_dict(old.state_dict())

    def _by_name(self, kind: str, whole: Any, parts: Any) -> dict[str, Any]:
        names = self.simulator.arena.cost_parts if self.cost_parts else ()
        return {kind: whole} | {f"{kind}_{name}": parts[:, index] for index, name in enumerate(names)}


class _Native:
    """What the two faces share. `observation_slices` names the parts of an observation.

    With `cost_parts`, infos also have "cost_hazards", "clearance_hazards" and so on, for what the task charges for.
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
            # Go on after the latest episode, so that one seed fixes all later resets.
            seed = int(self.simulator.worlds["seed"].max()) + 1 if self.batched.has_started else secrets.randbits(62)
        self.batched.reset(seed)
        return self.simulator.observations

    def _check(self, actions: np.ndarray) -> None:
        if not self.batched.has_started:
            raise InputError("Call reset() before step().")
        if not np.isfinite(actions).all():
            raise InputError("An action is not finite.")


class NativeVectorEnv(_Native, VectorEnv):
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
        self.num_envs, self._next_seed = num_envs, seed
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = self.batched.observation_space
        self.single_action_space = self.batched.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise InputError(f"The native simulator takes no reset options, but got {sorted(options)}.")
        seed, self._next_seed = self._next_seed if seed is None else seed, None
        return self._restart(seed), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self._check(actions)
        self.simulator.step(actions, self.held_steps, self.batched.cost_parts)
        outcomes = self.simulator.outcomes
        terminated, truncated = outcomes["terminated"].copy(), outcomes["truncated"].copy()
        done = terminated | truncated
        info = self._info(np.ones_like(done))
        if done.any():
            finals = np.full(self.num_envs, None)
            for i in np.flatnonzero(done):
                finals[i] = self.simulator.final_observations[i].copy()
            info |= {"final_obs": finals, "_final_obs": done, "final_info": self._info(done), "_final_info": done}
        return self.simulator.observations, outcomes["reward"].copy(), terminated, truncated, info

    def _info(self, present: np.ndarray) -> dict[str, Any]:
        values = {key: column * present for key, column in self.batched.info_columns().items()}
        return values | {f"_{key}": present for key in values}


class NativeVecEnv(_Native, BatchedVecEnv):
    """An SB3 VecEnv. `LagrangianPPO` reads its arrays directly; other algorithms get the usual infos."""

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
        self._check(actions)
        super().step_async(actions)
