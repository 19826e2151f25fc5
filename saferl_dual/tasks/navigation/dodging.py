"""The shield of a policy among people: it replaces a command that leads into someone by a near one that does not."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.tasks.navigation.dangers import Dangers, threats_among
from saferl_dual.tasks.navigation.manoeuvres import FAN_SIZE, Manoeuvres, Paths
from saferl_dual.tasks.navigation.settings import Lidar, Robot
from saferl_dual.tasks.navigation.tracking import Tracks


class _Prices(NamedTuple):
    """A manoeuvre's price is half its squared distance from the wanted one, and what these add."""

    walking_on: float  # for each unit of that danger
    turning: float
    wall_margin: float  # these two are as in `Dangers`
    urgency: float
    lateral: float  # the weight of the lateral number in a squared distance
    persistence: float  # that of the distance from the last manoeuvre, which keeps the robot to one way round
    slowing: float  # for the share of the top speed that is lost, since a slow robot is slow to get away
    sharpness: float  # the dodge is the mean of the manoeuvres, under a softmax of this times their negative prices


_OMNI_PRICES = _Prices(
    walking_on=75, turning=28, wall_margin=0.07, urgency=0.6, lateral=1, persistence=0.5, slowing=0.4, sharpness=8
)
# A base that must turn before it can step aside looks further ahead, and keeps its speed.
_OTHER_PRICES = _Prices(
    walking_on=35, turning=5, wall_margin=0.025, urgency=1.4, lateral=0.4, persistence=0.6, slowing=0.6, sharpness=5
)
_WALL_PRICE = 60.0
# For the share of the top speed toward the blind sector, from where someone may be nearing at `_UNSEEN_SHARE` of it.
_BLIND_PRICE = 7.0
_UNSEEN_SHARE = 0.75
# That also keeps the robot moving. As the blind sector shrinks from this share of the circle, slowing costs this more.
_USUAL_BLIND_SHARE = 0.25
_ALL_AROUND_SLOWING = 1.3
# Every manoeuvre but the wanted one pays this.
_FEE = 0.15
# Within about this many metres of the goal they pay this too, since to arrive ends every danger.
_PARKING_METRES = 0.7
_PARKING_FEE = 1.0
# The wanted command keeps a share of exp(−this · its price above the least), so it is sent as it is if it is the best.
_TAKEOVER = 5.0
# An omnidirectional base turns toward where it goes, at this rate for each radian. It faces the
# sum of the chosen velocity, of this many times the wanted one, and of this share of the top speed straight ahead.
_FACING_GAIN = 4.0
_WANTED_WEIGHT = 1.5
_AHEAD_SHARE = 0.2


class Dodge(nn.Module):
    """Compares the wanted command with a fan of others, each held for 2.5 s, among the tracks of a `PeopleTracker`.

    The wanted command is the last of those that are tried, and is trusted to miss the walls.
    """

    blind_directions: Tensor
    weights: Tensor
    is_other: Tensor

    def __init__(self, robot: Robot, lidar: Lidar, personal_space: float = 0.0) -> None:
        super().__init__()
        self.manoeuvres = Manoeuvres(robot)
        self.is_omni = self.manoeuvres.is_omni
        self.prices = _OMNI_PRICES if self.is_omni else _OTHER_PRICES
        self.dangers = Dangers(robot, lidar, self.prices.urgency, personal_space)
        blind_angle = max(math.tau - (lidar.angle_max - lidar.angle_min), 0)
        self.blind_share = blind_angle / math.tau
        self.slowing = self.prices.slowing + _ALL_AROUND_SLOWING * max(1 - self.blind_share / _USUAL_BLIND_SHARE, 0)
        blind = lidar.angles.mean() + math.pi + blind_angle * np.array([-1, 1]) / 3
        constants = {
            "blind_directions": np.stack([np.cos(blind), np.sin(blind) * self.is_omni])[:, :, None, None],
            "weights": np.array([1, self.prices.lateral])[:, None, None],
            "is_other": (np.arange(FAN_SIZE + 1) < FAN_SIZE)[:, None],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, observation: Observation, state: Tensor, command: Tensor) -> Tensor:
        manoeuvres = self.manoeuvres
        wanted = manoeuvres.of_command(command)
        if self.is_omni:
            wanted = wanted / self._speeds(wanted).clamp(min=1.0)
        tried = torch.cat([manoeuvres.fan.expand(-1, -1, wanted.shape[2]), wanted], 1)
        paths = _last_ending_at(observation["goal"], manoeuvres.paths(observation, tried))
        threats = threats_among(Tracks.of(state))

        last = manoeuvres.of_command(manoeuvres.last_command(observation))
        price = self._price_of_change(tried, wanted, last) + self._price_of_dangers(observation, paths, threats)

        dodge = (tried * (-self.prices.sharpness * price).softmax(0)).sum(1)
        kept_share = (-_TAKEOVER * (price[-1] - price.amin(0))).exp()
        chosen = dodge + kept_share * (wanted[:, 0] - dodge)
        turn = command[:, -1:]
        if self.is_omni:
            ahead, left = chosen + _WANTED_WEIGHT * wanted[:, 0]
            turn = turn + _FACING_GAIN * torch.atan2(left, ahead + _AHEAD_SHARE)[:, None]
        return manoeuvres.command(observation, chosen, turn)

    def _price_of_dangers(self, observation: Observation, paths: Paths, threats: Tracks) -> Tensor:
        """Every manoeuvre but the wanted one also pays for walls, and a fee."""
        prices = self.prices
        walking_on = prices.walking_on * self.dangers.of_walking_on(paths, threats)
        turning = prices.turning * self.dangers.of_turning(paths, threats)
        walls = _WALL_PRICE * self.dangers.of_walls(paths, threats, observation["scan"], prices.wall_margin)
        squared_goal_distance = observation["goal"].square().sum(1)
        fee = _FEE + _PARKING_FEE * (-squared_goal_distance / _PARKING_METRES**2).exp()
        return walking_on + turning + self.is_other * (walls + fee)

    def _price_of_change(self, tried: Tensor, wanted: Tensor, last: Tensor) -> Tensor:
        squares = (tried - wanted) ** 2 + self.prices.persistence * (tried - last) ** 2
        speeds = self._speeds(tried)
        forward, sideways = self.blind_directions
        exposure = (forward * tried[0] + sideways * tried[1] + _UNSEEN_SHARE).clamp(min=0.0).mean(0)
        return (
            (self.weights * squares).sum(0) / 2
            + self.slowing * (speeds[-1] - speeds).clamp(min=0.0)
            + _BLIND_PRICE * self.blind_share * (exposure - exposure[-1]).clamp(min=0.0)
        )

    def _speeds(self, manoeuvres: Tensor) -> Tensor:
        if self.is_omni:
            return (manoeuvres * manoeuvres).sum(0).sqrt()
        return manoeuvres[0]


def _last_ending_at(goal: Tensor, paths: Paths) -> Paths:
    """If the last path leads toward the goal, cut it off at the goal's distance, since the robot will stand there."""
    goal_x, goal_y = goal.T
    x = paths.x[:, -1:]
    y = paths.y[:, -1:]
    share = ((goal_x**2 + goal_y**2) / (x * x + y * y + 1e-6)).sqrt().clamp(max=1.0)
    share = torch.where(x[-1] * goal_x + y[-1] * goal_y > 0, share, 1.0)
    return Paths(torch.cat([paths.x[:, :-1], share * x], 1), torch.cat([paths.y[:, :-1], share * y], 1))
