"""Episodes as stills and as a GIF."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from saferl_dual.envs.scenes import Drawing, Moment
from saferl_dual.viz.colours import FLOOR, INK, PALETTE, RED, SIDE

_CAPTION_HEIGHT = 22
_MOST_FRAMES = 500
_LARGEST_PICTURE = (640, 640)


def path_picture(drawing: Drawing, episode: Sequence[Moment]) -> bytes:
    """Return a PNG of the start, every goal, the whole path, and a cross at each collision."""
    content = io.BytesIO()
    drawing.canvas(episode).draw(0, whole_path=True).save(content, "PNG", optimize=True)
    return content.getvalue()


def frames(drawing: Drawing | None, title: str, episode: Iterable[Moment], length: int) -> Iterator[Image.Image]:
    """Yield an episode's frames, with captions. A very long episode skips some.

    With no `drawing`, the views are the environment's own pictures, which are not all held at once.
    """
    canvas = None
    if drawing:
        episode = list(episode)
        canvas = drawing.canvas(episode)
    stride = math.ceil(length / _MOST_FRAMES)
    reward = 0.0
    cost = 0.0
    shown_cost = 0.0
    for now, moment in enumerate(episode):
        reward += moment.reward
        cost += moment.cost
        if now == 0 or (now % stride and now < length):
            continue
        if canvas:
            picture = canvas.draw(now)
        else:
            picture = Image.fromarray(moment.view)
        colour = RED if cost else INK
        frame = _captioned(picture, f"{title}    return {reward:z.1f}    cost {cost:g}", colour)
        if cost > shown_cost:
            ImageDraw.Draw(frame).rectangle((0, 0, frame.width - 1, frame.height - 1), outline=RED, width=3)
        shown_cost = cost
        if canvas:
            yield frame.quantize(palette=_palette(), dither=Image.Dither.NONE)
        else:
            yield frame.quantize(128)


def _captioned(picture: Image.Image, caption: str, colour: str) -> Image.Image:
    picture.thumbnail(_LARGEST_PICTURE)
    frame = Image.new("RGB", (max(SIDE, picture.width), picture.height + _CAPTION_HEIGHT), FLOOR)
    frame.paste(picture, ((frame.width - picture.width) // 2, _CAPTION_HEIGHT))
    ImageDraw.Draw(frame).text((8, 4), caption, colour, _font())
    return frame


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)


@cache
def _palette() -> Image.Image:
    """Return each colour and its blends with the floor. With one palette, a frame stores only what has changed."""
    floor = np.array(ImageColor.getrgb(FLOOR))
    blends = [floor]
    for name in PALETTE:
        colour = np.array(ImageColor.getrgb(name))
        blends += [floor + share * (colour - floor) for share in (0.25, 0.5, 0.75, 1)]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.array(blends).round().astype(np.uint8).tobytes())
    return palette


def to_gif(pictures: Iterator[Image.Image], comment: str) -> bytes:
    content = io.BytesIO()
    next(pictures).save(content, "GIF", save_all=True, append_images=pictures, duration=50, loop=0, comment=comment)
    return content.getvalue()
