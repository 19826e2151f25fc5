"""Exact ranges to the cells of a map. A ray jumps across the largest free square that lies ahead of it."""

import math

import numpy as np

from saferl_dual.sim.jit import Record, outlined, portable
from saferl_dual.sim.navigation.records import OUTSIDE, Atlas
from saferl_dual.sim.streams import mixed

# In cells: what takes a ray over an edge, and stands for a direction of 0.
_NUDGE, _TINY = 1e-7, 1e-12


@portable
def _draw(bits: np.uint64, quarter: int) -> np.int32:
    """One of four even draws from 0 to 65,535."""
    return np.int32((bits >> np.uint64(16 * quarter)) & np.uint64(0xFFFF))


@portable
def _march(atlas: Atlas, grid: Record, x: float, y: float, most: float, rays: np.ndarray) -> None:
    """Each pass takes one jump with every unfinished ray, with no branch, so that their reads overlap."""
    east, north, per_east, per_north, reached, unfinished = rays[0], rays[1], rays[2], rays[3], rays[4], rays[5]
    count, squares, first, width = len(reached), atlas.squares, grid.first_cell, grid.width
    while count:
        left = 0
        for turn in range(count):
            ray = np.uint32(np.int32(unfinished[np.uint32(turn)]))
            so_far, dx, dy = reached[ray], east[ray], north[ray]
            column, row = int(x + so_far * dx), int(y + so_far * dy)
            side = squares[np.uint64(4 * (first + row * width + column) + (dx < 0) + 2 * (dy < 0))]
            to_x = (column + 0.5 - x) * per_east[ray] + (side - 0.5) * abs(per_east[ray])
            to_y = (row + 0.5 - y) * per_north[ray] + (side - 0.5) * abs(per_north[ray])
            further = max(min(to_x, to_y), so_far) + _NUDGE + most * (side == OUTSIDE)
            reached[ray] = so_far + (further - so_far) * (side != 0)
            unfinished[np.uint32(left)] = unfinished[np.uint32(turn)]
            left += (side != 0) & (further < most)
        count = left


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
        rays[4, ray], rays[5, ray] = 0.0, ray
    column = min(max(x / grid.resolution, 0.5), grid.width - 0.5)
    row = min(max(y / grid.resolution, 0.5), grid.height - 0.5)
    _march(atlas, grid, column, row, task.range_max / grid.resolution, rays)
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
