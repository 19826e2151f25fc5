"""Draws a robot on its map, from above."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from saferl_dual.envs.scenes import Canvas, Drawing, Moment, Overview
from saferl_dual.tasks.navigation.engine import Snapshot
from saferl_dual.tasks.navigation.layout import Layout
from saferl_dual.tasks.navigation.settings import NO_ARRIVAL
from saferl_dual.viz import colours
from saferl_dual.viz.colours import FINER, FLOOR, RED, SIDE, TRAIL

_WHOLE_SIDE = 900
# The margin around an episode's path, in multiples of the robot's reach.
_MARGIN = 8
# The margin around a whole map.
_BORDER_CELLS = 4
_MOST_MAPS = 4


class MapDrawing(Drawing):
    legend = "Goals and plans are green, and each picture has the last scan."
    has_overview = True

    def canvas(self, episode: Sequence[Moment]) -> Canvas:
        return MapCanvas(episode)

    def collisions(self, signals: Sequence[str]) -> Sequence[str]:
        return [each for each in signals if each != NO_ARRIVAL]

    def overview(self, passed: Sequence[Sequence[Moment]], failed: Sequence[Sequence[Moment]]) -> Overview:
        """Return a picture for each of the maps with the most failures."""

        def on(layout: Layout, episodes: Sequence[Sequence[Moment]]) -> list[Sequence[Moment]]:
            return [each for each in episodes if each[0].view.layout is layout]

        layouts = dict.fromkeys(each[0].view.layout for each in (*passed, *failed))
        worst_first = sorted(layouts, key=lambda layout: -len(on(layout, failed)))
        pictures = {}
        for place, layout in enumerate(worst_first[:_MOST_MAPS], 1):
            caption = f"{place}. {layout.map.name}: {len(on(layout, failed))} failures"
            pictures[caption] = whole_map(on(layout, passed), on(layout, failed))
        legend = (
            "The first episodes are green, and failures blue. A red cross is a collision, or where the robot entered a "
            "keep-out zone, and an orange ring is where time ran out."
        )
        return Overview(legend, pictures)


class _Window:
    """A rectangle of a layout, from its south-west corner `low` to its north-east one `high`.

    Its longer side has `side` pixels once the picture, which is drawn `FINER` times as large, is reduced.
    """

    def __init__(self, layout: Layout, low: complex, high: complex, side: int) -> None:
        extent = high - low
        self.scale = side * FINER / max(extent.real, extent.imag)
        self._top_left = complex(low.real, high.imag)
        size = round(extent.real * self.scale), round(extent.imag * self.scale)
        cells_per_pixel = 1 / self.scale / layout.resolution
        first_cell = self._top_left / layout.resolution
        pixel_to_cell = (cells_per_pixel, 0, first_cell.real, 0, -cells_per_pixel, first_cell.imag)
        # The palette's entries are: off the map, free, keep-out zone, solid.
        palette = (FLOOR, FLOOR, colours.PALE_BLUE, TRAIL)
        cells = Image.fromarray(layout.barred.astype(np.uint8) + layout.solid + 1)
        self.floor = cells.transform(size, Image.Transform.AFFINE, pixel_to_cell)
        self.floor.putpalette(bytes.fromhex("".join(colour.removeprefix("#") for colour in palette)))

    def pixel(self, point: complex) -> tuple[float, float]:
        offset = point - self._top_left
        return offset.real * self.scale, -offset.imag * self.scale

    def pixels(self, points: Iterable[complex]) -> list[tuple[float, float]]:
        return [self.pixel(point) for point in points]

    def disc(self, pen: ImageDraw.ImageDraw, centre: complex, metres: float, colour: str) -> None:
        pen.circle(self.pixel(centre), max(metres * self.scale, 1.5 * FINER), colour)

    def mark(self, pen: ImageDraw.ImageDraw, last: Moment) -> None:
        """Draw a cross for a cost, or a ring for an episode that ended short of its goal."""
        x, y = self.pixel(last.view.place)
        arm = 6 * FINER
        if last.cost:
            for slant in (-arm, arm):
                pen.line([(x - arm, y - slant), (x + arm, y + slant)], RED, 2 * FINER)
        elif abs(last.view.place - last.view.goal) > last.view.tolerance:
            pen.circle((x, y), arm, outline=colours.ORANGE, width=2 * FINER)


class MapCanvas:
    """Draws the frames of one episode, in a square window around its path and its goal."""

    def __init__(self, episode: Sequence[Moment]) -> None:
        self._episode = episode
        self._path = [moment.view.place for moment in episode]
        first: Snapshot = episode[0].view
        points = np.array([(point.real, point.imag) for point in (*self._path, first.goal)])
        centre = complex(*(points.min(0) + points.max(0)) / 2)
        half_side = np.ptp(points, axis=0).max() / 2 + _MARGIN * first.robot.reach
        half_diagonal = half_side * (1 + 1j)
        self._window = _Window(first.layout, centre - half_diagonal, centre + half_diagonal, SIDE)

    def draw(self, now: int, whole_path: bool = False) -> Image.Image:
        last = len(self._episode) - 1
        if whole_path:
            now = last
        window = self._window
        moment = self._episode[now]
        view: Snapshot = moment.view
        picture = window.floor.convert("RGB")
        pen = ImageDraw.Draw(picture)
        window.disc(pen, view.goal, view.tolerance, colours.GREEN)
        pen.line(window.pixels(view.plan), colours.GREEN, FINER, "curve")
        for index, (x, y, radius, *_) in enumerate(view.discs):
            window.disc(pen, complex(x, y), radius, colours.PURPLE if index < view.people else colours.BLUE)
        for point in view.returns:
            window.disc(pen, point, 0, colours.CYAN)
        pen.line(window.pixels(self._path[: now + 1]), colours.BLUE, 2 * FINER, "curve")
        self._draw_robot(pen, view, RED if moment.cost else colours.INK)
        if now == last:
            window.mark(pen, moment)
        return picture.reduce(FINER)

    def _draw_robot(self, pen: ImageDraw.ImageDraw, view: Snapshot, colour: str) -> None:
        window = self._window
        robot = view.robot
        heading = np.exp(1j * view.yaw)
        if robot.footprint:
            pen.polygon(window.pixels(view.place + heading * (robot.corners @ [1, 1j])), colour)
        else:
            window.disc(pen, view.place, robot.reach, colour)
        pen.line(window.pixels([view.place, view.place + heading * robot.reach]), FLOOR, FINER)


def whole_map(arrived: Sequence[Sequence[Moment]], failed: Sequence[Sequence[Moment]]) -> bytes:
    """Return a PNG with the paths of episodes on one map, and where the failures happened."""
    any_episode = [*failed, *arrived][0]
    layout: Layout = any_episode[0].view.layout
    rows, columns = np.nonzero(~layout.solid)
    low = complex(columns.min() - _BORDER_CELLS, rows.min() - _BORDER_CELLS)
    high = complex(columns.max() + 1 + _BORDER_CELLS, rows.max() + 1 + _BORDER_CELLS)
    window = _Window(layout, low * layout.resolution, high * layout.resolution, _WHOLE_SIDE)
    picture = window.floor.convert("RGB")
    pen = ImageDraw.Draw(picture)
    for episodes, colour in ((arrived, colours.GREEN), (failed, colours.BLUE)):
        for episode in episodes:
            pen.line(window.pixels(moment.view.place for moment in episode), colour, FINER, "curve")
    for episode in failed:
        first_with_cost = next((moment for moment in episode if moment.cost), episode[-1])
        window.mark(pen, first_with_cost)
    content = io.BytesIO()
    picture.reduce(FINER).save(content, "PNG", optimize=True)
    return content.getvalue()
