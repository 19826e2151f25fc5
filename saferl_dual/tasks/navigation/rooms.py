"""Generated floors, for a policy that is trained on no map in particular."""

import numpy as np
from PIL import Image, ImageDraw

from saferl_dual.tasks.navigation.maps import Map

_FLOORS = 24
# These lengths are in cells.
_CELLS_IN_REACH = 4
_SIDE = 280
_LEAST_ROOM = 60
_WALL = 3
_DOOR_WIDTHS = (16, 34)
# A wall has one more door for each this much of its length.
_WALL_FOR_A_DOOR = 120


def generated_rooms(reach: float) -> tuple[Map, ...]:
    """Return the generated floors, which are always the same ones, at the scale of a robot with this reach."""
    resolution = max(reach, 0.1) / _CELLS_IN_REACH
    return tuple(Map(f"rooms {seed}", _floor(np.random.default_rng(seed)), resolution) for seed in range(_FLOORS))


def _floor(rng: np.random.Generator) -> np.ndarray:
    """Return the solid cells of rooms with doors and furniture."""
    image = Image.new("1", (_SIDE, _SIDE))
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(10, 50)):
        _draw_furniture(pen, rng)
    solid = np.array(image)
    _divide(solid, rng, depth=int(rng.integers(0, 4)))
    solid[[0, -1]] = True
    solid[:, [0, -1]] = True
    return solid


def _draw_furniture(pen: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    """Draw a box, a thin leg or a pillar."""
    x, y = rng.uniform(0, _SIDE, 2)
    angle = rng.uniform(0, np.pi)
    if rng.integers(2) == 0:
        angle = 0.0
    kind = rng.random()
    if kind < 0.5:
        half_length = rng.uniform(3, 12) * rng.choice([1, 1, 3])
        half_width = rng.uniform(2, 12)
        box = half_length * np.array([1, -1, -1, 1]) + 1j * half_width * np.array([1, 1, -1, -1])
        corners = complex(x, y) + np.exp(1j * angle) * box
        pen.polygon([(corner.real, corner.imag) for corner in corners], 1)
    elif kind < 0.75:
        pen.circle((x, y), rng.uniform(0.8, 1.5), 1)
    else:
        pen.circle((x, y), rng.uniform(2, 8), 1)


def _divide(room: np.ndarray, rng: np.random.Generator, depth: int) -> None:
    """Split a room across its longer side by a wall with doors, and then each half, `depth` times in all."""
    if room.shape[0] <= room.shape[1]:
        room = room.T
    length, breadth = room.shape
    if depth == 0 or length <= 2 * _LEAST_ROOM:
        return
    wall = rng.integers(_LEAST_ROOM, length - _LEAST_ROOM)
    room[wall : wall + _WALL] = True
    for _ in range(1 + breadth // _WALL_FOR_A_DOOR):
        width = rng.integers(*_DOOR_WIDTHS)
        door = rng.integers(0, breadth - width)
        # The furniture on both sides of the door is cleared too.
        room[wall - width : wall + width, door : door + width] = False
    _divide(room[:wall], rng, depth - 1)
    _divide(room[wall + _WALL :], rng, depth - 1)
