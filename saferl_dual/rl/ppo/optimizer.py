"""Gradient clipping and mirror symmetry around a torch optimiser."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from saferl_dual.rl.ppo.symmetry import Mirror

# As in torch's `clip_grad_norm_`.
NORM_EPSILON = 1e-6


class ClippedOptimizer:
    """An optimiser whose gradients lie in one vector, where clipping or mirroring them is a single operation.

    Call `begin` before the first backward pass of an update, and `end` after its last `step`.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, max_norm: float, mirror: Mirror | None) -> None:
        self.optimizer = optimizer
        self.max_norm = max_norm
        self.mirror = mirror
        self.parameters: list[Tensor] = []
        for group in optimizer.param_groups:
            self.parameters += [parameter for parameter in group["params"] if parameter.requires_grad]
        self.gradient = self.parameters[0].new_zeros(sum(parameter.numel() for parameter in self.parameters))

    def begin(self) -> None:
        self.gradient.zero_()
        for parameter, view in self._views(self.gradient):
            parameter.grad = view

    def step(self) -> None:
        if self.mirror:
            self.gradient.add_(self.mirror(self.gradient)).div_(2)
        scale = self.max_norm / (self.gradient.norm() + NORM_EPSILON)
        self.gradient.mul_(scale.clamp(max=1))
        self._step_optimizer()
        self.gradient.zero_()

    @torch.no_grad()
    def end(self) -> None:
        """Makes the weights symmetric again. Adam keeps them so, but SOAP's eigenvectors mix the two sides a little."""
        if not self.mirror:
            return
        weights = nn.utils.parameters_to_vector(self.parameters)
        weights.add_(self.mirror(weights)).div_(2)
        for parameter, view in self._views(weights):
            parameter.copy_(view)

    def _step_optimizer(self) -> None:
        self.optimizer.step()

    def _views(self, vector: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each parameter with its part of the vector."""
        parts = vector.split([parameter.numel() for parameter in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            yield parameter, part.view_as(parameter)
