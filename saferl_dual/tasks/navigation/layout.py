"""One map, prepared for one robot: where it fits, and the shortest paths that routes are drawn from."""

import math
from typing import Any

import numpy as np
from scipy.ndimage import find_objects, label

from saferl_dual.errors import InputError
from saferl_dual.tasks.navigation.keepout import can_touch
from saferl_dual.tasks.navigation.maps import MAX_CELLS, Map
from saferl_dual.tasks.navigation.settings import LONGEST_ROUTE, Robot, World
from saferl_dual.tasks.navigation.sim.records import PLACE, STRAIGHT, UNREACHED
from saferl_dual.tasks.navigation.sim.tables import Window, field_around, roadmap_of

# The largest side of a cell, and the side of a block, as shares of the robot's radius on a route.
_COARSEST_CELL = 0.45
_BLOCK = 0.6
# Nearby goals share the distance field of a hub. With hubs this share of the longest route apart, memory grows only as
# the map's area does.
_HUB_SPACING = 1 / 8
# A field reaches this many times the longest route, for a robot that sets off the wrong way.
_FIELD_REACH = 1.25
# A plan may end anywhere on its way to a hub, so it needs fewer. Its field must reach further, for the tolls.
_PLAN_HUB_SPACING = 1 / 4
_PLAN_FIELD_REACH = 1.6
# As in an inflated costmap, a plan's step counts up to this much more where the robot just fits. The toll falls by a
# factor of e for each `_TOLL_FALL` of the robot's radius that is to spare.
_MOST_TOLL = 4.0
_TOLL_FALL = 0.8
# By default the longest route is at most this share of the map's longest, and the shortest is half of that.
_LONGEST_SHARE = 0.8


