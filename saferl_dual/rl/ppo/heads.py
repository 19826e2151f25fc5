"""The three networks that learn, as functions of the features."""

from collections.abc import Callable
from typing import NamedTuple

from stable_baselines3.common.distributions import Distribution
from torch import Tensor

Actor = Callable[[Tensor], Distribution]


class Heads(NamedTuple):
    """The rollout and the advantages call these, without gradients. So they may be torch's layers, or kernels."""

    actor: Actor
    critic: Callable[[Tensor], Tensor]  # returns [N]
    cost_critic: Callable[[Tensor, Tensor], Tensor]  # takes the context too, and returns [N, K]
