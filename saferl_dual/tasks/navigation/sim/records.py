"""The data that the kernels read and write.

Positions are in metres from the corner of a map's padded grid. A map is divided in three ways: into its own cells,
into buckets that index its walls, and into blocks that are the nodes of its roadmap.
"""

from typing import NamedTuple

import numpy as np

MAX_CORNERS = 32
MAX_DISCS = 64
MAX_DELAY = 16  # in periods
MAX_PLAN = 512  # in points
MAX_KNOTS = 128  # the poses between the curves of a car's plan
# A body in the plane has three degrees of freedom, so no drive's command needs more entries.
MAX_COMMAND_WIDTH = 3

# In `Atlas.squares`, a solid cell has 0 and a cell of the padding has this.
OUTSIDE = 255
# A distance field counts fifths of a block, so that a diagonal step is a whole number too.
STRAIGHT = 5
DIAGONAL = 7
UNREACHED = 65535
# The offsets in rows and columns to a block's eight neighbours. The straight ones come first.
NEIGHBOURS = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))

# The columns of a step's outcome.
COLLIDED = 0
NOT_ARRIVED = 1
IN_KEEPOUT = 2
REWARD = 3
TERMINATED = 4
TRUNCATED = 5
ARRIVED = 6
CLEARANCE = 7
KEEPOUT_CLEARANCE = 8
# The least distance to a person during the step, and whether that is within the personal space.
PERSON_DISTANCE = 9
IN_PERSONAL_SPACE = 10
# These are 0 until an episode's last step. They have its map and its last place, the length of its plan and how much of
# that was left, and the width of the narrowest passage near there.
END_MAP = 11
END_X = 12
END_Y = 13
PLAN_LENGTH = 14
PLAN_LEFT = 15
END_PASSAGE = 16
# Likewise, the episode's least distance to a person, and whether the robot was at rest in the end.
LEAST_DISTANCE = 17
END_AT_REST = 18
# From here on, how much each entry of the command has changed since the last step.
COMMAND_CHANGE = 19
OUTCOME_WIDTH = COMMAND_CHANGE + MAX_COMMAND_WIDTH

# An observation is the scan, the goal's x and y in the robot's frame, and the velocity, which is as wide as a command.
# With a plan, the x and y of some points along it follow, and then the latest commands, the newest first.
GOAL_WIDTH = 2
PLAN_POINTS = 16
SEEN_COMMANDS = 2
# The columns of `WORLD.plan`. The last is the distance from the start, along the plan.
PLAN_X, PLAN_Y, PLAN_ARC = range(3)
# The rows of the lidar's scratch array, which has a column for each ray. lidar.py names them.
SCRATCH_ROWS = 6
# The columns of `WORLD.disc`. The last two are the disc's motion in one period, which is 0 for clutter.
DISC_X, DISC_Y, DISC_RADIUS, DISC_STEP_X, DISC_STEP_Y = range(5)
# The columns of `WORLD.errand`: where a person of a crowd is going, and the metres that they like to walk in a period.
ERRAND_X, ERRAND_Y, ERRAND_STRIDE = range(3)


def _floats(*names: str) -> list[tuple]:
    return [(name, np.float64) for name in names]


def _integers(*names: str) -> list[tuple]:
    return [(name, np.int64) for name in names]


# The settings that all worlds share.
TASK = np.dtype(
    [
        # The footprint is a polygon grown by `radius`; a round one has one corner. It lies within `reach` of the
        # centre. `track` is the distance between the left and right wheels.
        *_floats("radius", "reach", "track"),
        *_integers("corners"),
        ("corner_x", np.float64, MAX_CORNERS),
        ("corner_y", np.float64, MAX_CORNERS),
        # The drive: for each entry of a command, its limits and the most that it changes in a second.
        # `min_turn_radius` is 0 but for a car.
        *_integers("command_width", "is_omni"),
        *_floats("min_turn_radius"),
        ("least_command", np.float64, MAX_COMMAND_WIDTH),
        ("most_command", np.float64, MAX_COMMAND_WIDTH),
        ("most_acceleration", np.float64, MAX_COMMAND_WIDTH),
        *_floats("max_speed", "period", "least_delay", "most_delay", "least_slip", "most_slip"),
        # The standard deviations of the estimated x, y and yaw.
        ("pose_error", np.float64, 3),
        # The lidar. `scan_interval` is in periods, and 0 for a fresh scan at each decision.
        *_floats("lidar_x", "lidar_y", "range_min", "range_max", "noise", "dropout", "scan_interval"),
        # A route has room for a disc of `route_radius`. A share `heading_share` of random goals has a heading.
        *_floats("tolerance", "route_radius", "heading_tolerance", "heading_share", "plan_spacing"),
        *_integers("has_plan"),
        # An episode has `spare_steps`, and `steps_a_metre` of its plan, but no more than `horizon` steps.
        *_floats("spare_steps", "steps_a_metre"),
        *_integers("horizon"),
        # The weights of the reward, which packing.py explains.
        *_floats("arrival_bonus", "jump_penalty", "reverse_penalty", "sideways_penalty", "offset_penalty"),
        # Clutter and people.
        *_integers("clutter", "people", "has_crowd"),
        *_floats("personal_space"),
        *_floats("least_clutter_radius", "most_clutter_radius", "person_radius", "least_pace", "most_pace"),
        # Whether episodes are drawn as for training, and whether a world resets itself after each.
        *_integers("is_varied", "restarts"),
        # How often the seconds before a collision are driven again. Only training has any.
        *_integers("retries"),
    ],
    align=True,
)

