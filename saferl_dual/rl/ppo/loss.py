"""The PPO loss, as a pure function of a minibatch, the networks' outputs on it, and coefficients."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation

# PPO's clipping gives every sample about the same say, and then no λ lets one collision outweigh a hundred small gains.
# So the clip range may widen in step with the advantage, up to this many times.
_MAX_CLIP_FACTOR = 5.0


class Minibatch(NamedTuple):
    """B rows of the `Rollout` fields with these names."""

    inputs: Observation
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    values: Tensor
    returns: Tensor
    context: Tensor
    cost_returns: Tensor
    cost_weights: Tensor


class Predictions(NamedTuple):
    """What the networks now give on a minibatch."""

    log_probs: Tensor  # [B]
    entropy: Tensor | None  # [B], or None if it has no closed form
    values: Tensor  # [B]
    cost_values: Tensor  # [B, K]
    log_barrier: Tensor | None = None  # the mean log-probability of all discrete actions, if it is to be raised
    overshoot: Tensor | None = None  # the policy's penalty on mean actions far beyond the limits


class Coefficients(NamedTuple):
    """Those that follow a schedule are scalar tensors, which change in place, so that a CUDA graph follows them."""

    clip_range: Tensor
    clip_range_vf: Tensor | None
    ent_coef: Tensor
    free_kl: Tensor  # the KL divergence that costs nothing
    vf_coef: float
    widens_clip: bool  # it also turns on the KL penalty
    normalize_advantage: bool


class Loss(NamedTuple):
    """The terms of a minibatch's loss that are logged."""

    policy_gradient: Tensor
    value: Tensor
    cost_value: Tensor
    entropy: Tensor
    log_ratio: Tensor  # [B], of the new probabilities to the old
    clip_range: Tensor  # [B], or a scalar


def approx_kl(log_ratio: Tensor) -> Tensor:
    """Returns Schulman's estimate of the KL divergence, the mean of (r − 1) − log r."""
    return (log_ratio.expm1() - log_ratio).mean()


def ppo_loss(batch: Minibatch, predicted: Predictions, coefficients: Coefficients) -> tuple[Tensor, Loss]:
    """Returns SB3's PPO loss plus the cost critic's squared error, and any KL, log-barrier and overshoot penalties."""
    advantages = batch.advantages
    if coefficients.normalize_advantage and len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    log_ratio = predicted.log_probs - batch.log_probs
    ratio = log_ratio.exp()
    clip_range = coefficients.clip_range
    if coefficients.widens_clip:
        clip_range = clip_range * advantages.abs().clamp(1, _MAX_CLIP_FACTOR)
    unclipped = advantages * ratio
    clipped = advantages * ratio.clamp(1 - clip_range, 1 + clip_range)
    policy_loss = -torch.min(unclipped, clipped).mean()

    if predicted.entropy is None:
        entropy_loss = predicted.log_probs.mean()
    else:
        entropy_loss = -predicted.entropy.mean()

    values = predicted.values
    if coefficients.clip_range_vf is not None:
        values = batch.values + (values - batch.values).clamp(-coefficients.clip_range_vf, coefficients.clip_range_vf)
    value_loss = nn.functional.mse_loss(values, batch.returns)
    cost_loss = (batch.cost_weights * (predicted.cost_values - batch.cost_returns) ** 2).mean()

    total = policy_loss + coefficients.ent_coef * entropy_loss + coefficients.vf_coef * value_loss
    if predicted.log_barrier is not None:
        # The entropy's gradient vanishes with an action's probability, and the log barrier's does not.
        total = total - coefficients.ent_coef * predicted.log_barrier
    if coefficients.widens_clip:
        # After a rare collision a few samples have huge advantages, and no clip holds the others in place.
        total = total + (approx_kl(log_ratio) - coefficients.free_kl).relu()
    if predicted.overshoot is not None:
        total = total + predicted.overshoot
    # The cost critic shares no weight with the policy, so one backward pass serves both.
    total = total + cost_loss
    return total, Loss(policy_loss, value_loss, cost_loss, entropy_loss, log_ratio, clip_range)
