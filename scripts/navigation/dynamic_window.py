"""A plain dynamic window (Fox, Burgard and Thrun, 1997), on the same scan, goal and velocity as a learned policy."""

import numpy as np
import torch

from saferl_dual.tasks.navigation.settings import Lidar, Robot


class DynamicWindow(torch.nn.Module):
    """Chooses among the arcs that the robot can reach in one period and can still stop on.

    The score of an arc is a weighted sum of its heading towards the goal, its free length and its speed.
    """

    def __init__(self, robot: Robot, lidar: Lidar, margin=0.04, lookahead=1.5, weights=(1.0, 1.0, 0.5)):
        super().__init__()
        self.robot = robot
        self.radius = robot.reach + margin
        self.lookahead = lookahead
        self.weights = weights
        self.beams = list(lidar.thinned(61))
        self.directions = torch.tensor(np.exp(1j * lidar.angles[self.beams]), dtype=torch.complex64)
        self.window = torch.cartesian_prod(torch.linspace(-1, 1, 5), torch.linspace(-1, 1, 9))

    def forward(self, observation):
        # Chunks of 64 robots keep the [robots, arcs, beams] tensors small.
        chunks = [part.split(64) for part in observation.values()]
        return torch.cat([self.choose(scan, goal, velocity) for scan, goal, velocity in zip(*chunks, strict=True)])

    def free_length(self, scan, speed, turn):
        """Return how far the robot can drive along each arc, up to the lookahead."""
        points = (scan[:, self.beams] * self.directions)[:, None]
        # Each arc is a circle about (0, turn_radius), mirrored so that it turns left.
        turn_radius = (speed.clamp(min=1e-3) / turn.abs().clamp(min=1e-2))[..., None]
        x = points.real
        y = points.imag * torch.where(turn < 0, -1.0, 1.0)[..., None]
        across = torch.hypot(x, y - turn_radius) - turn_radius
        along = turn_radius * (torch.atan2(x, turn_radius - y) % (2 * torch.pi))
        to_contact = along - (self.radius**2 - across**2).clamp(min=0).sqrt()
        lengths = torch.where(across.abs() < self.radius, to_contact, self.lookahead)
        return lengths.amin(2).clamp(0, self.lookahead)

    def choose(self, scan, goal, velocity):
        robot = self.robot
        accelerations = self.window * torch.tensor([robot.max_accel, robot.max_turn_accel])
        commands = velocity[:, None] + accelerations * robot.period
        speed = commands[..., 0].clamp(0, robot.max_speed)
        turn = commands[..., 1].clamp(-robot.max_turn, robot.max_turn)
        free_length = self.free_length(scan, speed, turn)

        seconds = robot.period + turn.abs() / robot.max_turn_accel + 0.3
        bearing = torch.atan2(goal[:, 1:], goal[:, :1]) - turn * seconds
        heading = 1 - torch.atan2(bearing.sin(), bearing.cos()).abs() / torch.pi
        useful_length = free_length.minimum(goal.norm(dim=1, keepdim=True))
        clearance = torch.where(speed > 0, useful_length, 0.0) / self.lookahead
        heading_weight, clearance_weight, speed_weight = self.weights
        score = heading_weight * heading + clearance_weight * clearance + speed_weight * speed / robot.max_speed

        # This is twice the braking distance, since braking leaves the arc.
        braking_distance = 2 * speed * robot.period + speed**2 / robot.max_accel
        # If it can stop on no arc, it takes a slow one with room.
        score = torch.where(braking_distance <= free_length, score, free_length - speed - 10)
        best = score.argmax(1, keepdim=True)
        return torch.cat([speed.gather(1, best), turn.gather(1, best)], 1)
