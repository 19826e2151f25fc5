"""What a network reads of a robot's scan, goal and velocity."""

from collections.abc import Sequence

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from saferl_dual.envs.batched import Observation


class LidarFeatures(BaseFeaturesExtractor):
    """Each beam's nearness, the goal's bearing and distance, and the velocity, all near unit scale.

    A range of +Inf or NaN is no return, and one of −Inf is 0. `body` is how much of each beam lies over the robot, and
    `size` is the robot's, which sets what is near. A goal beyond `farthest` looks as far as that.
    """

    body: Tensor
    limits: Tensor
    scales: Tensor

    def __init__(self, observation_space: spaces.Dict, body: Sequence[float], size: float, farthest: float) -> None:
        super().__init__(observation_space, len(body) + 5)
        scan, velocity = observation_space["scan"], observation_space["velocity"]
        assert isinstance(scan, spaces.Box) and isinstance(velocity, spaces.Box)
        self.range_max = float(scan.high[0])
        self.register_buffer("scales", torch.tensor([size, farthest], dtype=torch.float32))
        self.register_buffer("body", torch.tensor(body, dtype=torch.float32))
        self.register_buffer("limits", torch.tensor(velocity.high))

    def forward(self, observation: Observation) -> Tensor:
        scan, goal, (size, farthest) = observation["scan"], observation["goal"], self.scales.unbind()
        gaps = scan.nan_to_num(self.range_max).clamp_(max=self.range_max).sub_(self.body).clamp_(min=0)
        nearness = gaps.add_(1.5 * size).reciprocal_().mul_(3 * size).sub_(0.4)
        distance = (goal * goal).sum(1, keepdim=True).sqrt().clamp(min=1e-6)
        share = distance.clamp(max=farthest) / farthest
        return torch.cat(
            [nearness, 2 * goal / distance, 4 * share.sqrt() - 2, 2 * observation["velocity"] / self.limits], 1
        )
