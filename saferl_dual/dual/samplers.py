"""Bad points for a constraint that must hold for all of them. What they find is a lower bound, never a certificate.

Each takes a function from a batch of points to one loss for each row, and moves every row by itself.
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

    With a temperature it is Langevin's walk, and spreads over the bad points as exp(loss / temperature) does. `signed`
    follows the gradient's sign, which suits a box. The `step` is a share of the box's width.
    """

    steps: int = 10
    step: float = 0.25
    temperature: float = 0.0
    signed: bool = True

    def __post_init__(self) -> None:
        check_settings(self, "steps", "step", "temperature")

    def __call__(self, loss: Loss, low: Tensor, high: Tensor, start: Tensor | None = None) -> Tensor:
        """From `start`, or from a random point of each row's box."""
        points = low.lerp(high, torch.rand_like(low)) if start is None else start
        step = self.step * (high - low)
        for _ in range(self.steps):
            with torch.enable_grad():
                [gradient] = torch.autograd.grad(loss(points := points.detach().requires_grad_()).sum(), points)
            points = points.detach().addcmul(step, gradient.sign() if self.signed else gradient)
            if self.temperature:
                points += (2 * self.temperature * step).sqrt() * torch.randn_like(points)
            points = points.clamp_(low, high)
        return points


@dataclass(frozen=True)
class Metropolis:
    """Independent proposals, kept so that the points tend to exp(loss / temperature) times the proposals' law.

    It needs no gradient. At a temperature of 0, it keeps the worst that it has seen.
    """

    steps: int = 10
    temperature: float = 0.0

    def __post_init__(self) -> None:
        check_settings(self, "steps", "temperature")

    @torch.no_grad()
    def __call__(self, loss: Loss, propose: Callable[[], Tensor]) -> Tensor:
        losses = loss(points := propose())
        for _ in range(self.steps):
            offered = loss(offer := propose())
            taken = offered - losses >= -self.temperature * torch.empty_like(losses).exponential_()
            points = offer.where(taken.view(-1, *[1] * (offer.ndim - 1)), points)
            losses = offered.where(taken, losses)
        return points
