"""A policy's perceptrons as the kernels take them, and their outputs without gradients."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor, nn

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.ppo.compiled.layers import BLOCK, forward
from saferl_dual.rl.ppo.cost_critic import CostCritic
from saferl_dual.rl.ppo.heads import Heads


def _kernel(source_digest: str, cache: bool) -> Callable[..., Any]:
    """Define the kernel. It returns `source_digest` only so that numba's cache key includes it."""

    @njit(parallel=True, cache=cache)
    def fill_outputs(weights: np.ndarray, layout: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> str:
        for block in prange((len(inputs) + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            results = forward(weights, layout, inputs[first : first + BLOCK])[-1]
            for output in range(len(outputs)):
                for row in range(len(results)):
                    outputs[output, first + row] = results[row, output]
        return source_digest

    return fill_outputs


_fill_outputs = cached_kernels(_kernel)


def perceptrons_of(policy: ScaledPolicy, cost_critic: CostCritic) -> list[list[nn.Module]]:
    """Return the modules of the actor, the critic and the cost critic, each in order."""
    return [
        [*policy.mlp_extractor.policy_net, policy.action_net],
        [*policy.mlp_extractor.value_net, policy.value_net],
        [*cost_critic.net],
    ]


def can_compile(network: ActorCritic, cost_critic: CostCritic) -> bool:
    """Whether the policy is Gaussian, on a CPU, and made of fixed features and ReLU perceptrons."""
    policy = network.policy
    if type(policy) is not ScaledPolicy or policy.device.type != "cpu":
        return False
    if not (policy.is_gaussian and network.has_fixed_features):
        return False
    for modules in perceptrons_of(policy, cost_critic):
        kinds = [type(module) for module in modules]
        if kinds != [nn.Linear, nn.ReLU] * (len(modules) // 2) + [nn.Linear]:
            return False
    return True


class FlatWeights:
    """Parameters laid end to end. They must keep their memory, as they do in an optimiser's step and in a load."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._views = [parameter.detach().numpy().reshape(-1) for parameter in parameters]
        self.starts = dict(zip(parameters, accumulate(map(len, self._views), initial=0), strict=False))

    def values(self) -> np.ndarray:
        return np.concatenate(self._views)

    def layout(self, modules: Iterable[nn.Module]) -> np.ndarray:
        rows = []
        for layer in modules:
            if isinstance(layer, nn.Linear):
                rows.append([self.starts[layer.weight], self.starts[layer.bias], layer.in_features, layer.out_features])
        return np.array(rows, np.int64)


class CompiledPerceptron:
    """Gives the outputs of these modules, [N, outputs], with no gradients. Each output's column lies together."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self._weights = FlatWeights([parameter for module in modules for parameter in module.parameters()])
        self._layout = self._weights.layout(modules)
        self._width = self._layout[-1, -1]

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = np.ascontiguousarray(inputs.numpy(), np.float32)
        outputs = np.empty((self._width, len(rows)), np.float32)
        _fill_outputs(self._weights.values(), self._layout, rows, outputs)
        return torch.from_numpy(outputs.T)


def compiled_heads(policy: ScaledPolicy, cost_critic: CostCritic) -> Heads:
    actor, critic, cost = map(CompiledPerceptron, perceptrons_of(policy, cost_critic))
    return Heads(
        actor=lambda features: policy.gaussian_of(actor(features)),
        critic=lambda features: critic(features).flatten(),
        cost_critic=lambda features, context: cost(torch.cat([features, context], -1)),
    )
