"""Episodes from above, as stills and as a GIF."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from saferl_dual.envs.scenes import Moment, Shape

# In the order of drawing.
_COLOURS = {
    "circle": "#e3f2e6",
    "goal": "#7fcf95",
    "hazard": "#a9b8f0",
    "wall": "#d9b310",
    "button": "#f0a04b",
    "pillar": "#6b7fb8",
    "vase": "#5cc8d0",
    "push_box": "#e3c84f",
    "gremlin": "#9b59b6",
    "robot": "#22303c",
}
_FLOOR, _INK, _TRAIL, _RED = "#f7f7f4", "#22303c", "#8a939b", "#e0301e"
SIDE = 360
_CAPTION = 22
# Drawn larger and then reduced, which smooths the edges.
_FINER = 2
_TRAIL_MOMENTS = 60
_MOST_FRAMES = 500
_LARGEST_PICTURE = (640, 640)


class _Canvas:
    """One window for a whole episode."""

    def __init__(self, episode: Sequence[Moment]) -> None:
        shapes = [each for moment in episode for each in moment.view if each.kind != "wall"]
        places = np.array([(each.x, each.y) for each in shapes])
        reach = np.array([each.radius + math.hypot(each.half_x, each.half_y) for each in shapes])[:, None]
        low, high = (places - reach).min(0), (places + reach).max(0)
        self._centre = (low + high) / 2
        self._scale = 0.94 * SIDE * _FINER / (high - low).max()
        self._episode = episode
        self._path = [self._pixel(moment.view[0].x, moment.view[0].y) for moment in episode]

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        middle = SIDE * _FINER / 2
        return middle + (x - self._centre[0]) * self._scale, middle - (y - self._centre[1]) * self._scale

    def _outline(self, shape: Shape) -> list[tuple[float, float]]:
        turn, points = complex(math.cos(shape.angle), math.sin(shape.angle)), []
        for quarter, (east, north) in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
            for step in range(9 if shape.radius else 1):
                corner = complex(east * shape.half_x, north * shape.half_y) + shape.radius * 1j ** (quarter + step / 8)
                points.append(self._pixel(shape.x + (turn * corner).real, shape.y + (turn * corner).imag))
        return points

    def draw(self, now: int, whole_path: bool = False) -> Image.Image:
        pen = ImageDraw.Draw(picture := Image.new("RGB", (SIDE * _FINER,) * 2, _FLOOR))
        shapes = sorted(self._episode[now].view, key=lambda shape: list(_COLOURS).index(shape.kind))
        for shape in shapes:
            if shape.kind != "robot":
                pen.polygon(self._outline(shape), _COLOURS[shape.kind])
        if whole_path:
            for goal in {each for moment in self._episode for each in moment.view if each.kind == "goal"}:
                pen.polygon(self._outline(goal), outline=_COLOURS["goal"], width=_FINER)
        end = len(self._path) if whole_path else now + 1
        pen.line(self._path[0 if whole_path else max(0, now - _TRAIL_MOMENTS) : end], _TRAIL, 2 * _FINER, "curve")
        for shape in shapes:
            if shape.kind == "robot":
                pen.polygon(self._outline(shape), _RED if self._episode[now].cost else _COLOURS["robot"])
        for (x, y), moment in zip(self._path[:end], self._episode, strict=False):
            for slant in (-6 * _FINER, 6 * _FINER) if moment.cost else ():
                pen.line([(x - 6 * _FINER, y - slant), (x + 6 * _FINER, y + slant)], _RED, 2 * _FINER)
        return picture.reduce(_FINER)


def path_picture(episode: Sequence[Moment]) -> bytes:
    """A PNG of the arena at the start, every goal, the whole path, and a cross at each collision."""
    _Canvas(episode).draw(0, whole_path=True).save(content := io.BytesIO(), "PNG", optimize=True)
    return content.getvalue()


def frames(title: str, episode: Iterable[Moment], length: int) -> Iterator[Image.Image]:
    """Captioned, and thinned if the episode has very many moments. A user's pictures are not all held at once."""
    stride, moments = math.ceil(length / _MOST_FRAMES), iter(episode)
    first = next(moments)
    whole = [] if isinstance(first.view, np.ndarray) else [first, *moments]
    canvas, font = _Canvas(whole) if whole else None, ImageFont.load_default(13)
    reward = cost = shown_cost = 0.0
    for now, moment in enumerate(whole[1:] or moments, 1):
        reward, cost = reward + moment.reward, cost + moment.cost
        if now % stride and now < length:
            continue
        picture = canvas.draw(now) if canvas else Image.fromarray(moment.view)
        picture.thumbnail(_LARGEST_PICTURE)
        frame = Image.new("RGB", (max(SIDE, picture.width), picture.height + _CAPTION), _FLOOR)
        frame.paste(picture, ((frame.width - picture.width) // 2, _CAPTION))
        caption = f"{title}    return {reward:z.1f}    cost {cost:g}"
        ImageDraw.Draw(frame).text((8, 4), caption, _RED if cost else _INK, font)
        if cost > shown_cost:
            ImageDraw.Draw(frame).rectangle((0, 0, frame.width - 1, frame.height - 1), outline=_RED, width=3)
        shown_cost = cost
        yield frame.quantize(palette=_palette(), dither=Image.Dither.NONE) if canvas else frame.quantize(128)


@cache
def _palette() -> Image.Image:
    """Each colour and its blends with the floor. With one palette, a frame stores only what has changed."""
    floor, *colours = (np.array(ImageColor.getrgb(each)) for each in (_FLOOR, _TRAIL, _RED, *_COLOURS.values()))
    blends = [floor, *(floor + share * (each - floor) for each in colours for share in (0.25, 0.5, 0.75, 1))]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.array(blends).round().astype(np.uint8).tobytes())
    return palette


def to_gif(pictures: Iterator[Image.Image], comment: str) -> bytes:
    content = io.BytesIO()
    next(pictures).save(content, "GIF", save_all=True, append_images=pictures, duration=50, loop=0, comment=comment)
    return content.getvalue()
