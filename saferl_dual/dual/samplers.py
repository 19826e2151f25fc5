"""Samplers that search for the points with the highest loss, for a constraint that must hold at every point.

What they find is a lower bound on the worst loss, never a certificate. Each takes a function from a batch of points to
one loss for each row, and moves every row independently.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from saferl_dual.dual.rules import check_settings

Loss = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class PGD:
    """Projected gradient ascent within a box: x ← Π(x + step·∇ + √(2·step·temperature)·noise).

    With a temperature it is Langevin dynamics, and samples in proportion to exp(loss / temperature). `signed`
    follows the gradient's sign, which suits a box. The `step` is a share of the box's width.
    """

    steps: int = 10
    step: float = 0.25
    temperature: float = 0.0
    signed: bool = True

    def __post_init__(self) -> None:
        check_settings(self, "steps", "step", "temperature")

    def __call__(self, loss: Loss, low: Tensor, high: Tensor, start: Tensor | None = None) -> Tensor:
        """Return the points after the ascent, which begins at `start` or else at a random point of each row's box."""
        if start is None:
            start = low.lerp(high, torch.rand_like(low))
        points = start
        step = self.step * (high - low)
        for _ in range(self.steps):
            points = points.detach().requires_grad_()
            with torch.enable_grad():
                [direction] = torch.autograd.grad(loss(points).sum(), points)
            if self.signed:
                direction = direction.sign()
            points = points.detach().addcmul(step, direction)
            if self.temperature:
                points += (2 * self.temperature * step).sqrt() * torch.randn_like(points)
            points = points.clamp_(low, high)
        return points


@dataclass(frozen=True)
class Metropolis:
    """The independence Metropolis sampler. Its points tend to the proposals' density times exp(loss / temperature).

    It needs no gradient. At a temperature of 0, it keeps the point with the highest loss that it has seen.
    """

    steps: int = 10
    temperature: float = 0.0

    def __post_init__(self) -> None:
        check_settings(self, "steps", "temperature")

    @torch.no_grad()
    def __call__(self, loss: Loss, propose: Callable[[], Tensor]) -> Tensor:
        points = propose()
        losses = loss(points)
        for _ in range(self.steps):
            proposal = propose()
            proposal_losses = loss(proposal)
            # This accepts with the probability min(1, exp(rise in loss / temperature)).
            is_accepted = proposal_losses - losses >= -self.temperature * torch.empty_like(losses).exponential_()
            row_shape = (-1,) + (1,) * (proposal.ndim - 1)
            points = proposal.where(is_accepted.view(row_shape), points)
            losses = proposal_losses.where(is_accepted, losses)
        return points
