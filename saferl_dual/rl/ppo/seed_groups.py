"""Common random numbers: neighbouring environments share their seeds, and so their luck, but not their actions.

With little exploration noise, an episode's disturbances hide what its actions did. Within a group they cancel.
"""

from torch import Tensor

from saferl_dual.rl.controller import LagrangeController
from saferl_dual.rl.statistics import Totals


def without_shared_luck(advantages: Tensor, group: int) -> Tensor:
    """Subtracts from each advantage, [T, N, ...], what those of the other environments with its seed predict of it.

    They share its disturbances and not its actions, so this is a control variate, which adds no bias. Its coefficient
    is fitted, and so falls to 0 where their episodes drift apart.
    """
    grouped = (advantages - advantages.mean((0, 1))).unflatten(1, (-1, group))
    others = (grouped.sum(2, keepdim=True) - grouped) / (group - 1)
    coefficient = (grouped * others).sum((0, 1, 2)) / (others.square().sum((0, 1, 2)) + 1e-20)
    return (grouped - coefficient.clamp(0, 1) * others).flatten(1, 2)


def is_out_of_step(controller: LagrangeController, group: int) -> bool:
    """Whether starting the episodes anew would bring a group back together.

    One episode that ends early parts it for good. A new start helps only if episodes now all have the same length.
    """
    latest = controller.latest
    if group == 1 or not latest or latest.length.min() < latest.length.max():
        return False
    elapsed = Totals.unpack(controller.statistics.running).length.view(-1, group)
    return bool((elapsed != elapsed[:, :1]).any())
