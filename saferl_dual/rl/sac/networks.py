"""SAC's actor and critics."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, softplus

# SB3's limits on the logarithm of the noise.
LOG_STD_RANGE = (-20, 2)
# The constant terms of one action's log-density: the Gaussian's, and that of tanh's derivative.
LOG_DENSITY_OFFSET = math.log(math.tau) / 2 + 2 * math.log(2)
NORM_EPSILON = 1e-5


class Perceptrons(nn.Module):
    """Independent networks of one shape, which run as batched products.

    Each hidden layer is normalised before its ReLU. In a critic, that bounds the values of actions that were never
    tried (Ball and others, 2023).
    """

    optimizer: torch.optim.Optimizer

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, members: int) -> None:
        super().__init__()
        self.members = members
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for before, after in pairwise([inputs, *hidden, outputs]):
            limit = before**-0.5
            self.weights.append(torch.empty(members, before, after).uniform_(-limit, limit))
            self.biases.append(torch.empty(members, 1, after).uniform_(-limit, limit))

    @torch.no_grad()
    def start_at(self, outputs: Tensor) -> None:
        """Makes the outputs these, [members, outputs], whatever the inputs."""
        self.weights[-1].zero_()
        self.biases[-1].copy_(outputs[:, None])

    def outputs(self, inputs: Tensor) -> Tensor:
        """From [B, inputs], or [members, B, inputs], to [members, B, outputs]."""
        *hidden_layers, (last_weight, last_bias) = zip(self.weights, self.biases, strict=True)
        units = inputs
        for weight, bias in hidden_layers:
            units = layer_norm(units @ weight + bias, weight.shape[-1:], eps=NORM_EPSILON).relu()
        return units @ last_weight + last_bias


class Actor(Perceptrons):
    """A Gaussian that tanh squashes to between −1 and 1. Its outputs are the means, and then each log σ."""

    def __init__(self, inputs: int, hidden: Sequence[int], actions: int) -> None:
        super().__init__(inputs, hidden, 2 * actions, members=1)
        self.start_at_zero(torch.ones(actions))

    def start_at_zero(self, deviations: Tensor) -> None:
        """Makes the mean 0 everywhere, and the noise these standard deviations."""
        self.start_at(torch.cat([torch.zeros_like(deviations), deviations.log()])[None])

    def forward(self, features: Tensor, deterministic: bool = False) -> Tensor:
        mean, log_std = self._gaussian(features)
        if deterministic:
            return mean.tanh()
        return (mean + log_std.exp() * torch.randn(mean.shape, device=mean.device)).tanh()

    def action_log_prob(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns sampled actions, [B, A], and their log-density, [B]. Gradients pass through both."""
        mean, log_std = self._gaussian(features)
        noise = torch.randn(mean.shape, device=mean.device)
        sample = mean + log_std.exp() * noise
        # log(1 − tanh² x) = 2·(log 2 − x − softplus(−2x))
        log_density = 2 * (sample + softplus(-2 * sample)) - log_std - 0.5 * noise.square() - LOG_DENSITY_OFFSET
        return sample.tanh(), log_density.sum(1)

    def _gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.outputs(features)[0].chunk(2, 1)
        return mean, log_std.clamp(*LOG_STD_RANGE)


class Critics(Perceptrons):
    """From features and actions to one value for each member, [members, B]."""

    def __init__(self, inputs: int, hidden: Sequence[int], members: int) -> None:
        super().__init__(inputs, hidden, 1, members)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.outputs(torch.cat([features, actions], 1))[..., 0]
