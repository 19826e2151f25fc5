"""What is worked out once for a grid, so that a step looks little up. A grid is [rows, columns], with row 0 south."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy.ndimage import distance_transform_edt

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.navigation.sim.records import DIAGONAL, OUTSIDE, STRAIGHT, UNREACHED

# Rows and columns to a block's neighbours.
_STEPS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])


def _kernels(source_digest: str, cache: bool) -> tuple[Callable[..., Any], ...]:
    @njit(cache=cache)
    def fill_squares(solid: np.ndarray, squares: np.ndarray) -> str:
        rows, columns = solid.shape
        for quadrant in range(4):
            east, north = 1 - 2 * (quadrant % 2), 1 - 2 * (quadrant // 2)
            for j in range(1, rows - 1):
                row = rows - 1 - j if north > 0 else j
                for i in range(1, columns - 1):
                    column = columns - 1 - i if east > 0 else i
                    if not solid[row, column]:
                        beside = min(squares[row + north, column, quadrant], squares[row, column + east, quadrant])
                        side = min(beside, squares[row + north, column + east, quadrant], OUTSIDE - 2)
                        squares[row, column, quadrant] = side + 1
        return source_digest

    @njit(cache=cache)
    def fill_field(links: np.ndarray, field: np.ndarray, row: int, column: int, most: int) -> str:
        """Shortest paths, by a queue that takes a block again when its path shortens."""
        rows, columns = field.shape
        queue, is_queued = np.empty((field.size + 1, 2), np.int32), np.zeros(field.shape, np.bool_)
        queue[0, 0], queue[0, 1], field[row, column], head, tail = row, column, 0, 0, 1
        while head != tail:
            row, column, head = queue[head, 0], queue[head, 1], head + 1 if head < field.size else 0
            is_queued[row, column] = False
            for way in range(8):
                j, i = row + _STEPS[way, 0], column + _STEPS[way, 1]
                length = np.int64(field[row, column]) + (STRAIGHT if way < 4 else DIAGONAL)
                is_open = links[row, column] >> way & 1 and 0 <= j < rows and 0 <= i < columns
                if is_open and length <= most and length < field[j, i]:
                    field[j, i] = length
                    if not is_queued[j, i]:
                        queue[tail, 0], queue[tail, 1], is_queued[j, i], tail = j, i, True, tail + 1
                        tail *= tail <= field.size
        return source_digest

    return fill_squares, fill_field


_fill_squares, _fill_field = cached_kernels(_kernels)


def free_squares(solid: np.ndarray) -> np.ndarray:
    """`Atlas.squares` for a grid whose outermost cells are padding."""
    _fill_squares(solid, squares := np.zeros((*solid.shape, 4), np.uint8))
    squares[[0, -1]] = squares[:, [0, -1]] = OUTSIDE
    return squares


def walls_of(solid: np.ndarray, bucket: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges between free and solid cells, in cells, joined within buckets; and the number in each bucket."""

    def along_rows(grid: np.ndarray) -> np.ndarray:
        edge, is_first = grid[1:] != grid[:-1], np.arange(grid.shape[1]) % bucket == 0
        rows, begins = np.nonzero(edge & (is_first | ~np.roll(edge, 1, 1)))
        _, ends = np.nonzero(edge & (np.roll(is_first, -1) | ~np.roll(edge, -1, 1)))
        return np.stack([begins, rows + 1, ends + 1, rows + 1], 1)

    walls = np.concatenate([along_rows(solid), along_rows(solid.T)[:, [1, 0, 3, 2]]])
    rows, columns = (-(-size // bucket) for size in solid.shape)
    buckets = walls[:, 1] // bucket * columns + walls[:, 0] // bucket
    return walls[np.argsort(buckets, kind="stable")], np.bincount(buckets, minlength=rows * columns)


class Roadmap(NamedTuple):
    """For each block of cells, in cells. A disc that fits at two linked points can slide from one to the other."""

    x: np.ndarray
    y: np.ndarray
    spare: np.ndarray  # the clearance of that point less the disc's radius, so under 0 where it does not fit
    links: np.ndarray  # a bit for each neighbour


def roadmap_of(solid: np.ndarray, block: int, radius: float) -> Roadmap:
    """Each block has its roomiest corner of a cell, so that a narrow door keeps a point on its middle line."""
    rows, columns = (-(-size // block) for size in solid.shape)
    padded = np.pad(
        solid, [(1, rows * block - len(solid)), (1, columns * block - solid.shape[1])], constant_values=True
    )
    # The point of a cell that is nearest to a corner is a corner, so these distances are exact.
    room = distance_transform_edt(~(padded[1:, 1:] | padded[:-1, 1:] | padded[1:, :-1] | padded[:-1, :-1]))
    room = room.reshape(rows, block, columns, block).swapaxes(1, 2).reshape(rows, columns, -1)
    north, east = np.divmod(np.arange(block**2), block)
    best = (room.clip(max=radius + block) - 1e-3 * np.hypot(north - block / 2, east - block / 2)).argmax(2)
    y, x = np.indices(best.shape) * block + (north[best], east[best])
    room = np.take_along_axis(room, best[..., None], 2)[..., 0]
    # The disc's sweep lies in the free circles of its two ends if these lengths meet.
    safe = np.where(room >= radius, np.sqrt((room**2 - radius**2).clip(0)), -np.inf)
    links = np.zeros(best.shape, np.uint8)
    for way, shift in enumerate(-_STEPS):
        other_x, other_y, other_safe = (np.roll(each, shift, (0, 1)) for each in (x, y, safe))
        links |= (safe + other_safe >= np.hypot(x - other_x, y - other_y)).astype(np.uint8) << way
    return Roadmap(x, y, room - radius, links)


def field_around(links: np.ndarray, row: int, column: int, reach: int) -> tuple[tuple[slice, slice], np.ndarray]:
    """The window of blocks within `reach` of this one, and the length of the shortest path from each."""
    south, west = max(row - reach, 0), max(column - reach, 0)
    window = slice(south, row + reach + 1), slice(west, column + reach + 1)
    field = np.full(links[window].shape, UNREACHED, np.uint16)
    _fill_field(links[window].copy(), field, row - south, column - west, min(reach * STRAIGHT, UNREACHED - 1))
    return window, field
