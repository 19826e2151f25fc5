"""A last check inside the graph: a command is sent only if the robot could still stop after it."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.tasks.navigation.scan_points import NearestReturns
from saferl_dual.tasks.navigation.settings import Lidar, Robot
from saferl_dual.tasks.navigation.sim.drives import drive_of
from saferl_dual.tasks.navigation.twists import turned, twist_of

# The shares of a command's speed that are tried, in order. If none passes, the command is to stop.
_SHARES = (1.0, 0.5, 0.0)
# The robot must stop this many metres from every return.
_MARGIN = 0.02
# A return that is that near already does not forbid a motion which comes no nearer, but for rounding.
_ROUNDING = 1e-5
_BRAKING_STEPS = 3
# The nearest return of each of this many sectors is tested.
_SECTORS = 61


class StopCheck(nn.Module):
    """Lowers a command's speed until the robot would stay clear of the scan, if it braked one period later.

    The scan's age and the delay are not known, so the motion is tested with the shortest and with the longest. The
    robot is taken as the box around its footprint. With no beam behind it, it never reverses.

    Motions are [shares, latencies, N, ...].
    """

    least: Tensor
    most: Tensor
    accelerations: Tensor
    shares: Tensor
    scan_ages: Tensor
    delays: Tensor

    def __init__(self, robot: Robot, lidar: Lidar) -> None:
        super().__init__()
        self.robot = robot
        self.nearest_returns = NearestReturns(lidar, _SECTORS)
        _, least, most, accelerations = (list(each) for each in zip(*drive_of(robot), strict=True))
        sees_behind = np.cos(lidar.angles).min() < -math.cos(lidar.angles[1] - lidar.angles[0])
        if not sees_behind:
            least[0] = 0.0
        # A car's turn rate falls with its speed, and any other base may turn on the spot.
        shares = [[share] * (len(most) - 1) + [share if robot.min_turn_radius else 1.0] for share in _SHARES]
        constants = {
            "least": least,
            "most": most,
            "accelerations": accelerations,
            "shares": np.array(shares)[:, None],
            "scan_ages": np.array([0.0, 1 / (lidar.rate or math.inf)])[:, None, None],
            "delays": np.array(robot.delay)[:, None, None],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, observation: Observation, command: Tensor) -> Tensor:
        # A command that the base cannot follow at once would go on speeding it up for longer than is tested here.
        last = observation["commands"][:, : command.shape[1]]
        most_change = self.accelerations * self.robot.period
        command = command.clamp(last.clamp(max=0.0) - most_change, last.clamp(min=0.0) + most_change)
        tried = self.shares * self._allowed(command)
        points = self.nearest_returns(observation["scan"])
        start, *later = self._poses(observation, tried[:, None])
        least_gap = self._gaps(points, start).sub_(_ROUNDING).clamp_(max=_MARGIN)
        gap = self._gaps(points, later[0])
        for pose in later[1:]:
            gap = torch.minimum(gap, self._gaps(points, pose))
        is_safe = gap.sub_(least_gap).amin(3).amin(1) >= 0
        chosen = torch.zeros_like(command)
        for index in reversed(range(len(_SHARES))):
            chosen = torch.where(is_safe[index, :, None], tried[index], chosen)
        return chosen

    def _allowed(self, command: Tensor) -> Tensor:
        """As `allowed_twist` in sim/drives.py."""
        robot = self.robot
        command = command.clamp(self.least, self.most)
        forward, sideways, turn = twist_of(command)
        if robot.min_turn_radius:
            most_turn = forward.abs() / robot.min_turn_radius
            return torch.cat([forward, turn.clamp(-most_turn, most_turn)], 1)
        if not robot.max_sideways:
            return command
        limit = torch.where(forward < 0, self.least[0], self.most[0])
        excess = ((forward / limit) ** 2 + (sideways / robot.max_sideways) ** 2).sqrt().clamp(min=1.0)
        return torch.cat([forward / excess, sideways / excess, turn], 1)

    def _poses(self, observation: Observation, tried: Tensor) -> list[Tensor]:
        """Return the pose at which a command takes effect, that after it, and some while the robot brakes."""
        velocity = observation["velocity"]
        pose = _driven(velocity.new_zeros(3), velocity * self.scan_ages)
        # During the delay, the base carries out the command before the last, and then the last.
        last, earlier = observation["commands"].split(velocity.shape[1], 1)
        last_seconds = self.delays.clamp(max=self.robot.period)
        for command, seconds in ((earlier, self.delays - last_seconds), (last, last_seconds)):
            velocity = self._accelerated(velocity, command, seconds)
            pose = _driven(pose, velocity * seconds)
        poses = [pose]
        velocity = self._accelerated(velocity, tried, self.robot.period)
        poses.append(_driven(poses[-1], velocity * self.robot.period))

        seconds = (velocity.abs() / self.accelerations).amax(3, keepdim=True) / _BRAKING_STEPS
        for _ in range(_BRAKING_STEPS):
            slower = self._accelerated(velocity, torch.zeros_like(velocity), seconds)
            poses.append(_driven(poses[-1], (velocity + slower) / 2 * seconds))
            velocity = slower
        return poses

    def _accelerated(self, velocity: Tensor, command: Tensor, seconds: Tensor | float) -> Tensor:
        most = self.accelerations * seconds
        return velocity + torch.minimum(torch.maximum(command - velocity, -most), most)

    def _gaps(self, points: tuple[Tensor, Tensor], pose: Tensor) -> Tensor:
        """Return the distance from each point to the robot at a pose, which is negative inside it."""
        x, y, yaw = pose.split(1, -1)
        ahead = points[0] - x
        left = points[1] - y
        if not self.robot.footprint:
            return ahead.square_().addcmul_(left, left).sqrt_().sub_(self.robot.rounding)
        rear, right = self.robot.corners.min(0).tolist()
        front, far_left = self.robot.corners.max(0).tolist()
        ahead, left = turned(ahead, left, yaw)
        past_end = torch.maximum(ahead - front, rear - ahead)
        past_side = torch.maximum(left - far_left, right - left)
        outside = (past_end.clamp(min=0.0) ** 2 + past_side.clamp(min=0.0) ** 2).sqrt()
        return outside + torch.maximum(past_end, past_side).clamp(max=0.0)


def _driven(pose: Tensor, motion: Tensor) -> Tensor:
    """Return x, y and yaw after a motion, which is a velocity times its seconds."""
    ahead, left, turn = twist_of(motion)
    yaw = pose[..., 2:] + turn / 2
    return pose + torch.cat([*turned(ahead, left, -yaw), turn], -1)
