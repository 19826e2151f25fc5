"""An adapter for rsl_rl's VecEnv, which Isaac Lab and mjlab offer through their `RslRlVecEnvWrapper`."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.adapters.columns import ColumnAdapter
from saferl_dual.envs.adapters.groups import PRIVILEGED_GROUPS
from saferl_dual.envs.batched import Observation, Step
from saferl_dual.envs.signals import TERMINATED, keys_of
from saferl_dual.envs.spaces import map_observation
from saferl_dual.errors import InputError


def _actor_observation(groups: Any) -> Observation:
    """Return the actor's group, or else all groups that are not privileged."""
    if torch.is_tensor(groups):
        return groups
    for name in ("actor", "policy"):
        if name in groups.keys():  # noqa: SIM118
            return _actor_observation(groups[name])
    return {name: part for name, part in groups.items() if name not in PRIVILEGED_GROUPS}


class RslRlAdapter(ColumnAdapter):
    """rsl_rl has no spaces, so this infers them. Actions lie within ±`clip_actions`, or else ±1."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.device = torch.device(source.device)
        space = map_observation(lambda part: spaces.Box(-np.inf, np.inf, part.shape[1:]), self._observe())
        if isinstance(space, dict):
            space = spaces.Dict(space)
        self.observation_space = space
        self._longest_episode = getattr(source, "max_episode_length", math.inf)
        limit = getattr(source, "clip_actions", None) or 1.0
        self.action_space = spaces.Box(-limit, limit, (source.num_actions,))

    def reset(self, seed: int) -> Observation:
        # rsl_rl requires neither of these methods.
        if callable(getattr(self.source, "seed", None)):
            self.source.seed(seed)
        if hasattr(self.source, "reset"):
            self.source.reset()
        # An episode that began before this call must not count, so its steps are skipped.
        self._began_earlier = self._flags(self.source.episode_length_buf)
        return self._observe()

    def step(self, actions: Tensor) -> Step:
        # Isaac Lab's direct tasks time out one step before max_episode_length.
        is_at_limit = self._flags(self.source.episode_length_buf + 2 >= self._longest_episode)
        groups, reward, done, extras = self.source.step(actions)
        done = self._flags(done)
        if TERMINATED in self.cost_names:
            extras = self._with_terminations(extras, done & is_at_limit)
        truncated = done & self._flags(extras.get("time_outs", torch.zeros_like(done)))

        step = self._step_without_costs(_actor_observation(groups), reward, done & ~truncated, truncated)
        step = step._replace(skipped=self._began_earlier)
        self._began_earlier = self._began_earlier & ~done
        if "final_obs" in extras:
            step = step._replace(final_observation=_actor_observation(extras["final_obs"]))
        return self._with_info_columns(step, extras)

    def stagger(self) -> Tensor:
        clocks = self.source.episode_length_buf
        indices = torch.arange(self.num_envs, device=clocks.device)
        clocks.copy_(indices * self.source.max_episode_length // self.num_envs)
        return (clocks > 0) & ~self._began_earlier

    def _with_terminations(self, extras: dict[str, Any], ends_at_limit: Tensor) -> dict[str, Any]:
        """Return the extras with the simulator's own record of terminations, if it has one.

        `time_outs` is not enough: it hides a termination on an episode's last step, and a task with a finite horizon
        does not give it.
        """
        if any(key in extras for key in keys_of(TERMINATED)):
            return extras
        if hasattr(self.base, "reset_terminated"):
            return {**extras, TERMINATED: self._flags(self.base.reset_terminated)}
        if "time_outs" not in extras and ends_at_limit.any():
            raise InputError(
                "An episode ended at its time limit, and nothing says whether it also terminated. Set "
                f'extras["{TERMINATED}"] on every step: 1 for each environment that terminated, and 0 for the others.'
            )
        return extras

    def _observe(self) -> Observation:
        groups = self.source.get_observations()
        if isinstance(groups, tuple):
            # Before version 3, rsl_rl returns the extras too.
            groups = groups[0]
        return _actor_observation(groups)
