"""The critics' targets for a finished rollout, and the actor's advantage A_reward − Σ λ·A_cost."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from saferl_dual.envs.spaces import map_observation, parts_of
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.controller import SurrogateCosts
from saferl_dual.rl.ppo.escape import costs_without_escape, rewards_without_escape
from saferl_dual.rl.ppo.heads import Heads
from saferl_dual.rl.ppo.seed_groups import without_shared_luck
from saferl_dual.rl.rollout import Rollout, flattened

# The critics take the rollout in chunks of at least this many rows, which keep a GPU busy and fit in a CPU's cache.
MIN_CHUNK = 4096
_VARIANCE_DECAY = 0.9


class AdvantageEstimator(NamedTuple):
    """GAE on the rewards and on the surrogate costs."""

    network: ActorCritic
    heads: Heads
    gamma: float
    cost_gamma: float
    gae_lambda: float
    batch_size: int
    seed_group: int = 1  # how many neighbouring environments have the same seeds

    @torch.no_grad()
    def fill(self, rollout: Rollout, surrogates: SurrogateCosts, reward_scale: float, multipliers: Tensor) -> None:
        """Sets the rollout's advantages and the critics' targets. `multipliers` is [K], or [N, K]."""
        features = self._critic_features(rollout)
        reward_advantages = self._reward_advantages(rollout, features, surrogates, reward_scale)
        cost_advantages = self._cost_advantages(rollout, features, surrogates)
        if self.seed_group > 1:
            reward_advantages = without_shared_luck(reward_advantages, self.seed_group)
            cost_advantages = without_shared_luck(cost_advantages, self.seed_group)
        rollout.advantages = reward_advantages - (cost_advantages * multipliers).sum(-1)

    def _critic_features(self, rollout: Rollout) -> list[Tensor]:
        """Returns the features of all (T + 1)·N observations, in chunks."""
        inputs = flattened(rollout.inputs)
        size = max(self.batch_size, MIN_CHUNK)
        chunks = []
        for start in range(0, len(parts_of(inputs)[0]), size):
            chunk = map_observation(lambda part, start=start: part[start : start + size], inputs)
            chunks.append(self.network.features(chunk)[1])
        return chunks

    def _reward_advantages(
        self, rollout: Rollout, features: Sequence[Tensor], surrogates: SurrogateCosts, reward_scale: float
    ) -> Tensor:
        values = torch.cat([self.heads.critic(chunk) for chunk in features]).view(*rollout.starts.shape, 1)
        rewards = rollout.rewards / reward_scale
        if rollout.timeouts:
            times, envs = rollout.timed_out.nonzero_static(size=rollout.timeouts).unbind(1)
            rewards[times, envs] += self.gamma * self._final_values(rollout, times, envs)
        rewards = rewards_without_escape(rollout, rewards, surrogates, self.gamma)
        advantages = rollout.gae(rewards[..., None], values, self.gamma, self.gae_lambda)[..., 0]
        rollout.values = values[:-1, :, 0]
        rollout.returns = advantages + rollout.values
        return advantages

    def _final_values(self, rollout: Rollout, times: Tensor, envs: Tensor) -> Tensor:
        """The reward bootstraps past a time limit, from the final observation and the state before its reset."""
        observations = map_observation(lambda part: part[times, envs], rollout.final_observations)
        states = rollout.states[1:][times, envs]
        inputs, _ = self.network.encode(observations, states, None, envs=envs)
        return self.heads.critic(self.network.features(inputs)[1])

    def _cost_advantages(self, rollout: Rollout, features: Sequence[Tensor], surrogates: SurrogateCosts) -> Tensor:
        context_chunks = surrogates.context.flatten(0, 1).split(len(features[0]))
        chunks = [self.heads.cost_critic(*inputs) for inputs in zip(features, context_chunks, strict=True)]
        values = torch.cat(chunks).unflatten(0, rollout.starts.shape)
        # Once an event has happened, its value is 0 and no action changes it.
        values *= ~surrogates.settled
        # The event is "within the horizon", so unlike the reward it does not bootstrap past a time limit.
        costs = costs_without_escape(rollout, surrogates, values[1:], self.cost_gamma)
        advantages = rollout.gae(costs, values, self.cost_gamma, self.gae_lambda)
        rollout.context = surrogates.context[:-1]
        rollout.cost_weights = (~surrogates.settled[:-1]).float()
        rollout.cost_returns = advantages + values[:-1]
        return advantages


def normalize_advantages(rollout: Rollout, running_variance: float) -> Tensor:
    """Scales the advantages by a running variance, and returns its new value. It is 0 before the first rollout.

    Normalising each minibatch would shrink the few that hold a collision and swell the rest, and no λ could then
    outweigh the reward.
    """
    kept = rollout.advantages.flatten()
    if len(rollout.rows) < len(kept):
        kept = kept[rollout.rows]
    variance, mean = torch.var_mean(kept, correction=0)
    variance = variance.double()
    if running_variance:
        variance = running_variance + (1 - _VARIANCE_DECAY) * (variance - running_variance)
    rollout.advantages = (rollout.advantages - mean) / (variance.sqrt() + 1e-8)
    return variance
