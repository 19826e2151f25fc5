"""The features extractor for a robot's scan, goal and velocity."""

from collections.abc import Sequence

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from saferl_dual.envs.batched import Observation

# The cosine and the sine of its bearing, and its distance.
_GOAL_FEATURES = 3


class LidarFeatures(BaseFeaturesExtractor):
    """Gives each beam's nearness, the goal's bearing and distance, and the velocity, all near unit scale.

    A range of +Inf or NaN is no return, and one of −Inf is 0.

    :param body: the length of each beam that lies over the robot itself.
    :param size: the robot's radius, which is the scale of nearness: 3·size / (gap + 1.5·size) − 0.4.
    :param farthest: a goal beyond this distance looks as far as that.
    """

    body: Tensor
    limits: Tensor
    scales: Tensor

    def __init__(self, observation_space: spaces.Dict, body: Sequence[float], size: float, farthest: float) -> None:
        scan = observation_space["scan"]
        velocity = observation_space["velocity"]
        assert isinstance(scan, spaces.Box) and isinstance(velocity, spaces.Box)
        super().__init__(observation_space, len(body) + _GOAL_FEATURES + len(velocity.high))
        self.range_max = float(scan.high[0])
        self.register_buffer("scales", torch.tensor([size, farthest], dtype=torch.float32))
        self.register_buffer("body", torch.tensor(body, dtype=torch.float32))
        self.register_buffer("limits", torch.tensor(velocity.high))

    def forward(self, observation: Observation) -> Tensor:
        size, farthest = self.scales.unbind()
        ranges = observation["scan"].nan_to_num(self.range_max).clamp_(max=self.range_max)
        gaps = ranges.sub_(self.body).clamp_(min=0)
        nearness = gaps.add_(1.5 * size).reciprocal_().mul_(3 * size).sub_(0.4)

        goal = observation["goal"]
        distance = (goal * goal).sum(1, keepdim=True).sqrt().clamp(min=1e-6)
        bearing = 2 * goal / distance
        share_of_farthest = distance.clamp(max=farthest) / farthest
        remoteness = 4 * share_of_farthest.sqrt() - 2

        velocity = 2 * observation["velocity"] / self.limits
        return torch.cat([nearness, bearing, remoteness, velocity], 1)
