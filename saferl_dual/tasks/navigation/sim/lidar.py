"""Ray casting with exact ranges. A ray jumps across the largest free square of cells that lies ahead of it.

The loops over rays are short and separate, so that the compiler can vectorise them.
"""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.envs.kernels.streams import mixed
from saferl_dual.tasks.navigation.sim.records import (
    DISC_RADIUS,
    DISC_STEP_X,
    DISC_STEP_Y,
    DISC_X,
    DISC_Y,
    OUTSIDE,
    SCRATCH_ROWS,
    Atlas,
)

# The rows of `rays`: each ray's direction, the reciprocal of that, the range it has reached, and room for notes.
_EAST, _NORTH, _PER_EAST, _PER_NORTH, _REACHED, _NOTES = range(SCRATCH_ROWS)
# Each jump goes this many cells further, to cross the square's edge.
_NUDGE = 1e-7
# This is added to each component of a direction, so that its reciprocal is finite.
_TINY = 1e-12
# Most rays end within this many jumps.
_FULL_PASSES = 4


@portable
def _square_index(x: float, y: float, east: float, north: float, so_far: float, width: float) -> float:
    """Return the index in the map's `squares` of the square ahead of a ray: that of its cell and its quadrant."""
    column = np.int32(x + so_far * east)
    row = np.int32(y + so_far * north)
    westward = 1.0 if east < 0 else 0.0
    southward = 2.0 if north < 0 else 0.0
    return 4.0 * (row * width + column) + westward + southward


@portable
def _exit_range(start: float, direction: float, per_direction: float, so_far: float, side: float) -> float:
    """Return the range at which a ray leaves its square, along one axis."""
    cell = np.int32(start + so_far * direction)
    return (cell + 0.5 - start) * per_direction + (side - 0.5) * abs(per_direction)


@portable
def _jump(x: float, y: float, most: float, rays: np.ndarray, ray: int, side: float) -> float:
    """Return a ray's range after it crosses a free square with this side. In a solid cell it stays where it is."""
    so_far = rays[_REACHED, ray]
    exit_x = _exit_range(x, rays[_EAST, ray], rays[_PER_EAST, ray], so_far, side)
    exit_y = _exit_range(y, rays[_NORTH, ray], rays[_PER_NORTH, ray], so_far, side)
    across = min(exit_x, exit_y)
    # The order of these branches matters: others that were tried make the whole scan 5 to 15% slower.
    if side == OUTSIDE:
        reached = most
    else:
        reached = min(max(across, so_far) + _NUDGE, most)
    if side == 0:
        return so_far
    return reached


@portable
def _march(atlas: Atlas, grid: Record, x: float, y: float, most: float, rays: np.ndarray) -> None:
    """Advance every ray from (x, y) until it hits a solid cell or has gone `most`. Lengths are in cells.

    Each pass takes one jump with many rays, with no branch, so that their memory reads overlap. The first passes take
    every ray, and the rest only the unfinished ones. Unsigned indices spare numba's check for negative ones.
    """
    east = rays[_EAST]
    north = rays[_NORTH]
    reached = rays[_REACHED]
    notes = rays[_NOTES]
    squares = atlas.squares[4 * grid.first_cell :]
    width = float(grid.width)
    count = len(reached)

    # Here a ray's note is the index of its square, and then that square's side.
    for _ in range(_FULL_PASSES):
        for ray in range(count):
            so_far = reached[ray]
            if so_far >= most:
                # Its end may be off the map.
                so_far = 0.0
            notes[ray] = _square_index(x, y, east[ray], north[ray], so_far, width)
        for ray in range(count):
            notes[ray] = squares[np.uint64(np.int64(notes[ray]))]
        for ray in range(count):
            reached[ray] = _jump(x, y, most, rays, ray, notes[ray])

    # From here the notes list the unfinished rays. Each ray is written to the list, and counted only if it goes on.
    unfinished = 0
    for ray in range(count):
        is_free = notes[ray] != 0
        notes[np.uint32(unfinished)] = ray
        unfinished += is_free & (reached[ray] < most)
    while unfinished:
        count = unfinished
        unfinished = 0
        for position in range(count):
            which = np.uint32(np.int32(notes[np.uint32(position)]))
            index = _square_index(x, y, east[which], north[which], reached[which], width)
            side = squares[np.uint64(np.int64(index))]
            reached[which] = _jump(x, y, most, rays, which, float(side))
            notes[np.uint32(unfinished)] = notes[np.uint32(position)]
            unfinished += (side != 0) & (reached[which] < most)


