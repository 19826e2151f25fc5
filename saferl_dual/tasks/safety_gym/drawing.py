"""An episode in the arena, from above."""

import math
from collections.abc import Sequence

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


class ArenaDrawing(Drawing):
    legend = "Objects have Safety-Gymnasium's colours, with goals green and hazards blue, and stand where they began."

    def canvas(self, episode: Sequence[Moment]) -> Canvas:
        return _ArenaCanvas(episode)

    def collisions(self, signals: Sequence[str]) -> Sequence[str]:
        """ "cost" holds every part."""
        return ["cost"] if "cost" in signals else signals


class _ArenaCanvas:
    """One window for a whole episode."""

    def __init__(self, episode: Sequence[Moment]) -> None:
        shapes = [each for moment in episode for each in moment.view if each.kind != "wall"]
        places = np.array([(each.x, each.y) for each in shapes])
        reach = np.array([each.radius + math.hypot(each.half_x, each.half_y) for each in shapes])[:, None]
        low, high = (places - reach).min(0), (places + reach).max(0)
        self._centre = (low + high) / 2
        self._scale = 0.94 * SIDE * FINER / (high - low).max()
        self._episode = episode
        self._path = [self._pixel(moment.view[0].x, moment.view[0].y) for moment in episode]

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        middle = SIDE * FINER / 2
        return middle + (x - self._centre[0]) * self._scale, middle - (y - self._centre[1]) * self._scale

    def _outline(self, shape: Shape) -> list[tuple[float, float]]:
        turn, points = complex(math.cos(shape.angle), math.sin(shape.angle)), []
        for quarter, (east, north) in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
            for step in range(9 if shape.radius else 1):
                corner = complex(east * shape.half_x, north * shape.half_y) + shape.radius * 1j ** (quarter + step / 8)
                points.append(self._pixel(shape.x + (turn * corner).real, shape.y + (turn * corner).imag))
        return points

    def draw(self, now: int, whole_path: bool = False) -> Image.Image:
        pen = ImageDraw.Draw(picture := Image.new("RGB", (SIDE * FINER,) * 2, FLOOR))
        shapes = sorted(self._episode[now].view, key=lambda shape: list(COLOURS).index(shape.kind))
        for shape in shapes:
            if shape.kind != "robot":
                pen.polygon(self._outline(shape), COLOURS[shape.kind])
        if whole_path:
            for goal in {each for moment in self._episode for each in moment.view if each.kind == "goal"}:
                pen.polygon(self._outline(goal), outline=COLOURS["goal"], width=FINER)
        end = len(self._path) if whole_path else now + 1
        pen.line(self._path[0 if whole_path else max(0, now - _TRAIL_MOMENTS) : end], TRAIL, 2 * FINER, "curve")
        for shape in shapes:
            if shape.kind == "robot":
                pen.polygon(self._outline(shape), RED if self._episode[now].cost else COLOURS["robot"])
        for (x, y), moment in zip(self._path[:end], self._episode, strict=False):
            for slant in (-6 * FINER, 6 * FINER) if moment.cost else ():
                pen.line([(x - 6 * FINER, y - slant), (x + 6 * FINER, y + slant)], RED, 2 * FINER)
        return picture.reduce(FINER)
