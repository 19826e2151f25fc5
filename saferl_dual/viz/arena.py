"""Episodes from above, as stills and as a GIF."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from saferl_dual.envs.scenes import Moment, Shape
from saferl_dual.tasks.navigation.drawing import MapCanvas
from saferl_dual.viz.colours import COLOURS, FINER, FLOOR, INK, RED, SIDE, TRAIL

_CAPTION = 22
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


def _canvas(episode: Sequence[Moment]) -> _Canvas | MapCanvas:
    return _Canvas(episode) if isinstance(episode[0].view, list) else MapCanvas(episode)


def path_picture(episode: Sequence[Moment]) -> bytes:
    """A PNG of the arena at the start, every goal, the whole path, and a cross at each collision."""
    _canvas(episode).draw(0, whole_path=True).save(content := io.BytesIO(), "PNG", optimize=True)
    return content.getvalue()


def frames(title: str, episode: Iterable[Moment], length: int) -> Iterator[Image.Image]:
    """Captioned, and thinned if the episode has very many moments. A user's pictures are not all held at once."""
    stride, moments = math.ceil(length / _MOST_FRAMES), iter(episode)
    first = next(moments)
    whole = [] if isinstance(first.view, np.ndarray) else [first, *moments]
    canvas, font = _canvas(whole) if whole else None, ImageFont.load_default(13)
    reward = cost = shown_cost = 0.0
    for now, moment in enumerate(whole[1:] or moments, 1):
        reward, cost = reward + moment.reward, cost + moment.cost
        if now % stride and now < length:
            continue
        picture = canvas.draw(now) if canvas else Image.fromarray(moment.view)
        picture.thumbnail(_LARGEST_PICTURE)
        frame = Image.new("RGB", (max(SIDE, picture.width), picture.height + _CAPTION), FLOOR)
        frame.paste(picture, ((frame.width - picture.width) // 2, _CAPTION))
        caption = f"{title}    return {reward:z.1f}    cost {cost:g}"
        ImageDraw.Draw(frame).text((8, 4), caption, RED if cost else INK, font)
        if cost > shown_cost:
            ImageDraw.Draw(frame).rectangle((0, 0, frame.width - 1, frame.height - 1), outline=RED, width=3)
        shown_cost = cost
        yield frame.quantize(palette=_palette(), dither=Image.Dither.NONE) if canvas else frame.quantize(128)


@cache
def _palette() -> Image.Image:
    """Each colour and its blends with the floor. With one palette, a frame stores only what has changed."""
    floor, *colours = (np.array(ImageColor.getrgb(each)) for each in (FLOOR, TRAIL, RED, *COLOURS.values()))
    blends = [floor, *(floor + share * (each - floor) for each in colours for share in (0.25, 0.5, 0.75, 1))]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.array(blends).round().astype(np.uint8).tobytes())
    return palette


def to_gif(pictures: Iterator[Image.Image], comment: str) -> bytes:
    content = io.BytesIO()
    next(pictures).save(content, "GIF", save_all=True, append_images=pictures, duration=50, loop=0, comment=comment)
    return content.getvalue()
