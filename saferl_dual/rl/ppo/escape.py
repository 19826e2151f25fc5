"""A failure that ends an episode must be no escape from the negative rewards, or the costs, that were still to come.

So it is charged for the steps that it has cut off.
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
    ends_in_failure = rollout.terminated & surrogates.fails.any(-1)
    if not ends_in_failure.any():
        return rewards
    mean_reward = rewards[~(rollout.done | rollout.skipped)].mean()
    if not mean_reward < 0:
        return rewards
    steps_left = surrogates.elapsed.max() + 1 - surrogates.elapsed
    if gamma < 1:
        if (rollout.truncated & ~rollout.terminated).any():
            # An episode that reaches the time limit is valued as if it went on for ever, so this one must be too.
            steps_left = torch.full_like(steps_left, torch.inf)
        steps_left = (1 - gamma**steps_left) / (1 - gamma)
    return rewards + ends_in_failure * _REWARD_FACTOR * mean_reward * steps_left


def costs_without_escape(rollout: Rollout, surrogates: SurrogateCosts, next_values: Tensor, gamma: float) -> Tensor:
    """`next_values` are the cost critic's, [T, N, K]. Nothing changes if every failure ends its episode."""
    if not rollout.terminated.any():
        return surrogates.costs
    costs = surrogates.costs.clone()
    for k, fails in enumerate(surrogates.fails.unbind(-1)):
        after_failure = next_values[..., k][fails & ~rollout.done]
        if len(after_failure):
            worst_value = _quantile(after_failure, 1 - _WORST_SHARE).clamp(min=0)
            costs[..., k] += (fails & rollout.terminated) * gamma * worst_value
    return costs


def _quantile(values: Tensor, share: float) -> Tensor:
    """Torch's own refuses the millions of values that a rollout on a GPU has."""
    return values.kthvalue(1 + int(share * (len(values) - 1))).values