@portable
def _stop_at_discs(world: Record, x: float, y: float, most: float, age: float, rays: np.ndarray) -> None:
    """Shorten the rays that hit clutter, or a person where they were `age` periods ago. Lengths are in metres."""
    east = rays[_EAST]
    north = rays[_NORTH]
    reached = rays[_REACHED]
    for index in range(world.discs):
        dx = world.disc[index, DISC_X] - age * world.disc[index, DISC_STEP_X] - x
        dy = world.disc[index, DISC_Y] - age * world.disc[index, DISC_STEP_Y] - y
        radius = world.disc[index, DISC_RADIUS]
        if dx * dx + dy * dy < (most + radius) ** 2:
            for ray in range(len(reached)):
                along = dx * east[ray] + dy * north[ray]
                squared_half_chord = radius * radius - (dx * north[ray] - dy * east[ray]) ** 2
                if squared_half_chord > 0 and along > 0:
                    reached[ray] = min(reached[ray], max(along - math.sqrt(squared_half_chord), 0.0))


@portable
def _aim(beams: np.ndarray, cos: float, sin: float, hand: float, rays: np.ndarray) -> None:
    """Give each ray its direction on the map, and a range of 0."""
    count = beams.shape[1]
    for ray in range(count):
        ahead = beams[0, ray]
        left = hand * beams[1, ray]
        east = cos * ahead - sin * left
        north = sin * ahead + cos * left
        rays[_EAST, ray] = east + math.copysign(_TINY, east)
        rays[_NORTH, ray] = north + math.copysign(_TINY, north)
    for ray in range(count):
        rays[_PER_EAST, ray] = 1 / rays[_EAST, ray]
    for ray in range(count):
        rays[_PER_NORTH, ray] = 1 / rays[_NORTH, ray]
    for ray in range(count):
        rays[_REACHED, ray] = 0.0


@portable
def _quarter(bits: np.uint64, which: int) -> np.int32:
    """Return one of the four 16-bit parts of random bits: a uniform number from 0 to 65,535."""
    return np.int32((bits >> np.uint64(16 * which)) & np.uint64(0xFFFF))


@portable
def _add_sensor_errors(task: Record, world: Record, beams: np.ndarray, rays: np.ndarray, readings: np.ndarray) -> None:
    """Write the readings for the true ranges, with noise, dropouts and the lidar's range limits.

    A beam's errors depend on its number in the whole scan, so a thinned scan has the same readings as the whole one.
    """
    step_key = mixed(world.stream + np.uint64(world.clock))
    range_min = task.range_min
    range_max = task.range_max
    noise = task.noise
    dropout = task.dropout
    for ray in range(beams.shape[1]):
        bits = mixed(step_key + np.uint64(np.int64(beams[2, ray])))
        # The sum of three uniform numbers, shifted and scaled, is nearly a standard normal one.
        normal = (_quarter(bits, 0) + _quarter(bits, 1) + _quarter(bits, 2)) * (2 / 65535) - 3
        reading = min(rays[_REACHED, ray] + noise * normal, range_max)
        has_no_return = (rays[_REACHED, ray] >= range_max) | (_quarter(bits, 3) < dropout * 65536)
        if reading <= range_min:
            reading = 0.0
        if has_no_return:
            reading = range_max
        readings[ray] = reading


@outlined
def scan(atlas: Atlas, world: Record, x: float, y: float, yaw: float, readings: np.ndarray, rays: np.ndarray) -> None:
    """Write a range for each beam to the start of `readings`, as seen by a robot with this pose."""
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    hand = world.hand
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    x = x + cos * task.lidar_x - sin * hand * task.lidar_y
    y = y + sin * task.lidar_x + cos * hand * task.lidar_y
    _aim(atlas.beams, cos, sin, hand, rays)
    column = min(max(x / grid.resolution, 0.5), grid.width - 0.5)
    row = min(max(y / grid.resolution, 0.5), grid.height - 0.5)
    # A cell beyond the range, so that rounding cannot turn no return into one.
    _march(atlas, grid, column, row, task.range_max / grid.resolution + 1, rays)
    for ray in range(atlas.beams.shape[1]):
        rays[_REACHED, ray] *= grid.resolution
    _stop_at_discs(world, x, y, task.range_max, task.has_crowd * world.scan_age, rays)
    _add_sensor_errors(task, world, atlas.beams, rays, readings)
