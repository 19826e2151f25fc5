"""Checks that a robot could enter a keep-out zone. If it could not, the requirement `keepout` could not fail."""

import numpy as np
from scipy.ndimage import distance_transform_edt, label

from saferl_dual.tasks.navigation.settings import Robot


def can_touch(keepout: np.ndarray, solid: np.ndarray, starts: np.ndarray, robot: Robot, resolution: float) -> bool:
    """Return whether the robot can drive from any of `starts` until the circle around it touches a zone.

    `starts` is [S, 2]: the rows and columns of cells' corners at which the robot fits.
    """
    clearance = distance_transform_edt(~_corners_of(solid)) * resolution
    regions, _ = label(clearance >= max(_inscribed_radius(robot), resolution), np.ones((3, 3)))
    is_reached = np.isin(regions, regions[starts[:, 0], starts[:, 1]]) & (regions > 0)
    distance = distance_transform_edt(~is_reached) * resolution
    return bool((distance[_corners_of(keepout)] < robot.reach + resolution / 2).any())


def _corners_of(cells: np.ndarray) -> np.ndarray:
    """Return which corners of the grid belong to one of these cells."""
    padded = np.pad(cells, 1)
    return padded[1:, 1:] | padded[:-1, 1:] | padded[1:, :-1] | padded[:-1, :-1]


def _inscribed_radius(robot: Robot) -> float:
    """Return the radius of the largest circle about the origin in the footprint. No narrower gap lets it through."""
    corners = robot.corners @ [1, 1j]
    outline = np.linspace(corners, np.roll(corners, 1), 100)
    return float(np.abs(outline).min()) + robot.rounding
