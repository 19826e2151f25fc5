"""The navigation simulator as a `BatchedEnv`, and one robot as a Gymnasium environment."""

import math
from collections.abc import Mapping, Sequence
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
from saferl_dual.migrations import upgraded_robot_worlds
from saferl_dual.tasks.navigation.layout import Layout
from saferl_dual.tasks.navigation.settings import NO_ARRIVAL, TOO_CLOSE
from saferl_dual.tasks.navigation.sim import records
from saferl_dual.tasks.navigation.sim.cpu import Simulator
from saferl_dual.tasks.navigation.sim.drives import Drive, drive_of
from saferl_dual.tasks.navigation.sim.records import WORLD, observation_parts
from saferl_dual.tasks.navigation.site import Site

# For the shaped cost, a person who ignores the robot counts as being at this share of their distance.
_CROWD_DISTANCE_SHARE = 0.2
# Facts about an episode's end. A batch gives each as a cost of its last step, so that evaluation collects them.
ENDINGS = {
    "end_map": records.END_MAP,
    "end_x": records.END_X,
    "end_y": records.END_Y,
    "end_passage": records.END_PASSAGE,
    "plan_length": records.PLAN_LENGTH,
    "plan_left": records.PLAN_LEFT,
    "least_distance": records.LEAST_DISTANCE,
    "end_at_rest": records.END_AT_REST,
}


def _command_space(drive: Drive) -> spaces.Box:
    least = np.array([entry.least for entry in drive], np.float32)
    most = np.array([entry.most for entry in drive], np.float32)
    return spaces.Box(least, most)


def _observation_space(site: Site, parts: Mapping[str, int]) -> spaces.Dict:
    drive = drive_of(site.robot)
    boxes: dict[str, spaces.Space] = {name: spaces.Box(-math.inf, math.inf, (width,)) for name, width in parts.items()}
    boxes["scan"] = spaces.Box(0, site.lidar.range_max, (parts["scan"],))
    boxes["velocity"] = _command_space(drive)
    if "commands" in parts:
        boxes["commands"] = _command_space(drive * records.SEEN_COMMANDS)
    # Given as pairs, since Gymnasium would sort the keys of a dict.
    return spaces.Dict(list(boxes.items()))


def _split(rows: Any, parts: Mapping[str, int]) -> dict[str, Any]:
    """Return the simulator's flat observations as a dict of views."""
    views = {}
    first = 0
    for name, width in parts.items():
        views[name] = rows[..., first : first + width]
        first += width
    return views


def _cost_columns(drive: Drive) -> dict[str, int]:
    """Return the outcome's column for each cost, by name."""
    columns = {"cost": records.COLLIDED, NO_ARRIVAL: records.NOT_ARRIVED, "keepout": records.IN_KEEPOUT}
    columns[TOO_CLOSE] = records.IN_PERSONAL_SPACE
    for index, entry in enumerate(drive):
        columns[entry.quantity.change_cost] = records.COMMAND_CHANGE + index
    return columns


def _info(outcome: np.ndarray, cost_columns: Mapping[str, int]) -> dict[str, Any]:
    info = {name: float(outcome[column]) for name, column in cost_columns.items()}
    info["goals"] = float(outcome[records.ARRIVED])
    info["clearance"] = float(outcome[records.CLEARANCE])
    info["person_distance"] = float(outcome[records.PERSON_DISTANCE])
    return info


