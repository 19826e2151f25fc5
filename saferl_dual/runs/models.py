"""From a config to a model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import nn, optim

from saferl_dual.dual import Fixed
from saferl_dual.envs.registry import engine_for
from saferl_dual.envs.spaces import network_space
from saferl_dual.rl.features import extractor_for
from saferl_dual.rl.policy import ADAM, ScaledPolicy
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.rl.ppo.augmented import AugmentedPPO, conditioned
from saferl_dual.rl.symmetry import Mirror, make_symmetric
from saferl_dual.runs.config import Config
from saferl_dual.soap import Soap

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": partial(nn.ReLU, inplace=True)}
_OPTIMIZERS = {"adam": (optim.Adam, ADAM), "soap": (Soap, {"eps": 1e-7, "limit": 3.0, "joins_biases": True})}
# With fewer, threads gain little, and wait for each other endlessly once another process takes a core.
_ROWS_FOR_A_THREAD = 2048


def _policy_kwargs(config: Config, space: spaces.Space) -> dict[str, Any]:
    settings = config.policy
    kwargs: dict[str, Any] = {
        "net_arch": {"pi": list(settings.hidden), "vf": list(settings.critic_hidden)},
        "activation_fn": _ACTIVATIONS[settings.activation],
        "log_std_init": settings.log_std,
        "log_std_final": settings.log_std_final,
        "action_scale": settings.action_scale,
        "memory": config.memory(),
    }
    extractor = config.features_extractor()
    if extractor:
        kwargs["features_extractor_class"], kwargs["features_extractor_kwargs"] = extractor
    elif settings.extractor == "unscaled" and isinstance(space, spaces.Dict):
        kwargs["features_extractor_class"] = CombinedExtractor
    else:
        kwargs["features_extractor_class"] = extractor_for(
            space, cnn=settings.extractor == "auto" and not config.augmented
        )
    return kwargs


def build_policy(config: Config, observation_space: spaces.Space, action_space: spaces.Space) -> ActorCriticPolicy:
    """The policy of `build_model`, untrained and without an environment."""
    observation_space = network_space(observation_space)
    kwargs = _policy_kwargs(config, observation_space)
    if config.augmented:
        kwargs = conditioned(kwargs, observation_space, len(config.all_requirements), config.dual.range)
    # It takes no step, and torch's own optimisers are slow to import.
    return ScaledPolicy(observation_space, action_space, lambda _: 0.0, optimizer_class=Soap, **kwargs)


def _method(config: Config) -> Callable[..., LagrangianPPO]:
    """The three ways to come by λ."""
    dual = config.dual
    if config.augmented:
        return partial(AugmentedPPO, multiplier_range=dual.range)
    if config.penalty is not None:
        return partial(LagrangianPPO, dual_rule=Fixed(), initial_multiplier=config.penalty)
    return partial(LagrangianPPO, dual_rule=dual.build(), initial_multiplier=dual.initial, max_multiplier=dual.cap)


def build_model(config: Config, envs: VecEnv) -> LagrangianPPO:
    ppo, cost = config.ppo, config.cost
    policy_kwargs = _policy_kwargs(config, network_space(envs.observation_space))
    optimizer, options = _OPTIMIZERS[ppo.optimizer]
    policy_kwargs |= {"optimizer_class": optimizer, "optimizer_kwargs": options | {"betas": (ppo.beta1, ppo.beta2)}}
    model = _method(config)(
        ScaledPolicy,
        envs,
        requirements=config.all_requirements,
        cost_shaping=cost.build(),
        cost_gamma=cost.gamma,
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
        bfloat16=ppo.precision == "bfloat16",
        policy_kwargs=policy_kwargs,
        seed=config.seed,
        device=config.device,
    )
    if engine_for(config.built_task, config.engine).traits.is_fast:
        model._threads = min(torch.get_num_threads(), -(-ppo.batch_size // _ROWS_FOR_A_THREAD))
    images = config.mirror_images()
    if images:
        mirrors = map(Mirror.of, images)
        model._gradient_mirrors = make_symmetric(model.policy, model.cost_critic, *mirrors)
    return model
