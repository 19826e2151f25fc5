"""A box of coordinates, and a network of sines on it."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from saferl_dual.errors import InputError

Domain = Sequence[Sequence[float]]


def _is_interval(ends: Sequence[float]) -> bool:
    return len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf


def corners(domain: Domain) -> Tensor:
    """Return the lower and the upper corner of the box, as [2, dimensions]."""
    if len(domain) == 0 or not all(map(_is_interval, domain)):
        raise InputError(
            f"The domain needs a (least, greatest) for each coordinate, such as [(0, 1), (0, 2)]: {domain}."
        )
    return torch.tensor(domain, dtype=torch.get_default_dtype()).T


class SineNetwork(nn.Module):
    """A perceptron with sine activations, which learns waves much faster than one with tanh.

    :param waves: for each coordinate, about how many times the solution oscillates across the domain; by default once.
    :param periodic: the coordinates in which it repeats. It then does so exactly, and they need no condition.
    """

    low: Tensor
    width: Tensor
    gains: Tensor

    def __init__(
        self,
        domain: Domain,
        waves: Sequence[float] | None = None,
        periodic: Sequence[int] = (),
        hidden: Sequence[int] = (64, 64),
    ) -> None:
        super().__init__()
        low, high = corners(domain)
        if not waves:
            waves = [1.0] * len(domain)
        if len(waves) != len(domain) or not set(periodic) <= set(range(len(domain))):
            raise InputError(
                f"waves needs {len(domain)} numbers, and periodic coordinates from 0 to {len(domain) - 1}."
            )
        self.periodic = list(periodic)
        self.others = [axis for axis in range(len(domain)) if axis not in periodic]
        # The inputs are the other coordinates, then the sines of the periodic ones, then their cosines.
        other_gains = [math.tau * waves[axis] for axis in self.others]
        periodic_gains = [waves[axis] for axis in self.periodic]
        gains = other_gains + periodic_gains + periodic_gains
        self.register_buffer("low", low)
        self.register_buffer("width", high - low)
        self.register_buffer("gains", torch.tensor(gains))
        layers = [nn.Linear(*sizes) for sizes in pairwise([len(gains), *hidden, 1])]
        nn.init.uniform_(layers[0].weight, -1, 1)
        nn.init.uniform_(layers[0].bias, -math.pi, math.pi)
        self.layers = nn.ModuleList(layers)

    def forward(self, points: Tensor) -> Tensor:
        inputs = (points - self.low) / self.width - 0.5
        if self.periodic:
            angles = math.tau * inputs[:, self.periodic]
            inputs = torch.cat([inputs[:, self.others], angles.sin(), angles.cos()], 1)
        values = inputs * self.gains
        for layer in self.layers[:-1]:
            values = layer(values).sin()
        return self.layers[-1](values)[:, 0]
