"""From a config to the learner that its `algorithm` names, or to that learner's policy alone."""

from gymnasium import Space
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.rl.builder import builder_for
from saferl_dual.rl.learner import Learner
from saferl_dual.runs.config import Config
from saferl_dual.runs.specification import specification_of_config


def build_model(config: Config, envs: VecEnv) -> Learner:
    model = builder_for(config.algorithm).learner(config, envs)
    model.run_specification = specification_of_config(config).to_json()
    return model


def build_policy(config: Config, observation_space: Space, action_space: Space) -> BasePolicy:
    """Returns the policy of `build_model`, untrained and without an environment."""
    return builder_for(config.algorithm).policy(config, observation_space, action_space)


def training_envs(config: Config) -> int:
    """Returns the number of environments that the run trains in."""
    return builder_for(config.algorithm).num_envs(config)


def rollout_decisions(config: Config) -> int:
    """Returns the decisions of all environments between two updates."""
    return training_envs(config) * builder_for(config.algorithm).rollout_length(config)
