"""From a collected rollout to the critics' targets and the mixed advantage A_reward − λ·A_cost."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from saferl_dual.errors import InputError
from saferl_dual.rl.forward import features_of, value_of
from saferl_dual.rl.requirements import CostSteps
from saferl_dual.rl.rollout import Rollout, generalized_advantages
from saferl_dual.rl.sources import map_observation
from saferl_dual.rl.statistics import Progress

if TYPE_CHECKING:
    from saferl_dual.rl.ppo.algorithm import LagrangianPPO

_SMALLEST_PIECE = 4096
_MOST_COST_SO_FAR = 3.0
_SPREAD_MEMORY = 0.9


def measure_reward_scale(rollout: Rollout, gamma: float) -> float | None:
    """The typical size of a discounted return, or None while every reward is 0."""
    returns = generalized_advantages(rollout.rewards[..., None], rollout.done, rollout.rewards.new_tensor([gamma]))
    return float(returns.double().square().mean().sqrt()) or None


def _critic_values(model: "LagrangianPPO", context: Tensor) -> Tensor:
    """Both critics on every observation of the rollout, as [T + 1, N, 1 + K]."""
    inputs = map_observation(lambda part: part.flatten(0, 1), model.rollout.inputs)
    flat_context, values = context.flatten(0, 1), []
    # In pieces that keep the device busy, and on a CPU stay in its cache.
    size = max(model.batch_size, _SMALLEST_PIECE)
    for start in range(0, len(flat_context), size):
        rows = slice(start, start + size)
        _, features = features_of(model.policy, map_observation(lambda part, rows=rows: part[rows], inputs))
        reward_value = value_of(model.policy, features)[:, None]
        values.append(torch.cat([reward_value, model.cost_critic(features, flat_context[rows])], 1))
    return torch.cat(values).unflatten(0, context.shape[:2])


def _context(model: "LagrangianPPO", so_far: Progress) -> Tensor:
    """For the cost critic: how far the episode has come, since less time left means less risk, and what it has cost."""
    columns = [so_far.elapsed / model.longest_episode]
    for requirement, cost in zip(model.requirements.values(), so_far.cost.unbind(-1), strict=True):
        if unit := requirement.cost_so_far_unit:
            columns.append((cost / unit).clamp(max=_MOST_COST_SO_FAR))
    return torch.stack(columns, -1).float()


def _gradient_costs(model: "LagrangianPPO", so_far: Progress, thresholds: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Each requirement's cost for the actor, [T, N, K], and where it is settled, [T + 1, N, K]."""
    rollout, shaping, costs, settled = model.rollout, model.cost_shaping, [], []
    if shaping and shaping.near:
        missing = rollout.clearances.isnan().flatten(0, 1)
        # A signal may have no clearance at all, so long as another has one.
        if missing.all() or (missing.any(0) & ~missing.all(0)).any():
            raise InputError('A shaped cost with near > 0 needs info["clearance"] on every step. Or set near = 0.')
    columns = (rollout.costs, so_far.cost[:-1], so_far.in_collision[:-1], rollout.clearances)
    for k, requirement in enumerate(model.requirements.values()):
        costs.append(requirement.gradient_cost(CostSteps(*(each[..., k] for each in columns)), thresholds[k], shaping))
        settled.append(requirement.is_settled(so_far.cost[..., k], shaping))
    return torch.stack(costs, -1), torch.stack(settled, -1)


@torch.no_grad()
def estimate_advantages(model: "LagrangianPPO", so_far: Progress, thresholds: Sequence[float]) -> None:
    """Fill the rollout's targets."""
    rollout, context = model.rollout, _context(model, so_far)
    values = _critic_values(model, context)
    costs, settled = _gradient_costs(model, so_far, thresholds)
    # Once an event has happened, its value is 0 and no action changes it.
    rollout.cost_weights = (~settled[:-1]).float()
    values[..., 1:] *= ~settled

    # The reward goes on past a time limit, from the final observation. The event is "within the horizon", so it ends.
    following = values[1:] * ~rollout.done[..., None]
    cut = rollout.truncated & ~rollout.terminated
    if cut.any():
        finals = map_observation(lambda part: part[cut], rollout.final_observations)
        _, features = features_of(model.policy, model._prepare(finals, cut.nonzero()[:, 1]))
        following[..., 0][cut] = value_of(model.policy, features)

    signals = torch.cat([rollout.rewards[..., None] / (model.reward_scale or 1.0), costs], -1)
    discounts = signals.new_tensor([model.gamma] + [model.cost_gamma] * costs.shape[-1])
    errors = signals + discounts * following - values[:-1]
    advantages = generalized_advantages(errors, rollout.done, discounts * model.gae_lambda)
    targets = advantages + values[:-1]

    rollout.context, rollout.values = context[:-1], values[:-1, :, 0]
    rollout.returns, rollout.cost_returns = targets[..., 0], targets[..., 1:]
    rollout.advantages = model._mix(advantages)
    if not model.normalize_advantage:
        _steady_scale(model)


def _steady_scale(model: "LagrangianPPO") -> None:
    """Bring advantages to unit size by their recent spread.

    Normalising each minibatch would shrink the few that hold a collision and swell the rest, and no λ could then
    outweigh the reward.
    """
    variance, mean = torch.var_mean(model.rollout.advantages, correction=0)
    previous = model.advantage_variance or float(variance)
    model.advantage_variance = previous + (1 - _SPREAD_MEMORY) * (float(variance) - previous)
    model.rollout.advantages = (model.rollout.advantages - mean) / (model.advantage_variance**0.5 + 1e-8)
