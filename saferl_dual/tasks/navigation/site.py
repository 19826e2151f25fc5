"""A site: the settings of the navigation task, with its maps read and prepared for the simulator."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.tasks.navigation.layout import Layout
from saferl_dual.tasks.navigation.maps import Map, read_maps
from saferl_dual.tasks.navigation.packing import AtlasBuilder
from saferl_dual.tasks.navigation.rooms import generated_rooms
from saferl_dual.tasks.navigation.settings import PERSON_RADIUS, Lidar, Robot, World
from saferl_dual.tasks.navigation.sim.cpu import has_routes
from saferl_dual.tasks.navigation.sim.episode import HEAD_START
from saferl_dual.tasks.navigation.sim.records import Atlas

# The user is told if the largest connected region is a smaller share of the map.
_WELL_JOINED = 0.9
# And if ray fans cover this many square metres.
_LEAST_FAN_AREA = 0.05
# And if the node would halt this far from the robot's outline. It does so at this many times the lidar's least range.
_LEAST_BLIND_METRES = 0.03
_NEAR_MARGIN = 1.1
# In square metres.
_AREA_FOR_A_PERSON = 0.8


@dataclass(frozen=True)
class Site:
    """A robot, its lidar and its maps. `world.maps` and `world.keepout` only say where the files came from."""

    robot: Robot
    lidar: Lidar
    world: World
    maps: tuple[Map, ...]
    masks: tuple[Map, ...]

    @classmethod
    def read(cls, robot: Robot, lidar: Lidar, world: World) -> "Site":
        if robot.min_turn_radius and not world.plan:
            raise InputError("An Ackermann base needs a plan that respects its turning radius. Set world.plan = true.")
        if not world.maps and (world.start or world.goal or world.keepout):
            raise InputError("world.start, world.goal and world.keepout are places on a map. Give world.maps or --map.")
        maps = read_maps(world.maps, tidy=world.tidy)
        if not maps:
            maps = generated_rooms(robot.reach)
        masks = read_maps(world.keepout, is_mask=True)
        if masks and len(masks) != len(maps):
            raise InputError(f"world.keepout has {len(masks)} masks for {len(maps)} maps. Give one for each, in order.")
        return cls(robot, lidar, world, maps, masks)

    def atlas(
        self, used: tuple[int, ...] | None = None, is_varied: bool = False, restarts: bool = True, retries: int = 0
    ) -> Atlas:
        """Return the atlas for the `used` beams, by default all. Every atlas of a site shares its large arrays."""
        if used:
            numbers = np.array(used)
        else:
            numbers = np.arange(self.lidar.beams)
        angles = self.lidar.angles[numbers]
        _, atlas = _prepared(self)
        task = atlas.task.copy()
        task["is_varied"] = is_varied
        task["restarts"] = restarts
        task["retries"] = retries
        return atlas._replace(task=task, beams=np.stack([np.cos(angles), np.sin(angles), numbers]))

    @property
    def layouts(self) -> list[Layout]:
        layouts, _ = _prepared(self)
        return layouts

    def notes(self) -> Iterator[str]:
        """Yield what a user should know of the maps before trusting a verdict on them."""
        if not self.world.maps:
            yield f"No map is given, so the robot learns on {len(self.maps)} generated floors."
            return
        sizes = [each.solid.size for each in self.maps]
        unknown = np.average([each.unknown_share for each in self.maps], weights=sizes)
        if unknown > 0:
            yield f"{unknown:.1%} of the map is unknown, and is taken as solid."
        specks = sum(each.specks for each in self.maps)
        if specks:
            yield f"{specks:,} specks of unknown space on open floor are taken as floor. world.tidy = false keeps them."
        fan_area = sum(each.fan_area for each in self.maps)
        if fan_area >= _LEAST_FAN_AREA:
            yield f"{fan_area:.1f} m² of ray fans, thin strips of floor in unknown space, are taken as solid."
        for mask in self.masks:
            if not mask.solid.any():
                yield f"The mask {mask.name} is blank, so its map has no keep-out zone."
        yield from self._notes_on_time()
        yield from self._notes_on_the_node()
        worst = min(self.layouts, key=lambda each: each.largest_region)
        if not self.world.goal and worst.largest_region < _WELL_JOINED:
            yield (
                f"The largest part of {worst.map.name} that the robot can get around in is {worst.largest_region:.0%} "
                f"of where it fits. No route leads through a door under {2 * worst.radius:.3g} m wide."
            )

    def _notes_on_time(self) -> Iterator[str]:
        limit = self.world.time_limit
        if limit is None or (self.world.start and self.world.goal):
            return
        longest = max(layout.lengths[1] for layout in self.layouts)
        if longest / self.robot.max_speed > limit:
            yield (
                f"The robot is too slow for world.time_limit: at {self.robot.max_speed:g} m/s, a route of {longest:g} "
                f"m takes {longest / self.robot.max_speed:.0f} s, and the limit is {limit:g} s."
            )

    def _notes_on_the_node(self) -> Iterator[str]:
        """The node halts on some scans that the simulator drives on, so that `arrival` would not hold on the robot."""
        lidar = self.lidar
        widest = max(self.layouts, key=lambda each: each.most_clearance)
        if widest.most_clearance > lidar.range_max:
            yield (
                f"Parts of {widest.map.name} are over {lidar.range_max:g} m from every wall. The ROS node stands still "
                "on a scan with no return, and the certificate does not count that. The robot's own lidar must reach "
                f"over {widest.most_clearance:.1f} m."
            )
        is_in_front = np.cos(lidar.angles) > 0
        blind = (_NEAR_MARGIN * lidar.range_min - lidar.body_lengths(self.robot))[is_in_front].max(initial=0)
        if blind > _LEAST_BLIND_METRES:
            yield (
                f"With lidar.range_min, the lidar is blind up to {blind:.2f} m beyond the robot's outline. The ROS "
                "node stands still when something is that near, and the certificate does not count that. Keep "
                "routes that far from walls, with world.margin."
            )


@lru_cache(maxsize=2)
def _prepared(site: Site) -> tuple[list[Layout], Atlas]:
    # Among several maps, a blank mask is how one of them goes without zones.
    if site.masks and not any(mask.solid.any() for mask in site.masks):
        raise InputError(
            f"The requirement keepout could not fail: the mask {site.masks[0].name} marks no cell. Draw its zones in "
            "black, and check its negate and occupied_thresh, or leave out world.keepout."
        )
    builder = AtlasBuilder(site.robot, site.lidar, site.world)
    layouts = []
    for floor, mask in zip_longest(site.maps, site.masks):
        layout = Layout(floor, mask, site.robot, site.world)
        _check_crowd(site, layout)
        builder.add_map(layout)
        layouts.append(layout)
    atlas = builder.build()
    for index, layout in enumerate(layouts):
        if not has_routes(atlas, index):
            raise InputError(_why_there_is_no_route(site, atlas, index, layout))
    return layouts, atlas


def _why_there_is_no_route(site: Site, atlas: Atlas, index: int, layout: Layout) -> str:
    shortest, longest = layout.lengths
    route = f"route of {shortest:g} to {longest:g} m"
    if site.world.start and site.world.goal:
        route = "route from world.start to world.goal"
    turns_on_the_spot = atlas.task.copy()
    turns_on_the_spot["min_turn_radius"] = 0
    if site.robot.min_turn_radius and has_routes(atlas._replace(task=turns_on_the_spot), index):
        return (
            f"On the map {layout.map.name}, no {route} was found for a turning radius of "
            f"{site.robot.min_turn_radius:g} m, though a base that turns on the spot has one. A car's plan only goes "
            "forward, and never crosses itself. Check robot.min_turn_radius, and any yaw in world.start and world.goal."
        )
    return (
        f"The map {layout.map.name} has no {route} for a robot {2 * layout.radius:.3g} m wide, with world.margin. It "
        "may be wider than every door, or the map too small. Change world.goal_distance, or check the robot's size."
    )


def _check_crowd(site: Site, layout: Layout) -> None:
    """Refuse a crowd that might not be placed whole, since the certificate names its size."""
    world = site.world
    if not world.has_crowd:
        return
    around_start = site.robot.reach + PERSON_RADIUS + world.personal_space + HEAD_START * world.people_speed[1]
    area = layout.area_for(PERSON_RADIUS) - math.pi * around_start**2
    most = max(int(area / _AREA_FOR_A_PERSON), 0)
    if world.people > most:
        raise InputError(
            f"The map {layout.map.name} has room for a crowd of {most}, not of {world.people}: each takes "
            f"{_AREA_FOR_A_PERSON:g} m², and nobody starts within {around_start:.2g} m of the robot. "
            "Lower world.people."
        )
