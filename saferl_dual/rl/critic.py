"""The cost critic."""

import math
from collections.abc import Sequence

import torch
from stable_baselines3.common.torch_layers import create_mlp
from torch import Tensor, nn


class CostCritic(nn.Module):
    """Predicts K discounted costs from the policy's features and a context that the actor does not see."""

    def __init__(
        self, features: int, context: int, costs: int, hidden: Sequence[int], activation: type[nn.Module]
    ) -> None:
        super().__init__()
        self.context, self.costs = context, costs
        self.net = nn.Sequential(*create_mlp(features + context, costs, list(hidden), activation))
        layers = [layer for layer in self.net if isinstance(layer, nn.Linear)]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
            nn.init.zeros_(layer.bias)
        # Until a cost is seen, the critic says 0 and adds no noise to the actor's gradient.
        nn.init.zeros_(layers[-1].weight)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        return self.net(torch.cat([features, context], -1))
