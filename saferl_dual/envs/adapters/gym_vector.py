"""A Gymnasium vector environment of arrays or tensors, in any autoreset mode."""

import warnings
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from saferl_dual.envs.adapters.base import MANISKILL_CLOCK, ColumnAdapter, episode_clocks
from saferl_dual.envs.adapters.groups import actor_space, group_names
from saferl_dual.envs.adapters.sb3 import REUSED_INFO
from saferl_dual.envs.batched import Observation, Step
from saferl_dual.envs.patching import replaced
from saferl_dual.envs.signals import keys_of
from saferl_dual.envs.spaces import batch_of, choose_rows, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.envs.wrappers import CostInInfo, snapshot
from saferl_dual.errors import InputError


def _reuses_info(env: gym.Env) -> bool:
    with closing(env):
        env.reset()
        info = env.step(env.action_space.sample())[-1]
        return info is env.reset()[1] or info is env.step(env.action_space.sample())[-1]


class GymVectorAdapter(ColumnAdapter):
    """One that does not declare its mode is taken to reset on the same step if it gives tensors, else on the next.

    A simulator's privileged observation groups are left out, except those that are `shown`.
    """

    def __init__(self, source: Any, shown: Collection[str] = ()) -> None:
        super().__init__(source)
        base, owner = self.base, source if hasattr(source, "single_action_space") else self.base
        self.observation_space, self.action_space = owner.single_observation_space, owner.single_action_space
        # Gymnasium's own write their mode into a metadata dict that other instances share, even into gym.Env's.
        metadata = getattr(source, "metadata", {})
        in_metadata = None if metadata is gym.Env.metadata else metadata.get("autoreset_mode")
        declared = getattr(base, "autoreset_mode", None) or in_metadata
        self._declared = declared and AutoresetMode(declared)
        self._of_copies = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        all_groups = group_names(self.observation_space)
        if not self._of_copies:
            self.observation_space = actor_space(self.observation_space, shown)
        self.hidden_groups = set(all_groups) - set(group_names(self.observation_space))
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
        first = observation
        while isinstance(first, Mapping):
            first = next(iter(first.values()))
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

        if self._mode == AutoresetMode.SAME_STEP and final is None and self._waits_for_reset(done):
            return self._restart_by_index(self._with_columns(step, info), done)
        if self._mode == AutoresetMode.SAME_STEP:
            return self._with_columns(step._replace(final_observation=self._finals(observation, final)), info)
        if self._mode == AutoresetMode.DISABLED:
            return self._restart_by_mask(self._with_columns(step, info), done)
        # A partial reset would save this step, but wrappers refuse it, and some environments restart every copy.
        resetting, self._resetting = self._resetting, done
        skipped, self._unsure = resetting | self._unsure, self._unsure & ~done
        step = self._with_columns(step._replace(final_observation=observation, skipped=skipped), info)
        does_more = done
        if not self._declared:
            does_more = done | (step.reward != 0) | (step.cost > 0).any(1)
        if (resetting & does_more).any():
            raise InputError(
                "The step after an episode's end has a reward, a cost or another end, so it is no reset. Say when "
                'this environment resets: set metadata["autoreset_mode"] to gymnasium.vector.AutoresetMode.SAME_STEP, '
                'or to DISABLED if it waits for reset(options={"reset_mask": ...}).'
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

    def _clocks(self) -> Tensor | None:
        return episode_clocks(self.base, self.num_envs, [MANISKILL_CLOCK])

    def _waits_for_reset(self, done: Tensor) -> bool:
        """ManiSkill's environments do, and their metadata may say otherwise. Their clocks tell."""
        clocks = self._clocks()
        return clocks is not None and bool(clocks.to(self.device)[done].any())

    def _restart_by_index(self, step: Step, done: Tensor) -> Step:
        """ManiSkill's partial reset."""
        before = to_numpy(self._clocks())
        step, _ = self._reset_ended(step, done, {"env_idx": self._as_taken(done.nonzero().flatten())})
        has_changed = to_numpy(self._clocks()) != before
        if has_changed[~to_numpy(done)].any():
            raise _restarts_others("env_idx")
        return step

    def _restart_by_mask(self, step: Step, done: Tensor) -> Step:
        """Gymnasium's partial reset."""
        if not done.any():
            return step
        step, after = self._reset_ended(step, done, {"reset_mask": self._as_taken(done.clone())})
        if not self._of_copies and not all(parts_of(map_observation(torch.equal, step.observation, after))):
            raise _restarts_others("reset_mask")
        return step

    def _reset_ended(self, step: Step, done: Tensor, options: dict[str, Any]) -> tuple[Step, Observation]:
        """The step with the new episodes' first observations, and all that the reset returned as observations."""
        # The reset may overwrite what the step returned.
        final = self._batch(step.observation, self.num_envs)
        step = step._replace(reward=step.reward.clone(), goals=snapshot(step.goals), final_observation=final)
        self._info = snapshot(dict(self._info))
        after = self._batch(self.source.reset(options=options)[0], self.num_envs)
        return step._replace(observation=choose_rows(done, after, final)), after


def _restarts_others(option: str) -> InputError:
    return InputError(
        f'This batch does not reset by itself, so reset(options={{"{option}": ...}}) must leave the other copies as '
        "they are, and it changed them. Let it reset by itself, on the same step or the next."
    )
