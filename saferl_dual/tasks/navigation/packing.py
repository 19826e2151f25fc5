"""Packs the settings and the prepared maps into the flat arrays that the kernels read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from saferl_dual.tasks.navigation.layout import Layout
from saferl_dual.tasks.navigation.settings import OMNI, PERSON_RADIUS, Lidar, Robot, World, seconds_for
from saferl_dual.tasks.navigation.sim.drives import drive_of
from saferl_dual.tasks.navigation.sim.records import HUB, MAP, TASK, Atlas
from saferl_dual.tasks.navigation.sim.tables import coarse_shape, free_squares, walls_of

_BUCKET_METRES = 0.25
# The reward is the progress toward the goal, in seconds at top speed. These are in the same unit.
_ARRIVAL_BONUS = 2.0
# As much as driving on for ever is worth at the recipe's discount, so that the robot hurries to the last.
_PARKING_BONUS = 10.0
# For an entry of the command that changes by its whole upper limit in one step. The penalty is quadratic.
_JUMP_PENALTY = 0.02
# With a plan, these are for a second of reversing at top speed, since few lidars see behind, and for a second at the
# robot's own reach from the plan.
_REVERSE_PENALTY = 2.0
_OFFSET_PENALTY = 0.07
# In a crowd, the robot must be able to back away.
_REVERSE_PENALTY_IN_A_CROWD = 0.4
# For a second of moving sideways at top speed, so that an omnidirectional base faces where it goes. It is quadratic.
_SIDEWAYS_PENALTY = 0.4


class AtlasBuilder:
    """Lays the arrays of several maps end to end."""

    def __init__(self, robot: Robot, lidar: Lidar, world: World) -> None:
        self._task = _task_record(robot, lidar, world)
        self._lidar = lidar
        self._world = world
        self._parts: dict[str, list[np.ndarray]] = {name: [] for name in Atlas._fields if name not in ("task", "beams")}
        self._sizes = dict.fromkeys(self._parts, 0)
        # With no mask at all, there must still be an array.
        self._append("keepout", np.zeros(1, bool))

    def build(self) -> Atlas:
        """Return the atlas, with a placeholder for its beams."""
        arrays = {name: np.concatenate(parts, dtype=parts[0].dtype) for name, parts in self._parts.items()}
        return Atlas(task=self._task, beams=np.zeros((3, 2)), **arrays)

    def add_map(self, layout: Layout) -> None:
        """Add a map. Its distance fields are taken out of the layout, to save memory."""
        resolution = layout.resolution
        height, width = layout.solid.shape
        bucket = max(1, round(_BUCKET_METRES / resolution))
        bucket_rows, bucket_columns = coarse_shape(layout.solid, bucket)
        seen_by_lidar = layout.barred if self._lidar.sees_keepout else layout.solid
        first_square = self._append("squares", free_squares(seen_by_lidar).ravel())
        first_place = self._add_places(layout)
        blocks = layout.place_of_block
        values = {
            "resolution": resolution,
            "bucket_size": bucket * resolution,
            "block_size": layout.block_size,
            "width": width,
            "height": height,
            "bucket_columns": bucket_columns,
            "bucket_rows": bucket_rows,
            "block_columns": blocks.shape[1],
            "places": layout.count,
            "first_cell": first_square // 4,
            "first_bucket": self._add_walls(layout.solid, bucket, resolution),
            "first_block": self._append("place_of_block", np.where(blocks < 0, -1, blocks + first_place).ravel()),
            "first_place": first_place,
            "first_keepout": -1,
            "first_keepout_bucket": -1,
            "start": -1,
            "goal": -1,
            "nearest": layout.lengths[0],
            "farthest": layout.lengths[1],
        }
        if layout.keepout is not None:
            values["first_keepout"] = self._append("keepout", layout.keepout.ravel())
            values["first_keepout_bucket"] = self._add_walls(layout.keepout, bucket, resolution)
        if self._world.start:
            values["start"] = first_place + layout.start
            values["start_yaw"] = self._world.start[2] - layout.map.origin[2]
        if self._world.goal:
            values["goal"] = first_place + layout.goal
        if len(self._world.goal) == 3:
            values["has_goal_yaw"] = True
            values["goal_yaw"] = self._world.goal[2] - layout.map.origin[2]
        self._append("maps", _record(MAP, values))

    def _append(self, name: str, part: np.ndarray) -> int:
        """Append to one of the atlas's arrays, and return the index at which the part begins."""
        first = self._sizes[name]
        self._parts[name].append(part)
        self._sizes[name] += len(part)
        return first

    def _add_walls(self, solid: np.ndarray, bucket: int, resolution: float) -> int:
        """Add a grid's walls and their buckets, and return the index of the first bucket."""
        walls, counts = walls_of(solid, bucket)
        first_wall = self._append("walls", walls * resolution)
        return self._append("buckets", first_wall + np.r_[0, counts.cumsum()])

    def _add_places(self, layout: Layout) -> int:
        """Add a layout's places with their hubs and fields, and return the index of the first place."""
        places = layout.places.copy()
        places["hub"] += self._sizes["hubs"]
        for (rows, columns), field in layout.fields:
            hub = {
                "first": self._append("fields", field.ravel()),
                "column": columns.start,
                "row": rows.start,
                "columns": field.shape[1],
                "rows": field.shape[0],
            }
            self._append("hubs", _record(HUB, hub))
        layout.fields.clear()
        return self._append("places", places)


