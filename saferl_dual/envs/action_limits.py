"""The limits of continuous actions. Simulators often write ±100, or infinity, where they mean that there is no limit.

Every array here is flat, with one entry for each action.
"""

import numpy as np
from gymnasium import spaces

# A limit of this size or more always stands for "none".
_NO_LIMIT = 1e6
# Limits of this size or more on both sides of 0 may stand for "none".
_WIDE = 10.0
# Infinite limits are read as this, so that their sums and squares are finite in float32.
_LARGEST = 1e15


def limits_of(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lower and the upper limits, as finite floats."""
    low = np.ravel(space.low).astype(float).clip(-_LARGEST, _LARGEST)
    high = np.ravel(space.high).astype(float).clip(-_LARGEST, _LARGEST)
    return low, high


def half_ranges(space: spaces.Box) -> np.ndarray:
    low, high = limits_of(space)
    return (high - low) / 2


def is_unlimited(space: spaces.Box) -> np.ndarray:
    """Whether each action lacks a limit, on one side or on both."""
    return 2 * half_ranges(space) >= _NO_LIMIT


def may_be_unlimited(space: spaces.Box) -> np.ndarray:
    """Whether only the environment's response can tell how much of each action's range is of use."""
    low, high = limits_of(space)
    return is_unlimited(space) | ((low <= -_WIDE) & (high >= _WIDE))


def default_spans(space: spaces.Box) -> np.ndarray:
    """Returns half the width of the range of use, as far as the limits tell. It is 1 where there is no limit."""
    return np.where(is_unlimited(space), 1.0, half_ranges(space))


def centres(space: spaces.Box, spans: np.ndarray) -> np.ndarray:
    """Returns the points nearest to 0 that are at least `spans` inside the limits."""
    low, high = limits_of(space)
    return np.clip(0, low + spans, high - spans)


def narrowed(space: spaces.Box, spans: np.ndarray) -> spaces.Box:
    """Returns the part of the space that is within `spans` of their `centres`."""
    middle = centres(space, spans)
    is_whole = (spans >= half_ranges(space)).reshape(space.shape)
    low = np.where(is_whole, space.low, (middle - spans).reshape(space.shape))
    high = np.where(is_whole, space.high, (middle + spans).reshape(space.shape))
    return spaces.Box(low.astype(space.dtype), high.astype(space.dtype), dtype=space.dtype.type)


def for_random_actions(space: spaces.Space) -> spaces.Space:
    """Returns the space to draw from. A draw between limits such as ±1e38 would overflow in any simulator."""
    if isinstance(space, spaces.Box) and is_unlimited(space).any():
        return narrowed(space, default_spans(space))
    return space
