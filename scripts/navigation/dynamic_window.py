"""A plain dynamic window (Fox, Burgard and Thrun, 1997), on the same scan, goal and velocity as a learned policy."""

import numpy as np
import torch

from saferl_dual.tasks.navigation.settings import Lidar, Robot


class DynamicWindow(torch.nn.Module):
    """Of the arcs within reach in one period, the best for heading, room and speed among those on which it can stop."""

    def __init__(self, robot: Robot, lidar: Lidar, margin=0.04, look=1.5, weights=(1.0, 1.0, 0.5)):
        super().__init__()
        self.robot, self.radius, self.look, self.weights = robot, robot.reach + margin, look, weights
        self.beams = list(lidar.thinned(61).used)
        self.directions = torch.tensor(np.exp(1j * lidar.angles[self.beams]), dtype=torch.complex64)
        self.window = torch.cartesian_prod(torch.linspace(-1, 1, 5), torch.linspace(-1, 1, 9))

    def forward(self, observation):
        return torch.cat(
            [self.choose(*each) for each in zip(*(part.split(64) for part in observation.values()), strict=True)]
        )

    def choose(self, scan, goal, velocity):
        robot, radius = self.robot, self.radius
        commands = (
            velocity[:, None] + self.window * torch.tensor([robot.max_accel, robot.max_turn_accel]) * robot.period
        )
        speed, turn = (
            commands[..., 0].clamp(0, robot.max_speed),
            commands[..., 1].clamp(-robot.max_turn, robot.max_turn),
        )
        # Each arc is a circle about (0, bend), mirrored so that it turns left.
        points = (scan[:, self.beams] * self.directions)[:, None]
        bend = (speed.clamp(min=1e-3) / turn.abs().clamp(min=1e-2))[..., None]
        x, y = points.real, points.imag * torch.where(turn < 0, -1.0, 1.0)[..., None]
        off = torch.hypot(x, y - bend) - bend
        along = bend * (torch.atan2(x, bend - y) % (2 * torch.pi))
        room = torch.where(off.abs() < radius, along - (radius**2 - off**2).clamp(min=0).sqrt(), self.look)
        room = room.amin(2).clamp(0, self.look)
        # With a reserve, since braking leaves the arc.
        braking = 2 * speed * robot.period + speed**2 / robot.max_accel
        seconds = robot.period + turn.abs() / robot.max_turn_accel + 0.3
        bearing = torch.atan2(goal[:, 1:], goal[:, :1]) - turn * seconds
        heading = 1 - torch.atan2(bearing.sin(), bearing.cos()).abs() / torch.pi
        useful = room.minimum(goal.norm(dim=1, keepdim=True)) * (speed > 0) / self.look
        score = self.weights[0] * heading + self.weights[1] * useful + self.weights[2] * speed / robot.max_speed
        best = torch.where(braking <= room, score, room - speed - 10).argmax(1, keepdim=True)
        return torch.cat([speed.gather(1, best), turn.gather(1, best)], 1)
