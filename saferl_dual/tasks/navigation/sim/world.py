"""One world's start and step, for the CPU and for a GPU."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, clip, outlined, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim import records
from saferl_dual.tasks.navigation.sim.contacts import clearance, disc_gap, point_clearance
from saferl_dual.tasks.navigation.sim.episode import distance_left, draw_episode
from saferl_dual.tasks.navigation.sim.lidar import observe
from saferl_dual.tasks.navigation.sim.records import Atlas

# In metres: nearer than this is a contact; no clearance is followed beyond the second; people keep the third.
TOUCH, _SIGHT, _COURTESY = 1e-3, 0.25, 0.05
# The reward is in seconds at top speed: of progress, for arriving, and for a command that jumps by its whole limit.
_ARRIVAL_BONUS, _JUMP_PRICE = 2.0, 0.02


@portable
def _delayed(world: Record, axis: int) -> float:
    age = int(world.delay)
    return world.commands[age, axis] + (world.delay - age) * (world.commands[age + 1, axis] - world.commands[age, axis])


@portable
def _follow_command(task: Record, world: Record, speed: float, turn: float) -> None:
    for age in range(int(world.delay) + 1, 0, -1):
        world.commands[age, 0], world.commands[age, 1] = world.commands[age - 1, 0], world.commands[age - 1, 1]
    world.commands[0, 0], world.commands[0, 1] = speed, turn
    world.speed += clip(_delayed(world, 0) - world.speed, task.max_accel * task.period)
    world.turn += clip(_delayed(world, 1) - world.turn, task.max_turn_accel * task.period)


@portable
def _drive(atlas: Atlas, world: Record) -> None:
    """Along an arc, until the period ends or the robot touches. No point of it moves further than its gap at once."""
    task = atlas.task[0]
    left = (world.speed - world.turn * task.track / 2) * (1 - world.left_slip)
    right = (world.speed + world.turn * task.track / 2) * (1 - world.right_slip)
    speed, turn, remaining = (left + right) / 2, world.hand * (right - left) / task.track, task.period
    fastest = abs(speed) + abs(turn) * (task.reach - task.radius) + 1e-12
    while remaining > 0 and world.gap > TOUCH:
        seconds = min(remaining, world.gap / fastest)
        half = turn * seconds / 2
        chord = speed * seconds * (math.sin(half) / half if abs(half) > 1e-9 else 1.0)
        world.x += chord * math.cos(world.yaw + half)
        world.y += chord * math.sin(world.yaw + half)
        world.yaw += 2 * half
        world.gap, remaining = clearance(atlas, world, _SIGHT), remaining - seconds


@portable
def _walk(atlas: Atlas, world: Record) -> None:
    """People go straight on. Where a step would touch a wall or the robot, they stop and choose another way."""
    task, grid = atlas.task[0], atlas.maps[world.map]
    cos, sin = math.cos(world.yaw), math.sin(world.yaw)
    for index in range(world.discs):
        disc = world.disc[index]
        stride = math.sqrt(disc[3] ** 2 + disc[4] ** 2)
        if stride > 0:
            x, y, room = disc[0] + disc[3], disc[1] + disc[4], max(disc[2], stride)
            gap = disc_gap(task, world, cos, sin, x, y, disc[2])
            if gap > _COURTESY and point_clearance(atlas, grid, grid.first_bucket, x, y, 2 * room) > room:
                disc[0], disc[1], world.gap = x, y, min(world.gap, gap)
            else:
                heading = uniform(world, -math.pi, math.pi)
                disc[3], disc[4] = stride * math.cos(heading), stride * math.sin(heading)


@portable
def _keepout_clearance(atlas: Atlas, world: Record) -> float:
    """Of the circle around the footprint, or around a whole step if that is larger."""
    task, grid = atlas.task[0], atlas.maps[world.map]
    if grid.first_keepout < 0:
        return _SIGHT
    if atlas.keepout[grid.first_keepout + int(world.y / grid.resolution) * grid.width + int(world.x / grid.resolution)]:
        return 0.0
    radius = max(task.reach, abs(world.speed) * task.period / 2)
    return point_clearance(atlas, grid, grid.first_keepout_bucket, world.x, world.y, radius + _SIGHT) - radius


@outlined
def start(atlas: Atlas, world: Record, observation: np.ndarray, rays: np.ndarray) -> None:
    draw_episode(atlas, world)
    world.gap = clearance(atlas, world, _SIGHT)
    observe(atlas, world, observation, rays)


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
    """An episode that ends is followed by the one whose seed is `count` more, unless nobody will read that."""
    task = atlas.task[0]
    if world.episodes_left == 0:
        return
    speed, turn = min(max(action[0], -task.max_reverse), task.max_speed), clip(action[1], task.max_turn)
    speed_change, turn_change = abs(speed - world.commands[0, 0]), abs(turn - world.commands[0, 1])
    _follow_command(task, world, speed, turn)
    _walk(atlas, world)
    _drive(atlas, world)
    world.clock += 1

    collided = world.gap <= TOUCH
    arrived = not collided and (world.goal_x - world.x) ** 2 + (world.goal_y - world.y) ** 2 <= task.tolerance**2
    is_late = not (collided or arrived) and world.clock >= task.horizon
    before, world.potential = world.potential, distance_left(atlas, world)
    progress = clip((before - world.potential) / task.max_speed, 2 * task.period)
    jump = (speed_change / task.max_speed) ** 2 + (turn_change / task.max_turn) ** 2
    outcome[records.REWARD] = progress + _ARRIVAL_BONUS * arrived - _JUMP_PRICE * jump
    outcome[records.TERMINATED], outcome[records.TRUNCATED] = collided or arrived, is_late
    outcome[records.ARRIVED], outcome[records.NOT_ARRIVED] = arrived, collided or is_late
    outcome[records.COLLIDED], outcome[records.CLEARANCE] = collided, world.gap
    outcome[records.KEEPOUT_CLEARANCE] = _keepout_clearance(atlas, world)
    outcome[records.IN_KEEPOUT] = outcome[records.KEEPOUT_CLEARANCE] <= 0
    outcome[records.SPEED_CHANGE], outcome[records.TURN_CHANGE] = speed_change, turn_change

    if (collided or arrived or is_late) and task.restarts:
        observe(atlas, world, final, rays)
        world.seed += np.uint64(count)
        world.episodes_left -= 1
        start(atlas, world, observation, rays)
    else:
        observe(atlas, world, observation, rays)
