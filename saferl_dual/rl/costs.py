"""The surrogate cost that supplies gradients. It never moves λ: only the measured value does."""

from dataclasses import dataclass

import torch
from torch import Tensor

from saferl_dual.errors import InputError


@dataclass(frozen=True)
class CostShaping:
    """A denser stand-in for the first-hit cost, from which rare collisions are learned far sooner.

    A decision costs `entry` if it begins a collision, `inside` if it prolongs one, and up to `near` more as
    `info["clearance"]`, the distance to the nearest danger, falls from `margin` to 0. With `inside` above 0, a policy
    that collides in every episode still learns which way is out.

    A collision weighs `depth` more for each unit that the clearance is below 0. Only this applies to a `MeanCost` too.
    """

    entry: float = 1.0
    inside: float = 0.25
    near: float = 0.0
    margin: float = 0.1
    depth: float = 0.0

    def __post_init__(self) -> None:
        weights = (self.entry, self.inside, self.near)
        are_nonnegative = all(weight >= 0 for weight in (*weights, self.depth))
        if not (are_nonnegative and any(weights) and self.margin > 0):
            raise InputError(f"A shaped cost needs weights of 0 or more, not all 0, and a margin above 0: {self}.")

    def __call__(self, cost: Tensor, was_hit: Tensor, clearance: Tensor) -> Tensor:
        """`was_hit` is for the episode's previous decision. A signal that reports no clearance has no `near` part."""
        shaped = torch.where(was_hit, self.inside, self.entry) * deepened(cost > 0, clearance, self.depth)
        if self.near:
            shaped += self.near * (1 - clearance / self.margin).clamp(0, 1).nan_to_num()
        return shaped


def deepened(cost: Tensor, clearance: Tensor, depth: float) -> Tensor:
    """Weighs a cost more as the clearance falls below 0. Far beyond a limit, a flat cost shows no way back."""
    if not depth:
        return cost
    return cost * (1 - depth * clearance.clamp(max=0).nan_to_num())
