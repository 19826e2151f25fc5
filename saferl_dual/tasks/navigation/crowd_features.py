"""The features extractor for a robot among tracked people. Like `PlanFeatures`, it has no weights."""

import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.tasks.navigation.dangers import Dangers, threats_among
from saferl_dual.tasks.navigation.manoeuvres import FAN_SIZE, Manoeuvres, Paths
from saferl_dual.tasks.navigation.plan_features import PlanFeatures
from saferl_dual.tasks.navigation.settings import Lidar, Robot
from saferl_dual.tasks.navigation.tracking import Tracks

# So many of the nearest threats are features themselves, with six numbers each.
_SHOWN = 3
# `Dodge` deals with the next second, so the policy is shown dangers that are further ahead.
_LOOKAHEAD_SECONDS = 2.0
# A danger is shown on a logarithmic scale, from about this.
_SLIGHT_DANGER = 0.02
# The robot is taken to cover the last metres to its goal at this share of its top speed.
_APPROACH_SHARE = 0.7


class CrowdFeatures(PlanFeatures):
    """Takes the tracks of a `PeopleTracker`, and adds the nearest threats, the danger of each of a fan of
    manoeuvres, and that of driving straight to the goal and standing there.
    """

    def __init__(
        self, observation_space: spaces.Dict, robot: Robot, lidar: Lidar, sectors: int, spacing: float
    ) -> None:
        super().__init__(observation_space, robot, lidar, sectors, spacing)
        self._features_dim += FAN_SIZE + 1 + 6 * _SHOWN
        self.beams = lidar.beams
        self.manoeuvres = Manoeuvres(robot)
        self.dangers = Dangers(robot, lidar, _LOOKAHEAD_SECONDS)

    def _features(self, observation: Observation, ranges: Tensor) -> list[Tensor]:
        manoeuvres = self.manoeuvres
        threats = threats_among(Tracks.of(observation["scan"][:, self.beams :]))
        fan = manoeuvres.paths(observation, manoeuvres.fan)
        to_goal = self._path_to(observation["goal"])
        paths = Paths(*(torch.cat(pair, 1) for pair in zip(fan, to_goal, strict=True)))
        danger = self.dangers.of_walking_on(paths, threats)

        shown = Tracks(*(field[:_SHOWN] for field in threats))
        nearness = shown.mobility.sign() * 1.5 / ((shown.x**2 + shown.y**2).sqrt() + 0.3)
        rows = [0.7 * (danger / _SLIGHT_DANGER).log1p() - 0.5, shown.x * nearness, shown.y * nearness, nearness]
        rows += [1.5 * shown.vx, 1.5 * shown.vy, shown.velocity_variance.sqrt()]
        return [*super()._features(observation, ranges), torch.cat(rows).T]

    def _path_to(self, goal: Tensor) -> Paths:
        x, y = goal.T
        driven = self.manoeuvres.seconds * (_APPROACH_SHARE * self.manoeuvres.robot.max_speed)
        share = (driven / (x * x + y * y + 1e-6).sqrt()).clamp(max=1.0)
        return Paths(share * x, share * y)
