"""An adapter for Gymnasium vector environments, of arrays or tensors, in any autoreset mode."""

import warnings
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from saferl_dual.envs.adapters.base import MANISKILL_CLOCK, episode_clocks
from saferl_dual.envs.adapters.columns import ColumnAdapter
from saferl_dual.envs.adapters.groups import actor_space, group_names
from saferl_dual.envs.adapters.overlays import hidden_steps, overlay, with_inner
from saferl_dual.envs.adapters.sb3 import REUSED_INFO
from saferl_dual.envs.batched import Observation, Step
from saferl_dual.envs.signals import keys_of
from saferl_dual.envs.spaces import batch_of, choose_rows, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.envs.step_count import take_steps
from saferl_dual.envs.wrappers import CostInInfo, held_steps, snapshot
from saferl_dual.errors import InputError


class GymVectorAdapter(ColumnAdapter):
    """A Gymnasium vector environment as a `BatchedEnv`.

    One that declares no autoreset mode is assumed to reset on the same step if it gives tensors, and otherwise on the
    next. A simulator's privileged observation groups are left out, except those that are `shown`.
    """

    def __init__(self, source: Any, shown: Collection[str] = ()) -> None:
        super().__init__(source)
        self._declared_mode = _declared_mode(source, self.base)
        self._holds_single_envs = isinstance(self.base, SyncVectorEnv | AsyncVectorEnv)
        self._uses_tensors = False
        self._has_added_info = False

        owner = source if hasattr(source, "single_action_space") else self.base
        self.action_space = owner.single_action_space
        self.observation_space = owner.single_observation_space
        all_groups = group_names(self.observation_space)
        if not self._holds_single_envs:
            self.observation_space = actor_space(self.observation_space, shown)
        self.hidden_groups = set(all_groups) - set(group_names(self.observation_space))

        if self._holds_single_envs and self._all_envs_have("held_steps"):
            self.action_repeat = self.base.call("held_steps")[0]
            self.records_held_steps = self.action_repeat > 1 and self._all_envs_have("records_held_steps")
        else:
            self.action_repeat = getattr(self.base, "held_steps", 1)

        resets_in_workers = isinstance(self.base, AsyncVectorEnv) and self._declared_mode == AutoresetMode.SAME_STEP
        if resets_in_workers and _reuses_info(self.base.env_fns[0]()):
            raise InputError(REUSED_INFO)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the overlays, which would tie a copy to the original's environments."""
        return {name: value for name, value in vars(self).items() if name not in ("_base_overlay", "_rewrapped")}

    def reset(self, seed: int) -> Observation:
        with warnings.catch_warnings():
            # The EnvPool package takes its seed from its factory, which was given it.
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
            observation, _ = self.source.reset(seed=seed)
        first_part = observation
        while isinstance(first_part, Mapping):
            first_part = next(iter(first_part.values()))
        self._uses_tensors = torch.is_tensor(first_part)
        if self._uses_tensors:
            self.device = first_part.device

        if self._declared_mode is not None:
            self._mode = self._declared_mode
        elif self._uses_tensors:
            self._mode = AutoresetMode.SAME_STEP
        else:
            self._mode = AutoresetMode.NEXT_STEP

        self._resets_next = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        # Without shared memory, an AsyncVectorEnv's workers keep a pending autoreset across `reset`. So the first
        # episodes are skipped.
        may_be_pending = self._mode == AutoresetMode.NEXT_STEP and not getattr(self.base, "shared_memory", True)
        self._skips_episode = torch.full_like(self._resets_next, may_be_pending)
        return observation

    def step(self, actions: Tensor) -> Step:
        step, info = self._step_source(actions)
        final = info.get("final_obs", info.get("final_observation"))
        if self._declared_mode is None and (final is not None or "final_info" in info):
            self._mode = AutoresetMode.SAME_STEP

        done = step.terminated | step.truncated
        if self._mode == AutoresetMode.NEXT_STEP:
            return self._skip_reset_steps(step, info, done)
        if self._mode == AutoresetMode.DISABLED:
            return self._reset_by_mask(self._with_info_columns(step, info), done)
        if final is None and self._waits_for_reset(done):
            return self._reset_by_index(self._with_info_columns(step, info), done)
        step = step._replace(final_observation=self._final_observations(step.observation, final))
        return self._with_info_columns(step, info)

    def _all_envs_have(self, attribute: str) -> bool:
        return all(self.base.call("has_wrapper_attr", attribute))

    @cached_property
    def _base_overlay(self) -> Any:
        """The base, with costs collected as floats, and with `CostInInfo` around each environment in this process."""
        if isinstance(self.base, SyncVectorEnv):
            return overlay(self.base, _add_info=self._add_info, envs=[CostInInfo(env) for env in self.base.envs])
        if isinstance(self.base, AsyncVectorEnv):
            return overlay(self.base, _add_info=self._add_info)
        return self.base

    @cached_property
    def _rewrapped(self) -> Any:
        if not self._holds_single_envs:
            return self.source
        return with_inner(self.source, self.base, self._base_overlay)

    def _step_source(self, actions: Tensor) -> tuple[Step, dict[str, Any]]:
        """Return a step that has no costs yet, and its info as columns."""
        observation, reward, *cost, terminated, truncated, info = self._rewrapped.step(self._to_source(actions))
        if self._holds_single_envs and not self._has_added_info:
            raise hidden_steps(self.source)
        if isinstance(info, list):
            info = self._as_columns(info)
        if cost:
            info = {**info, "cost": cost[0]}
        return self._step_without_costs(observation, reward, terminated, truncated), info

    def _to_source(self, values: Tensor) -> Any:
        """Convert to what the source takes: a tensor on its device, or an array."""
        if self._uses_tensors:
            return values.to(self.device)
        return to_numpy(values)

    def _add_info(self, columns: dict[str, Any], info: dict[str, Any], index: int) -> dict[str, Any]:
        """Add one environment's info to the columns, with its costs and goals as floats.

        Gymnasium gives a column the type of its first entry. After a 0 or a False, a cost of 0.7 would read 0 or True.
        """
        self._has_added_info = True
        as_floats = {}
        for name in (*self.cost_names, "goals"):
            for key in keys_of(name):
                if isinstance(info.get(key), int | np.generic | np.ndarray):
                    as_floats[key] = info[key] * 1.0
        # Gymnasium calls `_add_info` again for a nested dict, such as final_info, and that must come back here.
        return type(self.base)._add_info(self._base_overlay, columns, info | as_floats, index)

    def _as_columns(self, infos: list[dict[str, Any]]) -> dict[str, Any]:
        """Undo Gymnasium's DictInfoToList."""
        columns: dict[str, Any] = {}
        for index, info in enumerate(infos):
            columns = self._add_info(columns, info, index)
        return columns

    def _final_observations(self, observation: Any, final: Any) -> Observation | None:
        """Return them as a batch. Gymnasium's own come as an array of objects, with None where no episode has ended."""
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            return final
        batch = map_observation(lambda _, rows: to_tensor(rows).clone(), self.observation_space, observation)
        for index, one in enumerate(final):
            if one is None:
                continue
            with_batch_axis = map_observation(lambda _, part: to_tensor(part)[None], self.observation_space, one)
            for rows, row in zip(parts_of(batch), parts_of(self._batch(with_batch_axis, 1)), strict=True):
                rows[index : index + 1].copy_(row)
        return batch

    def _batch(self, observation: Any, count: int) -> Observation:
        return batch_of(self.observation_space, observation, count, self.device, "observation")

    def _skip_reset_steps(self, step: Step, info: dict[str, Any], done: Tensor) -> Step:
        """Handle next-step autoreset, in which the step after an episode's end only resets.

        A partial reset would save that step, but wrappers refuse it, and some batches then reset every environment.
        """
        is_reset = self._resets_next
        step = step._replace(final_observation=step.observation, skipped=is_reset | self._skips_episode)
        step = self._with_info_columns(step, info)
        self._resets_next = done
        self._skips_episode = self._skips_episode & ~done

        is_real_step = done
        if self._declared_mode is None:
            is_real_step = done | (step.reward != 0) | (step.cost > 0).any(1)
        if (is_reset & is_real_step).any():
            raise InputError(
                "The step after an episode's end has a reward, a cost or another end, so it is no reset. Say when "
                'this environment resets: set metadata["autoreset_mode"] to gymnasium.vector.AutoresetMode.SAME_STEP, '
                'or to DISABLED if it waits for reset(options={"reset_mask": ...}).'
            )
        return step

    def _clocks(self) -> Tensor | None:
        return episode_clocks(self.base, self.num_envs, [MANISKILL_CLOCK])

    def _waits_for_reset(self, done: Tensor) -> bool:
        """Whether an ended episode's clock still runs. ManiSkill's plain environments wait, whatever they declare."""
        clocks = self._clocks()
        return clocks is not None and bool(clocks.to(self.device)[done].any())

    def _reset_by_index(self, step: Step, done: Tensor) -> Step:
        """Reset the ended episodes by ManiSkill's partial reset."""
        clocks_before = to_numpy(self._clocks())
        step, _ = self._partial_reset(step, done, {"env_idx": self._to_source(done.nonzero().flatten())})
        has_changed = to_numpy(self._clocks()) != clocks_before
        if has_changed[~to_numpy(done)].any():
            raise _resets_others("env_idx")
        return step

    def _reset_by_mask(self, step: Step, done: Tensor) -> Step:
        """Reset the ended episodes by Gymnasium's partial reset."""
        if not done.any():
            return step
        step, after_reset = self._partial_reset(step, done, {"reset_mask": self._to_source(done.clone())})
        if not self._holds_single_envs:
            is_unchanged = map_observation(torch.equal, step.observation, after_reset)
            if not all(parts_of(is_unchanged)):
                raise _resets_others("reset_mask")
        return step

    def _partial_reset(self, step: Step, done: Tensor, options: dict[str, Any]) -> tuple[Step, Observation]:
        """Return the step with the new episodes' first observations, and the whole batch that the reset returned."""
        # These are copied first, because the reset may overwrite what the step returned.
        final = self._batch(step.observation, self.num_envs)
        step = step._replace(reward=step.reward.clone(), goals=snapshot(step.goals), final_observation=final)
        self._info = snapshot(dict(self._info))

        after_reset = self._batch(self.source.reset(options=options)[0], self.num_envs)
        return step._replace(observation=choose_rows(done, after_reset, final)), after_reset


def _declared_mode(source: Any, base: Any) -> AutoresetMode | None:
    # The attribute comes first: Gymnasium's own write their mode into a metadata dict that other instances share,
    # which may even be gym.Env's.
    mode = getattr(base, "autoreset_mode", None)
    metadata = getattr(source, "metadata", {})
    if not mode and metadata is not gym.Env.metadata:
        mode = metadata.get("autoreset_mode")
    if not mode:
        return None
    return AutoresetMode(mode)


def _reuses_info(env: gym.Env) -> bool:
    """Whether it returns the same info dict twice. This closes the environment."""
    with closing(env):
        take_steps(2 * held_steps(env))
        env.reset()
        info = env.step(env.action_space.sample())[-1]
        if env.reset()[1] is info:
            return True
        return env.step(env.action_space.sample())[-1] is info


def _resets_others(option: str) -> InputError:
    return InputError(
        f'This batch does not reset by itself, so reset(options={{"{option}": ...}}) must leave the other environments '
        "as they are, and it changed them. Let it reset by itself, on the same step or the next."
    )
