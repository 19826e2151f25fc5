"""rsl_rl's VecEnv, which Isaac Lab and mjlab offer through their `RslRlVecEnvWrapper`."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.adapters.base import ColumnAdapter
from saferl_dual.envs.adapters.groups import PRIVILEGED_GROUPS
from saferl_dual.envs.batched import Observation, Step
from saferl_dual.envs.signals import TERMINATED, keys_of
from saferl_dual.envs.spaces import map_observation
from saferl_dual.errors import InputError


def _actors(groups: Any) -> Observation:
    """The other groups may hold what no robot can sense."""
    if torch.is_tensor(groups):
        return groups
    if name := next((name for name in ("actor", "policy") if name in groups.keys()), None):  # noqa: SIM118
        return _actors(groups[name])
    return {name: part for name, part in groups.items() if name not in PRIVILEGED_GROUPS}


class RslRlAdapter(ColumnAdapter):
    """The convention has no spaces. Actions run from −`clip_actions` to `clip_actions`, or else from −1 to 1."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.device = torch.device(source.device)
        parts = map_observation(lambda part: spaces.Box(-np.inf, np.inf, part.shape[1:]), self._observe())
        self.observation_space = spaces.Dict(parts) if isinstance(parts, dict) else parts
        self._longest_episode = getattr(source, "max_episode_length", math.inf)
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
        # Isaac Lab's direct tasks time out one step before max_episode_length.
        is_at_limit = self._flags(self.source.episode_length_buf + 2 >= self._longest_episode)
        groups, reward, done, extras = self.source.step(actions)
        done = self._flags(done)
        if TERMINATED in self.cost_names:
            extras = self._with_terminations(extras, done & is_at_limit)
        truncated = done & self._flags(extras.get("time_outs", torch.zeros_like(done)))
        skipped, self._under_way = self._under_way, self._under_way & ~done
        final = _actors(extras["final_obs"]) if "final_obs" in extras else None
        step = self._bare_step(_actors(groups), reward, done & ~truncated, truncated)
        return self._with_columns(step._replace(final_observation=final, skipped=skipped), extras)

    def stagger(self) -> Tensor:
        clocks = self.source.episode_length_buf
        spread = torch.arange(self.num_envs, device=clocks.device) * self.source.max_episode_length // self.num_envs
        return (clocks.copy_(spread) > 0) & ~self._under_way

    def _with_terminations(self, extras: dict[str, Any], ends_at_limit: Tensor) -> dict[str, Any]:
        """`time_outs` hides a termination on an episode's last step, and a task with a finite horizon has none."""
        if any(key in extras for key in keys_of(TERMINATED)):
            return extras
        if hasattr(self.base, "reset_terminated"):
            return {**extras, TERMINATED: self._flags(self.base.reset_terminated)}
        if "time_outs" not in extras and ends_at_limit.any():
            raise InputError(
                "An episode ended at its time limit, and nothing says whether it also terminated. Set "
                f'extras["{TERMINATED}"] on every step: 1 for each copy that terminated, and 0 for the others.'
            )
        return extras

    def _observe(self) -> Observation:
        found = self.source.get_observations()
        # Before version 3 it came with the extras.
        return _actors(found[0] if isinstance(found, tuple) else found)
