"""Exact distances from the footprint to the cells of a map and to discs, for shapes that do not overlap yet."""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.tasks.navigation.sim.records import Atlas


@portable
def _to_wall(wall: Record, x: float, y: float) -> float:
    """Squared. A wall runs along an axis."""
    return max(wall[0] - x, x - wall[2], 0.0) ** 2 + max(wall[1] - y, y - wall[3], 0.0) ** 2


@portable
def _to_outline(task: Record, ahead: float, left: float) -> float:
    """Squared, from a point in the robot's frame."""
    least, x, y = math.inf, task.corner_x[task.corners - 1], task.corner_y[task.corners - 1]
    for corner in range(task.corners):
        dx, dy = task.corner_x[corner] - x, task.corner_y[corner] - y
        along = min(max(((ahead - x) * dx + (left - y) * dy) / (dx * dx + dy * dy + 1e-18), 0.0), 1.0)
        least = min(least, (x + along * dx - ahead) ** 2 + (y + along * dy - left) ** 2)
        x, y = task.corner_x[corner], task.corner_y[corner]
    return least


@portable
def _to_robot(task: Record, world: Record, cos: float, sin: float, x: float, y: float) -> float:
    dx, dy = x - world.x, y - world.y
    return _to_outline(task, cos * dx + sin * dy, world.hand * (cos * dy - sin * dx))


@portable
def _span(centre: float, reach: float, size: float, count: int) -> tuple[int, int]:
    return max(int((centre - reach) / size), 0), min(int((centre + reach) / size) + 1, count)


@outlined
def point_clearance(atlas: Atlas, grid: Record, first_bucket: int, x: float, y: float, most: float) -> float:
    """To the nearest of the walls whose buckets begin there, or `most` if that is less."""
    least, (west, east) = most * most, _span(x, most, grid.bucket_size, grid.bucket_columns)
    south, north = _span(y, most, grid.bucket_size, grid.bucket_rows)
    for row in range(south, north):
        first = first_bucket + row * grid.bucket_columns
        for wall in range(atlas.buckets[first + west], atlas.buckets[first + east]):
            least = min(least, _to_wall(atlas.walls[wall], x, y))
    return math.sqrt(least)


@portable
def _polygon_clearance(atlas: Atlas, world: Record, cos: float, sin: float, most: float) -> float:
    """Two outlines that do not cross are nearest at a corner of one of them."""
    task, grid = atlas.task[0], atlas.maps[world.map]
    west, east = _span(world.x, task.reach + most, grid.bucket_size, grid.bucket_columns)
    south, north = _span(world.y, task.reach + most, grid.bucket_size, grid.bucket_rows)
    for row in range(south, north):
        first = grid.first_bucket + row * grid.bucket_columns
        for index in range(atlas.buckets[first + west], atlas.buckets[first + east]):
            wall = atlas.walls[index]
            if _to_wall(wall, world.x, world.y) < (task.reach + most) ** 2:
                least = min(
                    _to_robot(task, world, cos, sin, wall[0], wall[1]),
                    _to_robot(task, world, cos, sin, wall[2], wall[3]),
                )
                for corner in range(task.corners):
                    ahead, left = task.corner_x[corner], world.hand * task.corner_y[corner]
                    x, y = world.x + cos * ahead - sin * left, world.y + sin * ahead + cos * left
                    least = min(least, _to_wall(wall, x, y))
                most = min(most, math.sqrt(least))
    return most


@portable
def disc_gap(task: Record, world: Record, cos: float, sin: float, x: float, y: float, radius: float) -> float:
    return math.sqrt(_to_robot(task, world, cos, sin, x, y)) - task.radius - radius


@outlined
def clearance(atlas: Atlas, world: Record, most: float) -> float:
    """From the footprint to anything solid, or `most` if that is less."""
    task, grid = atlas.task[0], atlas.maps[world.map]
    cos, sin = math.cos(world.yaw), math.sin(world.yaw)
    if task.corners == 1:
        least = point_clearance(atlas, grid, grid.first_bucket, world.x, world.y, task.radius + most) - task.radius
    else:
        least = _polygon_clearance(atlas, world, cos, sin, most)
    for index in range(world.discs):
        disc = world.disc[index]
        least = min(least, disc_gap(task, world, cos, sin, disc[0], disc[1], disc[2]))
    return least
