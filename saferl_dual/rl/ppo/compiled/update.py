"""`PPOUpdate` with its backward pass in a kernel."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.policy import FREE_OVERSHOOT, ScaledPolicy
from saferl_dual.rl.ppo.compiled.gradients import Columns, Model, gradient_of
from saferl_dual.rl.ppo.compiled.networks import FlatWeights, perceptrons_of
from saferl_dual.rl.ppo.compiled.optimizer import CompiledSoap
from saferl_dual.rl.ppo.cost_critic import CostCritic
from saferl_dual.rl.ppo.loss import Loss
from saferl_dual.rl.ppo.optimizer import ClippedOptimizer
from saferl_dual.rl.ppo.update import PPOUpdate, UpdateSettings, shuffled_rows
from saferl_dual.rl.rollout import Rollout, flattened


class CompiledUpdate(PPOUpdate):
    """For networks that `can_compile`, and settings that it `suits`."""

    policy: ScaledPolicy

    def __init__(
        self,
        network: ActorCritic,
        cost_critic: CostCritic,
        optimizers: Sequence[ClippedOptimizer],
        settings: UpdateSettings,
    ) -> None:
        super().__init__(network, cost_critic, [_compiled(each) for each in optimizers], settings)
        self._weights = FlatWeights([parameter for each in optimizers for parameter in each.parameters])

    @staticmethod
    def suits(settings: UpdateSettings) -> bool:
        """Whether the loss is the one that the kernel has, which is that of the recipes."""
        return not (settings.widens_clip or settings.clips_values or settings.normalize_advantage or settings.bfloat16)

    def _backward_passes(self, rollout: Rollout) -> Iterator[Loss]:
        model = self._model()
        columns = Columns(*(flattened(getattr(rollout, name)).contiguous().numpy() for name in Columns._fields))
        gradients = [optimizer.gradient.numpy() for optimizer in self.optimizers]
        ends = np.cumsum([len(each) for each in gradients])
        for rows in shuffled_rows(rollout.rows, self.settings):
            found = gradient_of(self._weights.values(), model, columns, rows.numpy())
            for gradient, end in zip(gradients, ends, strict=True):
                gradient[:] = found.vector[end - len(gradient) : end]
            policy_gradient, value, cost_value, entropy = torch.from_numpy(found.losses)
            log_ratio = torch.from_numpy(found.log_ratios)
            yield Loss(policy_gradient, value, cost_value, entropy, log_ratio, self.coefficients.clip_range)

    def _model(self) -> Model:
        policy = self.policy
        actor, critic, cost_critic = map(self._weights.layout, perceptrons_of(policy, self.cost_critic))
        return Model(
            actor,
            critic,
            cost_critic,
            log_std_start=self._weights.starts[policy.log_std],
            centre=policy.action_centre.numpy(),
            unit=policy.action_unit.numpy(),
            reach=policy.action_reach.numpy(),
            free_overshoot=FREE_OVERSHOOT,
            clip_range=self.coefficients.clip_range.item(),
            ent_coef=self.coefficients.ent_coef.item(),
            vf_coef=float(self.settings.vf_coef),
        )


def _compiled(optimizer: ClippedOptimizer) -> ClippedOptimizer:
    if CompiledSoap.suits(optimizer.optimizer):
        return CompiledSoap(optimizer.optimizer, optimizer.max_norm, optimizer.mirror)
    return optimizer
