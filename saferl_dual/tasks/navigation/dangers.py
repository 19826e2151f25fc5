"""How near the robot's paths come to people and to walls. A danger is about 1 for a contact that is imminent.

The batch is the last axis throughout.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from saferl_dual.tasks.navigation.manoeuvres import SECONDS, Paths
from saferl_dual.tasks.navigation.scan_points import NearestReturns
from saferl_dual.tasks.navigation.settings import Lidar, Robot
from saferl_dual.tasks.navigation.tracking import Tracks

# So many tracks are tested: those that will be nearest in this many seconds.
THREATS = 8
_THREAT_SECONDS = 0.8
_LEAST_MOBILITY = 0.1
# The standard deviation of a person's forecast place: metres now, a share of the track's own, and metres a second.
_STD = 0.06
_TRACK_STD = 0.3
_STD_A_SECOND = 0.12
# Most contacts are with someone who has turned back. So a person may also turn after this many seconds, and then go
# any way. That is tested at the first points of a path.
_TURNING_SECONDS = 0.15
_TURNING_STD_A_SECOND = 0.35
_TURNING_POINTS = 6
# A danger is 1 with a person's centre this many metres beyond the footprint and any personal space.
# It falls as a power of the distance.
_FULL_DANGER_METRES = 0.1
_POWER = 8
_MOST_DANGER = 6.0
# A forecast with this standard deviation has half the danger, since the person's chance is spread more widely.
_HALVING_STD = 0.32

# Walls are the nearest return in each of so many sectors. Only the first points of a path are tested against them.
_SECTORS = 36
_WALL_POINTS = 7
# A wall's danger is 1 at a touch, and falls by a factor of e over this time.
_WALL_SECONDS = 0.7
# A return this near to a moving track belongs to it.
_PERSON_METRES = 0.45
_FAR = 1e3


class _Forecast(NamedTuple):
    """Where people will be. Each field is [seconds, THREATS, N], and may end before the paths do."""

    x: Tensor
    y: Tensor
    variance: Tensor


def threats_among(tracks: Tracks) -> Tracks:
    """Return the moving tracks that will soon be nearest, in that order. Each field is [THREATS, N]."""
    is_mobile = tracks.mobility > _LEAST_MOBILITY
    soon = (tracks.x + _THREAT_SECONDS * tracks.vx) ** 2 + (tracks.y + _THREAT_SECONDS * tracks.vy) ** 2
    remoteness = torch.where(is_mobile, soon + 0.3 * (tracks.x**2 + tracks.y**2), torch.inf)
    _, nearest = remoteness.topk(THREATS, largest=False)
    # Unused tracks tie, and ONNX breaks ties otherwise than torch does. So they must all be alike.
    return Tracks(*((field * is_mobile).gather(1, nearest).T.contiguous() for field in tracks))


class Dangers(nn.Module):
    """Each method returns [paths, N]. A danger from a person t seconds ahead is discounted by exp(−t / `urgency`)."""

    seconds: Tensor

    def __init__(self, robot: Robot, lidar: Lidar, urgency: float, personal_space: float = 0.0) -> None:
        super().__init__()
        self.reach = robot.reach
        self.personal_space = personal_space
        self.urgency = urgency
        self.nearest_returns = NearestReturns(lidar, _SECTORS, no_return_range=_FAR)
        self.register_buffer("seconds", torch.tensor(SECONDS)[:, None, None], persistent=False)

    def of_walking_on(self, paths: Paths, threats: Tracks) -> Tensor:
        seconds = self.seconds
        growth = seconds * (2 * threats.covariance + seconds * threats.velocity_variance)
        forecast = _Forecast(
            x=threats.x + seconds * threats.vx,
            y=threats.y + seconds * threats.vy,
            variance=(_STD + _STD_A_SECOND * seconds) ** 2 + _TRACK_STD**2 * (threats.position_variance + growth),
        )
        return self._of_forecast(paths, forecast, threats.mobility)

    def of_turning(self, paths: Paths, threats: Tracks) -> Tensor:
        growing_std = _STD + _TURNING_STD_A_SECOND * self.seconds[:_TURNING_POINTS]
        forecast = _Forecast(
            x=(threats.x + _TURNING_SECONDS * threats.vx).expand(_TURNING_POINTS, -1, -1),
            y=(threats.y + _TURNING_SECONDS * threats.vy).expand(_TURNING_POINTS, -1, -1),
            variance=growing_std**2 + _TRACK_STD**2 * threats.position_variance,
        )
        return self._of_forecast(paths, forecast, threats.mobility)

    def of_walls(self, paths: Paths, threats: Tracks, scan: Tensor, margin: float) -> Tensor:
        """A wall is any return that is not a person's. Its danger falls by a factor of e over `margin` metres."""
        walls_x, walls_y = (each.T.contiguous() for each in self.nearest_returns(scan))
        people_x = torch.where(threats.mobility > 0.5, threats.x, _FAR)
        to_people = _squared_distances(walls_x, walls_y, people_x[:, None], threats.y[:, None]).amin(0)
        walls_x = torch.where(to_people < _PERSON_METRES**2, _FAR, walls_x)

        x = paths.x[:_WALL_POINTS]
        y = paths.y[:_WALL_POINTS]
        least = torch.full_like(x, _FAR)
        # One sector at a time, so that the tensors fit in the cache.
        for wall_x, wall_y in zip(walls_x.unbind(), walls_y.unbind(), strict=True):
            least = torch.minimum(least, _squared_distances(x, y, wall_x, wall_y))
        gap = least.sqrt() - self.reach
        danger = (gap.clamp(0.0, 1.0) / -margin).exp() - gap.clamp(max=0.0) / self.reach
        return (danger * ((SECONDS[0] - self.seconds[:_WALL_POINTS]) / _WALL_SECONDS).exp()).amax(0)

    def _of_forecast(self, paths: Paths, forecast: _Forecast, weights: Tensor) -> Tensor:
        """Return the weighted sum, over the people, of the danger at each path's worst moment."""
        points = len(forecast.variance)
        discount = (self.seconds[:points] / self.urgency).exp() * (1 + forecast.variance / _HALVING_STD**2)
        # A danger is (offset + slope · distance)^−power, so the power need be taken only of the least such sum.
        scale = discount ** (1 / _POWER)
        slopes = scale / (_POWER * forecast.variance.sqrt())
        offsets = scale - slopes * (self.reach + self.personal_space + _FULL_DANGER_METRES)

        def sum_at(t: int) -> Tensor:
            squared = _squared_distances(paths.x[t], paths.y[t], forecast.x[t, :, None], forecast.y[t, :, None])
            return torch.addcmul(offsets[t, :, None], slopes[t, :, None], squared.sqrt_())

        least = sum_at(0)
        for t in range(1, points):
            least = torch.minimum(least, sum_at(t))
        danger = least.clamp_(min=_MOST_DANGER ** (-1 / _POWER)).log_().mul_(-_POWER).exp_()
        return (danger * weights[:, None]).sum(0)


def _squared_distances(x: Tensor, y: Tensor, other_x: Tensor, other_y: Tensor) -> Tensor:
    north = y - other_y
    return (x - other_x).square_().addcmul_(north, north)