class NavigationBatch(BatchedEnv):
    """Many robots on one site, on the CPU or on a GPU.

    :param used: the numbers of the beams to cast, by default all.
    :param is_varied: whether episodes are drawn as for training; see `draw_episode`.
    :param retries: how often the seconds before a collision are driven again; see sim/retries.py.
    """

    is_capturable = True

    def __init__(
        self, site: Site, num_envs: int, used: tuple[int, ...] | None = None, is_varied: bool = False, retries: int = 0
    ) -> None:
        check_count("num_envs", num_envs, MAX_ENVS)
        share_threads()
        drive = drive_of(site.robot)
        self.num_envs = num_envs
        self.atlas = site.atlas(used, is_varied, retries=retries)
        self.seeds_each_episode = not retries
        self._world = site.world
        self._parts = observation_parts(self.atlas)
        self._cost_columns = _cost_columns(drive)
        self.observation_space = _observation_space(site, self._parts)
        self.action_space = _command_space(drive)
        # Each beam has two float32 readings, the latest and the final one, and a column of float64 scratch space.
        self.bytes_each = WORLD.itemsize + self._parts["scan"] * (8 + 8 * records.SCRATCH_ROWS)
        check_memory(num_envs, self.bytes_each, CPU)
        self.simulator: Any = Simulator(self.atlas, num_envs)

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:
        self.cost_names = [name for name in cost_names if name != TERMINATED]
        if not self.cost_names:
            self.cost_names = ["cost"]
        for name in self.cost_names:
            if name not in ENDINGS:
                check_choice("cost of navigation:", name, tuple(self._cost_columns))
        if gpu_fault(device):
            device = CPU
        if device == self.device:
            return
        if device == CPU:
            self.simulator = Simulator(self.atlas, self.num_envs)
        else:
            from saferl_dual.tasks.navigation.sim.cuda import CudaSimulator

            self.simulator = CudaSimulator(self.atlas, self.num_envs, device)
        self.device = device

    def reset(self, seed: int) -> dict[str, Tensor]:
        self.simulator.reset(seed, -1)
        return self._as_observation(self.simulator.observations)

    def reset_for_evaluation(self, seed: int, episodes: int) -> dict[str, Tensor]:
        episodes_each = np.ceil((episodes - np.arange(self.num_envs)) / self.num_envs).astype(int)
        self.simulator.reset(seed, episodes_each.clip(1))
        return self._as_observation(self.simulator.observations)

    def step(self, actions: Tensor) -> Step:
        self.simulator.step(actions)
        columns = torch.as_tensor(self.simulator.outcomes).unbind(1)
        indices = self._cost_columns | ENDINGS
        costs = [columns[indices[name]] for name in self.cost_names]
        clearances = [self._clearance(name, columns) for name in self.cost_names]
        return Step(
            self._as_observation(self.simulator.observations),
            columns[records.REWARD],
            torch.stack(costs, 1),
            columns[records.TERMINATED] > 0,
            columns[records.TRUNCATED] > 0,
            self._as_observation(self.simulator.finals),
            goals=columns[records.ARRIVED],
            clearance=torch.stack(clearances, 1),
        )

    def _clearance(self, cost_name: str, columns: Sequence[Tensor]) -> Tensor:
        """Return the distance to the danger behind a cost, or NaN if it has none."""
        if cost_name == "cost" and self._world.has_crowd:
            return columns[records.CLEARANCE].minimum(_CROWD_DISTANCE_SHARE * columns[records.PERSON_DISTANCE])
        if cost_name == "cost":
            return columns[records.CLEARANCE]
        if cost_name == "keepout":
            return columns[records.KEEPOUT_CLEARANCE]
        if cost_name == TOO_CLOSE:
            return columns[records.PERSON_DISTANCE] - self._world.personal_space
        return torch.full_like(columns[records.CLEARANCE], math.nan)

    def infos(self) -> list[dict[str, Any]]:
        return [_info(outcome, self._cost_columns) for outcome in to_numpy(self.simulator.outcomes)]

    def time_limit(self) -> int:
        return int(self.atlas.task["horizon"][0])

    def state_dict(self) -> dict[str, Any]:
        worlds = self.simulator.worlds
        state = {name: worlds[name].copy() for name in WORLD.names or ()}
        state["observations"] = to_numpy(self.simulator.observations)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> dict[str, Tensor]:
        state = upgraded_robot_worlds(state)
        worlds = np.zeros(self.num_envs, WORLD)
        # A checkpoint from before plans has none of their fields, and its run needs none.
        for name in state.keys() & set(WORLD.names or ()):
            worlds[name] = state[name]
        self.simulator.load(worlds, state["observations"])
        return self._as_observation(self.simulator.observations)

    def _as_observation(self, rows: Any) -> dict[str, Tensor]:
        return _split(torch.as_tensor(rows), self._parts)


class NavigationEnv(gym.Env):
    """One robot on a site. The action is its drive's command, and `records.part_widths` lists what it observes.

    A beam with no return reads `range_max`, and one that is too near reads 0. `info` has each cost, the `pose` and the
    `estimated_pose`. After a reset it has the whole `plan` and the goal's `heading`. All are in the map's frame.
    """

    saferl_dual_task: WrappedTask  # set by `make_navigation`

    def __init__(self, site: Site) -> None:
        self.site = site
        self.simulator = Simulator(site.atlas(restarts=False), 1)
        self._drive = drive_of(site.robot)
        self._cost_columns = _cost_columns(self._drive)
        self._is_over = True
        self._parts = observation_parts(self.simulator.atlas)
        self.observation_space = _observation_space(site, self._parts)
        self.action_space = _command_space(self._drive)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**62))
        self.simulator.reset(seed)
        self._is_over = False
        return self._observation(), self._map_and_pose() | self._plan_and_heading()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._is_over:
            raise InputError("Call reset() before step().")
        if np.shape(action) != self.action_space.shape or not np.isfinite(action).all():
            entries = " and ".join(entry.quantity.name for entry in self._drive)
            raise InputError(f"An action is a finite {entries}, not {action!r}.")
        self.simulator.step(action)
        outcome = self.simulator.outcomes[0]
        terminated = bool(outcome[records.TERMINATED])
        truncated = bool(outcome[records.TRUNCATED])
        self._is_over = terminated or truncated
        info = _info(outcome, self._cost_columns) | self._map_and_pose()
        return self._observation(), float(outcome[records.REWARD]), terminated, truncated, info

    def _observation(self) -> dict[str, np.ndarray]:
        return _split(self.simulator.observations[0].copy(), self._parts)

    def _map_and_pose(self) -> dict[str, Any]:
        world = self.simulator.worlds[0]
        layout = self.site.layouts[world["map"]]
        pose = np.array([world["x"], world["y"], world["yaw"]])
        return {
            "map": layout.map.name,
            "pose": _in_frame(layout, *pose),
            "estimated_pose": _in_frame(layout, *(pose + world["pose_error"])),
        }

    def _plan_and_heading(self) -> dict[str, Any]:
        if not self.site.world.plan:
            return {}
        world = self.simulator.worlds[0]
        layout = self.site.layouts[world["map"]]
        points = layout.in_frame(plan_of(world))
        # Gymnasium's vector environments need the same shape from every episode, so the goal is repeated.
        points = np.pad(points, (0, records.MAX_PLAN - len(points)), "edge")
        heading = None
        if world["has_heading"]:
            heading = float(_in_frame(layout, 0, 0, world["goal_yaw"])[2])
        return {"plan": np.stack([points.real, points.imag], 1), "heading": heading}


def plan_of(world: np.void) -> np.ndarray:
    """Return the points of a world's plan, as x + iy on its layout's grid."""
    points = world["plan"][: world["plan_size"]].astype(float)
    return points[:, records.PLAN_X] + 1j * points[:, records.PLAN_Y]


def _in_frame(layout: Layout, x: float, y: float, yaw: float) -> np.ndarray:
    place = layout.in_frame(complex(x, y))
    return np.array([place.real, place.imag, math.remainder(yaw + layout.map.origin[2], math.tau)])
