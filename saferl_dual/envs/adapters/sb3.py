"""Adapters between SB3's VecEnv and `BatchedEnv`, in both directions."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn, VecEnvWrapper
from torch import Tensor

from saferl_dual.envs.adapters.base import Adapter, base_of
from saferl_dual.envs.adapters.overlays import hidden_steps, overlay, with_inner
from saferl_dual.envs.batched import BatchedEnv, Observation, Step
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.signals import last_step
from saferl_dual.envs.spaces import check_spaces, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.envs.wrappers import CostInInfo, time_limit
from saferl_dual.errors import InputError

REUSED_INFO = (
    "The environment returns the same info dict from one call to the next, so a reset overwrites an episode's last "
    "cost before it leaves its process. Return a new dict each time, such as dict(self.info)."
)


def _final_observations(observation: Any, done: np.ndarray, infos: Sequence[dict[str, Any]]) -> Observation | None:
    """Return the batch with each ended episode's terminal observation, or None if one of those is missing."""
    if not done.any():
        return observation
    final = map_observation(np.copy, observation)
    for index in np.flatnonzero(done).tolist():
        if "terminal_observation" not in infos[index]:
            return None
        terminal = infos[index]["terminal_observation"]
        if isinstance(final, dict):
            for key, rows in final.items():
                rows[index] = terminal[key]
        else:
            final[index] = terminal
    return final


class _KeepRawObservations(VecEnvWrapper):
    """Goes just inside a VecNormalize, whose `unnormalize_obs` cannot undo the clipping of a terminal observation."""

    raw_observations: tuple[Observation, Observation] | None = None

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observation, reward, done, infos = self.venv.step_wait()
        final = _final_observations(to_numpy(observation), done, infos)
        self.raw_observations = (to_numpy(observation), final)
        return observation, reward, done, infos


class _NotedCostInInfo(CostInInfo):
    """A `CostInInfo` that notes whether it has been stepped."""

    has_stepped = False

    def step(self, action: Any) -> Any:
        self.has_stepped = True
        return super().step(action)