def _record(dtype: np.dtype, values: Mapping[str, Any]) -> np.ndarray:
    """Return an array of one record. Fields that are not given are 0, and so is the rest of a longer array field."""
    record = np.zeros(1, dtype)
    for name, value in values.items():
        if dtype[name].shape:
            record[name][0, : len(value)] = value
        else:
            record[name] = value
    return record


def _task_record(robot: Robot, lidar: Lidar, world: World) -> np.ndarray:
    corners = robot.corners
    drive = drive_of(robot)
    values = {
        "radius": robot.rounding,
        "reach": robot.reach,
        "track": np.ptp(corners[:, 1]) + 2 * robot.rounding,
        "corners": len(corners),
        "corner_x": corners[:, 0],
        "corner_y": corners[:, 1],
        "command_width": len(drive),
        "is_omni": robot.drive == OMNI,
        "min_turn_radius": robot.min_turn_radius or 0.0,
        "least_command": [entry.least for entry in drive],
        "most_command": [entry.most for entry in drive],
        "most_acceleration": [entry.most_acceleration for entry in drive],
        "max_speed": robot.max_speed,
        "period": robot.period,
        "lidar_x": lidar.mount[0],
        "lidar_y": lidar.mount[1],
        "range_min": lidar.range_min,
        "range_max": lidar.range_max,
        "noise": lidar.noise,
        "dropout": lidar.dropout,
        "pose_error": [robot.pose_error[0], *robot.pose_error],
        "arrival_bonus": _PARKING_BONUS if world.plan else _ARRIVAL_BONUS,
        "jump_penalty": _JUMP_PENALTY,
        "reverse_penalty": _REVERSE_PENALTY if world.plan else 0.0,
        "sideways_penalty": _SIDEWAYS_PENALTY,
        "offset_penalty": _OFFSET_PENALTY if world.plan else 0.0,
        "has_plan": world.plan,
        "plan_spacing": world.plan_spacing,
        "heading_tolerance": world.heading_tolerance,
        "heading_share": world.heading_share,
        "tolerance": world.goal_tolerance,
        "route_radius": robot.reach + world.margin,
        "horizon": world.decisions(robot),
        "clutter": world.clutter,
        "people": world.people,
        "person_radius": PERSON_RADIUS,
        "has_crowd": world.has_crowd,
        "personal_space": world.personal_space,
    }
    if world.plan and world.has_crowd:
        values["reverse_penalty"] = _REVERSE_PENALTY_IN_A_CROWD
    if lidar.rate:
        values["scan_interval"] = 1 / (lidar.rate * robot.period)
    values["spare_steps"] = world.decisions(robot)
    if world.time_limit is None:
        spare_seconds = seconds_for(0, robot, world.has_crowd)
        values["spare_steps"] = spare_seconds / robot.period
        values["steps_a_metre"] = (seconds_for(1, robot, world.has_crowd) - spare_seconds) / robot.period
    values["least_delay"], values["most_delay"] = robot.delay
    values["least_slip"], values["most_slip"] = robot.slip
    values["least_clutter_radius"], values["most_clutter_radius"] = world.clutter_radius
    values["least_pace"], values["most_pace"] = world.people_speed
    return _record(TASK, values)
