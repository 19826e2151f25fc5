"""The PPO update, with the cost critic fitted on the same minibatches.

It gives the weights that SB3's update gives, which the tests check. It is here because SB3's reads every observation
through numpy, repeats the fixed feature transforms, and brings five numbers to the host for each minibatch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation
from saferl_dual.rl.costs import CostCritic
from saferl_dual.rl.graphs import ChangedTensors, Graphed, GraphSwitch
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.ppo.actor_critic import ActorCritic
from saferl_dual.rl.rollout import Rollout
from saferl_dual.rl.symmetry import Mirror

_COLUMNS = ("actions", "log_probs", "advantages", "values", "returns", "context", "cost_returns", "cost_weights")
_LOSSES = ("policy_gradient_loss", "value_loss", "cost_value_loss", "entropy_loss")
# PPO's clipping gives every sample about the same say, and then no λ lets one collision outweigh a hundred small gains.
# So the range may widen in step with the advantage, up to this many times.
_WIDEST_CLIP = 5.0
# The KL penalty makes a step as short as its evidence is weak, which steadies learning. But a rare cost is always weak
# evidence, and no λ could then lower the risk. So once failures are rare, this much divergence is free.
_FREE_DIVERGENCE = 0.01


class UpdateSettings(NamedTuple):
    """PPO's, with the schedules at their present values."""

    batch_size: int
    n_epochs: int
    clip_range: float
    widens_clip: bool
    clip_range_vf: float | None
    normalize_advantage: bool
    ent_coef: float
    vf_coef: float
    target_kl: float | None
    bfloat16: bool
    has_log_barrier: bool = False


def _minibatches(rows: Tensor, size: int, epochs: int) -> Iterator[Tensor]:
    """SB3 shuffles with numpy, and on the CPU this draws the same."""
    device = rows.device
    for _ in range(epochs):
        if device.type == "cpu":
            order = torch.from_numpy(np.random.permutation(len(rows)))
        else:
            order = torch.randperm(len(rows), device=device)
        yield from rows.index_select(0, order).split(size)


