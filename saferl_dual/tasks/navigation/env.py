"""The navigation simulator as a `BatchedEnv`, and one robot as a Gymnasium environment."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.batched import MAX_ENVS, BatchedEnv, Step
from saferl_dual.envs.kernels.engine import gpu_fault, share_threads
from saferl_dual.envs.signals import TERMINATED
from saferl_dual.envs.spaces import to_numpy
from saferl_dual.envs.wrapped_task import WrappedTask
from saferl_dual.errors import InputError, check_choice, check_count
from saferl_dual.hardware import CPU, check_memory
from saferl_dual.tasks.navigation.sim import records
from saferl_dual.tasks.navigation.sim.cpu import Simulator
from saferl_dual.tasks.navigation.sim.records import COSTS, WORLD
from saferl_dual.tasks.navigation.site import Site

_CLEARANCES = {"cost": records.CLEARANCE, "keepout": records.KEEPOUT_CLEARANCE}


def spaces_of(site: Site, beams: int) -> tuple[spaces.Dict, spaces.Box]:
    robot = site.robot
    least, most = np.array([[-robot.max_reverse, -robot.max_turn], [robot.max_speed, robot.max_turn]], np.float32)
    scan, goal = spaces.Box(0, site.lidar.range_max, (beams,)), spaces.Box(-math.inf, math.inf, (2,))
    return spaces.Dict([("scan", scan), ("goal", goal), ("velocity", spaces.Box(least, most))]), spaces.Box(least, most)


def _parts(rows: Any) -> dict[str, Any]:
    return {"scan": rows[..., :-4], "goal": rows[..., -4:-2], "velocity": rows[..., -2:]}


class NavigationBatch(BatchedEnv):
    """With only the `used` beams, if those are given. A varied one is for training: see `draw_episode`."""

    seeds_each_episode = is_capturable = True

    def __init__(self, site: Site, num_envs: int, used: tuple[int, ...] | None = None, is_varied: bool = False) -> None:
        check_count("num_envs", num_envs, MAX_ENVS)
        share_threads()
        self.num_envs, self.atlas = num_envs, site.atlas(used, is_varied)
        self.observation_space, self.action_space = spaces_of(site, beams := self.atlas.beams.shape[1])
        self.bytes_each = WORLD.itemsize + beams * (8 + 8 * records.SCRATCH_ROWS)
        check_memory(num_envs, self.bytes_each, CPU)
        self.simulator: Any = Simulator(self.atlas, num_envs)

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:
        self.cost_names = [name for name in cost_names if name != TERMINATED] or ["cost"]
        for name in self.cost_names:
            check_choice("cost of navigation:", name, COSTS)
        if (device := CPU if gpu_fault(device) else device) == self.device:
            return
        if device == CPU:
            self.simulator = Simulator(self.atlas, self.num_envs)
        else:
            from saferl_dual.tasks.navigation.sim.cuda import CudaSimulator

            self.simulator = CudaSimulator(self.atlas, self.num_envs, device)
        self.device = device

    def reset(self, seed: int) -> dict[str, Tensor]:
        self.simulator.reset(seed, -1)
        return _parts(torch.as_tensor(self.simulator.observations))

    def reset_for_evaluation(self, seed: int, episodes: int) -> dict[str, Tensor]:
        episodes_each = np.ceil((episodes - np.arange(self.num_envs)) / self.num_envs).astype(int)
        self.simulator.reset(seed, episodes_each.clip(1))
        return _parts(torch.as_tensor(self.simulator.observations))

    def step(self, actions: Tensor) -> Step:
        self.simulator.step(actions)
        columns = torch.as_tensor(self.simulator.outcomes).unbind(1)
        absent = torch.full_like(columns[0], math.nan)
        return Step(
            _parts(torch.as_tensor(self.simulator.observations)),
            columns[records.REWARD],
            torch.stack([columns[COSTS.index(name)] for name in self.cost_names], 1),
            columns[records.TERMINATED] > 0,
            columns[records.TRUNCATED] > 0,
            _parts(torch.as_tensor(self.simulator.finals)),
            goals=columns[records.ARRIVED],
            clearance=torch.stack(
                [columns[_CLEARANCES[name]] if name in _CLEARANCES else absent for name in self.cost_names], 1
            ),
        )

    def infos(self) -> list[dict[str, Any]]:
        return [_info(row) for row in to_numpy(self.simulator.outcomes)]

    def state_dict(self) -> dict[str, Any]:
        worlds = self.simulator.worlds
        return {name: worlds[name].copy() for name in WORLD.names or ()} | {
            "observations": to_numpy(self.simulator.observations)
        }

    def load_state_dict(self, state: dict[str, Any]) -> dict[str, Tensor]:
        worlds = np.zeros(self.num_envs, WORLD)
        for name in WORLD.names or ():
            worlds[name] = state[name]
        self.simulator.load(worlds, state["observations"])
        return _parts(torch.as_tensor(self.simulator.observations))


def _info(outcome: np.ndarray) -> dict[str, Any]:
    columns = dict(zip(COSTS, range(len(COSTS)), strict=True)) | {
        "goals": records.ARRIVED,
        "clearance": records.CLEARANCE,
    }
    return {name: float(outcome[column]) for name, column in columns.items()}


class NavigationEnv(gym.Env):
    """The observation has `scan`, `goal` and `velocity`, and the action is a speed and a turn rate.

    A beam with no return reads `range_max`, and one that is too near reads 0. `info` has each cost, and the `pose` in
    the map's frame.
    """

    saferl_dual_task: WrappedTask  # set by `make_navigation`

    def __init__(self, site: Site) -> None:
        self.site, self.simulator, self._is_over = site, Simulator(site.atlas(restarts=False), 1), True
        self.observation_space, self.action_space = spaces_of(site, site.lidar.beams)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.simulator.reset(int(self.np_random.integers(2**62)) if seed is None else seed)
        self._is_over = False
        return _parts(self.simulator.observations[0].copy()), self._where()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._is_over:
            raise InputError("Call reset() before step().")
        if np.shape(action) != (2,) or not np.isfinite(action).all():
            raise InputError(f"An action is a finite speed and turn rate, not {action!r}.")
        self.simulator.step(action)
        outcome, observation = self.simulator.outcomes[0], _parts(self.simulator.observations[0].copy())
        ends = bool(outcome[records.TERMINATED]), bool(outcome[records.TRUNCATED])
        self._is_over = any(ends)
        return observation, float(outcome[records.REWARD]), *ends, _info(outcome) | self._where()

    def _where(self) -> dict[str, Any]:
        world = self.simulator.worlds[0]
        layout = self.site.layouts[world["map"]]
        place, yaw = layout.in_frame(complex(world["x"], world["y"])), world["yaw"] + layout.map.origin[2]
        return {"map": layout.map.name, "pose": np.array([place.real, place.imag, math.remainder(yaw, math.tau)])}
