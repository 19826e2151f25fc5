"""Adapters from each third-party convention to `BatchedEnv`, and from `BatchedEnv` to SB3's VecEnv."""

from collections.abc import Collection
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.adapters.gym_vector import GymVectorAdapter
from saferl_dual.envs.adapters.rsl_rl import RslRlAdapter
from saferl_dual.envs.adapters.sb3 import BatchedVecEnv, VecEnvAdapter
from saferl_dual.envs.batched import BatchedEnv
from saferl_dual.errors import InputError


def as_batched(env: Any) -> BatchedEnv:
    """Return any batch as a `BatchedEnv`. An unwrapped `BatchedVecEnv` gives back the one that it holds."""
    # `vars`, because `getattr` would look through a wrapper and skip it.
    inner = vars(env).get("batched", env)
    if isinstance(inner, BatchedEnv):
        return inner
    if isinstance(env, VecEnv):
        return VecEnvAdapter(env)
    if hasattr(env, "get_observations") and hasattr(env, "num_actions"):
        return RslRlAdapter(env)
    if hasattr(getattr(env, "unwrapped", env), "single_action_space"):
        return GymVectorAdapter(env)
    raise InputError(
        f"{type(env).__name__} is not a known kind of environment. Give a Gymnasium environment or vector "
        "environment, an SB3 or rsl_rl VecEnv, or a subclass of saferl_dual.BatchedEnv."
    )


def as_vec_env(env: Any) -> VecEnv:
    """Return any batch as a VecEnv, which SB3's algorithms and callbacks need."""
    if isinstance(env, VecEnv):
        return env
    return BatchedVecEnv(as_batched(env))


def hidden_groups(envs: VecEnv) -> set[str]:
    """Return the privileged observation groups that its adapter leaves out."""
    return getattr(vars(envs).get("batched"), "hidden_groups", set())


def showing_groups(envs: VecEnv, groups: Collection[str]) -> VecEnv:
    """Return a VecEnv of the same simulator that shows these observation groups, privileged or not."""
    if hidden_groups(envs).isdisjoint(groups):
        return envs
    return BatchedVecEnv(GymVectorAdapter(vars(envs)["batched"].source, groups))
