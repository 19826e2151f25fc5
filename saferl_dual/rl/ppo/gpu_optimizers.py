"""Adam and SOAP with steps that a CUDA graph can replay: every number that changes is in a tensor, and nothing waits.

Their state stays in the torch optimiser, which has taken a plain step before.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import Adam, adam

from saferl_dual import soap
from saferl_dual.rl.ppo.optimizer import ClippedOptimizer


class GpuOptimizer(ClippedOptimizer):
    """After an update, bring `for_host` to the host, and give it to `from_host`."""

    def __init__(self, plain: ClippedOptimizer) -> None:
        super().__init__(plain.optimizer, plain.max_norm, plain.mirror)
        self._rates = [self.gradient.new_zeros(()) for _ in self.optimizer.param_groups]

    def begin(self) -> None:
        super().begin()
        for rate, group in zip(self._rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])

    def changed_tensors(self) -> list[Tensor]:
        """Returns all that its steps change."""
        return [self.gradient, *(parameter.detach() for parameter in self.parameters), *state_tensors(self.optimizer)]

    def for_host(self) -> list[Tensor]:
        return []

    def from_host(self, values: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Returns pairs of a tensor on the GPU, and the values on the host that it is to get."""
        return []


class GpuAdam(GpuOptimizer):
    @staticmethod
    def suits(optimizer: torch.optim.Optimizer) -> bool:
        if type(optimizer) is not Adam or not optimizer.state:
            return False
        return all(group["fused"] and not group["amsgrad"] for group in optimizer.param_groups)

    @torch.no_grad()
    def _step_optimizer(self) -> None:
        for rate, group in zip(self._rates, self.optimizer.param_groups, strict=True):
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            states = [self.optimizer.state[parameter] for parameter in parameters]
            beta1, beta2 = group["betas"]
            adam(
                parameters,
                grads=[parameter.grad for parameter in parameters],
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                fused=True,
                decoupled_weight_decay=group["decoupled_weight_decay"],
                amsgrad=False,
                beta1=beta1,
                beta2=beta2,
                lr=rate,
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                maximize=group["maximize"],
            )


class GpuSoap(GpuOptimizer):
    """Its eigenvectors are found on the host, once after each update, and not at every tenth step."""

    optimizer: soap.Soap

    def __init__(self, plain: ClippedOptimizer) -> None:
        super().__init__(plain)
        self._steps = self.gradient.new_zeros((), dtype=torch.float64)

    @staticmethod
    def suits(optimizer: torch.optim.Optimizer) -> bool:
        return type(optimizer) is soap.Soap and optimizer.has_bases

    def begin(self) -> None:
        super().begin()
        # All the layers have taken equally many.
        self._steps.fill_(self._states[0]["steps"])

    def changed_tensors(self) -> list[Tensor]:
        return [*super().changed_tensors(), self._steps]

    def for_host(self) -> list[Tensor]:
        return [self._steps, *(state[side] for state in self._states for side in soap.SIDES)]

    def from_host(self, values: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        steps, *covariances = values
        for state in self._states:
            state["steps"] = int(steps)
        if not all(map(soap.is_finite, covariances)):
            return []
        bases = [state[f"{side}_basis"] for state in self._states for side in soap.SIDES]
        return [(basis, soap.eigenvectors(each)) for basis, each in zip(bases, covariances, strict=True)]

    @property
    def _states(self) -> list[dict[str, Any]]:
        return list(self.optimizer.state.values())

    @torch.no_grad()
    def _step_optimizer(self) -> None:
        self._steps += 1
        sizes = {}
        for rate, group in zip(self._rates, self.optimizer.param_groups, strict=True):
            sizes[id(group)] = soap.step_size(group | {"lr": rate}, self._steps)
        for layer, group in self.optimizer.layers():
            state = self.optimizer.state[layer[0]]
            gradient = soap.joined_gradient(layer)
            soap.add_gradient(state, gradient, group)
            soap.subtract(layer, soap.direction_of(state, gradient, group).mul_(sizes[id(group)]))


def gpu_kind_of(optimizer: torch.optim.Optimizer) -> type[GpuOptimizer] | None:
    if GpuAdam.suits(optimizer):
        return GpuAdam
    if GpuSoap.suits(optimizer):
        return GpuSoap
    return None


def state_tensors(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [value for state in optimizer.state.values() for value in state.values() if isinstance(value, Tensor)]