class VecEnvAdapter(Adapter):
    """An SB3 VecEnv, with its wrappers, as a `BatchedEnv`."""

    def __init__(self, source: VecEnv) -> None:
        super().__init__(source)
        self.observation_space = source.observation_space
        self.action_space = source.action_space
        self.action_repeat = self._env_attribute("held_steps", default=1)
        self.records_held_steps = self._env_attribute("records_held_steps", default=False)
        self.seeds_each_episode = bool(self._env_attribute("seeds_each_episode", default=False))
        self._normalizer = unwrap_vec_normalize(source)
        self._infos: list[dict[str, Any]] = []
        self._seed_group = 1
        # The wrappers that `_rewrapped` inserts.
        self._first_env: _NotedCostInInfo | None = None
        self._raw_keeper: _KeepRawObservations | None = None

    def reset(self, seed: int) -> Observation:
        self.source.seed(seed)
        if self._seed_group > 1:
            innermost_vec_env(self.source)._seeds = [seed + i // self._seed_group for i in range(self.num_envs)]
        observation = self.source.reset()
        if self._normalizer is not None:
            self.raw = (self._normalizer.get_original_obs(), None)
        return observation

    def step(self, actions: Tensor) -> Step:
        observation, reward, done, infos = self._step_source(actions.cpu().numpy())
        self._infos = [last_step(info) for info in infos]
        done = np.asarray(done, bool)
        if isinstance(self.base, SubprocVecEnv):
            self._refuse_reused_infos(done)
        truncated = done & [bool(info.get("TimeLimit.truncated")) for info in self._infos]
        step = Step(
            observation,
            to_tensor(reward),
            cost=torch.empty(0),
            terminated=to_tensor(done & ~truncated),
            truncated=to_tensor(truncated),
            final_observation=_final_observations(observation, done, self._infos),
        )
        return self._with_info_rows(step, self._infos)

    def infos(self) -> list[dict[str, Any]]:
        return self._infos

    def time_limit(self) -> int | None:
        if isinstance(self.base, EnvPool):
            return self.base.apply(time_limit, 0)[0]
        if isinstance(self.base, DummyVecEnv):
            return time_limit(self.base.envs[0])
        if isinstance(self.base, BatchedVecEnv):
            return self.base.batched.time_limit()
        return None

    def share_seeds(self, group: int) -> bool:
        """From this adapter's next `reset` on, give each `group` environments the same seeds. Return if it can."""
        if not self.seeds_each_episode or isinstance(innermost_vec_env(self.source), BatchedVecEnv):
            return False
        self._seed_group = group
        return True

    def _env_attribute(self, name: str, default: Any) -> Any:
        if not self.source.has_attr(name):
            return default
        return self.source.get_attr(name, 0)[0] or default

    @cached_property
    def _rewrapped(self) -> VecEnv:
        """The source, with `CostInInfo` around each environment in this process, and keeping raw observations."""
        envs = self.source
        if isinstance(self.base, DummyVecEnv):
            self._first_env = _NotedCostInInfo(self.base.envs[0])
            others = [CostInInfo(env) for env in self.base.envs[1:]]
            envs = with_inner(envs, self.base, overlay(self.base, envs=[self._first_env, *others]))
        normalizer = unwrap_vec_normalize(envs)
        if normalizer is not None:
            self._raw_keeper = _KeepRawObservations(normalizer.venv)
            envs = with_inner(envs, normalizer.venv, self._raw_keeper)
        return envs

    def _step_source(self, actions: np.ndarray) -> VecEnvStepReturn:
        result = self._rewrapped.step(actions)
        if self._first_env is not None and not self._first_env.has_stepped:
            raise hidden_steps(self.source)
        if self._raw_keeper is not None:
            self.raw = self._raw_keeper.raw_observations
            if self.raw is None:
                raise hidden_steps(self.source)
        return result

    def _refuse_reused_infos(self, done: np.ndarray) -> None:
        """SB3 writes "terminal_observation" into an episode's last info. In any other info, it shows a reused dict."""
        other_infos = [info for info, ended in zip(self._infos, done, strict=True) if not ended]
        other_infos.extend(self.base.reset_infos)
        if any("terminal_observation" in info for info in other_infos):
            raise InputError(REUSED_INFO)


@contextmanager
def frozen_normalizer(env: VecEnv, statistics: VecNormalize | None = None) -> Iterator[None]:
    """Put a VecNormalize in evaluation mode, by SB3's own settings: it learns nothing and leaves rewards raw.

    It normalises observations by `statistics`, or else by its own, or not at all if those are empty.
    """
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None:
        yield
        return
    if statistics is None:
        statistics = normalizer
    is_fitted = statistics.norm_obs and all(part.count > 1 for part in parts_of(statistics.obs_rms))
    settings: dict[str, Any] = {"training": False, "norm_reward": False, "norm_obs": is_fitted}
    if is_fitted:
        settings.update(
            obs_rms=statistics.obs_rms, clip_obs=statistics.clip_obs, norm_obs_keys=statistics.norm_obs_keys
        )

    attributes = vars(normalizer)
    # One that was made with norm_obs=False has no obs_rms.
    original = {name: attributes[name] for name in settings if name in attributes}
    attributes.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del attributes[name]
        attributes.update(original)


def innermost_vec_env(envs: VecEnv) -> VecEnv:
    """Return the VecEnv inside all its wrappers. On Isaac Lab's, `unwrapped` would go on to the simulator."""
    while isinstance(envs, VecEnvWrapper):
        envs = envs.venv
    return envs


def sb3_infos(env: BatchedEnv, step: Step) -> list[dict[str, Any]]:
    """Return the infos of the environment's last step, `step`, as a VecEnv gives them."""
    costs = step.cost.reshape(env.num_envs, -1).tolist()
    terminated = to_numpy(step.terminated).astype(bool)
    truncated = to_numpy(step.truncated).astype(bool)
    timed_out = (truncated & ~terminated).tolist()
    infos = []
    for row, info, is_timed_out in zip(costs, env.infos(), timed_out, strict=True):
        named_costs = dict(zip(env.cost_names, row, strict=True))
        infos.append({**named_costs, **info, "TimeLimit.truncated": is_timed_out})

    ended = np.flatnonzero(terminated | truncated)
    if step.final_observation is not None and len(ended):
        finals = to_numpy(step.final_observation)
        for i in ended:
            infos[i]["terminal_observation"] = map_observation(lambda rows, i=i: rows[i].copy(), finals)
    return infos


class BatchedVecEnv(VecEnv):
    """A `BatchedEnv` as an SB3 VecEnv. Training and evaluation bypass it, and use the tensors of `batched`."""

    is_closed = False

    def __init__(self, batched: BatchedEnv) -> None:
        check_spaces(batched.observation_space, batched.action_space)
        self.batched = batched
        self.render_mode = None
        self.held_steps = batched.action_repeat
        self.seeds_each_episode = batched.seeds_each_episode
        super().__init__(batched.num_envs, batched.observation_space, batched.action_space)

    def reset(self) -> Any:
        seed = self._seeds[0]
        self._reset_seeds()
        if seed is None:
            seed = secrets.randbits(29)
        return to_numpy(self.batched.reset(seed))

    def step_async(self, actions: np.ndarray) -> None:
        self._step = self.batched.step(to_tensor(actions).to(self.batched.device))

    def step_wait(self) -> VecEnvStepReturn:
        step = self._step
        done = to_numpy(step.terminated.bool() | step.truncated.bool())
        return to_numpy(step.observation), to_numpy(step.reward), done, sb3_infos(self.batched, step)

    def close(self) -> None:
        self.is_closed = True
        self.batched.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name in vars(self):
            return [vars(self)[attr_name] for _ in self._get_indices(indices)]
        return self.env_method(attr_name, indices=indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"These environments are rows of one batch; {attr_name!r} cannot be set on each of them.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        base = base_of(self.batched)
        if not isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            value = getattr(base, method_name)
            if callable(value):
                value = value(*args, **kwargs)
            return [value for _ in self._get_indices(indices)]
        # Asking an AsyncVectorEnv for a missing attribute would end its workers.
        if not all(base.call("has_wrapper_attr", method_name)):
            raise AttributeError(f"The environments have no attribute {method_name!r}.")
        values = base.call(method_name, *args, **kwargs)
        return [values[i] for i in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
