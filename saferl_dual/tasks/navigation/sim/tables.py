"""The lookup tables that are computed once for a grid. A grid is [rows, columns], with row 0 in the south."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy.ndimage import distance_transform_edt

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.tasks.navigation.sim.records import DIAGONAL, NEIGHBOURS, OUTSIDE, STRAIGHT, UNREACHED

_STEPS = np.array(NEIGHBOURS)
_STEP_LENGTHS = np.repeat([STRAIGHT, DIAGONAL], 4)

# A range of rows and a range of columns.
Window = tuple[slice, slice]


def _kernels(source_digest: str, cache: bool) -> tuple[Callable[..., Any], ...]:
    @njit(cache=cache)
    def fill_squares(solid: np.ndarray, squares: np.ndarray) -> str:
        """A cell's square is one larger than the least of its three neighbours', so those are filled in first."""
        rows, columns = solid.shape
        for quadrant in range(4):
            east = 1 - 2 * (quadrant % 2)
            north = 1 - 2 * (quadrant // 2)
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
    def fill_field(links: np.ndarray, tolls: np.ndarray, field: np.ndarray, row: int, column: int, most: int) -> str:
        """Shortest paths by Bellman-Ford, with a ring buffer of the blocks whose paths have just become shorter."""
        rows, columns = field.shape
        queue = np.empty((field.size + 1, 2), np.int32)
        is_queued = np.zeros(field.shape, np.bool_)
        field[row, column] = 0
        queue[0, 0] = row
        queue[0, 1] = column
        head = 0
        tail = 1
        while head != tail:
            row = queue[head, 0]
            column = queue[head, 1]
            is_queued[row, column] = False
            head += 1
            if head == len(queue):
                head = 0
            for way in range(8):
                next_row = row + _STEPS[way, 0]
                next_column = column + _STEPS[way, 1]
                is_linked = (links[row, column] >> way) & 1
                if not (is_linked and 0 <= next_row < rows and 0 <= next_column < columns):
                    continue
                length = np.int64(field[row, column]) + round(_STEP_LENGTHS[way] * tolls[next_row, next_column])
                if length > most or length >= field[next_row, next_column]:
                    continue
                field[next_row, next_column] = length
                if not is_queued[next_row, next_column]:
                    is_queued[next_row, next_column] = True
                    queue[tail, 0] = next_row
                    queue[tail, 1] = next_column
                    tail += 1
                    if tail == len(queue):
                        tail = 0
        return source_digest

    return fill_squares, fill_field


_fill_squares, _fill_field = cached_kernels(_kernels)


def coarse_shape(grid: np.ndarray, side: int) -> tuple[int, int]:
    """Return the rows and columns of the buckets or blocks, `side` cells wide, that cover a grid."""
    rows, columns = grid.shape
    return math.ceil(rows / side), math.ceil(columns / side)


def free_squares(solid: np.ndarray) -> np.ndarray:
    """Return `Atlas.squares` for a grid whose outermost cells are padding."""
    squares = np.zeros((*solid.shape, 4), np.uint8)
    _fill_squares(solid, squares)
    squares[[0, -1]] = OUTSIDE
    squares[:, [0, -1]] = OUTSIDE
    return squares


def _horizontal_walls(solid: np.ndarray, bucket: int) -> np.ndarray:
    """Return the runs of edges between one row and the next, cut at the buckets' borders, as [W, 4]."""
    is_edge = solid[1:] != solid[:-1]
    begins_bucket = np.arange(solid.shape[1]) % bucket == 0
    ends_bucket = np.roll(begins_bucket, -1)
    rows, begins = np.nonzero(is_edge & (begins_bucket | ~np.roll(is_edge, 1, 1)))
    _, ends = np.nonzero(is_edge & (ends_bucket | ~np.roll(is_edge, -1, 1)))
    return np.stack([begins, rows + 1, ends + 1, rows + 1], 1)


def walls_of(solid: np.ndarray, bucket: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges between free and solid cells, in cells and sorted by bucket, and the number in each bucket."""
    horizontal = _horizontal_walls(solid, bucket)
    vertical = _horizontal_walls(solid.T, bucket)[:, [1, 0, 3, 2]]
    walls = np.concatenate([horizontal, vertical])
    rows, columns = coarse_shape(solid, bucket)
    buckets = walls[:, 1] // bucket * columns + walls[:, 0] // bucket
    return walls[np.argsort(buckets, kind="stable")], np.bincount(buckets, minlength=rows * columns)


class Roadmap(NamedTuple):
    """A graph with one point in each block. A disc can slide straight between linked points. Lengths are in cells."""

    x: np.ndarray
    y: np.ndarray
    spare: np.ndarray  # the clearance of that point less the disc's radius, so under 0 where it does not fit
    links: np.ndarray  # a bit for each neighbour


def _corner_clearances(solid: np.ndarray, block: int) -> np.ndarray:
    """Return the clearance of each cell's south-west corner, by block: [rows, columns, block²]."""
    rows, columns = coarse_shape(solid, block)
    padding = [(1, rows * block - solid.shape[0]), (1, columns * block - solid.shape[1])]
    padded = np.pad(solid, padding, constant_values=True)
    is_solid_corner = padded[1:, 1:] | padded[:-1, 1:] | padded[1:, :-1] | padded[:-1, :-1]
    # The point of a cell that is nearest to a corner is a corner, so these distances are exact.
    clearances = distance_transform_edt(~is_solid_corner)
    return clearances.reshape(rows, block, columns, block).swapaxes(1, 2).reshape(rows, columns, -1)


def roadmap_of(solid: np.ndarray, block: int, radius: float) -> Roadmap:
    """Return the roadmap for a disc of this radius, with blocks that are `block` cells wide.

    Each block's point is the corner of a cell with the most clearance, so that a narrow door keeps a point on its
    middle line. Where there is plenty of room, it is the one nearest to the block's centre.
    """
    clearances = _corner_clearances(solid, block)
    north, east = np.divmod(np.arange(block**2), block)
    off_centre = np.hypot(north - block / 2, east - block / 2)
    best = (clearances.clip(max=radius + block) - 1e-3 * off_centre).argmax(2)
    rows, columns = np.indices(best.shape)
    x = columns * block + east[best]
    y = rows * block + north[best]
    clearance = np.take_along_axis(clearances, best[..., None], 2)[..., 0]

    # From a point, the disc's sweep stays within the point's free circle for this length. A link needs two that meet.
    free_length = np.sqrt((clearance**2 - radius**2).clip(0))
    free_length[clearance < radius] = -np.inf
    links = np.zeros(best.shape, np.uint8)
    for way, shift in enumerate(-_STEPS):
        distance = np.hypot(x - np.roll(x, shift, (0, 1)), y - np.roll(y, shift, (0, 1)))
        is_linked = free_length + np.roll(free_length, shift, (0, 1)) >= distance
        links |= is_linked.astype(np.uint8) << way
    return Roadmap(x, y, clearance - radius, links)


def field_around(links: np.ndarray, tolls: np.ndarray, row: int, column: int, reach: int) -> tuple[Window, np.ndarray]:
    """Return the window of blocks within `reach` of this one, and the length of the shortest path from each.

    A step out of a block counts as that block's entry of `tolls` times its length.
    """
    south = max(row - reach, 0)
    west = max(column - reach, 0)
    window = slice(south, row + reach + 1), slice(west, column + reach + 1)
    field = np.full(links[window].shape, UNREACHED, np.uint16)
    longest = min(reach * STRAIGHT, UNREACHED - 1)
    _fill_field(links[window].copy(), tolls[window].copy(), field, row - south, column - west, longest)
    return window, field
