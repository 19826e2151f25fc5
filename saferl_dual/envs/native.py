"""The native simulator as a Gymnasium vector environment and as an SB3 VecEnv."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from saferl_dual.envs.memory import check_memory
from saferl_dual.envs.safety_gym.course import Scenario, lay_out, scenario_of
from saferl_dual.envs.wrappers import MAX_ACTION_REPEAT
from saferl_dual.errors import InputError, check_choice, check_count
from saferl_dual.sim.cpu import Simulator
from saferl_dual.sim.safety_gym.records import WORLD
from saferl_dual.sim.safety_gym.tasks import TASKS

if TYPE_CHECKING:
    from saferl_dual.sim.cuda import CudaSimulator

MAX_ENVS = 2**24
_INFO_KEYS = ("cost", "goals", "clearance")


def missing_cuda_extra() -> str:
    """How to get the cuda extra, or nothing if it is there."""
    if find_spec("numba_cuda"):
        return ""
    major = (torch.version.cuda or "13").partition(".")[0]
    return f'The native simulator needs the cuda extra to run on the GPU:\n  pip install "numba-cuda[cu{major}]"'


class _Native:
    """What the two faces share. `observation_slices` names the parts of an observation.

    With `cost_parts`, infos also have "cost_hazards", "clearance_hazards" and so on, for what the task charges for.
    """

    simulator: "Simulator | CudaSimulator"

    def _open(
        self, task: str | Scenario, num_envs: int, seed: int | None, action_repeat: int, cost_parts: bool
    ) -> tuple[gym.Space, gym.Space]:
        check_choice("native task", str(task), TASKS)
        check_count("num_envs", num_envs, MAX_ENVS)
        check_count("action_repeat", action_repeat, MAX_ACTION_REPEAT)
        self.task = str(task)
        layout = replace(lay_out(scenario_of(task)), clock=scenario_of(task).clock)
        self.held_steps, self.has_clock = action_repeat, layout.clock
        self.bytes_each = WORLD.itemsize + 3 * layout.observation_size * np.float32().itemsize
        check_memory(num_envs, self.bytes_each, torch.device("cpu"))
        self.simulator = Simulator(layout, num_envs)
        self.observation_slices = layout.observation_slices
        self._started, self._split = False, cost_parts
        self._next_seed = seed
        high = np.full(layout.observation_size, np.inf, np.float32)
        low = -high
        for name, part in self.observation_slices.items():
            if name.endswith("_lidar"):
                low[part], high[part] = 0, 1
        return gym.spaces.Box(low, high), gym.spaces.Box(-1, 1, (2,))

    def _restart(self) -> np.ndarray:
        seed, self._next_seed = self._next_seed, None
        if seed is None:
            # Go on after the latest episode, so that one seed fixes all later resets.
            seed = int(self.simulator.worlds["seed"].max()) + 1 if self._started else secrets.randbits(62)
        check_count("seed", seed, 2**63, least=0)
        self.simulator.reset(seed)
        self._started = True
        return self.simulator.observations

    def _advance(self, actions: np.ndarray) -> np.ndarray:
        if not self._started:
            raise InputError("Call reset() before step().")
        if not np.isfinite(actions).all():
            raise InputError("An action is not finite.")
        self.advance(actions)
        return self.simulator.outcomes

    def advance(self, actions: Any) -> None:
        """A step with no checks, whose results are in `simulator.latest()`."""
        self.simulator.step(actions, self.held_steps, self._split)

    def report_costs(self, names: Sequence[str]) -> None:
        """Have steps give these costs: "cost" itself, or parts of it."""
        for name in set(names) - {"cost"}:
            check_choice(f"cost of {self.task}:", name.removeprefix("cost_"), ["cost", *self.simulator.task.cost_parts])
            self._split = True

    def column(self, latest: Mapping[str, Any], kind: str, name: str) -> Any:
        """The "cost" or "clearance" of one of those, from `simulator.latest()`."""
        if name == "cost":
            return latest[kind]
        return latest[f"part_{kind}"][:, self.simulator.task.cost_parts.index(name.removeprefix("cost_"))]

    def _info_columns(self) -> dict[str, np.ndarray]:
        outcomes = self.simulator.outcomes
        columns = {key: outcomes[key] for key in _INFO_KEYS}
        if self._split:
            worlds = self.simulator.worlds
            for index, part in enumerate(self.simulator.task.cost_parts):
                columns |= {f"{kind}_{part}": worlds[f"part_{kind}"][:, index] for kind in ("cost", "clearance")}
        return columns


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
        self.single_observation_space, self.single_action_space = self._open(
            task, num_envs, seed, action_repeat, cost_parts
        )
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options:
            raise InputError(f"The native simulator takes no reset options, but got {sorted(options)}.")
        if seed is not None:
            self._next_seed = seed
        return self._restart(), {}

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        outcomes = self._advance(actions)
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
        values = {key: column * present for key, column in self._info_columns().items()}
        return values | {f"_{key}": present for key in values}


class NativeVecEnv(_Native, VecEnv):
    """An SB3 VecEnv. `LagrangianPPO` reads its arrays directly; other algorithms get the usual infos."""

    def __init__(
        self,
        task: str | Scenario,
        num_envs: int,
        *,
        seed: int | None = None,
        action_repeat: int = 1,
        cost_parts: bool = False,
    ) -> None:
        self.render_mode = None
        super().__init__(num_envs, *self._open(task, num_envs, seed, action_repeat, cost_parts))

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        seeds = super().seed(seed)
        self._next_seed = seeds[0]
        return seeds

    def reset(self) -> np.ndarray:
        return self._restart()

    def step_async(self, actions: np.ndarray) -> None:
        self._advance(actions)

    def step_wait(self) -> VecEnvStepReturn:
        outcomes = self.simulator.outcomes
        done = outcomes["terminated"] | outcomes["truncated"]
        return self.simulator.observations, outcomes["reward"].copy(), done, self.infos()

    def infos(self) -> list[dict[str, Any]]:
        """The last step's infos, one dict for each environment."""
        outcomes, finals = self.simulator.outcomes, self.simulator.final_observations
        columns = self._info_columns() | {"TimeLimit.truncated": outcomes["truncated"] & ~outcomes["terminated"]}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        infos = [dict(zip(columns, row, strict=True)) for row in rows]
        for i in np.flatnonzero(outcomes["terminated"] | outcomes["truncated"]):
            infos[i]["terminal_observation"] = finals[i].copy()
        return infos

    def move_to(self, device: torch.device) -> None:
        """Go on with the same episodes on this device. `LagrangianPPO` and `certify` call this."""
        threads, old = torch.get_num_threads(), self.simulator
        # The two share OpenMP, and numba's start would set torch to every core.
        Simulator.use_threads(threads)
        torch.set_num_threads(threads)
        if device == torch.device(old.device):
            return
        if device.type == "cpu":
            self.simulator = Simulator(old.task, self.num_envs)
        elif advice := missing_cuda_extra():
            raise InputError(advice)
        else:
            from saferl_dual.sim.cuda import CudaSimulator

            check_memory(self.num_envs, self.bytes_each, device)
            self.simulator = CudaSimulator(old.task, self.num_envs, device)
        if self._started:
            self.simulator.load_state_dict(old.state_dict())

    def close(self) -> None:
        """There is nothing to release."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"Native environments are rows of one array; {attr_name!r} cannot be set on them.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(f"Native environments are rows of one array; they have no method {method_name!r}.")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
