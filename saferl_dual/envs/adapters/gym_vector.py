"""A Gymnasium vector environment of arrays or tensors, in any autoreset mode."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from saferl_dual.envs.adapters.base import ColumnAdapter
from saferl_dual.envs.adapters.sb3 import REUSED_INFO
from saferl_dual.envs.batched import Observation, Step
from saferl_dual.envs.patching import replaced
from saferl_dual.envs.signals import keys_of
from saferl_dual.envs.spaces import batch_of, choose_rows, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.envs.wrappers import CostInInfo
from saferl_dual.errors import InputError


def _reuses_info(env: gym.Env) -> bool:
    with closing(env):
        env.reset()
        info = env.step(env.action_space.sample())[-1]
        return info is env.reset()[1] or info is env.step(env.action_space.sample())[-1]


class GymVectorAdapter(ColumnAdapter):
    """One that does not declare its mode is taken to reset on the same step if it gives tensors, else on the next."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        base, owner = self.base, source if hasattr(source, "single_action_space") else self.base
        self.observation_space, self.action_space = owner.single_observation_space, owner.single_action_space
        # Gymnasium's own write their mode into a metadata dict that other instances share, even into gym.Env's.
        metadata = getattr(source, "metadata", {})
        in_metadata = None if metadata is gym.Env.metadata else metadata.get("autoreset_mode")
        declared = getattr(base, "autoreset_mode", None) or in_metadata
        self._declared = declared and AutoresetMode(declared)
        self._of_copies = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self._copying = [CostInInfo(env) for env in base.envs] if isinstance(base, SyncVectorEnv) else []
        self._takes_tensors = False
        if self._of_copies and all(base.call("has_wrapper_attr", "held_steps")):
            self.action_repeat = base.call("held_steps")[0]
            self.records_held_steps = self.action_repeat > 1 and all(
                base.call("has_wrapper_attr", "records_held_steps")
            )
        else:
            self.action_repeat = getattr(base, "held_steps", 1)
        is_same_step = self._declared == AutoresetMode.SAME_STEP
        if isinstance(base, AsyncVectorEnv) and is_same_step and _reuses_info(base.env_fns[0]()):
            raise InputError(REUSED_INFO)

    def reset(self, seed: int) -> Observation:
        with warnings.catch_warnings():
            # Its factory is given the seed.
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
            observation, _ = self.source.reset(seed=seed)
        first = parts_of(dict(observation) if isinstance(observation, Mapping) else observation)[0]
        self._takes_tensors = torch.is_tensor(first)
        self.device = first.device if self._takes_tensors else self.device
        self._mode = self._declared or (AutoresetMode.SAME_STEP if self._takes_tensors else AutoresetMode.NEXT_STEP)
        self._resetting = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        # With no shared memory, its workers forget a pending autoreset only by doing it. So no first episode counts.
        is_unsure = self._mode == AutoresetMode.NEXT_STEP and not getattr(self.base, "shared_memory", True)
        self._unsure = self._resetting | is_unsure
        return observation

    def step(self, actions: Tensor) -> Step:
        with ExitStack() as stack:
            if self._copying:
                stack.enter_context(replaced(self.base, envs=self._copying))
            if self._of_copies:
                stack.enter_context(replaced(self.base, _add_info=self._add_info))
            observation, reward, *cost, terminated, truncated, info = self.source.step(self._as_taken(actions))
        info = self._as_columns(info) if isinstance(info, list) else info
        info = {**info, "cost": cost[0]} if cost else info
        step = self._bare_step(observation, reward, terminated, truncated)
        done, final = step.terminated | step.truncated, info.get("final_obs", info.get("final_observation"))
        if not self._declared and (final is not None or "final_info" in info):
            self._mode = AutoresetMode.SAME_STEP

        if self._mode == AutoresetMode.SAME_STEP:
            return self._with_columns(step._replace(final_observation=self._finals(observation, final)), info)
        if self._mode == AutoresetMode.DISABLED:
            return self._restart(self._with_columns(step, info), done)
        # A partial reset would save this step, but wrappers refuse it, and some environments restart every copy.
        resetting, self._resetting = self._resetting, done
        skipped, self._unsure = resetting | self._unsure, self._unsure & ~done
        step = self._with_columns(step._replace(final_observation=observation, skipped=skipped), info)
        if not self._declared and (resetting & ((step.reward != 0) | (step.cost > 0).any(1))).any():
            raise InputError(
                "The step after an episode's end has a reward or a cost, so it does more than reset. Say when this "
                'environment resets: metadata["autoreset_mode"] = gymnasium.vector.AutoresetMode.SAME_STEP.'
            )
        return step

    def _as_taken(self, values: Tensor) -> Any:
        return values.to(self.device) if self._takes_tensors else to_numpy(values)

    def _add_info(self, columns: dict[str, Any], info: dict[str, Any], index: int) -> dict[str, Any]:
        """Gymnasium gives a column the type of its first entry, after which 0.7 would read 0 or True."""
        keys = (key for name in (*self.cost_names, "goals") for key in keys_of(name))
        widened = {key: info[key] * 1.0 for key in keys if isinstance(info.get(key), int | np.generic | np.ndarray)}
        return type(self.base)._add_info(self.base, columns, info | widened, index)

    def _as_columns(self, infos: list[dict[str, Any]]) -> dict[str, Any]:
        """Undoes DictInfoToList."""
        columns: dict[str, Any] = {}
        for index, info in enumerate(infos):
            columns = self._add_info(columns, info, index)
        return columns

    def _finals(self, observation: Any, final: Any) -> Observation | None:
        """They come as a whole batch, or as an array of objects with None where no episode has ended."""
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            return final
        batch = map_observation(lambda _, rows: to_tensor(rows).clone(), self.observation_space, observation)
        for i, each in enumerate(final):
            if each is not None:
                row = map_observation(lambda _, part: to_tensor(part)[None], self.observation_space, each)
                map_observation(lambda rows, part, i=i: rows[i : i + 1].copy_(part), batch, self._batch(row, 1))
        return batch

    def _batch(self, observation: Any, count: int) -> Observation:
        return batch_of(self.observation_space, observation, count, self.device, "observation")

    def _restart(self, step: Step, done: Tensor) -> Step:
        """With autoreset disabled, a partial reset is the only way on."""
        if not done.any():
            return step
        final = self._batch(step.observation, self.num_envs)
        step = step._replace(reward=step.reward.clone(), final_observation=final)
        self._info = {key: value.clone() if torch.is_tensor(value) else value for key, value in self._info.items()}
        after = self._batch(self.source.reset(options={"reset_mask": self._as_taken(done.clone())})[0], self.num_envs)
        observation = choose_rows(done, after, final)
        if not self._of_copies and not all(parts_of(map_observation(torch.equal, observation, after))):
            raise InputError(
                'With autoreset disabled, reset(options={"reset_mask": ...}) must leave the other copies as they '
                "are, and this environment changed them. Let it reset by itself, on the same step or the next."
            )
        return step._replace(observation=observation)
