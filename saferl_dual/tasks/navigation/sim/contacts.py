"""Exact distances from the footprint to the cells of a map and to discs, for shapes that do not overlap yet.

`cos` and `sin` are those of the robot's yaw.
"""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.tasks.navigation.sim.records import DISC_RADIUS, DISC_X, DISC_Y, Atlas


@portable
def _squared_to_wall(wall: Record, x: float, y: float) -> float:
    """Return the squared distance from a point to a wall, which runs along an axis."""
    dx = max(wall[0] - x, x - wall[2], 0.0)
    dy = max(wall[1] - y, y - wall[3], 0.0)
    return dx**2 + dy**2


@portable
def _squared_to_outline(task: Record, ahead: float, left: float) -> float:
    """Return the squared distance from a point in the robot's frame to the footprint's polygon."""
    least = math.inf
    x = task.corner_x[task.corners - 1]
    y = task.corner_y[task.corners - 1]
    for corner in range(task.corners):
        dx = task.corner_x[corner] - x
        dy = task.corner_y[corner] - y
        projection = ((ahead - x) * dx + (left - y) * dy) / (dx * dx + dy * dy + 1e-18)
        along = min(max(projection, 0.0), 1.0)
        least = min(least, (x + along * dx - ahead) ** 2 + (y + along * dy - left) ** 2)
        x = task.corner_x[corner]
        y = task.corner_y[corner]
    return least


@portable
def _squared_to_robot(task: Record, world: Record, cos: float, sin: float, x: float, y: float) -> float:
    """Return the squared distance from a point on the map to the footprint's polygon."""
    dx = x - world.x
    dy = y - world.y
    ahead = cos * dx + sin * dy
    left = world.hand * (cos * dy - sin * dx)
    return _squared_to_outline(task, ahead, left)


@portable
def _bucket_range(centre: float, reach: float, size: float, count: int) -> tuple[int, int]:
    """Return the start and the stop of the buckets within `reach` of `centre`, along one axis."""
    start = max(int((centre - reach) / size), 0)
    stop = min(int((centre + reach) / size) + 1, count)
    return start, stop


@outlined
def point_clearance(atlas: Atlas, grid: Record, first_bucket: int, x: float, y: float, most: float) -> float:
    """Return the distance from a point to the nearest wall, or `most` if that is less.

    `first_bucket` chooses between the map's own walls and the edges of its keep-out zones.
    """
    least = most * most
    west, east = _bucket_range(x, most, grid.bucket_size, grid.bucket_columns)
    south, north = _bucket_range(y, most, grid.bucket_size, grid.bucket_rows)
    for row in range(south, north):
        first = first_bucket + row * grid.bucket_columns
        for wall in range(atlas.buckets[first + west], atlas.buckets[first + east]):
            least = min(least, _squared_to_wall(atlas.walls[wall], x, y))
    return math.sqrt(least)


@outlined
def has_room(atlas: Atlas, world: Record, x: float, y: float, radius: float) -> bool:
    """Return whether a point is at least `radius` from every wall, and from the edge of every keep-out zone."""
    grid = atlas.maps[world.map]
    # A little more, so that rounding cannot make open floor look too narrow.
    most = 1.001 * radius
    if point_clearance(atlas, grid, grid.first_bucket, x, y, most) < radius:
        return False
    return grid.first_keepout < 0 or point_clearance(atlas, grid, grid.first_keepout_bucket, x, y, most) >= radius


@portable
def _polygon_to_wall(task: Record, world: Record, cos: float, sin: float, wall: Record) -> float:
    """Return the distance from the footprint to a wall. Outlines that do not cross are nearest at a corner of one."""
    least = min(
        _squared_to_robot(task, world, cos, sin, wall[0], wall[1]),
        _squared_to_robot(task, world, cos, sin, wall[2], wall[3]),
    )
    for corner in range(task.corners):
        ahead = task.corner_x[corner]
        left = world.hand * task.corner_y[corner]
        x = world.x + cos * ahead - sin * left
        y = world.y + sin * ahead + cos * left
        least = min(least, _squared_to_wall(wall, x, y))
    return math.sqrt(least)


@portable
def _polygon_clearance(atlas: Atlas, world: Record, cos: float, sin: float, most: float) -> float:
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    least = most
    west, east = _bucket_range(world.x, task.reach + most, grid.bucket_size, grid.bucket_columns)
    south, north = _bucket_range(world.y, task.reach + most, grid.bucket_size, grid.bucket_rows)
    for row in range(south, north):
        first = grid.first_bucket + row * grid.bucket_columns
        for index in range(atlas.buckets[first + west], atlas.buckets[first + east]):
            wall = atlas.walls[index]
            if _squared_to_wall(wall, world.x, world.y) < (task.reach + least) ** 2:
                least = min(least, _polygon_to_wall(task, world, cos, sin, wall))
    return least


@portable
def disc_gap(task: Record, world: Record, cos: float, sin: float, x: float, y: float, radius: float) -> float:
    """Return the distance from the footprint to a disc."""
    return math.sqrt(_squared_to_robot(task, world, cos, sin, x, y)) - task.radius - radius


@outlined
def clearance(atlas: Atlas, world: Record, most: float) -> float:
    """Return the distance from the footprint to anything solid, or `most` if that is less."""
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    cos = math.cos(world.yaw)
    sin = math.sin(world.yaw)
    if task.corners == 1:
        least = point_clearance(atlas, grid, grid.first_bucket, world.x, world.y, task.radius + most) - task.radius
    else:
        least = _polygon_clearance(atlas, world, cos, sin, most)
    for index in range(world.discs):
        disc = world.disc[index]
        least = min(least, disc_gap(task, world, cos, sin, disc[DISC_X], disc[DISC_Y], disc[DISC_RADIUS]))
    return least
