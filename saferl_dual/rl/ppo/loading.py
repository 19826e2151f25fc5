"""Giving a stored model an environment with the observation groups that it was trained on."""

from typing import Any, Self

from stable_baselines3 import PPO
from stable_baselines3.common.save_util import load_from_zip_file

from saferl_dual.envs.adapters import hidden_groups, showing_groups
from saferl_dual.envs.adapters.groups import group_names


class KeepsGroups(PPO):
    """A new model does not see a simulator's privileged groups, but the weights of a stored one may need them."""

    @classmethod
    def load(cls, path: Any, env: Any = None, *args: Any, **kwargs: Any) -> Self:
        if env is not None:
            env = cls._wrap_env(env)
            if hidden_groups(env):
                stored = load_from_zip_file(path, device="cpu")[0] or {}
                env = showing_groups(env, group_names(stored.get("observation_space")))
        return super().load(path, env, *args, **kwargs)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        envs = showing_groups(self._wrap_env(env, self.verbose), group_names(self.observation_space))
        super().set_env(envs, force_reset)
