"""The plan ahead, and the stop at its end. A plan is [P, 2] in the robot's frame, and ends at the goal.

The simulator does the same in sim/following.py, so this is part of what a certificate is about.
"""

import math
from typing import Any

import numpy as np

PLAN_POINTS = 16
# A robot is at rest up to this speed and this turn rate.
REST_SPEED = 0.05
REST_TURN = 0.1
# Braking begins this many metres inside the goal's tolerance, or half way in if that is less.
BRAKING_DEPTH = 0.15
# The turn at the goal ends within this share of the heading's tolerance.
HEADING_SHARE = 0.6
# In a crowd, a command of over this share of the top speed is obeyed even at the goal, so that the robot can dodge.
DODGING_SHARE = 0.5


def plan_ahead(plan: np.ndarray, spacing: float) -> np.ndarray:
    """Return evenly spaced points of the plan, from the nearest one on. Past its end, they are all the goal."""
    points = plan @ [1, 1j]
    if len(points) == 1:
        points = np.array([0, points[0]])
    segments = np.diff(points)
    lengths = np.abs(segments)
    arcs = np.concatenate([[0], lengths.cumsum()])
    shares = ((-points[:-1] * segments.conj()).real / (lengths**2 + 1e-18)).clip(0, 1)
    nearest = np.abs(points[:-1] + shares * segments).argmin()
    progress = arcs[nearest] + shares[nearest] * lengths[nearest]
    ahead = np.interp(progress + spacing * np.arange(PLAN_POINTS), arcs, points)
    return np.stack([ahead.real, ahead.imag], 1)


class Parking:
    """Brakes at the goal, and turns in place to its heading, which a car cannot.

    `heading` is in the robot's frame, or None for any.
    """

    def __init__(self, robot: dict[str, Any], world: dict[str, Any]) -> None:
        self.robot = robot
        self.tolerance = world["goal_tolerance"]
        self.heading_tolerance = world["heading_tolerance"]
        self.has_crowd = world["people"] > 0 and not world.get("people_yield", True)

    def has_begun(self, distance: float, speed: float, wanted_speed: float) -> bool:
        """Return whether the robot is well inside the tolerance, or has stopped inside it."""
        if self.has_crowd and wanted_speed > DODGING_SHARE * self.robot["max_speed"]:
            return False
        if abs(speed) <= REST_SPEED:
            return distance <= self.tolerance
        return distance <= self.tolerance - min(BRAKING_DEPTH, self.tolerance / 2)

    def turn(self, speed: float, heading: float | None) -> float:
        """Return the turn rate. The robot brakes first, and then turns slowly enough to stop in time."""
        robot = self.robot
        error = math.remainder(heading or 0.0, math.tau)
        is_aligned = abs(error) <= HEADING_SHARE * self.heading_tolerance
        if is_aligned or robot.get("min_turn_radius") or abs(speed) > REST_SPEED:
            return 0.0
        fastest = min(robot["max_turn"], math.sqrt(robot["max_turn_accel"] * abs(error) / 2))
        wanted = abs(error) / (1.5 * (robot["delay"][1] + robot["period"]))
        return math.copysign(min(wanted, fastest), error)

    def has_ended(self, distance: float, speed: float, turn: float, heading: float | None) -> bool:
        error = math.remainder(heading or 0.0, math.tau)
        is_there = distance <= self.tolerance and abs(error) <= self.heading_tolerance
        return is_there and abs(speed) <= REST_SPEED and abs(turn) <= REST_TURN
