"""One gradient step of Lagrangian SAC. With λ = 0 and a `pessimism` of 1 it is SB3's.

    two reward critics             Q_r ← r + γⁿ·(Q_r′ − α·log π)
    a critic for each requirement  Q_c ← c + γⁿ·Q_c′
    the actor                      minimises α·log π − Q_r + Σ λ·Q_c

Q_c is the softplus of its network's output. Far from a failure its error is then a share of a tiny value, so a large λ
adds a margin, and not noise.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.optim import Optimizer

from saferl_dual.rl.sac.networks import Actor, Critics

REWARD_CRITICS = 2


class Batch(NamedTuple):
    """B transitions of n decisions each, with standardised inputs, and rewards in the unit of λ."""

    inputs: Tensor  # [B, F]
    cost_inputs: Tensor  # [B, F], those on which the cost critics are fitted
    actions: Tensor  # [B, A]
    rewards: Tensor  # [B, 1]
    costs: Tensor  # [B, K]
    next_inputs: Tensor  # [B, F]
    discounts: Tensor  # [B, 1], γⁿ, or 0 after a termination


@dataclass(frozen=True)
class Temperature:
    """α, the price of entropy. With an `optimizer` it moves so that the entropy is `target_entropy`."""

    log_value: Tensor
    optimizer: Optimizer | None
    target_entropy: float

    @property
    def value(self) -> Tensor:
        return self.log_value.detach().exp()

    def step(self, entropy: Tensor) -> None:
        if self.optimizer:
            self.log_value.grad = (entropy - self.target_entropy).reshape(1)
            self.optimizer.step()


@dataclass(frozen=True)
class SACUpdate:
    """`pessimism` moves Q_r from the mean of the two reward critics, at 0, to the lesser, at 1.

    With `caution`, the actor also pays caution·d·|a|, where d is the mean difference between those critics' slopes
    along the action a. So an action leaves 0 only for a gain that is more than the critics' error.
    """

    actor: Actor
    critics: Critics
    targets: Critics
    temperature: Temperature
    multipliers: Tensor
    tau: float
    pessimism: float
    caution: float = 0.0

    def step_critics(self, batch: Batch) -> Tensor:
        """Returns the errors, [2 + K, B]."""
        targets = self._targets(batch)
        outputs = self.critics.outputs(inputs_by_member(batch))[..., 0]
        errors = torch.cat(_values_and_costs(outputs.detach())) - targets
        # Each output's gradient is its error. For Q_r that is the square's, and for Q_c a cross-entropy's: a square's
        # would vanish where Q_c is small.
        _descend(self.critics.optimizer, outputs, errors / errors.shape[1])
        with torch.no_grad():
            for slow, fast in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
                slow.lerp_(fast, self.tau)
        return errors

    def step_actor(self, batch: Batch) -> Tensor:
        """Returns the entropy."""
        actions, log_probs = self.actor.action_log_prob(batch.inputs)
        values, costs = _values_and_costs(self.critics(batch.inputs, actions))
        lagrangian = self._combined(values) - self.multipliers @ costs
        if self.caution:
            (differences,) = torch.autograd.grad((values[0] - values[1]).sum(), actions, retain_graph=True)
            disagreement = differences.abs().mean(0)
            lagrangian = lagrangian - self.caution * actions.abs() @ disagreement
        _descend(self.actor.optimizer, (self.temperature.value * log_probs - lagrangian).mean())
        entropy = -log_probs.detach().mean()
        self.temperature.step(entropy)
        return entropy

    def _combined(self, values: Tensor) -> Tensor:
        return values.mean(0).lerp(values.amin(0), self.pessimism)

    @torch.no_grad()
    def _targets(self, batch: Batch) -> Tensor:
        actions, log_probs = self.actor.action_log_prob(batch.next_inputs)
        next_values, next_costs = _values_and_costs(self.targets(batch.next_inputs, actions))
        soft_values = self._combined(next_values) - self.temperature.value * log_probs
        values = batch.rewards.T + batch.discounts.T * soft_values
        costs = batch.costs.T + batch.discounts.T * next_costs
        return torch.cat([values.expand(REWARD_CRITICS, -1), costs])


def inputs_by_member(batch: Batch) -> Tensor:
    """Returns the inputs and the actions on which each critic is fitted, [2 + K, B, F + A]."""
    for_rewards = torch.cat([batch.inputs, batch.actions], 1)
    for_costs = torch.cat([batch.cost_inputs, batch.actions], 1)
    return torch.stack([for_rewards] * REWARD_CRITICS + [for_costs] * batch.costs.shape[1])


def _values_and_costs(outputs: Tensor) -> tuple[Tensor, Tensor]:
    return outputs[:REWARD_CRITICS], softplus(outputs[REWARD_CRITICS:])


def _descend(optimizer: Optimizer, outputs: Tensor, gradient: Tensor | None = None) -> None:
    """Only this optimiser's weights get gradients, which spares the critics' in the actor's step."""
    optimizer.zero_grad()
    outputs.backward(gradient, inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
