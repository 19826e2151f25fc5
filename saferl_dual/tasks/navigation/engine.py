"""The engine of the navigation task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.adapters import as_vec_env
from saferl_dual.envs.engine import Engine, Traits
from saferl_dual.envs.kernels.engine import CompiledEngine
from saferl_dual.envs.scenes import Moment
from saferl_dual.envs.views import View
from saferl_dual.errors import InputError
from saferl_dual.hardware import CPU
from saferl_dual.tasks.navigation.env import NavigationBatch, NavigationEnv, plan_of
from saferl_dual.tasks.navigation.layout import Layout
from saferl_dual.tasks.navigation.settings import Robot
from saferl_dual.tasks.navigation.sim.drives import drive_of
from saferl_dual.tasks.navigation.view import Beams

# Kept small, since every environment waits for the one whose episodes are longest.
_EVALUATION_ENVS_ON_CPU = 1024


class Snapshot(NamedTuple):
    """What is drawn of one robot at one step. Points are x + iy on the layout's grid."""

    layout: Layout
    robot: Robot
    place: complex
    yaw: float
    goal: complex
    tolerance: float
    plan: np.ndarray  # empty if there is none
    returns: np.ndarray  # where the beams that hit something end
    discs: np.ndarray  # [D, 5], as in the simulator
    people: int  # how many of the first discs are people


@dataclass(frozen=True)
class NavigationEngine(CompiledEngine):
    """Runs the navigation simulator. `used` and `is_varied` are as in `NavigationBatch`."""

    traits = Traits(
        is_fast=True,
        is_built_in=True,
        episodes_a_minute=100_000,
        validation_factor=40,
        training_envs=1024,
        evaluation_envs=None,
    )

    task: Any  # a `NavigationTask`
    used: tuple[int, ...] | None = None
    is_varied: bool = False

    def make(self, count: int, seed: int, action_repeat: int = 1) -> VecEnv:
        if action_repeat != 1:
            raise InputError("A robot decides once in each robot.period. Set that, and no action repeat.")
        retries = self.task.retries if self.is_varied else 0
        return as_vec_env(NavigationBatch(self.task.site, count, self.used, self.is_varied, retries))

    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[Moment]:
        env = NavigationEnv(self.task.site)
        observation, _ = env.reset(seed=seed)
        yield Moment(_snapshot(env, observation["scan"]))
        for action in actions:
            observation, reward, *_, info = env.step(action)
            yield Moment(_snapshot(env, observation["scan"]), reward, sum(info[name] for name in signals))

    def for_view(self, view: View | None) -> Engine:
        if not isinstance(view, Beams):
            return self
        beams = self.task.lidar.beams
        if view.total != beams:
            raise InputError(f"The policy takes a scan of {view.total} beams, and lidar.beams is {beams}.")
        robot = self.task.robot
        if view.command_width != len(drive_of(robot)):
            raise InputError(
                f'The policy\'s commands have {view.command_width} entries, and those of robot.drive = "{robot.drive}" '
                f"have {len(drive_of(robot))}. Keep its drive, or train a new one."
            )
        if view.has_plan != self.task.world.plan:
            trained = str(view.has_plan).lower()
            raise InputError(f"The policy was trained with world.plan = {trained}. Keep that, or train a new one.")
        return replace(self, used=view.used)

    def for_training(self) -> Engine:
        return replace(self, is_varied=True)

    def evaluation_envs(self, episodes: int, device: torch.device) -> int:
        count = super().evaluation_envs(episodes, device)
        if device == CPU:
            return min(count, _EVALUATION_ENVS_ON_CPU)
        return count


def _snapshot(env: NavigationEnv, scan: np.ndarray) -> Snapshot:
    site = env.site
    world = env.simulator.worlds[0]
    place = complex(world["x"], world["y"])
    beam_ends = complex(*site.lidar.mount[:2]) + scan * np.exp(1j * site.lidar.angles)
    has_return = scan < np.float32(site.lidar.range_max)
    return Snapshot(
        layout=site.layouts[world["map"]],
        robot=site.robot,
        place=place,
        yaw=float(world["yaw"]),
        goal=complex(world["goal_x"], world["goal_y"]),
        tolerance=site.world.goal_tolerance,
        plan=plan_of(world),
        returns=place + np.exp(1j * world["yaw"]) * beam_ends[has_return],
        discs=world["disc"][: world["discs"]].copy(),
        people=int(world["people"]),
    )
