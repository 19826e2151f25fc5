"""A box of coordinates, and a network of sines on it."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from saferl_dual.errors import InputError

Domain = Sequence[Sequence[float]]


def corners(domain: Domain) -> Tensor:
    if not (len(domain) and all(len(each) == 2 and -math.inf < each[0] < each[1] < math.inf for each in domain)):
        raise InputError(
            f"The domain needs a (least, greatest) for each coordinate, such as [(0, 1), (0, 2)]: {domain}."
        )
    return torch.tensor(domain, dtype=torch.get_default_dtype()).T


class SineNetwork(nn.Module):
    """A perceptron of sines, which learns waves far sooner than one of tanh.

    :param waves: for each coordinate, about how many times the solution swings across the domain; by default once.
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
        (low, high), waves = corners(domain), waves or [1.0] * len(domain)
        if len(waves) != len(domain) or not set(periodic) <= set(range(len(domain))):
            raise InputError(
                f"waves needs {len(domain)} numbers, and periodic coordinates from 0 to {len(domain) - 1}."
            )
        self.periodic = list(periodic)
        self.others = [axis for axis in range(len(domain)) if axis not in periodic]
        gains = [math.tau * waves[axis] for axis in self.others] + 2 * [waves[axis] for axis in self.periodic]
        for name, values in {"low": low, "width": high - low, "gains": torch.tensor(gains)}.items():
            self.register_buffer(name, values)
        layers = [nn.Linear(*sizes) for sizes in pairwise([len(gains), *hidden, 1])]
        nn.init.uniform_(layers[0].weight, -1, 1)
        nn.init.uniform_(layers[0].bias, -math.pi, math.pi)
        self.layers = nn.ModuleList(layers)

    def forward(self, points: Tensor) -> Tensor:
        shares = (points - self.low) / self.width - 0.5
        if self.periodic:
            angles = math.tau * shares[:, self.periodic]
            shares = torch.cat([shares[:, self.others], angles.sin(), angles.cos()], 1)
        values = shares * self.gains
        for layer in self.layers[:-1]:
            values = layer(values).sin()
        return self.layers[-1](values)[:, 0]
