"""The step of update.py on the CPU, with its gradients written out. A test holds the two equal.

With networks so small, most of torch's time goes to dispatching operations and to autograd.
"""

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from saferl_dual.rl.sac.backprop import Adam, Backprop, move_toward
from saferl_dual.rl.sac.networks import LOG_DENSITY_OFFSET, LOG_STD_RANGE
from saferl_dual.rl.sac.update import REWARD_CRITICS, Batch, SACUpdate, inputs_by_member


class CPUUpdate:
    """It has the methods of the `SACUpdate`, and changes the same weights."""

    def __init__(self, update: SACUpdate) -> None:
        self._update = update
        self._actor = Backprop(update.actor)
        self._critics = Backprop(update.critics)
        self._targets = Backprop(update.targets)
        self._actor_optimizer = Adam(update.actor.optimizer)
        self._critic_optimizer = Adam(update.critics.optimizer)
        self._log_alpha = update.temperature.log_value.detach().numpy()
        self._alpha_optimizer = None
        if update.temperature.optimizer:
            self._alpha_optimizer = Adam(update.temperature.optimizer)
        self._multipliers = update.multipliers.numpy()[:, None]

    def step_critics(self, batch: Batch) -> Tensor:
        next_inputs = batch.next_inputs.numpy()
        policy = _Sample(self._actor.outputs(next_inputs))
        next_outputs = self._targets.outputs(np.concatenate([next_inputs, policy.actions], 1))[..., 0]
        next_values = (self._shares(next_outputs) * next_outputs[:REWARD_CRITICS]).sum(0)
        soft_values = next_values - np.exp(self._log_alpha) * policy.log_probs
        discounts = batch.discounts.numpy().T
        values = batch.rewards.numpy().T + discounts * soft_values
        costs = batch.costs.numpy().T + discounts * _softplus(next_outputs[REWARD_CRITICS:])

        outputs = self._critics.outputs(inputs_by_member(batch).numpy())[..., 0]
        errors = np.concatenate([outputs[:REWARD_CRITICS] - values, _softplus(outputs[REWARD_CRITICS:]) - costs])
        self._critic_optimizer.step(self._critics.gradients(errors[..., None] / len(next_inputs)))
        move_toward(self._targets, self._critics, self._update.tau)
        return torch.from_numpy(errors)

    def step_actor(self, batch: Batch) -> Tensor:
        inputs = batch.inputs.numpy()
        policy = _Sample(self._actor.outputs(inputs))
        outputs = self._critics.outputs(np.concatenate([inputs, policy.actions], 1))[..., 0]

        by_outputs = np.concatenate([-self._shares(outputs), self._multipliers * expit(outputs[REWARD_CRITICS:])])
        slopes = self._critics.input_gradient(np.ones_like(outputs)[..., None], last=policy.actions.shape[1])
        by_actions = (by_outputs[..., None] * slopes).sum(0)
        if self._update.caution:
            disagreement = np.abs(slopes[0] - slopes[1]).mean(0)
            by_actions += self._update.caution * disagreement * np.sign(policy.actions)
        gradient = policy.output_gradient(by_actions, by_log_probs=np.exp(self._log_alpha))
        self._actor_optimizer.step(self._actor.gradients(gradient / len(inputs)))

        entropy = -policy.log_probs.mean(keepdims=True)
        if self._alpha_optimizer:
            self._alpha_optimizer.step([entropy - self._update.temperature.target_entropy])
        return torch.from_numpy(entropy)[0]

    def _shares(self, outputs: np.ndarray) -> np.ndarray:
        """Returns each reward critic's weight in Q_r, [2, B]."""
        first, second = outputs[:REWARD_CRITICS]
        shift = self._update.pessimism / 2 * np.sign(second - first)
        return np.stack([0.5 + shift, 0.5 - shift])


class _Sample:
    """`Actor.action_log_prob` for the actor's outputs, [1, B, 2A]."""

    def __init__(self, outputs: np.ndarray) -> None:
        size = outputs.shape[2] // 2
        mean = outputs[0, :, :size]
        unclipped = outputs[0, :, size:]
        log_std = unclipped.clip(*LOG_STD_RANGE)
        noise = torch.randn(mean.shape).numpy()
        self._is_unclipped = log_std == unclipped
        self._offsets = np.exp(log_std) * noise
        sample = mean + self._offsets
        self.actions = np.tanh(sample)
        log_density = 2 * (sample + _softplus(-2 * sample)) - log_std - 0.5 * noise * noise - LOG_DENSITY_OFFSET
        self.log_probs = log_density.sum(1)

    def output_gradient(self, by_actions: np.ndarray, by_log_probs: np.ndarray) -> np.ndarray:
        """With x the sample before tanh, ∂a/∂x = 1 − a², ∂log π/∂x = 2a, and ∂log π/∂log σ = −1."""
        by_samples = by_actions * (1 - self.actions * self.actions) + by_log_probs * 2 * self.actions
        by_log_std = (by_samples * self._offsets - by_log_probs) * self._is_unclipped
        return np.concatenate([by_samples, by_log_std], 1)[None]


def _softplus(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))
