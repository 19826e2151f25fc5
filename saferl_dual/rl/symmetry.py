"""Networks that treat left and right alike, so that every experience also teaches its mirror image, at no cost.

A hidden layer's mirror image is the layer read backwards. The weights start equal to their own mirror image, and
every gradient is averaged with its own, so they stay that way. They remain ordinary weights to store and to export.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from saferl_dual.errors import InputError
from saferl_dual.rl.costs import CostCritic


class Mirror(NamedTuple):
    """Entry i of the image is entry `order[i]` times `signs[i]`."""

    order: Tensor
    signs: Tensor

    @classmethod
    def of(cls, entries: Sequence[tuple[int, int]]) -> "Mirror":
        order, signs = torch.tensor(entries).T
        return cls(order, signs.float())

    def __call__(self, values: Tensor) -> Tensor:
        return values.index_select(-1, self.order) * self.signs


def _keeping(count: int) -> Mirror:
    return Mirror(torch.arange(count), torch.ones(count))


def _joined(parts: Sequence[Mirror], device: torch.device | None = None) -> Mirror:
    starts = torch.tensor([0, *(len(part.order) for part in parts)]).cumsum(0)
    order = torch.cat([part.order + start for part, start in zip(parts, starts, strict=False)])
    return Mirror(order.to(device), torch.cat([part.signs for part in parts]).to(device))


def _of_features(extractor: nn.Module, observation: Mirror, device: torch.device) -> Mirror:
    """Found by trial: each feature of a mirrored observation must be some feature of the original, or minus it."""
    trial = torch.rand(32, len(observation.order), generator=torch.Generator().manual_seed(0))
    plain, mirrored = (extractor(rows.to(device)).cpu() for rows in (trial, observation(trial)))
    misfit, match = (mirrored[:, :, None] - torch.cat([plain, -plain], 1)[:, None]).abs().mean(0).min(1)
    if (misfit > 1e-3 * mirrored.abs().mean(0)).any():
        raise InputError("These policy.features have no mirror image. Set policy.mirror = false.")
    return Mirror(match % plain.shape[1], torch.where(match < plain.shape[1], 1.0, -1.0))


def _of_weights(modules: Sequence[nn.Module], inputs: Mirror, outputs: Mirror) -> dict[Tensor, Mirror]:
    """For each flattened parameter of a perceptron."""
    layers = [each for module in modules for each in module.modules() if isinstance(each, nn.Linear)]
    mirrors: dict[Tensor, Mirror] = {}
    for layer in layers:
        own = outputs if layer is layers[-1] else Mirror(*(part.flip(0) for part in _keeping(layer.out_features)))
        order = own.order[:, None] * layer.in_features + inputs.order
        mirrors |= {layer.weight: Mirror(order.flatten(), own.signs.outer(inputs.signs).flatten()), layer.bias: own}
        inputs = own
    return mirrors


@torch.no_grad()
def make_symmetric(
    policy: ActorCriticPolicy, critic: CostCritic, observation: Mirror, action: Mirror
) -> tuple[Mirror, ...]:
    """For a new Gaussian policy with fixed features. Returns the mirrors of its gradient and of the critic's."""
    trunks = policy.mlp_extractor
    features = _of_features(policy.features_extractor, observation, policy.device)
    mirrors: dict[Tensor, Mirror] = {policy.log_std: Mirror(action.order, action.signs.abs())}
    mirrors |= _of_weights([trunks.policy_net, policy.action_net], features, action)
    mirrors |= _of_weights([trunks.value_net, policy.value_net], features, _keeping(1))
    mirrors |= _of_weights([critic], _joined([features, _keeping(critic.context)]), _keeping(critic.costs))
    for weights, mirror in mirrors.items():
        if weights.ndim == 2:
            # A sum of two independent draws, scaled to keep their variance.
            weights.add_(_joined([mirror], policy.device)(weights.flatten()).view_as(weights)).div_(math.sqrt(2))
    return tuple(
        _joined([mirrors[weights] for weights in module.parameters()], policy.device) for module in (policy, critic)
    )
