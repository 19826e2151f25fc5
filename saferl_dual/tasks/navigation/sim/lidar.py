"""Exact ranges to the cells of a map. A ray jumps across the largest free square that lies ahead of it."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import mixed
from saferl_dual.tasks.navigation.sim.records import OUTSIDE, Atlas

# In cells: what takes a ray over an edge, and stands for a direction of 0.
_NUDGE, _TINY = 1e-7, 1e-12
# Most rays end within this many jumps.
_FULL_PASSES = 4


@portable
def _draw(bits: np.uint64, quarter: int) -> np.int32:
    """One of four even draws from 0 to 65,535."""
    return np.int32((bits >> np.uint64(16 * quarter)) & np.uint64(0xFFFF))


@portable
def _square_at(x: float, y: float, east: float, north: float, so_far: float, width: float) -> float:
    """Where in its map's `squares` a ray finds the one that lies ahead of it."""
    column, row = np.int32(x + so_far * east), np.int32(y + so_far * north)
    return 4.0 * (row * width + column) + (1.0 if east < 0 else 0.0) + (2.0 if north < 0 else 0.0)


@portable
def _exit(start: float, direction: float, per_direction: float, so_far: float, side: float) -> float:
    """The range at which a ray leaves its square, along one axis."""
    return (np.int32(start + so_far * direction) + 0.5 - start) * per_direction + (side - 0.5) * abs(per_direction)


@portable
def _jump(x: float, y: float, most: float, rays: np.ndarray, ray: int, side: float) -> float:
    so_far = rays[4, ray]
    across = min(_exit(x, rays[0, ray], rays[2, ray], so_far, side), _exit(y, rays[1, ray], rays[3, ray], so_far, side))
    further = most if side == OUTSIDE else min(max(across, so_far) + _NUDGE, most)
    return so_far if side == 0 else further


@portable
def _march(atlas: Atlas, grid: Record, x: float, y: float, most: float, rays: np.ndarray) -> None:
    """Each pass takes one jump with many rays, with no branch, so that their reads overlap.

    The first passes take every ray, in loops that suit vector instructions. The rest take only the unfinished ones.
    """
    east, north, reached, notes = rays[0], rays[1], rays[4], rays[5]
    count, squares, width = len(reached), atlas.squares[4 * grid.first_cell :], float(grid.width)
    for _ in range(_FULL_PASSES):
        for ray in range(count):
            notes[ray] = _square_at(x, y, east[ray], north[ray], reached[ray] if reached[ray] < most else 0.0, width)
        for ray in range(count):
            notes[ray] = squares[np.uint64(np.int64(notes[ray]))]
        for ray in range(count):
            reached[ray] = _jump(x, y, most, rays, ray, notes[ray])
    left = 0
    for ray in range(count):
        is_free = notes[ray] != 0
        notes[np.uint32(left)] = ray
        left += is_free & (reached[ray] < most)
    while left:
        count, left = left, 0
        for turn in range(count):
            which = np.uint32(np.int32(notes[np.uint32(turn)]))
            side = squares[np.uint64(np.int64(_square_at(x, y, east[which], north[which], reached[which], width)))]
            reached[which] = _jump(x, y, most, rays, which, float(side))
            notes[np.uint32(left)] = notes[np.uint32(turn)]
            left += (side != 0) & (reached[which] < most)


@portable
def _meet_discs(world: Record, x: float, y: float, most: float, rays: np.ndarray) -> None:
    east, north, reached = rays[0], rays[1], rays[4]
    for index in range(world.discs):
        dx, dy, radius = world.disc[index, 0] - x, world.disc[index, 1] - y, world.disc[index, 2]
        if dx * dx + dy * dy < (most + radius) ** 2:
            for ray in range(len(reached)):
                along = dx * east[ray] + dy * north[ray]
                inside = radius * radius - (dx * north[ray] - dy * east[ray]) ** 2
                if inside > 0 and along > 0:
                    reached[ray] = min(reached[ray], max(along - math.sqrt(inside), 0.0))


@outlined
def observe(atlas: Atlas, world: Record, observation: np.ndarray, rays: np.ndarray) -> None:
    """The scan, the goal in the robot's frame, and the velocity that the wheels report.

    A beam's noise depends on its number alone, so a thinned scan has the very ranges of the whole one.
    """
    task, grid, beams = atlas.task[0], atlas.maps[world.map], atlas.beams
    cos, sin, hand, count = math.cos(world.yaw), math.sin(world.yaw), world.hand, beams.shape[1]
    x = world.x + cos * task.lidar_x - sin * hand * task.lidar_y
    y = world.y + sin * task.lidar_x + cos * hand * task.lidar_y
    for ray in range(count):
        ahead, left = beams[0, ray], hand * beams[1, ray]
        east, north = cos * ahead - sin * left, sin * ahead + cos * left
        rays[0, ray], rays[1, ray] = east + math.copysign(_TINY, east), north + math.copysign(_TINY, north)
    for axis in range(2):
        for ray in range(count):
            rays[2 + axis, ray] = 1 / rays[axis, ray]
    for ray in range(count):
        rays[4, ray] = 0.0
    column = min(max(x / grid.resolution, 0.5), grid.width - 0.5)
    row = min(max(y / grid.resolution, 0.5), grid.height - 0.5)
    # A little beyond the range, so that rounding cannot turn no return into one.
    _march(atlas, grid, column, row, task.range_max / grid.resolution + 1, rays)
    for ray in range(count):
        rays[4, ray] *= grid.resolution
    _meet_discs(world, x, y, task.range_max, rays)

    moment, most, least = mixed(world.stream + np.uint64(world.clock)), task.range_max, task.range_min
    noise, dropout = task.noise, task.dropout
    for ray in range(count):
        bits = mixed(moment + np.uint64(np.int64(beams[2, ray])))
        # The sum of three even draws is nearly normal.
        reading = min(
            rays[4, ray] + noise * ((_draw(bits, 0) + _draw(bits, 1) + _draw(bits, 2)) * (2 / 65535) - 3), most
        )
        is_lost = (rays[4, ray] >= most) | (_draw(bits, 3) < dropout * 65536)
        observation[ray] = most if is_lost else reading * (reading > least)
    dx, dy = world.goal_x - world.x, world.goal_y - world.y
    observation[count], observation[count + 1] = cos * dx + sin * dy, hand * (cos * dy - sin * dx)
    observation[count + 2], observation[count + 3] = world.speed, world.turn
