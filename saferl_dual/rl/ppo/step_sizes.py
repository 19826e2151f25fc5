"""Learning rates that let a Gaussian policy become precise: one for the actor, one for its noise, one for the critic.

A step of the weights moves the mean action by the same amount whatever the noise. Once the noise is small, that is many
standard deviations, and the update is wrecked. So the actor's rate follows the KL divergence of its updates.
"""

import math
from typing import Any

import numpy as np
from torch import nn

from saferl_dual.rl.policy import LOG_STD_INIT, ScaledPolicy

# The most by which one update lowers or raises the actor's rate.
_LEAST_FACTOR = 0.5
_MOST_FACTOR = 1.3
_DEFAULT_LEARNING_RATE = 1e-3
_CRITIC_PREFIXES = ("value_net.", "mlp_extractor.value_net.")


def parameter_groups(policy: ScaledPolicy) -> list[dict[str, Any]]:
    """Returns an optimiser's groups for the actor, the noise and the critic. Shared layers go with the actor."""
    actor: list[nn.Parameter] = []
    critic: list[nn.Parameter] = []
    for name, parameter in policy.named_parameters():
        if name.startswith(_CRITIC_PREFIXES):
            critic.append(parameter)
        elif name != "log_std":
            actor.append(parameter)
    return [{"params": actor}, {"params": [policy.log_std]}, {"params": critic}]


def first_actor_rate(policy: ScaledPolicy, learning_rate: float) -> float:
    """Returns the actor's share of the learning rate: 1 at the default noise, and less in proportion to less noise.

    A policy with less noise has been trained or cloned. It starts from the default rate at most, which keeps it whole.
    """
    share = math.exp(policy.log_std.min().item() - LOG_STD_INIT)
    if share >= 1:
        return 1.0
    return share * _DEFAULT_LEARNING_RATE / max(learning_rate, _DEFAULT_LEARNING_RATE)


def next_actor_rate(rate: float, kl: float, max_kl: float) -> float:
    """Returns the share at which an update like the last would have a KL divergence of `max_kl`, or else 1."""
    factor = math.sqrt(max_kl / max(kl, 1e-12))
    return min(1.0, rate * float(np.clip(factor, _LEAST_FACTOR, _MOST_FACTOR)))
