"""Where experience comes from: the native simulator or any SB3 VecEnv, as the same tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.native import NativeVecEnv
from saferl_dual.envs.wrappers import read_cost

# A tensor, or a dict of them for a Dict space.
Observation = Any


def map_observation(function: Callable[..., Any], first: Observation, *others: Observation) -> Observation:
    if isinstance(first, dict):
        return {key: function(first[key], *(other[key] for other in others)) for key in first}
    return function(first, *others)


class Step(NamedTuple):
    """One decision in N environments, with K costs. The tensors may be overwritten by the next step."""

    observation: Observation  # [N, ...], after the reset where an episode ended
    final_observation: Observation  # [N, ...], valid where an episode ended
    reward: Tensor  # [N]
    cost: Tensor  # [N, K]
    goals: Tensor  # [N], NaN if the environment reports none
    clearance: Tensor  # [N], NaN if the environment reports none
    terminated: Tensor  # [N]
    truncated: Tensor  # [N]


class VecEnvSource:
    def __init__(self, env: VecEnv, device: torch.device) -> None:
        self.env = env
        self.device = device
        self._infos: list[dict[str, Any]] = []

    def to_tensor(self, observation: Any) -> Observation:
        return map_observation(lambda array: torch.as_tensor(array, device=self.device), observation)

    def step(self, actions: Tensor) -> Step:
        observation, reward, done, self._infos = self.env.step(actions.cpu().numpy())
        final = observation
        truncated = np.zeros(len(done), bool)
        if done.any():
            final = map_observation(np.copy, observation)
            for i in np.flatnonzero(done):
                if "terminal_observation" in (info := self._infos[i]):
                    truncated[i] = info.get("TimeLimit.truncated", False)
                    map_observation(
                        lambda rows, row, i=i: rows.__setitem__(i, row), final, info["terminal_observation"]
                    )
        reported = [(read_cost(info), info.get("goals", np.nan), info.get("clearance", np.nan)) for info in self._infos]
        cost, goals, clearance = np.array(reported, np.float64).T
        # Any cost above 0 is a collision, however small it is in float32.
        cost = np.where(cost > 0, np.maximum(cost, np.finfo(np.float32).tiny), 0)
        numbers = (np.asarray(column, np.float32) for column in (reward, cost[:, None], goals, clearance))
        return Step(*map(self.to_tensor, (observation, final, *numbers, done.astype(bool) & ~truncated, truncated)))

    def infos(self) -> list[dict[str, Any]]:
        """The last step's infos, as SB3 gives them."""
        return self._infos

    def stagger(self) -> Tensor:
        """Spread the episodes' ends over time, if the source can. Returns which first episodes were cut short."""
        return torch.zeros(self.env.num_envs, dtype=torch.bool, device=self.device)


class NativeSource(VecEnvSource):
    """Views of the simulator's own arrays, which move to the device: no dicts and no copies."""

    env: NativeVecEnv

    def __init__(self, env: NativeVecEnv, device: torch.device) -> None:
        super().__init__(env, device)
        env.move_to(device)

    def step(self, actions: Tensor) -> Step:
        self.env.simulator.step(actions, self.env.held_steps)
        latest = self.env.simulator.latest()
        step = Step(*(torch.as_tensor(latest[name]) for name in Step._fields))
        return step._replace(cost=step.cost[:, None])

    def infos(self) -> list[dict[str, Any]]:
        return self.env.infos()

    def stagger(self) -> Tensor:
        return self.to_tensor(self.env.simulator.stagger())


def source_for(env: VecEnv, device: torch.device) -> VecEnvSource:
    # Only the outermost environment counts: looking through wrappers would skip VecNormalize.
    return NativeSource(env, device) if isinstance(env, NativeVecEnv) else VecEnvSource(env, device)
