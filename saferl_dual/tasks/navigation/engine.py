"""The engine of the navigation task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.adapters import as_vec_env
from saferl_dual.envs.engines import CompiledEngine, Engine, resolve
from saferl_dual.envs.scenes import Moment
from saferl_dual.errors import InputError
from saferl_dual.hardware import CPU
from saferl_dual.tasks.navigation.env import NavigationBatch, NavigationEnv
from saferl_dual.tasks.navigation.layout import Layout
from saferl_dual.tasks.navigation.maps import Map
from saferl_dual.tasks.navigation.settings import USUAL_ARRIVAL, Beams, Robot
from saferl_dual.tasks.navigation.site import Site

_NAMED_MAPS, _CPU_COPIES = 3, 1024


class Snapshot(NamedTuple):
    """A view of one robot. Points are x + iy on the layout's grid."""

    layout: Layout
    robot: Robot
    place: complex
    yaw: float
    goal: complex
    tolerance: float
    returns: np.ndarray  # where the beams that hit something end
    discs: np.ndarray  # [D, 5], as in the simulator


@dataclass(frozen=True, repr=False)
class NavigationEngine(CompiledEngine):
    _validation_count = 40

    site: Site = field(kw_only=True)
    least_arrival: float = USUAL_ARRIVAL
    used: tuple[int, ...] | None = None
    is_varied: bool = False

    def __repr__(self) -> str:
        return f"NavigationEngine({self.conditions})"

    def make(self, count: int, seed: int, action_repeat: int = 1, clock: bool = False) -> VecEnv:
        if action_repeat != 1:
            raise InputError("A robot decides once in each robot.period. Set that, and no action repeat.")
        return as_vec_env(NavigationBatch(self.site, count, self.used, self.is_varied))

    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[Moment]:
        env = NavigationEnv(self.site)
        yield Moment(_snapshot(env, env.reset(seed=seed)[0]["scan"]))
        for action in actions:
            observation, reward, *_, info = env.step(action)
            yield Moment(_snapshot(env, observation["scan"]), reward, sum(info[name] for name in signals))

    def on(self, name: str | None) -> Engine:
        return resolve(self, name)

    def evaluated_copies(self, episodes: int, device: torch.device) -> int:
        """Few on a CPU, since all wait for the one whose episodes are longest."""
        return min(super().evaluated_copies(episodes, device), _CPU_COPIES if device == CPU else episodes)

    def reading(self, beams: Beams | None) -> Engine:
        if beams and beams.total != self.site.lidar.beams:
            raise InputError(
                f"The policy takes a scan of {beams.total} beams, and lidar.beams is {self.site.lidar.beams}."
            )
        return replace(self, used=beams.used) if beams else self

    @property
    def in_training(self) -> Engine:
        return replace(self, is_varied=True)

    def worst_cost(self, signal: str) -> float | None:
        robot = self.site.robot
        decisions = self.site.world.decisions(robot)
        worst = {
            "cost": 1.0,
            "no_arrival": 1.0,
            "keepout": float(decisions) if self.site.masks else 0.0,
            "speed_change": decisions * (robot.max_speed + robot.max_reverse),
            "turn_change": decisions * 2 * robot.max_turn,
        }
        return worst.get(signal)

    @property
    def conditions(self) -> dict[str, Any]:
        site, names = self.site, [each.name for each in self.site.maps]
        world = {key: value for key, value in asdict(site.world).items() if key not in ("maps", "keepout")}
        digest = sha256("".join(each.digest for each in (*site.maps, *site.masks)).encode()).hexdigest()
        maps = ", ".join(names) if len(names) <= _NAMED_MAPS else f"{len(names)} maps, {names[0]} to {names[-1]}"
        return {
            "maps": maps,
            "maps_hash": digest,
            "robot": asdict(site.robot),
            "lidar": asdict(site.lidar),
            "world": world,
        }

    @property
    def tables(self) -> Sequence[str]:
        return "robot", "lidar", "world"

    @property
    def maps(self) -> Mapping[str, Sequence[Map]]:
        return {"maps": self.site.maps} | ({"keepout": self.site.masks} if self.site.masks else {})

    @property
    def arrival(self) -> float:
        return self.least_arrival

    @property
    def measured_costs(self) -> Sequence[str]:
        return "speed_change", "turn_change"

    def measures(self, length: np.ndarray, goals: np.ndarray, costs: np.ndarray) -> Mapping[str, float]:
        speed, turn = costs.sum(0) / length.sum()
        jitter = {"speed_jitter": float(speed), "turn_jitter": float(turn)}
        return jitter | (
            {"seconds_to_arrive": float(length[goals > 0].mean() * self.site.robot.period)} if goals.any() else {}
        )

    @property
    def difficulty(self) -> float:
        return 2.0 if len(self.site.maps) > 1 or self.site.world.people else 1.0

    def notes(self) -> Sequence[str]:
        return list(self.site.notes())


def _snapshot(env: NavigationEnv, scan: np.ndarray) -> Snapshot:
    site, world = env.site, env.simulator.worlds[0]
    place, heading, lidar = complex(world["x"], world["y"]), np.exp(1j * world["yaw"]), site.lidar
    returns = place + heading * (complex(*lidar.mount[:2]) + scan * np.exp(1j * lidar.angles))
    goal = complex(world["goal_x"], world["goal_y"]), site.world.goal_tolerance
    seen = returns[scan < np.float32(lidar.range_max)], world["disc"][: world["discs"]].copy()
    return Snapshot(site.layouts[world["map"]], site.robot, place, float(world["yaw"]), *goal, *seen)
