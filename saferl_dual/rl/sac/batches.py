"""From the replay buffer to the batches of an update."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from saferl_dual.rl.sac.replay import Experience, Replay
from saferl_dual.rl.sac.update import Batch

# Batches are drawn and prepared this many at a time, in as few operations as one would take.
_DRAWN_TOGETHER = 16
# After a fatal failure each step earns this many times the mean reward, so that failing later is better than now.
_REWARD_FACTOR = 2.0
# And it costs this much, as a step does that prolongs a collision.
_LASTING_COST = 0.25
# The latest rollout has at least this weight in the mean reward.
_LEAST_WEIGHT = 0.1


@dataclass
class Escapes:
    """A failure that ends an episode must be no escape from negative rewards, nor from the costs of other failures.

    :param has_lasting_failures: for each requirement, whether an episode has ever gone on after breaking it.
    :param mean_reward: of the latest steps that did not terminate.
    """

    has_lasting_failures: list[bool]
    mean_reward: float = 0.0
    steps: int = 0

    def add(self, experience: Experience) -> None:
        goes_on = ~(experience.skipped | experience.terminated)
        rewards = experience.rewards[goes_on]
        if not len(rewards):
            return
        self.steps += len(rewards)
        weight = max(len(rewards) / self.steps, _LEAST_WEIGHT)
        self.mean_reward += weight * (float(rewards.mean()) - self.mean_reward)
        pairs = zip(self.has_lasting_failures, experience.fails[goes_on].any(0).tolist(), strict=True)
        self.has_lasting_failures = [before or now for before, now in pairs]


@dataclass(frozen=True)
class Batches:
    """`cost_blur` is the standard deviation of a noise on the inputs that the cost critics are fitted to."""

    replay: Replay
    standardize: nn.Module
    escapes: Escapes
    gamma: float
    reward_scale: float
    cost_blur: float

    def draw(self, count: int, size: int) -> Iterator[Batch]:
        for done in range(0, count, _DRAWN_TOGETHER):
            rows = self._rows(size * min(_DRAWN_TOGETHER, count - done))
            yield from map(Batch, *(field.split(size) for field in rows))

    def _rows(self, count: int) -> Batch:
        rows = self.replay.sample(count)
        discounts = self.gamma**rows.steps
        # The discounted number of steps that a fatal failure has cut off.
        cut_off = rows.fatal * discounts / (1 - self.gamma)
        lost_reward = _REWARD_FACTOR * min(self.escapes.mean_reward, 0)
        lasting_costs = _LASTING_COST * torch.tensor(self.escapes.has_lasting_failures, device=cut_off.device)
        inputs = self.standardize(rows.inputs)
        cost_inputs = inputs
        if self.cost_blur:
            cost_inputs = inputs + self.cost_blur * torch.randn_like(inputs)
        return Batch(
            inputs=inputs,
            cost_inputs=cost_inputs,
            actions=rows.actions,
            rewards=(rows.rewards + lost_reward * cut_off.amax(1, keepdim=True)) / self.reward_scale,
            costs=rows.costs + lasting_costs * cut_off,
            next_inputs=self.standardize(rows.next_inputs),
            discounts=discounts * rows.goes_on,
        )
