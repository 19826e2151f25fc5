"""Which of a simulator's observation groups a policy is shown."""

import torch
from gymnasium.vector.utils import create_empty_array
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.adapters import hidden_groups, showing_groups
from saferl_dual.envs.spaces import map_observation, to_tensor
from saferl_dual.errors import InputError
from saferl_dual.evaluation.onnx_policy import OnnxPolicy
from saferl_dual.evaluation.policies import Policy


def with_groups_for(policy: Policy, envs: VecEnv) -> VecEnv:
    """Return the environments with their privileged groups shown, if the policy's inputs fit only then."""
    hidden = hidden_groups(envs)
    if not hidden or _fits(policy, envs):
        return envs
    complete = showing_groups(envs, hidden)
    if _fits(policy, complete):
        return complete
    return envs


def _fits(policy: Policy, envs: VecEnv) -> bool:
    try:
        state = policy.start(envs, sample=False)
        if isinstance(policy, OnnxPolicy):
            # A graph checks the sizes of its inputs only when it runs.
            zeros = map_observation(to_tensor, create_empty_array(envs.observation_space, envs.num_envs))
            policy.act(zeros, state, torch.ones(envs.num_envs, dtype=torch.bool))
    except InputError:
        return False
    return True
