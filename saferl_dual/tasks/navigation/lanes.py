"""A fan of lanes that the robot could drive, and a table of how far it gets along each before it meets a point.

Points are x + iy in the robot's frame. Lengths that belong to the robot are multiples of its reach.
"""

from functools import lru_cache

import numpy as np

from saferl_dual.tasks.navigation.settings import Robot

# The headings in which the lanes of a fan end. They are densest ahead, where the robot drives fast.
_SPREAD = np.radians([-95, -68, -50, -36, -25, -16, -9, -3, 3, 9, 16, 25, 36, 50, 68, 95])
HEADINGS = np.interp(np.linspace(0, 1, 32), np.linspace(0, 1, len(_SPREAD)), _SPREAD)
# For each fan, the radius on which a lane turns to its heading, and the room that it keeps around the robot. The first
# is for a slow robot, which turns in place and passes closely. The second is for a fast one.
FANS = ((0.0, 0.1), (2.5, 0.4))
# For a car, each fan's radius is at least this many times its least turning radius.
_CAR_RADII = (1.0, 1.5)
# A lane is tested at this many steps along it, and a range is rounded to one of this many levels.
STEPS = 40
LEVELS = 96
_LEAST_LENGTH = 10
_LEAST_SECONDS = 1.5
_LEAST_RADII = 2.5


def lane_length(robot: Robot) -> float:
    return max(
        _LEAST_LENGTH * robot.reach, _LEAST_SECONDS * robot.max_speed, _LEAST_RADII * (robot.min_turn_radius or 0)
    )


def top_range(robot: Robot) -> float:
    """Return the range of the last level. Level i begins at this times (i / (LEVELS − 1))², so near ones are fine."""
    return lane_length(robot) + robot.reach


def _poses(heading: float, radius: float, length: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the places and the yaws along one lane."""
    yaws = np.full(STEPS + 1, heading)
    if radius:
        yaws = np.sign(heading) * np.minimum(abs(heading), np.linspace(0, length, STEPS + 1) / radius)
    steps = np.exp(1j * (yaws[1:] + yaws[:-1]) / 2) * length / STEPS
    return np.r_[0, steps.cumsum()], yaws


@lru_cache(maxsize=2)
def free_steps(robot: Robot, lidar_position: complex, bearings: tuple[float, ...]) -> np.ndarray:
    """Return the steps that each lane has before the robot's front half meets a return, as uint8.

    There is a row for each bearing and level, and a column for each fan and heading. The robot is taken as the box
    around its footprint.
    """
    ranges = ((np.arange(LEVELS) + 0.5) / (LEVELS - 1)) ** 2 * top_range(robot)
    points = lidar_position + np.exp(1j * np.array(bearings))[:, None] * ranges
    points = points.reshape(-1, 1).astype(np.complex64)
    _, right = robot.corners.min(0).tolist()
    front, left = robot.corners.max(0).tolist()
    columns = []
    for (radius, margin), turning_radii in zip(FANS, _CAR_RADII, strict=True):
        radius = max(radius * robot.reach, turning_radii * (robot.min_turn_radius or 0))
        for heading in HEADINGS:
            places, yaws = _poses(heading, radius, lane_length(robot))
            seen = (points - places.astype(np.complex64)) * np.exp(-1j * yaws).astype(np.complex64)
            ahead = (seen.real - front).clip(0)
            beside = seen.imag - seen.imag.clip(right, left)
            is_hit = (seen.real > 0) & (ahead**2 + beside**2 < (robot.rounding + margin * robot.reach) ** 2)
            is_hit[:, -1] = True
            columns.append(is_hit.argmax(1).astype(np.uint8))
    return np.stack(columns, 1)
