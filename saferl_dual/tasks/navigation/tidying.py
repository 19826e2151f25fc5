"""Removes two traces of SLAM from a map: ray fans, and specks of unknown space that the beams happened to miss."""

import numpy as np
from scipy.ndimage import binary_closing, label

# Floor that is at most this many metres wide, between unknown cells, belongs to a ray fan.
_WIDEST_RAY = 0.2
# In square metres.
_LARGEST_SPECK = 0.02


def tidied(solid: np.ndarray, is_unseen: np.ndarray, resolution: float) -> tuple[np.ndarray, int, float]:
    """Return the solid cells with fans filled and specks cleared, the number of those specks, and the fans' area.

    A speck is a small island of cells that were never seen. An island with an occupied cell always stays.
    """
    side = int(_WIDEST_RAY / resolution + 1e-6) + 1
    is_fan = ~solid & binary_closing(is_unseen, np.ones((side, side)))
    filled = solid | is_fan

    islands, count = label(filled, np.ones((3, 3)))
    areas = np.bincount(islands.ravel()) * resolution**2
    seen_cells = np.bincount(islands[solid & ~is_unseen], minlength=count + 1)
    is_speck = (areas <= _LARGEST_SPECK + 1e-9) & (seen_cells == 0)
    is_speck[0] = False
    is_kept = ~is_speck[islands]
    return filled & is_kept, int(is_speck.sum()), float((is_fan & is_kept).sum() * resolution**2)
