"""The features extractor for a robot among tracked people. Like `PlanFeatures`, it has no weights."""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.tasks.navigation.plan_features import PlanFeatures
from saferl_dual.tasks.navigation.settings import OMNI, PERSON_RADIUS, Lidar, Robot
from saferl_dual.tasks.navigation.tracking import PEOPLE_ROWS
from saferl_dual.tasks.navigation.twists import twist_of

# The velocities that are tried: these directions at these shares of the top speed, and then standing still.
_DIRECTIONS = np.radians([-150, -115, -85, -60, -40, -20, 0, 20, 40, 60, 85, 115, 150, 180])
_SPEEDS = (1.0, 0.5)
_TRIED = len(_DIRECTIONS) * len(_SPEEDS) + 1
# So many of the most threatening tracks are tested against each velocity, and the first few are features themselves.
LEAST_TRACKS = 6
_SHOWN = 3
# A threat is judged by where the track will be in this many seconds.
_THREAT_SECONDS = 0.8
_HORIZON_SECONDS = 2.5
# A near miss is a danger by this many metres, and so many more for each second until it comes.
_DOUBT_METRES = 0.07
_DOUBT_A_SECOND = 0.05
# A graze has the danger sigmoid(this). A danger falls by a factor of e for each so many seconds until it comes.
_CAUTION = 1.0
_URGENCY_SECONDS = 3.0
# The score of a velocity has this weight on keeping the present one, so that the robot sticks to one way around.
_PERSISTENCE = 0.1
_BLOCKED_WEIGHT = 3.0
# How long the robot may have to stand at the goal.
_PARKING_SECONDS = 2.0
# The soft choice of a velocity weighs its danger against its progress, once boldly and once with care.
_DANGER_WEIGHTS = (3.0, 8.0)
_SHARPNESS = 7
_TARGET_POINT = 7
# A velocity is blocked by a return within this angle of its direction, that it would reach in this many seconds.
_BLOCKED_ANGLE = np.radians(16)
_BLOCKED_SECONDS = 0.9
_FEATURES = _TRIED + _SHOWN * (PEOPLE_ROWS + 1) + 3 * len(_DANGER_WEIGHTS) + 1


class Threats(NamedTuple):
    """Each field is [tracks, N]."""

    x: Tensor
    y: Tensor
    vx: Tensor
    vy: Tensor
    confidence: Tensor


