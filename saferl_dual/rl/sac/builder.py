"""From a run's config to a `LagrangianSAC`, or to its policy alone."""

from typing import TYPE_CHECKING, Any

from gymnasium import spaces
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.spaces import network_space
from saferl_dual.rl.builder import Builder, dual_arguments
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.recurrent_policy import RecurrentPolicy
from saferl_dual.rl.sac.algorithm import LagrangianSAC
from saferl_dual.rl.sac.defaults import default_train_freq
from saferl_dual.rl.sac.policy import SquashedPolicy

if TYPE_CHECKING:
    from saferl_dual.runs.config import Config

# An untrained policy acts at random for at most this share of a short training.
_RANDOM_SHARE = 0.1


class SACBuilder(Builder):
    learner_class = LagrangianSAC

    def num_envs(self, config: "Config") -> int:
        return config.sac.n_envs

    def rollout_length(self, config: "Config") -> int:
        return config.sac.train_freq or default_train_freq(config.sac.n_envs)

    def learner(self, config: "Config", envs: VecEnv) -> LagrangianSAC:
        sac = config.sac
        decisions = config.steps // config.policy.action_repeat
        return LagrangianSAC(
            SquashedPolicy,
            envs,
            requirements=config.all_requirements,
            cost_shaping=config.cost.build(),
            reward_scale=sac.reward_scale,
            learning_rate=LinearSchedule(sac.learning_rate, 0.0, 1.0),
            buffer_size=sac.buffer_size,
            learning_starts=min(sac.learning_starts, int(_RANDOM_SHARE * decisions)),
            batch_size=sac.batch_size,
            tau=sac.tau,
            gamma=sac.gamma,
            n_steps=sac.n_steps,
            train_freq=self.rollout_length(config),
            gradient_steps=sac.gradient_steps,
            policy_kwargs=_policy_kwargs(config),
            seed=config.seed,
            device=config.device,
            **dual_arguments(config),
        )

    def policy(self, config: "Config", observation_space: spaces.Space, action_space: spaces.Space) -> SquashedPolicy:
        assert isinstance(action_space, spaces.Box)
        return SquashedPolicy(network_space(observation_space), action_space, lambda _: 0.0, **_policy_kwargs(config))


def _policy_kwargs(config: "Config") -> dict[str, Any]:
    settings = config.policy
    kwargs: dict[str, Any] = {
        "net_arch": {"pi": list(settings.hidden), "qf": list(settings.critic_hidden)},
        "memory": config.memory(),
    }
    if settings.residual:
        kwargs["clone_class"] = RecurrentPolicy if settings.memory else ScaledPolicy
    extractor = config.features_extractor()
    if extractor:
        kwargs["features_extractor_class"], kwargs["features_extractor_kwargs"] = extractor
    return kwargs


BUILDER = SACBuilder()
