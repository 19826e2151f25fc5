"""Safety-Gymnasium's placement of objects, compiled. Its own Python takes 0.3 s for a layout of a crowded task.

The same random numbers give the same layouts.
"""

import math
from typing import Any

import numpy as np
from numba import njit

_TRIES_PER_BODY = 100
_ATTEMPTS = 10_000


@njit(cache=True)
def _is_clear(points: np.ndarray, keepouts: np.ndarray, body: int) -> bool:
    """Return whether the body keeps its distance from all that were placed before it."""
    for other in range(body):
        east = points[body, 0] - points[other, 0]
        north = points[body, 1] - points[other, 1]
        if math.sqrt(east * east + north * north) < keepouts[other] + keepouts[body]:
            return False
    return True


@njit(cache=True)
def _attempt(draws: np.ndarray, boxes: np.ndarray, keepouts: np.ndarray, points: np.ndarray) -> tuple[bool, int]:
    """Fill `points` by rejection sampling. Return whether every body found a place, and how many draws that used.

    A row of `boxes` is (least x, least y, greatest x, greatest y), and `draws` are uniform in [0, 1).
    """
    used = 0
    for body in range(len(points)):
        is_placed = False
        for _ in range(_TRIES_PER_BODY):
            points[body] = boxes[body, :2] + (boxes[body, 2:] - boxes[body, :2]) * draws[used : used + 2]
            used += 2
            is_placed = _is_clear(points, keepouts, body)
            if is_placed:
                break
        if not is_placed:
            return False, used
    return True, used


def _boxes_and_keepouts(generator: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the rectangle in which each body may be placed, and the room that it needs around it."""
    boxes = []
    keepouts = []
    for areas, keepout in generator.placements.values():
        area = generator.placements_extents
        if areas:
            area = areas[0]
        boxes.append(generator.constrain_placement(area, keepout))
        keepouts.append(keepout)
    return np.array(boxes, float), np.array(keepouts, float)


def build_layout(generator: Any) -> dict[str, np.ndarray]:
    """Return each body's position by name. This replaces Safety-Gymnasium's `RandomGenerator.build_layout`."""
    stream = generator.random_generator
    initial_state = stream.get_state()
    boxes, keepouts = _boxes_and_keepouts(generator)
    points = np.zeros((len(boxes), 2))
    most_draws = 2 * _TRIES_PER_BODY * len(points)
    draws = np.empty(0)
    total_used = 0
    for _ in range(_ATTEMPTS):
        draws = np.concatenate([draws, stream.random_sample(most_draws - len(draws))])
        is_placed, used = _attempt(draws, boxes, keepouts, points)
        draws = draws[used:]
        total_used += used
        if is_placed:
            # Leave the stream where Safety-Gymnasium would have left it.
            stream.set_state(initial_state)
            stream.random_sample(total_used)
            generator.layout = dict(zip(generator.placements, points, strict=True))
            return generator.layout
    raise AssertionError("the objects found no room")
