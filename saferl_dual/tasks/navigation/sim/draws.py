"""Random choices and look-ups that routes with a plan and those without one share."""

import numpy as np

from saferl_dual.envs.kernels.jit import Record, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim.records import UNREACHED, Atlas

# The number of random draws for a start, for a person or for a piece of clutter.
TRIES = 32


@portable
def random_index(world: Record, count: int) -> int:
    return min(int(uniform(world, 0, count)), count - 1)


@portable
def random_point_near(world: Record, place: Record) -> tuple[float, float]:
    x = place.x + place.slack * uniform(world, -1, 1)
    y = place.y + place.slack * uniform(world, -1, 1)
    return x, y


@portable
def path_to_hub(atlas: Atlas, hub: Record, column: int, row: int) -> np.int64:
    """Return the entry of the hub's distance field for this block of the map."""
    window_column = column - hub.column
    window_row = row - hub.row
    if 0 <= window_column < hub.columns and 0 <= window_row < hub.rows:
        return np.int64(atlas.fields[hub.first + window_row * hub.columns + window_column])
    return np.int64(UNREACHED)


@portable
def squared_goal_distance(world: Record) -> float:
    return (world.goal_x - world.x) ** 2 + (world.goal_y - world.y) ** 2
