"""Regulated pure pursuit (Macenski, Singh, Martín and Ginés, 2023), on the same observation as a learned policy."""

import torch

from saferl_dual.tasks.navigation.site import Site

# The robot stops this many metres before anything on its arc to the plan.
STANDOFF = 0.15


class RegulatedPurePursuit(torch.nn.Module):
    """Steers along the arc to a point of the plan, and slows for tight curves, for what is near, and for the goal.

    It stops for anything on that arc, and never leaves the plan to go around. As in Nav2, it never moves sideways, and
    on a car it never turns in place.
    """

    def __init__(self, site: Site, seconds=0.8, least_lookahead=0.4, tight_radius=0.9, near=0.35, margin=0.01):
        super().__init__()
        self.robot = site.robot
        self.spacing = site.world.plan_spacing
        self.seconds = seconds
        self.least_lookahead = least_lookahead
        self.tight_radius = tight_radius
        self.near = near
        self.radius = site.robot.reach + margin
        self.position = complex(*site.lidar.mount[:2])
        self.directions = torch.polar(torch.ones(()), torch.tensor(site.lidar.angles, dtype=torch.float32))

    def forward(self, observation):
        robot = self.robot
        present_speed = observation["velocity"][:, 0].abs()
        lookahead = (self.seconds * present_speed).clamp(min=self.least_lookahead)
        target = point_ahead(observation["plan"], lookahead / self.spacing)
        curvature = 2 * target.imag / target.abs().clamp(min=1e-3) ** 2
        points = self.position + observation["scan"] * self.directions

        gap = points.abs().amin(1) - robot.reach
        by_curve = 1 / (self.tight_radius * curvature.abs()).clamp(min=1)
        by_gap = (gap / self.near).clamp(0.25, 1)
        by_goal = (observation["goal"].norm(dim=1) / (0.6 * robot.max_speed)).clamp(0.1, 1)
        speed = robot.max_speed * by_curve.minimum(by_gap).minimum(by_goal)

        reaction = robot.delay[1] + 2 * robot.period
        braking_distance = reaction * speed + speed**2 / (2 * robot.max_accel)
        room = free_length(points[:, None], 1 / nonzero(curvature)[:, None], self.radius)[:, 0]
        room = torch.where(room < target.abs(), room - STANDOFF, room)
        turn = speed * curvature
        speed = speed * (room / braking_distance).clamp(0, 1)
        if robot.min_turn_radius:
            turn = speed * curvature

        bearing = target.angle()
        turns_in_place = bearing.abs() > (torch.inf if robot.min_turn_radius else torch.pi / 4)
        speed = torch.where(turns_in_place, 0.0, speed)
        turn = torch.where(turns_in_place, 2 * bearing, turn)
        return command_for(robot, speed, torch.zeros_like(speed), turn.clamp(-robot.max_turn, robot.max_turn))


def command_for(robot, forward, sideways, turn):
    if robot.max_sideways:
        return torch.stack([forward, sideways, turn], 1)
    return torch.stack([forward, turn], 1)


def nonzero(values):
    return torch.where(values.abs() < 1e-2, 1e-2, values)


def point_ahead(plan, index):
    """Return x + iy of the observed plan at a fractional index, for each robot."""
    points = torch.view_as_complex(plan.unflatten(1, (-1, 2)).contiguous())
    index = index.clamp(max=points.shape[1] - 1.001)[:, None]
    before = points.gather(1, index.long())
    after = points.gather(1, index.long() + 1)
    return (before + index.frac() * (after - before))[:, 0]


def free_length(points, turn_radius, radius):
    """Return how far a disc can drive along each arc, [N, arcs], before it touches any of the points, [N, 1, P].

    An arc is a circle about (0, turn_radius). A point that is already within `radius` stops only an arc toward it.
    """
    # Each arc is mirrored so that it turns left.
    x = points.real
    y = points.imag * turn_radius.sign()[..., None]
    turn_radius = turn_radius.abs()[..., None]
    across = torch.hypot(x, y - turn_radius) - turn_radius
    along = turn_radius * (torch.atan2(x, turn_radius - y) % (2 * torch.pi))
    to_contact = along - (radius**2 - across**2).clamp(min=0).sqrt()
    return torch.where(across.abs() < radius, to_contact, torch.inf).amin(2).clamp(min=0)
