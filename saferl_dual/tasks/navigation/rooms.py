"""Generated floors, for a policy that is trained on no map in particular."""

import numpy as np
from PIL import Image, ImageDraw

from saferl_dual.tasks.navigation.maps import Map

_FLOORS = 24
# In cells, of which a robot's reach is four.
_SIDE, _CELLS_IN_REACH = 280, 4
_LEAST_ROOM, _DOOR = 60, (16, 34)


def generated_rooms(reach: float) -> tuple[Map, ...]:
    """Always the same ones, at the scale of a robot with this reach."""
    resolution = max(reach, 0.1) / _CELLS_IN_REACH
    return tuple(Map(f"rooms {seed}", floor(np.random.default_rng(seed)), resolution) for seed in range(_FLOORS))


def floor(rng: np.random.Generator) -> np.ndarray:
    """Rooms with doors, and boxes, pillars and thin legs in them."""
    pen = ImageDraw.Draw(image := Image.new("1", (_SIDE, _SIDE)))
    for _ in range(rng.integers(10, 50)):
        centre, turn = complex(*rng.uniform(0, _SIDE, 2)), np.exp(1j * rng.uniform(0, np.pi) * rng.integers(2))
        if (kind := rng.random()) < 0.5:
            length, width = rng.uniform(3, 12) * rng.choice([1, 1, 3]), rng.uniform(2, 12)
            corners = centre + turn * (length * np.array([1, -1, -1, 1]) + 1j * width * np.array([1, 1, -1, -1]))
            pen.polygon([(each.real, each.imag) for each in corners], 1)
        else:
            pen.circle((centre.real, centre.imag), rng.uniform(0.8, 1.5) if kind < 0.75 else rng.uniform(2, 8), 1)
    solid = np.array(image)
    _divide(solid, rng, int(rng.integers(0, 4)))
    solid[[0, -1]] = solid[:, [0, -1]] = True
    return solid


def _divide(room: np.ndarray, rng: np.random.Generator, depth: int) -> None:
    room = room if len(room) > room.shape[1] else room.T
    if depth and len(room) > 2 * _LEAST_ROOM:
        wall = rng.integers(_LEAST_ROOM, len(room) - _LEAST_ROOM)
        room[wall : wall + 3] = True
        for _ in range(1 + room.shape[1] // 120):
            width = rng.integers(*_DOOR)
            door = rng.integers(0, room.shape[1] - width)
            room[wall - width : wall + width, door : door + width] = False
        _divide(room[:wall], rng, depth - 1)
        _divide(room[wall + 3 :], rng, depth - 1)