class Layout:
    """A map's grids, roadmap and distance fields, for one robot. sim/records.py explains places, blocks and hubs.

    The grids have a solid border, whose corner is the origin. `barred` is what is solid or in a keep-out zone.
    `places` has the roadmap's `count` places, and then any fixed start and goal, which `start` and `goal` index.
    Those are −1 for none. `lengths` has the least and the most length of a route.
    """

    def __init__(self, floor: Map, mask: Map | None, robot: Robot, world: World) -> None:
        self.map = floor
        self.radius = robot.reach + world.margin
        finer = math.ceil(floor.resolution / (_COARSEST_CELL * self.radius))
        if floor.solid.size * finer**2 > MAX_CELLS:
            raise InputError(f"In cells fine enough for this robot, {floor.name} has over {MAX_CELLS:,}. Crop it.")
        self.resolution = floor.resolution / finer
        self.solid = np.pad(floor.solid.repeat(finer, 0).repeat(finer, 1), 1, constant_values=True)
        self.keepout: np.ndarray | None = None
        self.barred = self.solid
        if mask is not None:
            self.keepout = self._resampled(mask)
            self.barred = self.solid | self.keepout

        block = max(1, round(_BLOCK * self.radius / self.resolution))
        self.block_size = block * self.resolution
        self.roadmap = roadmap_of(self.barred, block, self.radius / self.resolution)
        self._find_places()
        self._tolls = np.ones(self.roadmap.links.shape)
        if world.plan:
            spare = self.roadmap.spare.clip(0) * self.resolution
            self._tolls += _MOST_TOLL * np.exp(-spare / (_TOLL_FALL * self.radius))

        self.start = -1
        self.goal = -1
        self.fields: list[tuple[Window, np.ndarray]] = []
        if world.start:
            self.start = self._add_place("start", world.start, robot.reach + 0.002)
        if world.goal:
            self.goal = self._add_place("goal", world.goal, 0.0)
        self.lengths = world.goal_distance or self._default_lengths()
        if world.goal:
            self._make_the_goal_a_hub()
        elif world.plan:
            self._spread_hubs(_PLAN_HUB_SPACING, _PLAN_FIELD_REACH)
        else:
            self._spread_hubs(_HUB_SPACING, _FIELD_REACH)
        if mask is not None and mask.solid.any():
            self._check_mask(mask, robot)

    def on_grid(self, place: complex) -> complex:
        """Convert x + iy from the map's frame to metres from the corner of the padded grid."""
        return self.map.from_corner(place) + self.resolution * (1 + 1j)

    def in_frame(self, place: Any) -> Any:
        """Convert the other way, to the map's frame."""
        return self.map.in_frame(place - self.resolution * (1 + 1j))

    @property
    def largest_region(self) -> float:
        """The share of all places that are in the largest connected region."""
        return len(self._largest_region()) / self.count

    @property
    def most_clearance(self) -> float:
        """The farthest that any place is from a wall or a keep-out zone, in metres."""
        return float(self.roadmap.spare.max()) * self.resolution + self.radius

    def area_for(self, radius: float) -> float:
        """Return the square metres of the places at which a disc of this radius fits, as well as the robot."""
        clearance = self.roadmap.spare[self.place_of_block >= 0] * self.resolution + self.radius
        return float((clearance > radius).sum()) * self.block_size**2

    def _largest_region(self) -> np.ndarray:
        """Return the row and the column of each of its blocks."""
        regions, _ = label(self.place_of_block >= 0, np.ones((3, 3)))
        sizes = np.bincount(regions.ravel())[1:]
        return np.argwhere(regions == 1 + sizes.argmax())

    def _farthest_from(self, row: int, column: int) -> tuple[int, int, float]:
        """Return the row and the column of the block with the longest path to this one, and that path's metres."""
        _, field = field_around(self.roadmap.links, np.ones_like(self._tolls), row, column, UNREACHED)
        field[field == UNREACHED] = 0
        far_row, far_column = divmod(int(field.argmax()), field.shape[1])
        return far_row, far_column, float(field.max()) * self.block_size / STRAIGHT

    def _default_lengths(self) -> tuple[float, float]:
        fixed = max(self.start, self.goal)
        if fixed >= 0:
            row = int(self.places[fixed]["row"])
            column = int(self.places[fixed]["column"])
        else:
            # The block that is farthest from any other is one end of a nearly longest path.
            region = self._largest_region()
            row, column, _ = self._farthest_from(*region[len(region) // 2].tolist())
        _, _, longest = self._farthest_from(row, column)
        most = round(min(_LONGEST_SHARE * longest, LONGEST_ROUTE), 1)
        return most / 2, most

    def _resampled(self, mask: Map) -> np.ndarray:
        """Return the mask on this grid: a free cell is kept out if the mask covers its centre."""
        y = np.arange(self.solid.shape[0]) + 0.5
        x = np.arange(self.solid.shape[1]) + 0.5
        centres = self.in_frame((x + 1j * y[:, None]) * self.resolution)
        on_mask = mask.from_corner(centres) / mask.resolution
        # A centre that is off the mask reads its blank border.
        padded = np.pad(mask.solid, 1)
        rows = (np.floor(on_mask.imag) + 1).clip(0, padded.shape[0] - 1).astype(int)
        columns = (np.floor(on_mask.real) + 1).clip(0, padded.shape[1] - 1).astype(int)
        return padded[rows, columns] & ~self.solid

    def _check_mask(self, mask: Map, robot: Robot) -> None:
        assert self.keepout is not None
        refusal = f"The requirement keepout could not fail on the map {self.map.name}: the mask {mask.name} marks"
        if not self.keepout.any():
            raise InputError(
                f"{refusal} none of its free cells. Its zones lie on walls, in unknown space or outside the map, or "
                "are thinner than the map's cells. Check the mask's origin and resolution."
            )
        blocks = self._blocks_on_routes(self.lengths[0])
        starts = np.array([(self.roadmap.y[block], self.roadmap.x[block]) for block in blocks])
        # A map with no route at all is refused later, for that reason.
        if blocks and not can_touch(self.keepout, self.solid, starts, robot, self.resolution):
            raise InputError(
                f"{refusal} only places that the robot cannot get to. Check the mask's origin and resolution, or "
                "leave out world.keepout."
            )

    def _blocks_on_routes(self, shortest: float) -> list[tuple[int, int]]:
        """Return the row and column of a block, or more, in each part of the map where an episode can take place."""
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
        roadmap = self.roadmap
        fits = roadmap.links > 0
        if self.solid.all():
            raise InputError(f"The map {self.map.name} has no free cell. Check its negate and free_thresh.")
        if not fits.any():
            raise InputError(
                f"The map {self.map.name} has no room for a robot {2 * self.radius:.3g} m wide, with world.margin. "
                "Check the robot's size, and the map's resolution."
            )
        self.count = int(fits.sum())
        self.place_of_block = np.where(fits, fits.cumsum().reshape(fits.shape) - 1, -1).astype(np.int32)
        self.places = np.zeros(self.count, PLACE)
        self.places["row"], self.places["column"] = np.nonzero(fits)
        self.places["links"] = roadmap.links[fits]
        self.places["x"] = roadmap.x[fits] * self.resolution
        self.places["y"] = roadmap.y[fits] * self.resolution
        self.places["slack"] = np.minimum(roadmap.spare[fits] * self.resolution / math.sqrt(2), self.block_size / 2)

    def _add_place(self, name: str, given: tuple[float, ...], least_clearance: float) -> int:
        """Add the fixed start or goal, joined to the roadmap at the nearest place, and return its index."""
        point = self.on_grid(complex(*given[:2]))
        subject = f"world.{name}, {list(given[:2])},"
        row = math.floor(point.imag / self.resolution)
        column = math.floor(point.real / self.resolution)
        if not (0 < row < self.solid.shape[0] - 1 and 0 < column < self.solid.shape[1] - 1):
            raise InputError(f"{subject} is outside the map {self.map.name}. It is in metres, in the map's frame.")
        if self.solid[row, column]:
            raise InputError(f"{subject} is in a wall, or in unknown space, on the map {self.map.name}. Move it.")
        if self.barred[row, column]:
            raise InputError(f"{subject} is in a keep-out zone on the map {self.map.name}. Move it.")

        on_roadmap = self.places[: self.count]
        distances = abs(on_roadmap["x"] + 1j * on_roadmap["y"] - point)
        place = on_roadmap[[distances.argmin()]]
        is_joined = distances.min() <= 2 * self.radius and self._has_line_of_sight(point, place[0])
        if self._clearance(point) < least_clearance or not is_joined:
            raise InputError(f"{subject} is too near a wall on the map {self.map.name} for the robot to turn. Move it.")
        place["x"] = point.real
        place["y"] = point.imag
        place["slack"] = 0
        self.places = np.concatenate([self.places, place])
        return len(self.places) - 1

    def _clearance(self, point: complex) -> float:
        """Return the distance from a point to the nearest barred cell."""
        in_cells = np.array([point.imag, point.real]) / self.resolution
        to_centres = abs(np.argwhere(self.barred) + 0.5 - in_cells)
        to_edges = (to_centres - 0.5).clip(0)
        return np.hypot(*to_edges.T).min() * self.resolution

    def _has_line_of_sight(self, point: complex, place: np.void) -> bool:
        line = np.linspace(point, complex(place["x"], place["y"]), 1000) / self.resolution
        return not self.barred[line.imag.astype(int), line.real.astype(int)].any()

    def _cell_of(self, place: np.void) -> tuple[int, int]:
        return int(place["y"] / self.resolution), int(place["x"] / self.resolution)

    def _make_the_goal_a_hub(self) -> None:
        """Give the fixed goal a field over the whole map, and check that it reaches a fixed start."""
        goal = self.places[self.goal]
        window, field = field_around(self.roadmap.links, self._tolls, int(goal["row"]), int(goal["column"]), UNREACHED)
        self.fields.append((window, field))
        if self.start < 0:
            return
        start = self.places[self.start]
        if field[start["row"], start["column"]] != UNREACHED:
            return
        regions, _ = label(~self.barred)
        if regions[self._cell_of(start)] == regions[self._cell_of(goal)]:
            cause = f"at {2 * self.radius:.3g} m with world.margin, the robot is wider than every door between them"
        else:
            cause = "walls part them"
        raise InputError(f"There is no route from world.start to world.goal on the map {self.map.name}: {cause}.")

    def _spread_hubs(self, spacing_share: float, reach_share: float) -> None:
        """Visit the places in a random order, and make a hub of each that is not near one yet.

        The hubs' spacing and the reach of their fields are given as shares of the longest route.
        """
        longest = self.lengths[1] / self.block_size
        spacing = max(spacing_share * longest, 2) * STRAIGHT
        reach = math.ceil(reach_share * longest) + 3
        to_nearest_hub = np.full(self.place_of_block.shape, UNREACHED, np.uint16)
        nearest_hub = np.zeros_like(self.place_of_block)
        rows = self.places["row"]
        columns = self.places["column"]
        order = np.random.default_rng(0).permutation(self.count)
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if to_nearest_hub[row, column] > spacing:
                window, field = field_around(self.roadmap.links, self._tolls, row, column, reach)
                nearest_hub[window][field < to_nearest_hub[window]] = len(self.fields)
                np.minimum(to_nearest_hub[window], field, out=to_nearest_hub[window])
                self.fields.append(_cropped(window, field))
        self.places["hub"] = nearest_hub[rows, columns]
        self.places["to_hub"] = to_nearest_hub[rows, columns] * self.block_size / STRAIGHT


def _cropped(window: Window, field: np.ndarray) -> tuple[Window, np.ndarray]:
    """Crop a field to what it reaches, so that a map of many closed rooms takes no more memory than an open one."""
    [(rows, columns)] = find_objects((field != UNREACHED).view(np.uint8))
    south = window[0].start
    west = window[1].start
    cropped_window = slice(south + rows.start, south + rows.stop), slice(west + columns.start, west + columns.stop)
    return cropped_window, field[rows, columns].copy()
