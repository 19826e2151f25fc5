"""The features extractor for a robot that follows a plan. It has no weights, and is part of the exported graph."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.tasks.navigation import lanes
from saferl_dual.tasks.navigation.settings import Lidar, Robot
from saferl_dual.tasks.navigation.sim.records import SEEN_COMMANDS

# The points of the plan that are read, and the one of those toward which the lanes are scored.
_POINTS = (0, 2, 4, 7, 11, 15)
_TARGET = 3
# A goal beyond this many metres looks as far as that.
_FAR_GOAL = 3.0
_GOAL_FEATURES = 2
# The soft choice of the best lane is a softmax of this times the scores.
_SHARPNESS = 15
_FANS = len(lanes.FANS)
_LANES = len(lanes.HEADINGS)
# For each fan: two numbers for each pair of lanes, for the whole fan and for each half, and its two middle lanes.
_LANE_FEATURES = _FANS * (_LANES + 2 + 4 + 2)


class PlanFeatures(BaseFeaturesExtractor):
    """Gives each sector's nearness, the plan ahead, the robot's motion, and where it has room to drive.

    Every beam counts: a sector's range is the least of its beams. A range of +Inf or NaN is no return, and one of −Inf
    is 0. All features are near unit scale.

    :param spacing: the metres between the plan's points.
    """

    members: Tensor
    body: Tensor
    points: Tensor
    point_scales: Tensor
    limits: Tensor
    free_steps: Tensor
    first_rows: Tensor
    headings: Tensor

    def __init__(
        self, observation_space: spaces.Dict, robot: Robot, lidar: Lidar, sectors: int, spacing: float
    ) -> None:
        velocity = observation_space["velocity"]
        assert isinstance(velocity, spaces.Box)
        limits = np.concatenate([velocity.high / 2, np.tile(velocity.high, SEEN_COMMANDS)])
        super().__init__(observation_space, sectors + 2 * len(_POINTS) + _GOAL_FEATURES + len(limits) + _LANE_FEATURES)
        self.sectors = sectors
        self.range_max = lidar.range_max
        self.size = robot.reach
        self.step_length = lanes.lane_length(robot) / lanes.STEPS
        self.top_range = lanes.top_range(robot)

        members = lidar.sector_beams(sectors)
        self.bearings = (lidar.angles[members[0]] + lidar.angles[members[-1]]) / 2
        free_steps = lanes.free_steps(robot, complex(*lidar.mount[:2]), tuple(self.bearings))
        self._keep("members", members.ravel(), torch.long)
        self._keep("body", lidar.body_lengths(robot)[members].max(0))
        self._keep("points", _POINTS, torch.long)
        self._keep("point_scales", spacing * (1 + np.array(_POINTS) / 2))
        self._keep("limits", limits)
        self._keep("free_steps", free_steps, torch.uint8)
        self._keep("first_rows", np.arange(sectors) * lanes.LEVELS, torch.long)
        self._keep("headings", np.tile(lanes.HEADINGS, _FANS))

    def _keep(self, name: str, values: Any, dtype: torch.dtype = torch.float32) -> None:
        """Keep a constant that follows from the settings, and so need not be stored with the weights."""
        self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)

    def forward(self, observation: Observation) -> Tensor:
        return torch.cat(self._features(observation, self.ranges(observation)), 1)

    def ranges(self, observation: Observation) -> Tensor:
        """Return each sector's range, [N, sectors]."""
        beams = observation["scan"].nan_to_num(self.range_max).clamp_(0.0, self.range_max)
        return beams.index_select(1, self.members).unflatten(1, (-1, self.sectors)).amin(1)

    def _features(self, observation: Observation, ranges: Tensor) -> list[Tensor]:
        gaps = (ranges - self.body).clamp_(min=0.0)
        nearness = gaps.add_(1.5 * self.size).reciprocal_().mul_(3 * self.size).sub_(0.4)

        x, y = observation["plan"].unflatten(1, (-1, 2)).index_select(1, self.points).unbind(2)
        plan = [(each / self.point_scales).clamp(-3.0, 3.0) for each in (x, y)]
        goal = observation["goal"]
        distance = (goal * goal).sum(1, keepdim=True).sqrt()
        remoteness = [(distance / _FAR_GOAL).clamp(max=1.0) - 1, 2 * (-distance).exp()]
        motion = torch.cat([observation["velocity"], observation["commands"]], 1) / self.limits
        room = self._room(self._free_lengths(ranges), x[:, _TARGET, None], y[:, _TARGET, None])
        return [nearness, *plan, *remoteness, motion, *room]

    def _free_lengths(self, ranges: Tensor) -> Tensor:
        """Return how far the robot can drive along each lane, [N, fans × headings]."""
        levels = (ranges / self.top_range).clamp_(max=1.0).sqrt_().mul_(lanes.LEVELS - 1).long()
        rows = (levels + self.first_rows).T.flatten()
        steps = self.free_steps.index_select(0, rows).unflatten(0, (self.sectors, -1)).amin(0)
        return steps.float() * self.step_length

    def _room(self, free: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        """Return the features of the lanes. A lane's gain is how much nearer it leads to the plan's point (x, y)."""
        distance = (x * x + y * y).sqrt()
        driven = torch.minimum(free, distance)
        left = ((x - driven * self.headings.cos()) ** 2 + (y - driven * self.headings.sin()) ** 2).sqrt()
        gain = (distance - left) / (distance + self.size)
        score = gain + 0.5 * driven / (distance + self.size)

        features = [(_best_of_pairs(free) / self.size).sqrt() - 2, 2 * _best_of_pairs(gain)]
        # The best lane of each fan, and of its right and left halves: the two ways around what is in the way.
        for groups, scale in ((_FANS, 4), (2 * _FANS, 3)):
            scores = score.unflatten(1, (groups, -1))
            weights = (_SHARPNESS * scores).softmax(2)
            features.append(scale * (weights * self.headings.view(groups, -1)).sum(2))
            features.append(3 * scores.amax(2) - 3)
        straight_on = free.unflatten(1, (_FANS, -1))[:, :, _LANES // 2 - 1 : _LANES // 2 + 1].flatten(1)
        return [*features, (straight_on / self.size).clamp(max=4.0) - 3]


def _best_of_pairs(values: Tensor) -> Tensor:
    return torch.maximum(values[:, ::2], values[:, 1::2])
