"""From a config to a model."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import nn, optim

from saferl_dual.dual import Fixed
from saferl_dual.envs.engines import NativeEngine
from saferl_dual.envs.spaces import network_space
from saferl_dual.rl.features import SensorFeatures, extractor_for
from saferl_dual.rl.policy import ADAM, ScaledPolicy
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.rl.ppo.augmented import AugmentedPPO, conditioned
from saferl_dual.rl.symmetry import Mirror, make_symmetric
from saferl_dual.runs.config import Config
from saferl_dual.soap import Soap
from saferl_dual.tasks.navigation.features import LidarFeatures
from saferl_dual.tasks.safety_gym.parts import mirror_images, observation_slices

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": partial(nn.ReLU, inplace=True)}
_OPTIMIZERS = {"adam": (optim.Adam, ADAM), "soap": (Soap, {"eps": 1e-7, "limit": 3.0, "joins_biases": True})}
# With fewer, threads gain little, and wait for each other endlessly once another process takes a core.
_ROWS_FOR_A_THREAD = 2048


def _lidar_kwargs(config: Config) -> dict[str, Any]:
    robot, lidar, world, beams = config.robot, config.lidar, config.world, config.beams
    assert robot and lidar and world and beams
    angles = lidar.angles[list(beams.used)]
    body = ((robot.corners - lidar.mount[:2]) @ [np.cos(angles), np.sin(angles)]).max(0) + robot.rounding
    farthest = math.dist(world.start[:2], world.goal) if world.start and world.goal else world.goal_distance[1]
    return {"body": body.tolist(), "size": robot.reach, "farthest": farthest}


def _policy_kwargs(config: Config, space: spaces.Space) -> dict[str, Any]:
    settings, slices = config.policy, observation_slices(config.task)
    kwargs: dict[str, Any] = {
        "net_arch": {"pi": list(settings.hidden), "vf": list(settings.critic_hidden)},
        "activation_fn": _ACTIVATIONS[settings.activation],
        "log_std_init": settings.log_std,
        "log_std_final": settings.log_std_final,
        "action_scale": settings.action_scale,
    }
    if config.beams:
        kwargs |= {"features_extractor_class": LidarFeatures, "features_extractor_kwargs": _lidar_kwargs(config)}
    elif settings.features:
        # In the observation's order, so that the order of a table's keys means nothing.
        parts = sorted((slices[name].start, slices[name].stop, how) for name, how in settings.features.items())
        kwargs |= {"features_extractor_class": SensorFeatures, "features_extractor_kwargs": {"parts": parts}}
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
    if config.engine == NativeEngine.name:
        model._threads = min(torch.get_num_threads(), -(-ppo.batch_size // _ROWS_FOR_A_THREAD))
    if config.policy.mirror:
        mirrors = map(Mirror.of, mirror_images(config.task, config.policy.has_clock))
        model._gradient_mirrors = make_symmetric(model.policy, model.cost_critic, *mirrors)
    return model
