"""A failure that ends an episode must be no escape from the negative rewards, or the costs, that were still to come.

So it is charged for the steps that it has cut off. Masks take the place of selections, which would wait for a GPU.
"""

import torch
from torch import Tensor

from saferl_dual.rl.controller import SurrogateCosts
from saferl_dual.rl.rollout import Rollout

# Each of those steps earns this many times the mean reward, so that failing later is better than failing now.
_REWARD_FACTOR = 2.0
# Its cost is that of one of the worst states after a failure. This share of them is worse still.
_WORST_SHARE = 0.1


def rewards_without_escape(rollout: Rollout, rewards: Tensor, surrogates: SurrogateCosts, gamma: float) -> Tensor:
    """`rewards` are [T, N]. Nothing changes unless the steps that go on have a negative mean reward."""
    if not rollout.terminations:
        return rewards
    ends_in_failure = rollout.terminated & surrogates.fails.any(-1)
    goes_on = ~(rollout.done | rollout.skipped)
    mean_reward = rewards.where(goes_on, 0).sum() / goes_on.sum().clamp(min=1)
    steps_left = surrogates.elapsed.max() + 1 - surrogates.elapsed
    if gamma < 1:
        if rollout.timeouts:
            # An episode that reaches the time limit is valued as if it went on for ever, so this one must be too.
            steps_left = torch.full_like(steps_left, torch.inf)
        steps_left = (1 - gamma**steps_left) / (1 - gamma)
    return rewards + ends_in_failure * _REWARD_FACTOR * mean_reward.clamp(max=0) * steps_left


def costs_without_escape(rollout: Rollout, surrogates: SurrogateCosts, next_values: Tensor, gamma: float) -> Tensor:
    """`next_values` are the cost critic's, [T, N, K]. Nothing changes if every failure ends its episode."""
    if not rollout.terminations:
        return surrogates.costs
    costs = surrogates.costs.clone()
    for k, fails in enumerate(surrogates.fails.unbind(-1)):
        worst_value = _quantile(next_values[..., k], fails & ~rollout.done, 1 - _WORST_SHARE).clamp(min=0)
        costs[..., k] += (fails & rollout.terminated) * gamma * worst_value
    return costs


def _quantile(values: Tensor, is_chosen: Tensor, share: float) -> Tensor:
    """Returns that of the chosen values, or 0 if there are none. Torch's own refuses millions of values."""
    count = is_chosen.sum()
    ordered = values.where(is_chosen, torch.inf).flatten().sort().values
    rank = (share * (count - 1).double()).long()
    return ordered.take(rank).where(count > 0, 0)
