"""One `BatchedEnv` for each outside convention, and the way back to SB3's."""

from collections.abc import Collection
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.adapters.gym_vector import GymVectorAdapter
from saferl_dual.envs.adapters.rsl_rl import RslRlAdapter
from saferl_dual.envs.adapters.sb3 import BatchedVecEnv, VecEnvAdapter
from saferl_dual.envs.batched import BatchedEnv
from saferl_dual.errors import InputError


def as_batched(env: Any) -> BatchedEnv:
    """A face of a `BatchedEnv`, such as `NativeVecEnv`, gives that back, unless something wraps it."""
    if isinstance(inner := vars(env).get("batched", env), BatchedEnv):
        return inner
    if isinstance(env, VecEnv):
        return VecEnvAdapter(env)
    if hasattr(env, "get_observations") and hasattr(env, "num_actions"):
        return RslRlAdapter(env)
    if hasattr(getattr(env, "unwrapped", env), "single_action_space"):
        return GymVectorAdapter(env)
    raise InputError(
        f"{type(env).__name__} is no kind of environment that is known. Give a Gymnasium environment or vector "
        "environment, an SB3 or rsl_rl VecEnv, or a subclass of saferl_dual.BatchedEnv."
    )


def as_vec_env(env: Any) -> VecEnv:
    """SB3's algorithms and callbacks hold a VecEnv."""
    return env if isinstance(env, VecEnv) else BatchedVecEnv(as_batched(env))


def hidden_groups(envs: VecEnv) -> set[str]:
    """The privileged observation groups that its adapter leaves out."""
    return getattr(vars(envs).get("batched"), "hidden_groups", set())


def showing_groups(envs: VecEnv, groups: Collection[str]) -> VecEnv:
    """The same simulator, for a policy that was trained on these observation groups, privileged or not."""
    if hidden_groups(envs).isdisjoint(groups):
        return envs
    return BatchedVecEnv(GymVectorAdapter(vars(envs)["batched"].source, groups))
