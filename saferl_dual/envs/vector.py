"""A Gymnasium vector environment as an SB3 VecEnv, with no transition added and no cost lost."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from saferl_dual.errors import InputError


def _info_of(index: int, infos: Mapping[str, Any]) -> dict[str, Any]:
    """One environment's share of a vector info, in which `_key` marks the rows of `key` that are present."""
    return {
        key: _info_of(index, column) if isinstance(column, dict) else column[index]
        for key, column in infos.items()
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


class VectorEnvAdapter(VecEnv):
    def __init__(self, env: VectorEnv) -> None:
        self.env, self.num_envs = env, env.num_envs
        self.cost_keys = ["cost"]
        self._same_step = env.metadata.get("autoreset_mode") == AutoresetMode.SAME_STEP
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        observations, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, columns = self.env.step(self._actions)
        self._refuse_integer_costs(columns)
        done = terminated | truncated
        infos = [_info_of(i, columns) for i in range(self.num_envs)]
        if done.any() and not self._same_step:
            for info, final, ended in zip(infos, iterate(self.env.observation_space, observations), done, strict=True):
                if ended:
                    info["final_obs"] = final
            # Reset now: left alone, the next step would be a fake transition that ignores its action.
            observations, _ = self.env.reset(options={"reset_mask": done})
        for i in np.flatnonzero(done):
            # With same-step autoreset, the plain keys describe the reset, and the last step is in final_info.
            infos[i] = infos[i].get("final_info", infos[i]) | {
                "terminal_observation": infos[i]["final_obs"],
                "TimeLimit.truncated": truncated[i] and not terminated[i],
            }
        return observations, np.asarray(rewards, np.float32), done, infos

    def _refuse_integer_costs(self, columns: Mapping[str, Any]) -> None:
        for part, key in product((columns, columns.get("final_info", {})), self.cost_keys):
            if key in part and part[key].dtype.kind in "iu":
                raise InputError(
                    f'info["{key}"] is an integer. A Gymnasium vector environment casts every cost to the type of the '
                    "first, so 0.7 would read 0. Return float(cost), or use an SB3 VecEnv."
                )

    def close(self) -> None:
        self.env.close()

    def _call(self, name: str, indices: VecEnvIndices, *args: Any, **kwargs: Any) -> list[Any]:
        base = self.env.unwrapped
        values = base.call(name, *args, **kwargs) if hasattr(base, "call") else [getattr(base, name)] * self.num_envs
        return [values[i] for i in self._get_indices(indices)]

    def has_attr(self, attr_name: str) -> bool:
        # Asking an AsyncVectorEnv for a missing attribute would end its workers.
        base = self.env.unwrapped
        return all(base.call("has_wrapper_attr", attr_name)) if hasattr(base, "call") else hasattr(base, attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":
            return [self.env.render_mode for _ in self._get_indices(indices)]
        return self._call(attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError("Set attributes on the Gymnasium vector environment itself.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._call(method_name, indices, *args, **kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