class CrowdFeatures(PlanFeatures):
    """Takes the tracks of a `PeopleTracker`, and adds the nearest threats, the danger of each of a fan of
    velocities, and that of standing at the goal.

    A velocity's danger is near 1 if a person who walks straight on would soon hit a robot that took it. So these are
    soft velocity obstacles. The batch is the last axis throughout, which makes sums over tracks fast.
    """

    tried_x: Tensor
    tried_y: Tensor
    lags: Tensor
    in_the_way: Tensor
    reaches: Tensor

    def __init__(
        self, observation_space: spaces.Dict, robot: Robot, lidar: Lidar, sectors: int, spacing: float
    ) -> None:
        super().__init__(observation_space, robot, lidar, sectors, spacing)
        self._features_dim += _FEATURES
        self.beams = lidar.beams
        self.max_speed = robot.max_speed
        self.contact = robot.reach + PERSON_RADIUS
        self.max_accel = robot.max_accel

        directions = np.append(np.tile(_DIRECTIONS, len(_SPEEDS)), 0)
        speeds = np.append(np.repeat(_SPEEDS, len(_DIRECTIONS)), 0) * robot.max_speed
        # The seconds until the robot begins to take a velocity. Most bases must first turn toward it.
        lags = np.full(_TRIED, sum(robot.delay) / 2)
        if robot.drive != OMNI:
            lags += 0.6 * abs(directions) / robot.max_turn
        self._keep("tried_x", (speeds * np.cos(directions))[:, None])
        self._keep("tried_y", (speeds * np.sin(directions))[:, None])
        self._keep("lags", lags[:, None])
        self._keep("reaches", (robot.reach + _BLOCKED_SECONDS * speeds)[:, None])

        # For each velocity, the sectors that are nearest to its direction.
        offsets = abs(np.angle(np.exp(1j * (self.bearings - directions[:, None]))))
        count = int((offsets[_DIRECTIONS.tolist().index(0)] <= _BLOCKED_ANGLE).sum()) or 1
        self._keep("in_the_way", offsets.argsort(1)[:, :count].T.ravel(), torch.long)

    def _features(self, observation: Observation, ranges: Tensor) -> list[Tensor]:
        threats = self.threats(observation)
        danger = self.dangers(observation, threats)
        rows = [3 * danger - 0.7, self._danger_at_goal(observation["goal"], threats)]

        x, y, vx, vy, confidence = (field[:_SHOWN] for field in threats)
        nearness = confidence.sign() * 1.5 / ((x * x + y * y).sqrt() + 0.3)
        rows += [x * nearness, y * nearness, 1.5 * vx, 1.5 * vy, confidence, nearness]

        progress = self.free_progress(observation, ranges)
        for weight in _DANGER_WEIGHTS:
            score = progress - weight * danger
            rows += [*self.soft_choice(score) * (2 / self.max_speed), score.amax(0, keepdim=True)]
        return [*super()._features(observation, ranges), torch.cat(rows).T]

    def threats(self, observation: Observation) -> Threats:
        """Return the tracks that will soon be nearest, in that order."""
        rows = observation["scan"][:, self.beams :].unflatten(1, (PEOPLE_ROWS, -1))
        x, y, vx, vy, confidence = rows.unbind(1)
        soon = (x + _THREAT_SECONDS * vx) ** 2 + (y + _THREAT_SECONDS * vy) ** 2
        remoteness = torch.where(confidence > 0, soon + 0.3 * (x * x + y * y), torch.inf)
        _, nearest = remoteness.topk(LEAST_TRACKS, largest=False)
        # Unused tracks tie, and ONNX breaks ties otherwise than torch does. So they must all be alike.
        rows = rows * (confidence > 0)[:, None]
        chosen = rows.gather(2, nearest[:, None].expand(-1, PEOPLE_ROWS, -1))
        return Threats(*chosen.permute(1, 2, 0).contiguous().unbind(0))

    def dangers(self, observation: Observation, threats: Threats) -> Tensor:
        """Return the danger of each velocity, [velocities, N]. The last is that of standing still."""
        own_x, own_y, _ = (each.T for each in twist_of(observation["velocity"]))
        x, y, vx, vy, confidence = (field[:, None] for field in threats)
        change = ((self.tried_x - own_x).square_() + (self.tried_y - own_y).square_()).sqrt_()
        lags = self.lags + change / (2 * self.max_accel)
        # [tracks, velocities, N]: where each person is, relative to the robot, once it has the velocity.
        start_x = torch.addcmul(x, vx - own_x, lags)
        start_y = torch.addcmul(y, vy - own_y, lags)
        danger = self._danger(start_x, start_y, self.tried_x - vx, self.tried_y - vy, _HORIZON_SECONDS)
        return danger.mul_(confidence).sum(0)

    def free_progress(self, observation: Observation, ranges: Tensor) -> Tensor:
        """Return each velocity's share of the top speed toward the plan ahead, less a price if the scan blocks it."""
        target_x, target_y = observation["plan"][:, 2 * _TARGET_POINT : 2 * _TARGET_POINT + 2].T.split(1)
        scale = self.max_speed * (target_x**2 + target_y**2).sqrt().clamp(min=self.contact)
        own_x, own_y, _ = (each.T for each in twist_of(observation["velocity"] * (_PERSISTENCE / self.max_speed**2)))
        progress = self.tried_x * (target_x / scale + own_x) + self.tried_y * (target_y / scale + own_y)
        room = ranges.T.index_select(0, self.in_the_way).unflatten(0, (-1, _TRIED)).amin(0)
        return progress - _BLOCKED_WEIGHT * (1 - room / self.reaches).clamp(min=0.0)

    def soft_choice(self, score: Tensor) -> Tensor:
        """Return x and y of the mean velocity under a softmax of the scores, [2, 1, N]."""
        weights = (_SHARPNESS * score).softmax(0)
        return torch.stack([self.tried_x.T @ weights, self.tried_y.T @ weights])

    def _danger(self, x: Tensor, y: Tensor, closing_x: Tensor, closing_y: Tensor, horizon: float) -> Tensor:
        """Return the danger of the closest approach to a person at (x, y), toward whom the robot closes so fast."""
        squared_speed = torch.addcmul(closing_x * closing_x, closing_y, closing_y).add_(1e-4)
        seconds = torch.addcmul(x * closing_x, y, closing_y).div_(squared_speed).clamp_(0.0, horizon)
        miss_x = torch.addcmul(x, closing_x, seconds, value=-1)
        miss_y = torch.addcmul(y, closing_y, seconds, value=-1)
        gap = torch.addcmul(miss_x * miss_x, miss_y, miss_y).sqrt_().sub_(self.contact)
        doubt = (seconds * _DOUBT_A_SECOND).add_(_DOUBT_METRES)
        return gap.div_(doubt).neg_().add_(_CAUTION).sigmoid_().mul_((seconds / -_URGENCY_SECONDS).exp_())

    def _danger_at_goal(self, goal: Tensor, threats: Threats) -> Tensor:
        """Return the danger of driving straight to a near goal and standing there, [1, N]."""
        x, y, vx, vy, confidence = threats
        goal_x, goal_y = goal.T.split(1)
        seconds = (goal_x**2 + goal_y**2).sqrt() / self.max_speed
        danger = self._danger(x + seconds * vx - goal_x, y + seconds * vy - goal_y, -vx, -vy, _PARKING_SECONDS)
        return 4 * (danger * confidence).amax(0, keepdim=True) * (1 - seconds / _HORIZON_SECONDS).clamp(min=0.0)
