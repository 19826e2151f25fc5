"""From a run's config to a `LagrangianPPO`, or to its policy alone."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn, optim

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.registry import engine_for
from saferl_dual.envs.spaces import network_space
from saferl_dual.hardware import torch_threads
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.builder import Builder, CostForecast, dual_arguments
from saferl_dual.rl.features import extractor_for, with_multiplier_inputs
from saferl_dual.rl.networks import load_part
from saferl_dual.rl.policy import ADAM, ScaledPolicy
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.rl.ppo.augmented import AugmentedPPO
from saferl_dual.rl.ppo.cost_critic import cost_critic_for
from saferl_dual.rl.ppo.symmetry import Mirror
from saferl_dual.rl.recurrent_policy import RecurrentPolicy
from saferl_dual.soap import Soap

if TYPE_CHECKING:
    from saferl_dual.runs.config import Config

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": partial(nn.ReLU, inplace=True)}
_OPTIMIZERS = {"adam": (optim.Adam, ADAM), "soap": (Soap, {"eps": 1e-7, "limit": 3.0, "joins_biases": True})}
# With fewer rows of a minibatch each, threads gain little, and stall each other once another process takes a core.
_ROWS_PER_THREAD = 2048


class PPOBuilder(Builder):
    learner_class = LagrangianPPO

    def num_envs(self, config: "Config") -> int:
        return config.ppo.n_envs

    def rollout_length(self, config: "Config") -> int:
        return config.ppo.n_steps

    def learner(self, config: "Config", envs: VecEnv) -> LagrangianPPO:
        if not engine_for(config.built_task, config.engine).traits.is_fast:
            return self._learner(config, envs)
        # The rounding of the first, orthogonal weights depends on the number of threads.
        with torch_threads(1):
            model = self._learner(config, envs)
        model.threads = min(torch.get_num_threads(), math.ceil(config.ppo.batch_size / _ROWS_PER_THREAD))
        # A slow engine would gain less from the kernels than it takes to load them.
        model.use_kernels()
        return model

    def _learner(self, config: "Config", envs: VecEnv) -> LagrangianPPO:
        ppo = config.ppo
        optimizer_class, optimizer_kwargs = _OPTIMIZERS[ppo.optimizer]
        policy_kwargs = _policy_kwargs(config, network_space(envs.observation_space))
        policy_kwargs["optimizer_class"] = optimizer_class
        policy_kwargs["optimizer_kwargs"] = optimizer_kwargs | {"betas": (ppo.beta1, ppo.beta2)}
        model = _constructor(config)(
            _policy_class(config),
            envs,
            requirements=config.all_requirements,
            cost_shaping=config.cost.build(),
            cost_gamma=config.cost.gamma,
            reward_scale=ppo.reward_scale,
            learning_rate=LinearSchedule(ppo.learning_rate, 0.0, 1.0),
            n_steps=ppo.n_steps,
            batch_size=min(ppo.batch_size, ppo.n_steps * envs.num_envs),
            n_epochs=ppo.n_epochs,
            gamma=ppo.gamma,
            gae_lambda=ppo.gae_lambda,
            clip_range=ppo.clip_range,
            max_grad_norm=ppo.max_grad_norm,
            ent_coef=ppo.ent_coef,
            max_kl=ppo.max_kl,
            noise_rate=ppo.noise_rate,
            seed_group=ppo.seed_group,
            mean_every=_mean_every(config, envs.num_envs),
            bfloat16=ppo.precision == "bfloat16",
            policy_kwargs=policy_kwargs,
            seed=config.seed,
            device=config.device,
        )
        images = config.mirror_images()
        # A controller need not be symmetric, and its clone would not survive being made so.
        if images and not config.controller:
            observation_image, action_image = images
            model.make_symmetric(Mirror.of(observation_image), Mirror.of(action_image))
        return model

    def policy(self, config: "Config", observation_space: spaces.Space, action_space: spaces.Space) -> ScaledPolicy:
        observation_space = network_space(observation_space)
        kwargs = _policy_kwargs(config, observation_space)
        if config.augmented:
            kwargs = with_multiplier_inputs(kwargs, observation_space, len(config.all_requirements), config.dual.range)
        # SB3 wants an optimiser, though this one takes no step. Torch's own are slow to import.
        return _policy_class(config)(observation_space, action_space, lambda _: 0.0, optimizer_class=Soap, **kwargs)

    def cost_forecast(self, config: "Config", policy: BasePolicy, weights: Mapping[str, Tensor]) -> CostForecast:
        assert isinstance(policy, ActorCriticPolicy)
        network = ActorCritic(policy)
        critic = cost_critic_for(policy, config.all_requirements)
        load_part(critic, "cost_critic", weights)

        def forecast(observations: Observation, state: Tensor, context: Tensor) -> Tensor:
            inputs, _ = network.encode(observations, state, None)
            _, critic_features = network.features(inputs)
            return critic(critic_features, context)

        return forecast


def _constructor(config: "Config") -> Callable[..., LagrangianPPO]:
    if config.augmented:
        return partial(AugmentedPPO, multiplier_range=config.dual.range)
    return partial(LagrangianPPO, **dual_arguments(config))


def _mean_every(config: "Config", num_envs: int) -> int:
    """Returns `ppo.mean_every`, or 0 unless λ is learned, mean actions are certified and the environments suffice."""
    is_of_use = config.updates_multipliers and not config.augmented and config.certificate.action_mode == "mean"
    if is_of_use and config.ppo.mean_every <= num_envs:
        return config.ppo.mean_every
    return 0


def _policy_class(config: "Config") -> type[ScaledPolicy]:
    if config.policy.memory:
        return RecurrentPolicy
    return ScaledPolicy


def _policy_kwargs(config: "Config", space: spaces.Space) -> dict[str, Any]:
    settings = config.policy
    kwargs: dict[str, Any] = {
        "net_arch": {"pi": list(settings.hidden), "vf": list(settings.critic_hidden)},
        "activation_fn": _ACTIVATIONS[settings.activation],
        "log_std_init": settings.log_std,
        "log_std_final": settings.log_std_final,
        "action_scale": settings.action_scale,
        "memory": config.memory(),
        "shield": config.shield(),
        "action_filter": config.action_filter(),
    }
    if settings.memory:
        kwargs["memory_size"] = settings.memory_size
    extractor = config.features_extractor()
    if extractor:
        kwargs["features_extractor_class"], kwargs["features_extractor_kwargs"] = extractor
    elif settings.extractor == "unscaled" and isinstance(space, spaces.Dict):
        kwargs["features_extractor_class"] = CombinedExtractor
    else:
        allows_cnn = settings.extractor == "auto" and not config.augmented
        kwargs["features_extractor_class"] = extractor_for(space, cnn=allows_cnn)
    return kwargs


BUILDER = PPOBuilder()
