"""A dynamic window (Fox, Burgard and Thrun, 1997), on the same observation as a learned policy."""

import torch

from saferl_dual.tasks.navigation.sim.drives import drive_of
from saferl_dual.tasks.navigation.site import Site
from saferl_dual.tasks.navigation.twists import twist_of
from scripts.navigation.pure_pursuit import command_for, free_length, nonzero, point_ahead

BEAMS_IN_A_SECTOR = 3


class DynamicWindow(torch.nn.Module):
    """Chooses among the arcs that the robot can reach in one period and can still stop on.

    The score of an arc is a weighted sum of its heading toward a point of the plan, its free length and its speed. The
    arcs begin where the robot will be once the mean delay has passed. An omnidirectional base has arcs that set off
    sideways too, and a car only those that it can steer.
    """

    def __init__(self, site: Site, margin=0.06, lookahead=1.5, target=1.2, weights=(1.0, 0.5, 0.3)):
        super().__init__()
        self.robot = site.robot
        self.radius = site.robot.reach + margin
        self.lookahead = lookahead
        self.target_index = target / site.world.plan_spacing
        self.weights = weights
        self.latency = sum(site.robot.delay) / 2
        if site.lidar.rate:
            self.latency += 0.5 / site.lidar.rate
        self.position = complex(*site.lidar.mount[:2])
        self.directions = torch.polar(torch.ones(()), torch.tensor(site.lidar.angles, dtype=torch.float32))
        steps = (5, 3, 7) if site.robot.max_sideways else (5, 9)
        self.window = torch.cartesian_prod(*(torch.linspace(-1, 1, count) for count in steps))
        self.accelerations = torch.tensor([entry.most_acceleration for entry in drive_of(site.robot)])

    def forward(self, observation):
        # The nearest return of each sector.
        ranges, beams = torch.max_pool1d_with_indices(-observation["scan"][:, None], BEAMS_IN_A_SECTOR, ceil_mode=True)
        points = self.position - ranges[:, 0] * self.directions[beams[:, 0]]
        target = point_ahead(observation["plan"], torch.full((len(points),), self.target_index))[:, None]
        ahead, left, turned = twist_of(self.latency * observation["velocity"])
        place = torch.complex(ahead, left) * torch.exp(0.5j * turned)
        points, target = ((each - place) * torch.exp(-1j * turned) for each in (points, target))
        # Chunks of 64 robots keep the [robots, arcs, points] tensors small.
        chunks = [each.split(64) for each in (points, target, observation["commands"][:, : len(self.accelerations)])]
        return torch.cat([self.choose(*chunk) for chunk in zip(*chunks, strict=True)])

    def choose(self, points, target, last_command):
        robot = self.robot
        commands = last_command[:, None] + self.window * self.accelerations * robot.period
        forward, sideways, turn = (each[..., 0] for each in twist_of(commands))
        course = torch.atan2(sideways, forward.clamp(min=0))
        speed = torch.hypot(forward.clamp(min=0), sideways).clamp(max=robot.max_speed)
        turn = turn.clamp(-robot.max_turn, robot.max_turn)
        if robot.min_turn_radius:
            turn = turn.clamp(-speed / robot.min_turn_radius, speed / robot.min_turn_radius)
        points = points[:, None]
        if robot.max_sideways:
            points = points * torch.exp(-1j * course)[..., None]
        room = free_length(points, speed.clamp(min=1e-3) / nonzero(turn), self.radius)
        room = room.clamp(max=self.lookahead)

        seconds = robot.period + turn.abs() / robot.max_turn_accel + 0.3
        bearing = target.angle() - turn * seconds
        heading = 1 - torch.atan2(bearing.sin(), bearing.cos()).abs() / torch.pi
        clearance = torch.where(speed > 0, room.minimum(target.abs()), 0.0) / self.lookahead
        forward = speed * course.cos()
        heading_weight, clearance_weight, speed_weight = self.weights
        score = heading_weight * heading + clearance_weight * clearance + speed_weight * forward / robot.max_speed

        # This is twice the braking distance, since braking leaves the arc. It must also stop at the plan's end.
        braking_distance = 2 * speed * robot.period + speed**2 / robot.max_accel
        # If it can stop on no arc, it takes a slow one with room.
        score = torch.where(braking_distance <= room.minimum(target.abs()), score, room - speed - 10)
        best = score.argmax(1, keepdim=True)
        return command_for(robot, *(each.gather(1, best)[:, 0] for each in (forward, speed * course.sin(), turn)))
