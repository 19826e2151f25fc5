"""rsl_rl's VecEnv, which Isaac Lab and mjlab offer through their `RslRlVecEnvWrapper`."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.adapters.base import ColumnAdapter
from saferl_dual.envs.batched import Observation, Step
from saferl_dual.envs.spaces import map_observation


def _actors(groups: Any) -> Observation:
    """The other groups may hold what no robot can sense."""
    if torch.is_tensor(groups):
        return groups
    if name := next((name for name in ("actor", "policy") if name in groups.keys()), None):  # noqa: SIM118
        return _actors(groups[name])
    return {name: part for name, part in groups.items() if name not in ("critic", "teacher", "privileged")}


class RslRlAdapter(ColumnAdapter):
    """The convention has no spaces. Actions run from −`clip_actions` to `clip_actions`, or else from −1 to 1."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.device = torch.device(source.device)
        parts = map_observation(lambda part: spaces.Box(-np.inf, np.inf, part.shape[1:]), self._observe())
        self.observation_space = spaces.Dict(parts) if isinstance(parts, dict) else parts
        limit = getattr(source, "clip_actions", None) or 1.0
        self.action_space = spaces.Box(-limit, limit, (source.num_actions,))

    def reset(self, seed: int) -> Observation:
        if callable(getattr(self.source, "seed", None)):
            self.source.seed(seed)
        getattr(self.source, "reset", bool)()
        # The convention has no reset either, and an episode that began earlier must not count.
        self._under_way = self._flags(self.source.episode_length_buf)
        return self._observe()

    def step(self, actions: Tensor) -> Step:
        groups, reward, done, extras = self.source.step(actions)
        done = self._flags(done)
        truncated = done & self._flags(extras.get("time_outs", torch.zeros_like(done)))
        skipped, self._under_way = self._under_way, self._under_way & ~done
        final = _actors(extras["final_obs"]) if "final_obs" in extras else None
        step = self._bare_step(_actors(groups), reward, done & ~truncated, truncated)
        return self._with_columns(step._replace(final_observation=final, skipped=skipped), extras)

    def stagger(self) -> Tensor:
        clocks = self.source.episode_length_buf
        spread = torch.arange(self.num_envs, device=clocks.device) * self.source.max_episode_length // self.num_envs
        return (clocks.copy_(spread) > 0) & ~self._under_way

    def _observe(self) -> Observation:
        found = self.source.get_observations()
        # Before version 3 it came with the extras.
        return _actors(found[0] if isinstance(found, tuple) else found)
