"""The data that the kernels read and write. Places are in metres from the corner of a map's padded grid."""

from typing import NamedTuple

import numpy as np

MAX_CORNERS, MAX_DISCS, MAX_DELAY = 32, 64, 16
# A cell's entry in `Atlas.squares` is 0 where it is solid.
OUTSIDE = 255
# A field counts fifths of a block, so that a diagonal is 7.
STRAIGHT, DIAGONAL, UNREACHED = 5, 7, 65535

# The columns of a step's outcome.
COSTS = ("cost", "no_arrival", "keepout", "speed_change", "turn_change")
COLLIDED, NOT_ARRIVED, IN_KEEPOUT, SPEED_CHANGE, TURN_CHANGE = range(len(COSTS))
REWARD, TERMINATED, TRUNCATED, ARRIVED, CLEARANCE, KEEPOUT_CLEARANCE, OUTCOME_WIDTH = range(len(COSTS), len(COSTS) + 7)
# The rows of a ray's working space.
SCRATCH_ROWS = 6


def _record(floats: str, integers: str = "", *others: tuple) -> np.dtype:
    entries = [(name, np.float64) for name in floats.split()] + [(name, np.int64) for name in integers.split()]
    return np.dtype([*entries, *others], align=True)


# The footprint is a polygon grown by `radius`; a round one has one corner. All of it is within `reach` of the centre.
TASK = _record(
    "radius reach track max_speed max_reverse max_turn max_accel max_turn_accel period least_delay most_delay "
    "least_slip most_slip lidar_x lidar_y range_min range_max noise dropout nearest farthest tolerance route_radius "
    "least_clutter_radius most_clutter_radius person_radius least_pace most_pace",
    "corners horizon clutter people is_varied restarts",
    ("corner_x", np.float64, MAX_CORNERS),
    ("corner_y", np.float64, MAX_CORNERS),
)
# Each `first_` is an offset into an array of the atlas. `start`, `goal` and `first_keepout` are −1 for none.
MAP = _record(
    "resolution bucket_size block_size start_yaw",
    "width height bucket_columns bucket_rows block_columns first_cell first_bucket first_keepout first_keepout_bucket "
    "first_block first_place places start goal",
)
# The roomiest point of a block, which may move by `slack`. Its hub is `to_hub` away.
PLACE = np.dtype(
    [(name, np.float64) for name in ("x", "y")]
    + [(name, np.float32) for name in ("slack", "to_hub")]
    + [(name, np.int32) for name in ("column", "row", "hub", "unused")]
)
# A window of blocks, with the length of the shortest path from each to the hub.
HUB = _record("", "first column row columns rows")
WORLD = _record(
    "x y yaw hand speed turn delay left_slip right_slip goal_x goal_y to_hub path_left potential gap",
    "clock map hub discs episodes_left",
    ("seed", np.uint64),
    ("stream", np.uint64),
    ("commands", np.float32, (MAX_DELAY + 2, 2)),
    # People first, and then clutter: x, y, radius, and the step east and north.
    ("disc", np.float32, (MAX_DISCS, 5)),
)


class Atlas(NamedTuple):
    """All that the copies share, with every map's part laid end to end."""

    task: np.ndarray  # [1] of TASK
    beams: np.ndarray  # [3, B]: the cosine and sine of each, and its number in the whole scan
    maps: np.ndarray  # MAP
    squares: np.ndarray  # for each cell and quadrant, the side of the largest free square that it is a corner of
    walls: np.ndarray  # [W, 4]: the edges between free and solid, as x, y, x, y, in the order of their buckets
    buckets: np.ndarray  # where each bucket's walls begin
    keepout: np.ndarray  # for each cell
    places: np.ndarray  # PLACE
    place_of_block: np.ndarray  # −1 where the robot does not fit
    hubs: np.ndarray  # HUB
    fields: np.ndarray
