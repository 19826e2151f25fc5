"""A robot on its map, from above."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from saferl_dual.envs.scenes import Moment
from saferl_dual.tasks.navigation.engine import Snapshot
from saferl_dual.tasks.navigation.layout import Layout
from saferl_dual.viz.colours import COLOURS, FINER, FLOOR, RED, SIDE, TRAIL

_WHOLE_SIDE = 900
# Around an episode's path, in the robot's reach.
_ROOM = 8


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
        kinds = (FLOOR, FLOOR, COLOURS["hazard"], TRAIL)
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
            pen.circle((x, y), arm, outline=COLOURS["button"], width=2 * FINER)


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
        window.disc(pen, view.goal, view.tolerance, COLOURS["goal"])
        for x, y, radius, *stride in view.discs:
            window.disc(pen, complex(x, y), radius, COLOURS["gremlin" if any(stride) else "pillar"])
        for point in view.returns:
            window.disc(pen, point, 0, COLOURS["vase"])
        pen.line(window.pixels(self._path[: now + 1]), COLOURS["pillar"], 2 * FINER, "curve")
        heading, robot, colour = np.exp(1j * view.yaw), view.robot, RED if self._episode[now].cost else COLOURS["robot"]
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
    for episodes, colour in ((arrived, COLOURS["goal"]), (failed, COLOURS["pillar"])):
        for episode in episodes:
            pen.line(window.pixels(each.view.place for each in episode), colour, FINER, "curve")
    for episode in failed:
        window.mark(pen, next((each for each in episode if each.cost), episode[-1]))
    picture.reduce(FINER).save(content := io.BytesIO(), "PNG", optimize=True)
    return content.getvalue()