MAP = np.dtype(
    [
        # The sides of a cell, a bucket and a block, in metres, and how many there are of each.
        *_floats("resolution", "bucket_size", "block_size"),
        *_integers("width", "height", "bucket_columns", "bucket_rows", "block_columns", "places"),
        # Where this map's part begins in the arrays of the atlas. With no keep-out mask, the last two are −1.
        *_integers("first_cell", "first_bucket", "first_block", "first_place", "first_keepout", "first_keepout_bucket"),
        # A fixed start and goal, as indices into `Atlas.places`, or −1.
        *_integers("start", "goal", "has_goal_yaw"),
        *_floats("start_yaw", "goal_yaw"),
        # The least and the most length of a route.
        *_floats("nearest", "farthest"),
    ],
    align=True,
)

# The point with the most clearance in a block where the robot fits. Starts and goals are drawn from these.
PLACE = np.dtype(
    [
        *_floats("x", "y"),
        ("slack", np.float32),  # how far it may be moved along each axis, with the robot still fitting
        ("to_hub", np.float32),  # the length of the path to its hub
        ("column", np.int32),
        ("row", np.int32),
        ("hub", np.int32),
        ("links", np.int32),  # a bit for each of the `NEIGHBOURS` that the robot can drive to
    ]
)

# A hub is a block whose distance field the goals near it share. The field covers this window of blocks, begins at
# `first` in `Atlas.fields`, and has the length of the shortest path from each block to the hub.
HUB = np.dtype(_integers("first", "column", "row", "columns", "rows"), align=True)

# The state of one environment. The names are keys of checkpoints.
WORLD = np.dtype(
    [
        *_floats("x", "y", "yaw"),
        # Handedness: −1 in a mirrored world, where the robot's left is the map's right, and otherwise 1.
        *_floats("hand"),
        # The command that the base is carrying out, after the delay and the limits on acceleration.
        ("velocity", np.float64, MAX_COMMAND_WIDTH),
        # The delay is in periods.
        *_floats("delay", "left_slip", "right_slip"),
        # `path_left` is a lower bound on the path to the goal, and `potential` is the last step's `distance_left`.
        *_floats("goal_x", "goal_y", "to_hub", "path_left", "potential"),
        # The clearance of the footprint.
        *_floats("gap"),
        *_integers("clock", "map", "hub", "discs", "episodes_left"),
        # The estimated x, y and yaw, less the true ones.
        ("pose_error", np.float64, 3),
        # The periods since the lidar's latest scan.
        *_floats("scan_age"),
        # The plan's point that is nearest to the robot is on this `segment`, `progress` metres from the start, and
        # `offset` metres from the robot.
        *_floats("length", "longest_segment", "progress", "offset", "goal_yaw"),
        *_integers("plan_size", "segment", "has_heading"),
        # The number of discs that are people, and the least distance to one in this episode.
        *_integers("people"),
        *_floats("least_distance"),
        # retries.py explains these.
        *_integers("retries_left", "is_retry"),
        ("snapshots", np.float64, (2, 3 + MAX_COMMAND_WIDTH)),
        ("seed", np.uint64),
        ("stream", np.uint64),
        # The latest commands, the newest first.
        ("commands", np.float32, (MAX_DELAY + 2, MAX_COMMAND_WIDTH)),
        # People first, and then clutter.
        ("disc", np.float32, (MAX_DISCS, 5)),
        ("plan", np.float32, (MAX_PLAN, 3)),
        ("errand", np.float32, (MAX_DISCS, 3)),
        # Scratch space for a car's plan: x, y and yaw of each knot, and the radius of the curve that leads to it.
        ("knots", np.float64, (MAX_KNOTS, 4)),
    ],
    align=True,
)


class Atlas(NamedTuple):
    """The read-only data that all environments share. Each array has every map's part, laid end to end."""

    task: np.ndarray  # [1] of TASK
    beams: np.ndarray  # [3, B]: the cosine and sine of each, and its number in the whole scan
    maps: np.ndarray  # MAP
    squares: np.ndarray  # for each cell and quadrant, the side of the largest free square that it is a corner of
    walls: np.ndarray  # [W, 4]: the edges between free and solid, as x, y, x, y, in the order of their buckets
    buckets: np.ndarray  # where each bucket's walls begin
    keepout: np.ndarray  # whether each cell is in a keep-out zone
    places: np.ndarray  # PLACE
    place_of_block: np.ndarray  # −1 where the robot does not fit
    hubs: np.ndarray  # HUB
    fields: np.ndarray  # the hubs' distance fields


def command_width(atlas: Atlas) -> int:
    return int(atlas.task["command_width"][0])


def part_widths(beams: int, command_width: int, has_plan: bool) -> dict[str, int]:
    """Return the width of each part of an observation, by name and in order."""
    widths = {"scan": beams, "goal": GOAL_WIDTH, "velocity": command_width}
    if has_plan:
        widths["plan"] = 2 * PLAN_POINTS
        widths["commands"] = SEEN_COMMANDS * command_width
    return widths


def observation_parts(atlas: Atlas) -> dict[str, int]:
    return part_widths(atlas.beams.shape[1], command_width(atlas), bool(atlas.task["has_plan"][0]))


def observation_width(atlas: Atlas) -> int:
    return sum(observation_parts(atlas).values())
