"""A robot on its map, from above."""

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
# Around an episode's path, in the robot's reach.
_ROOM = 8
_MOST_MAPS = 4


class MapDrawing(Drawing):
    legend = "Goals are green, and each picture has the last scan."
    has_overview = True

    def canvas(self, episode: Sequence[Moment]) -> Canvas:
        return MapCanvas(episode)

    def collisions(self, signals: Sequence[str]) -> Sequence[str]:
        return [each for each in signals if each != NO_ARRIVAL]

    def overview(self, passed: Sequence[Sequence[Moment]], failed: Sequence[Sequence[Moment]]) -> Overview:
        """A picture for each of the maps with the most failures."""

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
    """Part of a layout, from its south-west corner to its north-east one, with the longer side in `side` pixels."""

    def __init__(self, layout: Layout, low: complex, high: complex, side: int) -> None:
        self.scale, self._corner = (
            side * FINER / max((high - low).real, (high - low).imag),
            complex(low.real, high.imag),
        )
        cells = Image.fromarray((layout.barred.astype(np.uint8) + layout.solid) + 1)
        size = round((high - low).real * self.scale), round((high - low).imag * self.scale)
        step, first = 1 / self.scale / layout.resolution, self._corner / layout.resolution
        self.floor = cells.transform(size, Image.Transform.AFFINE, (step, 0, first.real, 0, -step, first.imag))
        kinds = (FLOOR, FLOOR, colours.PALE_BLUE, TRAIL)
        self.floor.putpalette(bytes.fromhex("".join(each[1:] for each in kinds)))

    def pixels(self, points: Iterable[complex]) -> list[tuple[float, float]]:
        return [((each - self._corner).real * self.scale, (self._corner - each).imag * self.scale) for each in points]

    def disc(self, pen: ImageDraw.ImageDraw, centre: complex, metres: float, colour: str) -> None:
        pen.circle(self.pixels([centre])[0], max(metres * self.scale, 1.5 * FINER), colour)

    def mark(self, pen: ImageDraw.ImageDraw, last: Moment) -> None:
        """A cross for a cost, and a ring for an episode that ended short of its goal."""
        [(x, y)], arm = self.pixels([last.view.place]), 6 * FINER
        if last.cost:
            for slant in (-arm, arm):
                pen.line([(x - arm, y - slant), (x + arm, y + slant)], RED, 2 * FINER)
        elif abs(last.view.place - last.view.goal) > last.view.tolerance:
            pen.circle((x, y), arm, outline=colours.ORANGE, width=2 * FINER)


class MapCanvas:
    """One window for a whole episode."""

    def __init__(self, episode: Sequence[Moment]) -> None:
        self._episode, self._path, first = episode, [each.view.place for each in episode], episode[0].view
        points = np.array([(each.real, each.imag) for each in (*self._path, first.goal)])
        centre = complex(*(points.min(0) + points.max(0)) / 2)
        half = (np.ptp(points, axis=0).max() / 2 + _ROOM * first.robot.reach) * (1 + 1j)
        self._window = _Window(first.layout, centre - half, centre + half, SIDE)

    def draw(self, now: int, whole_path: bool = False) -> Image.Image:
        window, now = self._window, len(self._episode) - 1 if whole_path else now
        view: Snapshot = self._episode[now].view
        pen = ImageDraw.Draw(picture := window.floor.convert("RGB"))
        window.disc(pen, view.goal, view.tolerance, colours.GREEN)
        for x, y, radius, *stride in view.discs:
            window.disc(pen, complex(x, y), radius, colours.PURPLE if any(stride) else colours.BLUE)
        for point in view.returns:
            window.disc(pen, point, 0, colours.CYAN)
        pen.line(window.pixels(self._path[: now + 1]), colours.BLUE, 2 * FINER, "curve")
        heading, robot, colour = np.exp(1j * view.yaw), view.robot, RED if self._episode[now].cost else colours.INK
        if robot.footprint:
            pen.polygon(window.pixels(view.place + heading * (robot.corners @ [1, 1j])), colour)
        else:
            window.disc(pen, view.place, robot.reach, colour)
        pen.line(window.pixels([view.place, view.place + heading * robot.reach]), FLOOR, FINER)
        if now == len(self._episode) - 1:
            window.mark(pen, self._episode[now])
        return picture.reduce(FINER)


def whole_map(arrived: Sequence[Sequence[Moment]], failed: Sequence[Sequence[Moment]]) -> bytes:
    """A PNG with the paths of episodes on one map, and where the failures happened."""
    layout: Layout = [*failed, *arrived][0][0].view.layout
    rows, columns = np.nonzero(~layout.solid)
    low, high = (
        complex(end(columns) + more, end(rows) + more) * layout.resolution for end, more in ((np.min, -4), (np.max, 5))
    )
    window = _Window(layout, low, high, _WHOLE_SIDE)
    pen = ImageDraw.Draw(picture := window.floor.convert("RGB"))
    for episodes, colour in ((arrived, colours.GREEN), (failed, colours.BLUE)):
        for episode in episodes:
            pen.line(window.pixels(each.view.place for each in episode), colour, FINER, "curve")
    for episode in failed:
        window.mark(pen, next((each for each in episode if each.cost), episode[-1]))
    picture.reduce(FINER).save(content := io.BytesIO(), "PNG", optimize=True)
    return content.getvalue()
