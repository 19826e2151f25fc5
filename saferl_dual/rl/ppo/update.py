"""The PPO update, with the cost critic fitted on the same minibatches.

It gives the weights that SB3's update gives, which the tests check. It is here because SB3's reads every observation
through numpy, repeats the fixed feature transforms, and brings five numbers to the host for each minibatch.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.rl.forward import distribution_of, features_of, value_of
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.sources import map_observation
from saferl_dual.rl.symmetry import Mirror

if TYPE_CHECKING:
    from saferl_dual.rl.ppo.algorithm import LagrangianPPO

_COLUMNS = ("actions", "log_probs", "advantages", "values", "returns", "context", "cost_returns", "cost_weights")


def _minibatches(steps: int, envs: int, size: int, epochs: int, device: torch.device) -> Iterator[Tensor]:
    """Rows of the flattened [T, N] rollout. SB3 shuffles [N, T] with numpy, and on the CPU this draws the same."""
    rows = torch.arange(steps * envs, device=device).view(steps, envs).T.flatten()
    for _ in range(epochs):
        if device.type == "cpu":
            order = torch.from_numpy(np.random.permutation(len(rows)))
        else:
            order = torch.randperm(len(rows), device=device)
        yield from rows.index_select(0, order).split(size)


class _Descent:
    """An optimiser whose gradients lie in one vector, where clipping or mirroring them is a single operation."""

    def __init__(self, optimizer: torch.optim.Optimizer, max_norm: float, mirror: Mirror | None) -> None:
        self.optimizer, self.max_norm, self.mirror = optimizer, max_norm, mirror
        parameters = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]
        sizes = [each.numel() for each in parameters]
        self.gradient = parameters[0].new_zeros(sum(sizes))
        for each, part in zip(parameters, self.gradient.split(sizes), strict=True):
            each.grad = part.view_as(each)

    def step(self) -> None:
        if self.mirror:
            self.gradient.add_(self.mirror(self.gradient)).div_(2)
        self.gradient.mul_((self.max_norm / (self.gradient.norm() + 1e-6)).clamp(max=1))
        self.optimizer.step()
        self.gradient.zero_()


def _divergence(log_ratio: Tensor) -> Tensor:
    return (log_ratio.expm1() - log_ratio).mean()


def ppo_update(model: "LagrangianPPO", clip: float, value_clip: float | None) -> dict[str, Tensor]:
    """Run the epochs on the model's rollout, and return the statistics of the last minibatch."""
    policy, rollout = model.policy, model.rollout
    inputs = map_observation(lambda part: part[:-1].flatten(0, 1), rollout.inputs)
    table = [getattr(rollout, name).flatten(0, 1) for name in _COLUMNS]
    optimizers = zip((policy.optimizer, model.cost_optimizer), model._gradient_mirrors, strict=True)
    descents = [_Descent(optimizer, model.max_grad_norm, mirror) for optimizer, mirror in optimizers]

    for rows in _minibatches(model.n_steps, model.n_envs, model.batch_size, model.n_epochs, model.device):
        actions, old_log_probs, advantages, old_values, returns, context, cost_returns, cost_weights = (
            column.index_select(0, rows) for column in table
        )
        batch = map_observation(lambda part, rows=rows: part.index_select(0, rows), inputs)
        # Only the layers run in bfloat16. Weights, probabilities and losses stay in float32.
        with torch.autocast(model.device.type, torch.bfloat16) if model.bfloat16 else nullcontext():
            actor_features, critic_features = features_of(policy, batch)
            distribution = distribution_of(policy, actor_features)
            values = value_of(policy, critic_features).float()
            cost_values = model.cost_critic(critic_features.detach(), context).float()

        if model.normalize_advantage and len(rows) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_probs, entropy = distribution.log_prob(actions), distribution.entropy()
        log_ratio = log_probs - old_log_probs
        ratio = log_ratio.exp()
        policy_loss = -torch.min(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean()
        entropy_loss = log_probs.mean() if entropy is None else -entropy.mean()
        if value_clip is not None:
            values = old_values + (values - old_values).clamp(-value_clip, value_clip)
        value_loss = nn.functional.mse_loss(values, returns)
        cost_loss = (cost_weights * (cost_values - cost_returns) ** 2).mean()
        if model.target_kl is not None and _divergence(log_ratio) > 1.5 * model.target_kl:
            break

        loss = policy_loss + model.ent_coef * entropy_loss + model.vf_coef * value_loss
        if isinstance(policy, ScaledPolicy):
            loss = loss + policy.overshoot(distribution)
        # The cost critic shares no weight with the policy, so one backward pass serves both.
        (loss + cost_loss).backward()
        for descent in descents:
            descent.step()

    return {
        "policy_gradient_loss": policy_loss,
        "value_loss": value_loss,
        "cost_value_loss": cost_loss,
        "entropy_loss": entropy_loss,
        "approx_kl": _divergence(log_ratio),
        "clip_fraction": ((ratio - 1).abs() > clip).float().mean(),
        "weight_norm": nn.utils.get_total_norm(policy.parameters()),
    }