class ClippedOptimizer:
    """An optimiser whose gradients lie in one vector, where clipping or mirroring them is a single operation."""

    def __init__(self, optimizer: torch.optim.Optimizer, max_norm: float, mirror: Mirror | None) -> None:
        self.optimizer, self.max_norm, self.mirror = optimizer, max_norm, mirror
        self.parameters = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]
        self.gradient = self.parameters[0].new_zeros(sum(each.numel() for each in self.parameters))

    def begin(self) -> None:
        for each, part in self._parts(self.gradient.zero_()):
            each.grad = part

    def step(self) -> None:
        if self.mirror:
            self.gradient.add_(self.mirror(self.gradient)).div_(2)
        self.gradient.mul_((self.max_norm / (self.gradient.norm() + 1e-6)).clamp(max=1))
        self.optimizer.step()
        self.gradient.zero_()

    @torch.no_grad()
    def end(self) -> None:
        """Adam keeps mirrored weights exactly so, but SOAP's eigenvectors mix the two sides a little."""
        if self.mirror:
            weights = nn.utils.parameters_to_vector(self.parameters)
            for each, part in self._parts(weights.add_(self.mirror(weights)).div_(2)):
                each.copy_(part)

    def _parts(self, vector: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for each, part in zip(self.parameters, vector.split([each.numel() for each in self.parameters]), strict=True):
            yield each, part.view_as(each)


def _divergence(log_ratio: Tensor) -> Tensor:
    return (log_ratio.expm1() - log_ratio).mean()


class PPOUpdate:
    """The epochs on a rollout, for as long as the settings stay the same.

    With `graphs`, the backward pass of a full minibatch is a CUDA graph.
    """

    def __init__(
        self,
        policy: ActorCriticPolicy,
        cost_critic: CostCritic,
        descents: Sequence[ClippedOptimizer],
        settings: UpdateSettings,
        graphs: GraphSwitch | None,
    ) -> None:
        self.policy = policy
        self.network = ActorCritic(policy)
        self.cost_critic = cost_critic
        self.descents = descents
        self.settings = settings
        self._full_backward: Callable[..., Any] = self._backward
        if graphs is not None:
            gradients = [descent.gradient for descent in descents]
            effects = ChangedTensors([*gradients, *policy.buffers(), *cost_critic.buffers()])
            self._full_backward = Graphed("backward pass", self._backward, effects, graphs)
        # A tensor, so that a recorded graph follows it.
        self._free_divergence = torch.zeros((), device=policy.device)

    def __call__(self, rollout: Rollout, are_failures_rare: bool) -> dict[str, Tensor]:
        """Returns the statistics of the last minibatch."""
        # A callback may have run the policy with gradients since the rollout.
        self.network.release_autograd_graph()
        self._free_divergence.fill_(_FREE_DIVERGENCE * are_failures_rare)
        settings, inputs = self.settings, map_observation(lambda part: part[:-1].flatten(0, 1), rollout.inputs)
        table = [inputs, *(getattr(rollout, name).flatten(0, 1) for name in _COLUMNS)]
        for descent in self.descents:
            descent.begin()
        for rows in _minibatches(rollout.rows, settings.batch_size, settings.n_epochs):
            backward = self._full_backward if len(rows) == settings.batch_size else self._backward
            losses, log_ratio, clip = backward(
                *(map_observation(lambda part, rows=rows: part.index_select(0, rows), each) for each in table)
            )
            if settings.target_kl is not None and _divergence(log_ratio) > 1.5 * settings.target_kl:
                break
            for descent in self.descents:
                descent.step()
        for descent in self.descents:
            descent.end()
        return dict(zip(_LOSSES, losses, strict=True)) | {
            "approx_kl": _divergence(log_ratio),
            "clip_fraction": (log_ratio.expm1().abs() > clip).float().mean(),
            "weight_norm": nn.utils.get_total_norm(self.policy.parameters()),
        }

    def _backward(self, inputs: Observation, *columns: Tensor) -> tuple[list[Tensor], Tensor, Any]:
        """Add one minibatch's gradients. Returns the `_LOSSES`, the logarithms of the ratios, and the clip range."""
        actions, old_log_probs, advantages, old_values, returns, context, cost_returns, cost_weights = columns
        policy, settings = self.policy, self.settings
        # Only the layers run in bfloat16. Weights, probabilities and losses stay in float32.
        with torch.autocast(actions.device.type, torch.bfloat16) if settings.bfloat16 else nullcontext():
            actor_features, critic_features = self.network.features(inputs)
            distribution = self.network.distribution(actor_features)
            values = self.network.value(critic_features).float()
            cost_values = self.cost_critic(critic_features.detach(), context).float()

        if settings.normalize_advantage and len(actions) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_probs, entropy = distribution.log_prob(actions), distribution.entropy()
        log_ratio = log_probs - old_log_probs
        ratio = log_ratio.exp()
        clip: Any = settings.clip_range * (advantages.abs().clamp(1, _WIDEST_CLIP) if settings.widens_clip else 1)
        policy_loss = -torch.min(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean()
        entropy_loss = log_probs.mean() if entropy is None else -entropy.mean()
        if (value_clip := settings.clip_range_vf) is not None:
            values = old_values + (values - old_values).clamp(-value_clip, value_clip)
        value_loss = nn.functional.mse_loss(values, returns)
        cost_loss = (cost_weights * (cost_values - cost_returns) ** 2).mean()

        loss = policy_loss + settings.ent_coef * entropy_loss + settings.vf_coef * value_loss
        if settings.has_log_barrier and isinstance(distribution, CategoricalDistribution):
            # The entropy's pull vanishes with an action's probability, and this one's does not.
            loss = loss - settings.ent_coef * distribution.distribution.logits.mean()
        if settings.widens_clip:
            # After a rare collision a few samples have huge advantages, and no clip holds the others in place.
            loss = loss + (_divergence(log_ratio) - self._free_divergence).relu()
        if isinstance(policy, ScaledPolicy):
            loss = loss + policy.overshoot(distribution)
        # The cost critic shares no weight with the policy, so one backward pass serves both.
        (loss + cost_loss).backward()
        self.network.release_autograd_graph()
        return [each.detach() for each in (policy_loss, value_loss, cost_loss, entropy_loss)], log_ratio.detach(), clip
