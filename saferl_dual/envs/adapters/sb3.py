"""SB3's VecEnv: as a `BatchedEnv`, and as the face of one."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn, VecEnvWrapper
from torch import Tensor

from saferl_dual.envs.adapters.base import Adapter, base_of
from saferl_dual.envs.batched import BatchedEnv, Observation, Step
from saferl_dual.envs.patching import replaced
from saferl_dual.envs.signals import last_step
from saferl_dual.envs.spaces import check_spaces, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.envs.wrappers import CostInInfo
from saferl_dual.errors import InputError

REUSED_INFO = (
    "The environment returns the same info dict from one call to the next, so a reset overwrites an episode's last "
    "cost before it leaves its process. Return a new dict each time, such as dict(self.info)."
)


def _finals(observation: Any, done: np.ndarray, infos: Sequence[dict[str, Any]]) -> Observation | None:
    final = map_observation(np.copy, observation) if done.any() else observation
    for i in np.flatnonzero(done).tolist():
        if "terminal_observation" not in infos[i]:
            return None
        map_observation(lambda rows, row, i=i: rows.__setitem__(i, row), final, infos[i]["terminal_observation"])
    return final


class VecEnvAdapter(Adapter):
    def __init__(self, source: VecEnv) -> None:
        super().__init__(source)
        self.observation_space, self.action_space = source.observation_space, source.action_space

        def attribute(name: str) -> Any:
            return source.has_attr(name) and source.get_attr(name, 0)[0]

        self.action_repeat, self.records_held_steps = attribute("held_steps") or 1, attribute("records_held_steps")
        self.seeds_each_episode = bool(attribute("seeds_each_episode"))
        self._normalizer = unwrap_vec_normalize(source)
        envs = self.base.envs if isinstance(self.base, DummyVecEnv) else []
        self._copying = [CostInInfo(env) for env in envs]
        self._infos: list[dict[str, Any]] = []

    def reset(self, seed: int) -> Observation:
        self.source.seed(seed)
        observation = self.source.reset()
        self.raw = (self._normalizer.get_original_obs(), None) if self._normalizer else None
        return observation

    def step(self, actions: Tensor) -> Step:
        with ExitStack() as stack:
            if self._copying:
                stack.enter_context(replaced(self.base, envs=self._copying))
            if self._normalizer:
                stack.enter_context(self._keeping_raw(self._normalizer.venv))
            observation, reward, done, infos = self.source.step(actions.cpu().numpy())
        self._infos = infos = [last_step(info) for info in infos]
        done = np.asarray(done, bool)
        if isinstance(self.base, SubprocVecEnv):
            self._refuse_reused_infos(done)
        truncated = done & [bool(info.get("TimeLimit.truncated")) for info in infos]
        reward, terminated, truncated = map(to_tensor, (reward, done & ~truncated, truncated))
        step = Step(observation, reward, torch.empty(0), terminated, truncated, _finals(observation, done, infos))
        return self._with_rows(step, infos)

    def infos(self) -> list[dict[str, Any]]:
        return self._infos

    @contextmanager
    def _keeping_raw(self, inner: VecEnv) -> Iterator[None]:
        """Undoing the normalisation would not undo its clipping."""
        step_wait = inner.step_wait

        def keeping() -> VecEnvStepReturn:
            observation, _, done, infos = result = step_wait()
            self.raw = to_numpy(observation), _finals(to_numpy(observation), done, infos)
            return result

        with replaced(inner, step_wait=keeping):
            yield

    def _refuse_reused_infos(self, done: np.ndarray) -> None:
        """SB3 writes the final observation into the dict that it was given, which shows where that dict goes next."""
        later = [*self.base.reset_infos, *(info for info, ended in zip(self._infos, done, strict=True) if not ended)]
        if any("terminal_observation" in info for info in later):
            raise InputError(REUSED_INFO)


@contextmanager
def frozen_normalizer(env: VecEnv, statistics: VecNormalize | None = None) -> Iterator[None]:
    """A VecNormalize in it learns nothing and leaves rewards alone. It takes these statistics, or keeps any it has."""
    with ExitStack() as stack:
        if own := unwrap_vec_normalize(env):
            source = statistics or own
            is_fitted = source.norm_obs and all(part.count > 1 for part in parts_of(source.obs_rms))
            shared = ("obs_rms", "clip_obs", "norm_obs_keys") if is_fitted else ()
            settings = {name: getattr(source, name) for name in shared}
            stack.enter_context(replaced(own, training=False, norm_reward=False, norm_obs=is_fitted, **settings))
        yield


def innermost_vec_env(envs: VecEnv) -> VecEnv:
    """`unwrapped` will not do: that of Isaac Lab's VecEnv is the simulator."""
    return innermost_vec_env(envs.venv) if isinstance(envs, VecEnvWrapper) else envs


def sb3_infos(env: BatchedEnv, step: Step) -> list[dict[str, Any]]:
    """The infos of this step, the environment's last, as a VecEnv gives them."""
    costs = step.cost.reshape(env.num_envs, -1).tolist()
    terminated, truncated = (to_numpy(flags).astype(bool) for flags in (step.terminated, step.truncated))
    infos = [
        dict(zip(env.cost_names, row, strict=True)) | info | {"TimeLimit.truncated": cut}
        for row, info, cut in zip(costs, env.infos(), (truncated & ~terminated).tolist(), strict=True)
    ]
    if step.final_observation is not None and len(ended := np.flatnonzero(terminated | truncated)):
        finals = to_numpy(step.final_observation)
        for i in ended:
            infos[i]["terminal_observation"] = map_observation(lambda rows, i=i: rows[i].copy(), finals)
    return infos


class BatchedVecEnv(VecEnv):
    """A `BatchedEnv` for SB3. Training and evaluation go past it, to the tensors."""

    is_closed = False

    def __init__(self, batched: BatchedEnv) -> None:
        check_spaces(batched.observation_space, batched.action_space)
        self.batched, self.render_mode = batched, None
        self.held_steps, self.seeds_each_episode = batched.action_repeat, batched.seeds_each_episode
        super().__init__(batched.num_envs, batched.observation_space, batched.action_space)

    def reset(self) -> Any:
        seed = self._seeds[0]
        self._reset_seeds()
        return to_numpy(self.batched.reset(secrets.randbits(29) if seed is None else seed))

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
        raise AttributeError(f"These copies are rows of one batch; {attr_name!r} cannot be set on each of them.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        base = base_of(self.batched)
        if not isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            found = getattr(base, method_name)
            values = (found(*args, **kwargs) if callable(found) else found,) * self.num_envs
        # Asking an AsyncVectorEnv for a missing attribute would end its workers.
        elif all(base.call("has_wrapper_attr", method_name)):
            values = base.call(method_name, *args, **kwargs)
        else:
            raise AttributeError(f"The environments have no attribute {method_name!r}.")
        return [values[i] for i in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
