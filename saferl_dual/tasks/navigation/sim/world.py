"""The reset and the step of one world, for the CPU and for a GPU."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, clip, outlined, portable
from saferl_dual.tasks.navigation.sim import records
from saferl_dual.tasks.navigation.sim.contacts import clearance, point_clearance
from saferl_dual.tasks.navigation.sim.drives import body_twist
from saferl_dual.tasks.navigation.sim.episode import distance_left, draw_episode, squared_goal_distance
from saferl_dual.tasks.navigation.sim.lidar import scan
from saferl_dual.tasks.navigation.sim.motion import (
    MOST_CLEARANCE,
    TOUCH,
    follow_command,
    move_people,
    move_robot,
    with_slip,
)
from saferl_dual.tasks.navigation.sim.records import GOAL_WIDTH, Atlas

# The reward is the progress toward the goal, in seconds at top speed. These are in the same unit.
_ARRIVAL_BONUS = 2.0
# For an entry of the command that changes by its whole upper limit in one step. The penalty is quadratic.
_JUMP_PENALTY = 0.02


@outlined
def _observe(atlas: Atlas, world: Record, observation: np.ndarray, rays: np.ndarray) -> None:
    """Write the scan, the goal in the robot's frame, and the velocity that the wheels report."""
    cos = math.cos(world.yaw)
    sin = math.sin(world.yaw)
    scan(atlas, world, cos, sin, observation, rays)
    beams = atlas.beams.shape[1]
    dx = world.goal_x - world.x
    dy = world.goal_y - world.y
    observation[beams] = cos * dx + sin * dy
    observation[beams + 1] = world.hand * (cos * dy - sin * dx)
    for entry in range(atlas.task[0].command_width):
        observation[beams + GOAL_WIDTH + entry] = world.velocity[entry]


@portable
def _take_action(task: Record, world: Record, action: np.ndarray, outcome: np.ndarray) -> float:
    """Clip the action to the drive's limits and follow it. Return its squared change, in units of the upper limits."""
    jump = 0.0
    for entry in range(task.command_width):
        command = min(max(action[entry], task.least_command[entry]), task.most_command[entry])
        change = abs(command - world.commands[0, entry])
        outcome[records.COMMAND_CHANGE + entry] = change
        jump += (change / task.most_command[entry]) ** 2
        follow_command(task, world, entry, command)
    return jump


@portable
def _keepout_clearance(atlas: Atlas, world: Record, speed: float) -> float:
    """Return the distance from a keep-out zone to the circle around the footprint, or around a whole step if larger."""
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    if grid.first_keepout < 0:
        return MOST_CLEARANCE
    row = int(world.y / grid.resolution)
    column = int(world.x / grid.resolution)
    if atlas.keepout[grid.first_keepout + row * grid.width + column]:
        return 0.0
    radius = max(task.reach, speed * task.period / 2)
    return point_clearance(atlas, grid, grid.first_keepout_bucket, world.x, world.y, radius + MOST_CLEARANCE) - radius


@outlined
def start(atlas: Atlas, world: Record, observation: np.ndarray, rays: np.ndarray) -> None:
    """Begin the episode of `world.seed`, and write its first observation."""
    draw_episode(atlas, world)
    world.gap = clearance(atlas, world, MOST_CLEARANCE)
    _observe(atlas, world, observation, rays)


@outlined
def step(
    atlas: Atlas,
    world: Record,
    action: np.ndarray,
    count: int,
    outcome: np.ndarray,
    observation: np.ndarray,
    final: np.ndarray,
    rays: np.ndarray,
) -> None:
    """Advance one of `count` worlds by a period. A world with no `episodes_left` is skipped.

    With `task.restarts`, an episode's last observation goes to `final`, and the episode whose seed is `count` more
    begins.
    """
    task = atlas.task[0]
    if world.episodes_left == 0:
        return
    jump = _take_action(task, world, action, outcome)
    move_people(atlas, world)
    vx, vy, turn = body_twist(task, world.velocity)
    wheel_speed = math.sqrt(vx * vx + vy * vy)
    vx, vy, turn = with_slip(task, world, vx, vy, turn)
    move_robot(atlas, world, vx, vy, turn)
    world.clock += 1

    collided = world.gap <= TOUCH
    arrived = not collided and squared_goal_distance(world) <= task.tolerance**2
    terminated = collided or arrived
    truncated = not terminated and world.clock >= task.horizon

    distance_before = world.potential
    world.potential = distance_left(atlas, world)
    reward = clip((distance_before - world.potential) / task.max_speed, 2 * task.period)
    if arrived:
        reward += _ARRIVAL_BONUS

    outcome[records.REWARD] = reward - _JUMP_PENALTY * jump
    outcome[records.TERMINATED] = terminated
    outcome[records.TRUNCATED] = truncated
    outcome[records.ARRIVED] = arrived
    outcome[records.NOT_ARRIVED] = collided or truncated
    outcome[records.COLLIDED] = collided
    outcome[records.CLEARANCE] = world.gap
    outcome[records.KEEPOUT_CLEARANCE] = _keepout_clearance(atlas, world, wheel_speed)
    outcome[records.IN_KEEPOUT] = outcome[records.KEEPOUT_CLEARANCE] <= 0

    if (terminated or truncated) and task.restarts:
        _observe(atlas, world, final, rays)
        world.seed += np.uint64(count)
        world.episodes_left -= 1
        start(atlas, world, observation, rays)
    else:
        _observe(atlas, world, observation, rays)
