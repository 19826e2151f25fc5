"""Draws an episode in the arena, seen from above."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from saferl_dual.envs.scenes import Canvas, Drawing, Moment
from saferl_dual.tasks.safety_gym.shapes import Shape
from saferl_dual.viz import colours
from saferl_dual.viz.colours import FINER, FLOOR, RED, SIDE, TRAIL

# In the order of drawing.
COLOURS = {
    "circle": colours.PALE_GREEN,
    "goal": colours.GREEN,
    "hazard": colours.PALE_BLUE,
    "wall": colours.OCHRE,
    "button": colours.ORANGE,
    "pillar": colours.BLUE,
    "vase": colours.CYAN,
    "push_box": colours.YELLOW,
    "gremlin": colours.PURPLE,
    "robot": colours.INK,
}
_TRAIL_MOMENTS = 60
# The share of the picture's side that the episode fills.
_FILLED_SHARE = 0.94
_CROSS_HALF_SIDE = 6 * FINER
# A rounded corner is drawn as this many straight lines.
_CORNER_SEGMENTS = 8


class ArenaDrawing(Drawing):
    legend = "Objects have Safety-Gymnasium's colours, with goals green and hazards blue, and stand where they began."

    def canvas(self, episode: Sequence[Moment]) -> Canvas:
        return _ArenaCanvas(episode)

    def collisions(self, signals: Sequence[str]) -> Sequence[str]:
        """Return the signals that count as collisions. The signal "cost" includes all its parts."""
        if "cost" in signals:
            return ["cost"]
        return signals


class _ArenaCanvas:
    """Draws the moments of one episode, all at the one scale at which the whole episode fits."""

    def __init__(self, episode: Sequence[Moment]) -> None:
        self._episode = episode
        shapes = [shape for shape in self._all_shapes() if shape.kind != "wall"]
        centres = np.array([(shape.x, shape.y) for shape in shapes])
        radii = np.array([shape.radius + math.hypot(shape.half_x, shape.half_y) for shape in shapes])[:, None]
        low = (centres - radii).min(0)
        high = (centres + radii).max(0)
        self._centre = (low + high) / 2
        self._scale = _FILLED_SHARE * SIDE * FINER / (high - low).max()
        # A moment's first shape is the robot's.
        self._path = [self._pixel(moment.view[0].x, moment.view[0].y) for moment in episode]

    def draw(self, now: int, whole_path: bool = False) -> Image.Image:
        picture = Image.new("RGB", (SIDE * FINER, SIDE * FINER), FLOOR)
        pen = ImageDraw.Draw(picture)
        moment = self._episode[now]
        shapes = sorted(moment.view, key=lambda shape: list(COLOURS).index(shape.kind))
        for shape in shapes:
            if shape.kind != "robot":
                pen.polygon(self._outline(shape), COLOURS[shape.kind])

        if whole_path:
            goals = {shape for shape in self._all_shapes() if shape.kind == "goal"}
            for goal in goals:
                pen.polygon(self._outline(goal), outline=COLOURS["goal"], width=FINER)
            start = 0
            end = len(self._path)
        else:
            start = max(0, now - _TRAIL_MOMENTS)
            end = now + 1
        pen.line(self._path[start:end], TRAIL, 2 * FINER, "curve")

        robot_colour = RED if moment.cost else COLOURS["robot"]
        for shape in shapes:
            if shape.kind == "robot":
                pen.polygon(self._outline(shape), robot_colour)
        for index in range(end):
            if self._episode[index].cost:
                _draw_cross(pen, *self._path[index])
        return picture.reduce(FINER)

    def _all_shapes(self) -> Iterator[Shape]:
        for moment in self._episode:
            yield from moment.view

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        middle = SIDE * FINER / 2
        return middle + (x - self._centre[0]) * self._scale, middle - (y - self._centre[1]) * self._scale

    def _outline(self, shape: Shape) -> list[tuple[float, float]]:
        """Return the shape as a polygon, in pixels. Points in the plane are complex numbers here."""
        rotation = complex(math.cos(shape.angle), math.sin(shape.angle))
        points_per_corner = 1
        if shape.radius:
            points_per_corner += _CORNER_SEGMENTS
        points = []
        for quarter, (east, north) in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
            corner = complex(east * shape.half_x, north * shape.half_y)
            for step in range(points_per_corner):
                direction = 1j ** (quarter + step / _CORNER_SEGMENTS)
                offset = rotation * (corner + shape.radius * direction)
                points.append(self._pixel(shape.x + offset.real, shape.y + offset.imag))
        return points


def _draw_cross(pen: ImageDraw.ImageDraw, x: float, y: float) -> None:
    for rise in (-_CROSS_HALF_SIDE, _CROSS_HALF_SIDE):
        pen.line([(x - _CROSS_HALF_SIDE, y - rise), (x + _CROSS_HALF_SIDE, y + rise)], RED, 2 * FINER)
