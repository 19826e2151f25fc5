"""How the robot and the people move in one period."""

import math

from saferl_dual.envs.kernels.jit import Record, clip, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim.contacts import clearance, disc_gap, point_clearance
from saferl_dual.tasks.navigation.sim.crowd import walk
from saferl_dual.tasks.navigation.sim.records import DISC_RADIUS, DISC_STEP_X, DISC_STEP_Y, DISC_X, DISC_Y, Atlas

# A clearance of this many metres, or less, is a collision.
TOUCH = 1e-3
# Clearances are computed up to this many metres.
MOST_CLEARANCE = 0.25
# People do not step nearer to the robot than this many metres.
_PERSONAL_SPACE = 0.05
# The error of the estimated pose keeps its correlation for this many seconds.
_DRIFT_SECONDS = 5.0


@portable
def follow_command(task: Record, world: Record, entry: int, command: float) -> None:
    """Queue one entry of a new command, and accelerate toward the delayed one.

    A delay that is no whole number of periods interpolates between two commands.
    """
    whole_periods = int(world.delay)
    for age in range(whole_periods + 1, 0, -1):
        world.commands[age, entry] = world.commands[age - 1, entry]
    world.commands[0, entry] = command
    newer = world.commands[whole_periods, entry]
    older = world.commands[whole_periods + 1, entry]
    delayed = newer + (world.delay - whole_periods) * (older - newer)
    world.velocity[entry] += clip(delayed - world.velocity[entry], task.most_acceleration[entry] * task.period)


@portable
def with_slip(task: Record, world: Record, vx: float, vy: float, turn: float) -> tuple[float, float, float]:
    """Return the twist that is left when the wheels on each side lose their share of it to slip.

    A car's steering decides its path, so slip only slows it.
    """
    mean_slip = (world.left_slip + world.right_slip) / 2
    if task.min_turn_radius > 0:
        return vx * (1 - mean_slip), vy, turn * (1 - mean_slip)
    left = (vx - turn * task.track / 2) * (1 - world.left_slip)
    right = (vx + turn * task.track / 2) * (1 - world.right_slip)
    return (left + right) / 2, vy * (1 - mean_slip), (right - left) / task.track


@portable
def move_robot(atlas: Atlas, world: Record, vx: float, vy: float, turn: float) -> None:
    """Integrate a constant twist in the robot's frame exactly, until the period ends or the robot collides.

    In t seconds the robot turns by 2h = ωt, and moves by (vx, vy) · t · sin(h) / h in its frame at half that turn.
    No point of it moves further than its clearance at once (conservative advancement), so it cannot jump a wall.
    A crowd walks meanwhile, so that no contact between two decisions is missed.
    """
    task = atlas.task[0]
    vy *= world.hand
    turn *= world.hand
    fastest_point = math.sqrt(vx * vx + vy * vy) + abs(turn) * (task.reach - task.radius) + 1e-12
    if task.has_crowd:
        fastest_point += task.most_pace
    remaining = task.period
    while remaining > 0 and world.gap > TOUCH:
        seconds = min(remaining, world.gap / fastest_point)
        half_turn = turn * seconds / 2
        chord_over_arc = 1.0
        if abs(half_turn) > 1e-9:
            chord_over_arc = math.sin(half_turn) / half_turn
        ahead = vx * seconds * chord_over_arc
        left = vy * seconds * chord_over_arc
        cos = math.cos(world.yaw + half_turn)
        sin = math.sin(world.yaw + half_turn)
        world.x = world.x + ahead * cos - left * sin
        world.y = world.y + ahead * sin + left * cos
        world.yaw += 2 * half_turn
        if task.has_crowd:
            walk(world, seconds / task.period)
        world.gap = clearance(atlas, world, MOST_CLEARANCE)
        remaining -= seconds


@portable
def drift_estimate(task: Record, world: Record, seconds: float) -> None:
    """Advance the error of the estimated pose, an Ornstein-Uhlenbeck process. After infinite time it is a new draw."""
    kept = math.exp(-seconds / _DRIFT_SECONDS)
    for axis in range(3):
        error = 0.0
        if task.pose_error[axis] > 0:
            # The sum of three uniform numbers is nearly a standard normal one.
            normal = uniform(world, -1, 1) + uniform(world, -1, 1) + uniform(world, -1, 1)
            error = kept * world.pose_error[axis] + math.sqrt(1 - kept**2) * task.pose_error[axis] * normal
        world.pose_error[axis] = error


@portable
def move_yielding_people(atlas: Atlas, world: Record) -> None:
    """Walk each person straight on. One whose step would touch a wall or the robot stops and picks a new heading."""
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    cos = math.cos(world.yaw)
    sin = math.sin(world.yaw)
    for index in range(world.discs):
        disc = world.disc[index]
        stride = math.sqrt(disc[DISC_STEP_X] ** 2 + disc[DISC_STEP_Y] ** 2)
        if stride == 0:
            continue
        x = disc[DISC_X] + disc[DISC_STEP_X]
        y = disc[DISC_Y] + disc[DISC_STEP_Y]
        room = max(disc[DISC_RADIUS], stride)
        gap = disc_gap(task, world, cos, sin, x, y, disc[DISC_RADIUS])
        if gap > _PERSONAL_SPACE and point_clearance(atlas, grid, grid.first_bucket, x, y, 2 * room) > room:
            disc[DISC_X] = x
            disc[DISC_Y] = y
            world.gap = min(world.gap, gap)
        else:
            heading = uniform(world, -math.pi, math.pi)
            disc[DISC_STEP_X] = stride * math.cos(heading)
            disc[DISC_STEP_Y] = stride * math.sin(heading)
