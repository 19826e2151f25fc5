"""One map, prepared for one robot: where it fits, and the shortest paths that routes are drawn from."""

import math

import numpy as np
from scipy.ndimage import find_objects, label

from saferl_dual.errors import InputError
from saferl_dual.tasks.navigation.keepout import can_touch
from saferl_dual.tasks.navigation.maps import MAX_CELLS, Map
from saferl_dual.tasks.navigation.settings import Robot, World
from saferl_dual.tasks.navigation.sim.records import PLACE, STRAIGHT, UNREACHED
from saferl_dual.tasks.navigation.sim.tables import field_around, roadmap_of

# As shares of the robot's radius on a route.
_COARSEST_CELL, _BLOCK = 0.45, 0.6
# Goals share the field of a hub. With hubs this share of the longest route apart, memory grows as the area does.
_HUB_SPACING = 1 / 8
# A field goes on beyond the longest route, for a robot that sets off the wrong way.
_FIELD_REACH = 1.25


class Layout:
    """Its grids have a solid border, whose corner is the origin. `start` and `goal` index `places`, or are −1."""

    def __init__(self, floor: Map, mask: Map | None, robot: Robot, world: World) -> None:
        self.map, self.radius = floor, robot.reach + world.margin
        finer = math.ceil(floor.resolution / (_COARSEST_CELL * self.radius))
        if floor.solid.size * finer**2 > MAX_CELLS:
            raise InputError(f"In cells fine enough for this robot, {floor.name} has over {MAX_CELLS:,}. Crop it.")
        self.resolution = floor.resolution / finer
        self.solid = np.pad(floor.solid.repeat(finer, 0).repeat(finer, 1), 1, constant_values=True)
        self.keepout = None if mask is None else self._resampled(mask)
        self.barred = self.solid if self.keepout is None else self.solid | self.keepout
        block = max(1, round(_BLOCK * self.radius / self.resolution))
        self.block_size = block * self.resolution
        self.roadmap = roadmap_of(self.barred, block, self.radius / self.resolution)
        self._find_places()
        self.start = self._add_place("start", world.start, robot.reach + 0.002) if world.start else -1
        self.goal = self._add_place("goal", world.goal, 0.0) if world.goal else -1
        self.fields: list[tuple[tuple[slice, slice], np.ndarray]] = []
        if world.goal:
            self._reach_the_goal()
        else:
            self._spread_hubs(world.goal_distance[1])
        if mask is not None and mask.solid.any():
            self._check_mask(mask, robot, world)

    def on_grid(self, place: complex) -> complex:
        return self.map.from_corner(place) + self.resolution * (1 + 1j)

    def in_frame(self, place: complex) -> complex:
        return self.map.in_frame(place - self.resolution * (1 + 1j))

    @property
    def largest_region(self) -> float:
        """The share of all places that are in the largest group which touches."""
        return np.bincount(label(self.place_of_block >= 0, np.ones((3, 3)))[0].ravel())[1:].max() / self.count

    def _resampled(self, mask: Map) -> np.ndarray:
        """A cell is kept out if the mask covers its centre."""
        rows, columns = (np.arange(size) + 0.5 for size in self.solid.shape)
        centres = mask.from_corner(self.in_frame((columns + 1j * rows[:, None]) * self.resolution)) / mask.resolution
        row, column = (
            (np.floor(each) + 1).clip(0, size + 1).astype(int)
            for each, size in zip((centres.imag, centres.real), mask.solid.shape, strict=True)
        )
        return np.pad(mask.solid, 1)[row, column] & ~self.solid

    def _check_mask(self, mask: Map, robot: Robot, world: World) -> None:
        assert self.keepout is not None
        refusal = f"The requirement keepout could not fail on the map {self.map.name}: the mask {mask.name} marks"
        if not self.keepout.any():
            raise InputError(
                f"{refusal} none of its free cells. Its zones lie on walls, in unknown space or outside the map, or "
                "are thinner than the map's cells. Check the mask's origin and resolution."
            )
        blocks = self._blocks_on_routes(world.goal_distance[0])
        starts = np.array([(self.roadmap.y[block], self.roadmap.x[block]) for block in blocks])
        # A map with no route at all is refused later, for that reason.
        if blocks and not can_touch(self.keepout, self.solid, starts, robot, self.resolution):
            raise InputError(
                f"{refusal} only places that the robot cannot get to. Check the mask's origin and resolution, or "
                "leave out world.keepout."
            )

    def _blocks_on_routes(self, shortest: float) -> list[tuple[int, int]]:
        """At least one block, as its row and column, in each part of the map where an episode can take place."""
        for index in (self.start, self.goal):
            if index >= 0:
                return [(self.places[index]["row"], self.places[index]["column"])]
        hubs = []
        for (rows, columns), field in self.fields:
            longest = field[field != UNREACHED].max() * self.block_size / STRAIGHT
            if longest >= shortest:
                row, column = np.argwhere(field == 0)[0]
                hubs.append((rows.start + row, columns.start + column))
        return hubs

    def _find_places(self) -> None:
        roadmap, fits = self.roadmap, self.roadmap.links > 0
        if self.solid.all():
            raise InputError(f"The map {self.map.name} has no free cell. Check its negate and free_thresh.")
        if not fits.any():
            raise InputError(
                f"The map {self.map.name} has no room for a robot {2 * self.radius:.3g} m wide, with world.margin. "
                "Check the robot's size, and the map's resolution."
            )
        self.count = int(fits.sum())
        self.place_of_block = np.where(fits, fits.cumsum().reshape(fits.shape) - 1, -1).astype(np.int32)
        self.places = places = np.zeros(self.count, PLACE)
        places["row"], places["column"] = np.nonzero(fits)
        places["x"], places["y"] = roadmap.x[fits] * self.resolution, roadmap.y[fits] * self.resolution
        places["slack"] = np.minimum(roadmap.spare[fits] * self.resolution / math.sqrt(2), self.block_size / 2)

    def _add_place(self, name: str, given: tuple[float, ...], room: float) -> int:
        """It needs this much `room`, and joins the roadmap at the nearest place."""
        point, said = self.on_grid(complex(*given[:2])), f"world.{name}, {list(given[:2])},"
        column, row = math.floor(point.real / self.resolution), math.floor(point.imag / self.resolution)
        if not (0 < row < len(self.solid) - 1 and 0 < column < self.solid.shape[1] - 1):
            raise InputError(f"{said} is outside the map {self.map.name}. It is in metres, in the map's frame.")
        if self.barred[row, column]:
            what = "a wall, or in unknown space," if self.solid[row, column] else "a keep-out zone"
            raise InputError(f"{said} is in {what} on the map {self.map.name}. Move it.")
        distances = abs(self.places["x"] + 1j * self.places["y"] - point)[: self.count]
        place = self.places[[distances.argmin()]]
        if self._clearance(point) < room or distances.min() > 2 * self.radius or not self._sees(point, place[0]):
            raise InputError(f"{said} is too near a wall on the map {self.map.name} for the robot to turn. Move it.")
        place["x"], place["y"], place["slack"] = point.real, point.imag, 0
        self.places = np.concatenate([self.places, place])
        return len(self.places) - 1

    def _clearance(self, point: complex) -> float:
        offsets = abs(np.argwhere(self.barred) + 0.5 - np.array([point.imag, point.real]) / self.resolution)
        return np.hypot(*(offsets - 0.5).clip(0).T).min() * self.resolution

    def _sees(self, point: complex, place: np.void) -> bool:
        line = np.linspace(point, complex(place["x"], place["y"]), 1000) / self.resolution
        return not self.barred[line.imag.astype(int), line.real.astype(int)].any()

    def _reach_the_goal(self) -> None:
        goal = self.places[self.goal]
        self.fields = [field_around(self.roadmap.links, int(goal["row"]), int(goal["column"]), UNREACHED)]
        start = self.places[self.start]
        if self.start >= 0 and self.fields[0][1][start["row"], start["column"]] == UNREACHED:
            regions = label(~self.barred)[0]
            first, second = (
                regions[int(each["y"] / self.resolution), int(each["x"] / self.resolution)] for each in (start, goal)
            )
            too_wide = f"at {2 * self.radius:.3g} m with world.margin, the robot is wider than every door between them"
            cause = too_wide if first == second else "walls part them"
            raise InputError(f"There is no route from world.start to world.goal on the map {self.map.name}: {cause}.")

    def _spread_hubs(self, farthest: float) -> None:
        """Until every place is near one."""
        spacing = max(_HUB_SPACING * farthest / self.block_size, 2) * STRAIGHT
        reach = math.ceil(_FIELD_REACH * farthest / self.block_size) + 3
        nearest, hubs = np.full(self.place_of_block.shape, UNREACHED, np.uint16), np.zeros_like(self.place_of_block)
        rows, columns = self.places["row"], self.places["column"]
        order = np.random.default_rng(0).permutation(self.count)
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if nearest[row, column] > spacing:
                window, field = field_around(self.roadmap.links, row, column, reach)
                hubs[window][field < nearest[window]] = len(self.fields)
                np.minimum(nearest[window], field, out=nearest[window])
                # Cut to what it reaches, so that a map of many closed rooms takes no more memory than an open one.
                [reached] = find_objects((field != UNREACHED).view(np.uint8))
                cut = [
                    slice(whole.start + part.start, whole.start + part.stop)
                    for whole, part in zip(window, reached, strict=True)
                ]
                self.fields.append(((cut[0], cut[1]), field[reached].copy()))
        self.places["hub"], self.places["to_hub"] = (
            hubs[rows, columns],
            nearest[rows, columns] * self.block_size / STRAIGHT,
        )
