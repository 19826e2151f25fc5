"""Tells the floor from unknown space in a map's image.

The thresholds cannot do it: the common free_thresh of 0.25 takes every grey from 192 up for free, and savers write
unknown space as 205.
"""

import numpy as np
from scipy.ndimage import binary_opening, maximum_filter, minimum_filter

_DEFAULT_UNKNOWN = 205
# Greys this near to the floor's are floor too. A saver writes 254, and an editor's eraser 255.
_FLOOR_TOLERANCE = 8
# An image with more greys was resampled or compressed.
_MOST_EXACT_GREYS = 8
# A grey that fills flat areas of this share of the image was meant, and is no blend of others.
_LEAST_FLAT_SHARE = 0.002
# In a noisy image the floor is at least this far from the unknown grey toward its own.
_NOISY_CUT = 0.7


def is_floor(grey: np.ndarray) -> np.ndarray:
    """Return where an image of uint8, with black walls, shows the floor and cannot be showing unknown space."""
    if np.count_nonzero(np.bincount(grey.ravel())) <= _MOST_EXACT_GREYS:
        return (grey >= int(grey.max()) - _FLOOR_TOLERANCE) & (grey > _DEFAULT_UNKNOWN + _FLOOR_TOLERANCE)

    is_flat = maximum_filter(grey, 3) == minimum_filter(grey, 3)
    flat_counts = np.bincount(grey[is_flat], minlength=256)
    flat_greys = np.flatnonzero(flat_counts >= _LEAST_FLAT_SHARE * grey.size)
    floor = max(flat_greys[flat_greys > _DEFAULT_UNKNOWN + _FLOOR_TOLERANCE], default=255)
    unknown = max([_DEFAULT_UNKNOWN, *flat_greys[flat_greys < floor - _FLOOR_TOLERANCE]])

    # Lossy compression overshoots beside edges, past the floor's grey unless that is white. Blending never does.
    if grey.max() == floor < 255:
        return grey > unknown
    is_light = grey >= unknown + _NOISY_CUT * (floor - unknown)
    # The overshoots in unknown space are specks and thin lines.
    return binary_opening(is_light, np.ones((3, 3)))
