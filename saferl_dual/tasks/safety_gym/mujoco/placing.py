"""The package's layouts from the same random numbers, compiled. In Python a crowded task takes 0.3 s for each."""

import math
from typing import Any

import numpy as np
from numba import njit

_TRIES = 100
_ATTEMPTS = 10_000


@njit(cache=True)
def _attempt(draws: np.ndarray, boxes: np.ndarray, keepouts: np.ndarray, points: np.ndarray) -> tuple[bool, int]:
    """Whether everything found a place, and how many draws that took."""
    used = 0
    for body in range(len(points)):
        for _ in range(_TRIES):
            points[body] = boxes[body, :2] + (boxes[body, 2:] - boxes[body, :2]) * draws[used : used + 2]
            used += 2
            for other in range(body):
                east, north = points[body, 0] - points[other, 0], points[body, 1] - points[other, 1]
                if math.sqrt(east * east + north * north) < keepouts[other] + keepouts[body]:
                    break
            else:
                break
        else:
            return False, used
    return True, used


def build_layout(generator: Any) -> dict[str, np.ndarray]:
    """In place of the method of this name on the package's `RandomGenerator`."""
    stream, wishes = generator.random_generator, generator.placements.values()
    boxes = np.array(
        [generator.constrain_placement((areas or [generator.placements_extents])[0], room) for areas, room in wishes],
        float,
    )
    keepouts = np.array([room for _, room in wishes], float)
    points = np.zeros((len(boxes), 2))
    state, draws, used = stream.get_state(), np.empty(0), 0
    for _ in range(_ATTEMPTS):
        draws = np.concatenate([draws, stream.random_sample(2 * _TRIES * len(points) - len(draws))])
        placed, count = _attempt(draws, boxes, keepouts, points)
        draws, used = draws[count:], used + count
        if placed:
            # Leave the stream where the package would have left it.
            stream.set_state(state)
            stream.random_sample(used)
            generator.layout = dict(zip(generator.placements, points, strict=True))
            return generator.layout
    raise AssertionError("the objects found no room")
