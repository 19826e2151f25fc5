"""Networks that treat left and right alike, so that every experience also teaches its mirror image, at no cost.

A hidden layer's mirror image is the layer read backwards. The weights start equal to their own mirror image, and
every gradient is averaged with its own, so they stay that way. They remain ordinary weights to store and to export.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from saferl_dual.errors import InputError
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.ppo.cost_critic import CostCritic
from saferl_dual.rl.recurrent_policy import RecurrentPolicy


class Mirror(NamedTuple):
    """A signed permutation: entry i of the mirror image is entry `order[i]` times `signs[i]`."""

    order: Tensor
    signs: Tensor

    @classmethod
    def of(cls, entries: Sequence[tuple[int, int]]) -> "Mirror":
        """Make one from an (index, sign) pair for each entry."""
        order, signs = torch.tensor(entries).T
        return cls(order, signs.float())

    def __call__(self, values: Tensor) -> Tensor:
        return values.index_select(-1, self.order) * self.signs


def _identity(count: int) -> Mirror:
    return Mirror(torch.arange(count), torch.ones(count))


def _reversal(count: int) -> Mirror:
    return Mirror(torch.arange(count).flip(0), torch.ones(count))


def _concatenated(parts: Sequence[Mirror], device: torch.device | None = None) -> Mirror:
    """Return the mirror of several vectors laid end to end."""
    orders = []
    start = 0
    for part in parts:
        orders.append(part.order + start)
        start += len(part.order)
    signs = [part.signs for part in parts]
    return Mirror(torch.cat(orders).to(device), torch.cat(signs).to(device))


def _feature_mirror(extractor: nn.Module, observation: Mirror, device: torch.device) -> Mirror:
    """Find the mirror of the features, by trying random observations.

    Each feature of a mirrored observation must equal some feature of the original, or minus that feature.
    """
    trials = torch.rand(32, len(observation.order), generator=torch.Generator().manual_seed(0))
    original = extractor(trials.to(device)).cpu()
    mirrored = extractor(observation(trials).to(device)).cpu()
    candidates = torch.cat([original, -original], 1)
    errors = (mirrored[:, :, None] - candidates[:, None]).abs().mean(0)  # [features, candidates]
    least_error, match = errors.min(1)
    if (least_error > 1e-3 * mirrored.abs().mean(0)).any():
        raise InputError("These policy.features have no mirror image. Set policy.mirror = false.")
    count = original.shape[1]
    return Mirror(match % count, torch.where(match < count, 1.0, -1.0))


def _parameter_mirrors(mlp: nn.Module, inputs: Mirror, outputs: Mirror) -> dict[Tensor, Mirror]:
    """Return the mirror of each flattened parameter of a multilayer perceptron."""
    layers = [module for module in mlp.modules() if isinstance(module, nn.Linear)]
    mirrors: dict[Tensor, Mirror] = {}
    columns = inputs
    for layer in layers:
        if layer is layers[-1]:
            rows = outputs
        else:
            rows = _reversal(layer.out_features)
        order = rows.order[:, None] * layer.in_features + columns.order
        signs = rows.signs.outer(columns.signs)
        mirrors[layer.weight] = Mirror(order.flatten(), signs.flatten())
        mirrors[layer.bias] = rows
        columns = rows
    return mirrors


@torch.no_grad()
def make_symmetric(policy: ScaledPolicy, critic: CostCritic, observation: Mirror, action: Mirror) -> tuple[Mirror, ...]:
    """Make the weights of a new Gaussian policy with fixed features, and of its cost critic, symmetric.

    :return: the mirrors of the policy's flattened gradient and of the critic's.
    """
    if isinstance(policy, RecurrentPolicy):
        raise InputError("A recurrent policy cannot be made symmetric.")
    # What the policy's memory appends to the observation is its own mirror image.
    observation = _concatenated([observation, _identity(policy.memory.size)])
    features = _feature_mirror(policy.features_extractor, observation, policy.device)
    critic_inputs = _concatenated([features, _identity(critic.context)])
    actor = nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
    value_function = nn.Sequential(policy.mlp_extractor.value_net, policy.value_net)

    mirrors: dict[Tensor, Mirror] = {policy.log_std: Mirror(action.order, action.signs.abs())}
    mirrors |= _parameter_mirrors(actor, features, action)
    mirrors |= _parameter_mirrors(value_function, features, _identity(1))
    mirrors |= _parameter_mirrors(critic, critic_inputs, _identity(critic.costs))
    for weights, mirror in mirrors.items():
        if weights.ndim == 2:
            on_device = Mirror(mirror.order.to(policy.device), mirror.signs.to(policy.device))
            image = on_device(weights.flatten()).view_as(weights)
            # A sum of two independent draws, scaled to keep their variance.
            weights.add_(image).div_(math.sqrt(2))

    def gradient_mirror(parameters: Iterable[Tensor]) -> Mirror:
        return _concatenated([mirrors[weights] for weights in parameters], policy.device)

    # With a learning rate for each part of the policy, its optimiser has the parameters in an order of its own.
    policy_parameters = [weights for group in policy.optimizer.param_groups for weights in group["params"]]
    return gradient_mirror(policy_parameters), gradient_mirror(critic.parameters())
