"""A robot, its lidar and its maps, packed for the simulator."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.tasks.navigation.layout import Layout
from saferl_dual.tasks.navigation.maps import Map, read_maps
from saferl_dual.tasks.navigation.rooms import generated_rooms
from saferl_dual.tasks.navigation.settings import Lidar, Robot, World
from saferl_dual.tasks.navigation.sim.cpu import route_rate
from saferl_dual.tasks.navigation.sim.records import HUB, MAP, TASK, Atlas
from saferl_dual.tasks.navigation.sim.tables import free_squares, walls_of

_PERSON_RADIUS = 0.25
_BUCKET_METRES = 0.25
_LEAST_ROUTE_RATE = 0.001
_WELL_JOINED = 0.9


@dataclass(frozen=True)
class Site:
    """`world.maps` and `world.keepout` only say where `maps` and `masks` came from."""

    robot: Robot
    lidar: Lidar
    world: World
    maps: tuple[Map, ...]
    masks: tuple[Map, ...]

    @classmethod
    def read(cls, robot: Robot, lidar: Lidar, world: World) -> "Site":
        if not world.maps and (world.start or world.goal or world.keepout):
            raise InputError("world.start, world.goal and world.keepout are places on a map. Give world.maps or --map.")
        maps, masks = read_maps(world.maps) or generated_rooms(robot.reach), read_maps(world.keepout, is_mask=True)
        if masks and len(masks) != len(maps):
            raise InputError(f"world.keepout has {len(masks)} masks for {len(maps)} maps. Give one for each, in order.")
        return cls(robot, lidar, world, maps, masks)

    def atlas(self, used: tuple[int, ...] | None = None, is_varied: bool = False, restarts: bool = True) -> Atlas:
        """For these beams, by default all. Its large arrays are shared with every other atlas of the site."""
        numbers = np.array(used or range(self.lidar.beams))
        angles, (_, atlas) = self.lidar.angles[numbers], _prepared(self)
        task = atlas.task.copy()
        task["is_varied"], task["restarts"] = is_varied, restarts
        return atlas._replace(task=task, beams=np.stack([np.cos(angles), np.sin(angles), numbers]))

    @property
    def layouts(self) -> list[Layout]:
        return _prepared(self)[0]

    def notes(self) -> Iterator[str]:
        """What a user should know of the maps before trusting a verdict on them."""
        if not self.world.maps:
            yield f"No map is given, so the robot learns on {len(self.maps)} generated floors."
            return
        sizes = [each.solid.size for each in self.maps]
        if unknown := np.average([each.unknown_share for each in self.maps], weights=sizes):
            yield f"{unknown:.1%} of the map is unknown, and is taken as solid."
        for mask in self.masks:
            if not mask.solid.any():
                yield f"The mask {mask.name} is blank, so its map has no keep-out zone."
        worst = min(self.layouts, key=lambda each: each.largest_region)
        if not self.world.goal and worst.largest_region < _WELL_JOINED:
            yield (
                f"The largest part of {worst.map.name} that the robot can get around in is {worst.largest_region:.0%} "
                f"of where it fits. No route leads through a door under {2 * worst.radius:.3g} m wide."
            )


def _task(site: Site) -> np.ndarray:
    robot, lidar, world, task = site.robot, site.lidar, site.world, np.zeros(1, TASK)
    corners = robot.corners
    values: dict[str, Any] = {**vars(robot), **vars(lidar), **vars(world)} | {
        "radius": robot.rounding,
        "reach": robot.reach,
        "track": np.ptp(corners[:, 1]) + 2 * robot.rounding,
        "corners": len(corners),
        "lidar_x": lidar.mount[0],
        "lidar_y": lidar.mount[1],
        "nearest": world.goal_distance[0],
        "farthest": world.goal_distance[1],
        "tolerance": world.goal_tolerance,
        "route_radius": robot.reach + world.margin,
        "horizon": world.decisions(robot),
        "person_radius": _PERSON_RADIUS,
    }
    ranges = {
        "delay": robot.delay,
        "slip": robot.slip,
        "clutter_radius": world.clutter_radius,
        "pace": world.people_speed,
    }
    for name, (least, most) in ranges.items():
        values |= {f"least_{name}": least, f"most_{name}": most}
    for name in values.keys() & set(TASK.names or ()):
        task[name] = values[name]
    task["corner_x"][0, : len(corners)], task["corner_y"][0, : len(corners)] = corners.T
    return task


class _Packer:
    """Lays the maps' arrays end to end."""

    def __init__(self) -> None:
        self.parts: dict[str, list[np.ndarray]] = {name: [] for name in Atlas._fields[2:]}
        self.sizes = dict.fromkeys(self.parts, 0)
        self.add("keepout", np.zeros(1, bool))

    def add(self, name: str, part: np.ndarray) -> int:
        """Returns where it begins."""
        self.parts[name].append(part)
        self.sizes[name] += len(part)
        return self.sizes[name] - len(part)

    def add_walls(self, solid: np.ndarray, bucket: int, resolution: float) -> int:
        walls, counts = walls_of(solid, bucket)
        return self.add("buckets", self.add("walls", walls * resolution) + np.r_[0, counts.cumsum()])

    def add_map(self, layout: Layout, site: Site) -> None:
        (height, width), resolution = layout.solid.shape, layout.resolution
        bucket, places, first_place = (
            max(1, round(_BUCKET_METRES / resolution)),
            layout.places.copy(),
            self.sizes["places"],
        )
        places["hub"] += self.sizes["hubs"]
        while layout.fields:
            (rows, columns), field = layout.fields.pop(0)
            self.add(
                "hubs",
                np.array([(self.add("fields", field.ravel()), columns.start, rows.start, *field.shape[::-1])], HUB),
            )
        blocks, keepout = layout.place_of_block, layout.keepout
        values = {
            "resolution": resolution,
            "bucket_size": bucket * resolution,
            "block_size": layout.block_size,
            "start_yaw": site.world.start[2] - layout.map.origin[2] if site.world.start else 0,
            "width": width,
            "height": height,
            "bucket_columns": -(-width // bucket),
            "bucket_rows": -(-height // bucket),
            "block_columns": blocks.shape[1],
            "first_cell": self.add(
                "squares", free_squares(layout.barred if site.lidar.sees_keepout else layout.solid).ravel()
            )
            // 4,
            "first_bucket": self.add_walls(layout.solid, bucket, resolution),
            "first_keepout": -1 if keepout is None else self.add("keepout", keepout.ravel()),
            "first_keepout_bucket": -1 if keepout is None else self.add_walls(keepout, bucket, resolution),
            "first_block": self.add("place_of_block", np.where(blocks < 0, -1, blocks + first_place).ravel()),
            "first_place": self.add("places", places),
            "places": layout.count,
            "start": layout.start + first_place * (layout.start >= 0),
            "goal": layout.goal + first_place * (layout.goal >= 0),
        }
        self.add("maps", np.array([tuple(values[name] for name in MAP.names or ())], MAP))


@lru_cache(maxsize=2)
def _prepared(site: Site) -> tuple[list[Layout], Atlas]:
    # Among several maps, a blank mask is how one of them goes without zones.
    if site.masks and not any(mask.solid.any() for mask in site.masks):
        raise InputError(
            f"The requirement keepout could not fail: the mask {site.masks[0].name} marks no cell. Draw its zones in "
            "black, and check its negate and occupied_thresh, or leave out world.keepout."
        )
    task, packer, layouts = _task(site), _Packer(), []
    for floor, mask in zip(site.maps, site.masks or [None] * len(site.maps), strict=True):
        layouts.append(Layout(floor, mask, site.robot, site.world))
        packer.add_map(layouts[-1], site)
    arrays = (np.concatenate(parts, dtype=parts[0].dtype) for parts in packer.parts.values())
    atlas = Atlas(task, np.zeros((3, 2)), *arrays)
    for index, layout in enumerate(layouts):
        if route_rate(atlas, index) < _LEAST_ROUTE_RATE:
            raise InputError(
                "The map {} has no route of {:g} to {:g} m".format(layout.map.name, *site.world.goal_distance)
                + f" for a robot {2 * layout.radius:.3g} m wide, with world.margin. It may be wider than every door, "
                "or the map too small. Change world.goal_distance, or check the robot's size."
            )
    return layouts, atlas
