"""The PPO update, with the cost critic fitted on the same minibatches.

It gives the weights that SB3's update gives, which the tests check. It is here because SB3's reads every observation
through numpy, repeats the fixed feature transforms, and brings five numbers to the host for each minibatch.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.sources import Observation, map_observation

if TYPE_CHECKING:
    from saferl_dual.rl.ppo import LagrangianPPO

_STATISTICS = ("policy_gradient_loss", "value_loss", "cost_value_loss", "entropy_loss", "approx_kl", "clip_fraction")


def features_of(policy: ActorCriticPolicy, observation: Observation) -> tuple[Tensor, Tensor]:
    """The actor's features and the critics'."""
    features = policy.extract_features(observation)
    return features if isinstance(features, tuple) else (features, features)


def value_of(policy: ActorCriticPolicy, features: Tensor) -> Tensor:
    return policy.value_net(policy.mlp_extractor.forward_critic(features)).flatten()


def _feature_lookup(policy: ActorCriticPolicy, observations: Observation) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Features by row. An extractor with nothing to learn runs once, and not in every epoch."""
    if not policy.share_features_extractor or list(policy.features_extractor.parameters()):
        return lambda rows: features_of(policy, map_observation(lambda part: part[rows], observations))
    features, _ = features_of(policy, observations)
    return lambda rows: (chosen := features.index_select(0, rows), chosen)


def _minibatches(steps: int, envs: int, size: int, epochs: int, device: torch.device) -> Iterator[Tensor]:
    """Rows of the flattened [T, N] rollout. SB3 shuffles [N, T], and this draws the same minibatches."""
    for _ in range(epochs):
        order = torch.from_numpy(np.random.permutation(steps * envs)).to(device)
        yield from (order % steps * envs + order // steps).split(size)


def _descend(loss: Tensor, optimizer: torch.optim.Optimizer, max_norm: float) -> None:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], max_norm, foreach=True)
    optimizer.step()


def ppo_update(model: "LagrangianPPO", clip: float, value_clip: float | None) -> dict[str, float]:
    """Run the epochs on the model's rollout, and return the mean of each statistic."""
    policy, rollout = model.policy, model.rollout
    features_at = _feature_lookup(policy, map_observation(lambda part: part[:-1].flatten(0, 1), rollout.observations))
    columns = ("actions", "log_probs", "advantages", "values", "returns", "context", "cost_returns", "cost_weights")
    table = [getattr(rollout, name).flatten(0, 1) for name in columns]
    statistics = []

    for rows in _minibatches(model.n_steps, model.n_envs, model.batch_size, model.n_epochs, model.device):
        actions, old_log_probs, advantages, old_values, returns, context, cost_returns, cost_weights = (
            column.index_select(0, rows) for column in table
        )
        actor_features, critic_features = features_at(rows)

        if model.normalize_advantage and len(rows) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        distribution = policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(actor_features))
        log_probs = distribution.log_prob(actions)
        ratio = torch.exp(log_probs - old_log_probs)
        policy_loss = -torch.min(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean()
        entropy = distribution.entropy()
        entropy_loss = log_probs.mean() if entropy is None else -entropy.mean()

        values = value_of(policy, critic_features)
        if value_clip is not None:
            values = old_values + (values - old_values).clamp(-value_clip, value_clip)
        value_loss = nn.functional.mse_loss(values, returns)
        cost_loss = (cost_weights * (model.cost_critic(critic_features.detach(), context) - cost_returns) ** 2).mean()

        with torch.no_grad():
            divergence = (ratio - 1 - (log_probs - old_log_probs)).mean()
            clipped = ((ratio - 1).abs() > clip).float().mean()
            statistics.append(torch.stack([policy_loss, value_loss, cost_loss, entropy_loss, divergence, clipped]))
        if model.target_kl is not None and divergence > 1.5 * model.target_kl:
            break

        loss = policy_loss + model.ent_coef * entropy_loss + model.vf_coef * value_loss
        if isinstance(policy, ScaledPolicy):
            loss = loss + policy.overshoot(distribution)
        _descend(loss, policy.optimizer, model.max_grad_norm)
        _descend(cost_loss, model.cost_optimizer, model.max_grad_norm)

    return dict(zip(_STATISTICS, torch.stack(statistics).mean(0).tolist(), strict=True))
