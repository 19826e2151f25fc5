"""A plan, the robot's place on it, and the check that the robot gets on. All times are in seconds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .frames import frame_name, is_rotation, matrix_of, seconds, transformed, yaw_of

LONGEST_PLAN_METRES = 10_000
_SPACING_METRES = 0.1
# The robot's place is looked for this far along the plan, so that it cannot jump where a plan crosses itself.
_SEARCH_METRES = 4.0
# A new plan is joined at its first point that is within this much of being the nearest.
_JOIN_METRES = 0.3
# The least that counts as a move, a turn, or a gain along the plan.
_STEP_METRES = 0.05
_STEP_RADIANS = 0.25


class InvalidPlan(Exception):
    """The plan cannot be followed, for the reason in the message."""


def _lengths(points: np.ndarray) -> np.ndarray:
    """Return the distance along the points to each of them."""
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    return np.concatenate([[0], steps.cumsum()])


def _filled_in(points: np.ndarray) -> np.ndarray:
    """Return the same line, with further points wherever two are far apart."""
    pieces = np.maximum(1, np.round(np.diff(_lengths(points)) / _SPACING_METRES))
    places = np.concatenate([[0], pieces.cumsum()])
    return np.column_stack([np.interp(np.arange(places[-1] + 1), places, axis) for axis in points.T])


class Route:
    """What is left of a plan. `points`, [P, 3], and the goal's direction, [3] or None, are in `frame`."""

    def __init__(self, frame: str, points: np.ndarray, direction: np.ndarray | None = None, stamp: float = 0) -> None:
        if not np.isfinite(points).all():
            raise InvalidPlan("the plan is not finite")
        if not _lengths(points)[-1] <= LONGEST_PLAN_METRES:
            raise InvalidPlan(f"the plan is over {LONGEST_PLAN_METRES:,} m long")
        self.frame = frame_name(frame)
        self.points = _filled_in(points)
        self.direction = direction
        self.stamp = stamp
        self.is_joined = False
        # The length that is left, once the robot's place is known.
        self.metres_left = math.inf

    @classmethod
    def of(cls, header: Any, poses: Sequence[Any]) -> "Route":
        """From PoseStamped messages. A last orientation of all zeros asks for no heading."""
        if not len(poses):
            raise InvalidPlan("the plan is empty")
        points = np.array([[each.pose.position.x, each.pose.position.y, each.pose.position.z] for each in poses])
        route = cls(header.frame_id, points, stamp=seconds(header.stamp))
        goal = poses[-1].pose
        if is_rotation(goal.orientation):
            route.direction = matrix_of(goal.position, goal.orientation)[:3, 0]
        return route

    def move_to(self, frame: str, matrix: np.ndarray) -> None:
        self.frame = frame
        self.points = transformed(self.points, matrix)
        if self.direction is not None:
            self.direction = matrix[:3, :3] @ self.direction

    def heading(self, to_robot: np.ndarray) -> float | None:
        """Return the goal's yaw in the robot's frame."""
        if self.direction is None:
            return None
        ahead, left, _ = to_robot[:3, :3] @ self.direction
        return math.atan2(left, ahead)

    def advance(self, to_robot: np.ndarray, tolerance: float) -> np.ndarray:
        """Drop the points that the robot has passed, and return the plan to follow, [P, 2] in the robot's frame."""
        plan = transformed(self.points, to_robot)[:, :2]
        distances = np.hypot(*plan.T)
        lengths = _lengths(plan)
        first = 0
        if not self.is_joined:
            first = int(np.argmax(distances <= distances.min() + _JOIN_METRES))
            self.is_joined = True
        last = np.searchsorted(lengths, lengths[first] + _SEARCH_METRES, side="right")
        nearest = first + int(distances[first:last].argmin())
        self.metres_left = float(distances[nearest] + lengths[-1] - lengths[nearest])
        # The point before the nearest stays, since the robot may be between the two.
        self.points = self.points[max(nearest - 1, 0) :]

        # A plan that comes back to the robot would look finished, so it is followed only to its far point for now.
        is_later = lengths > lengths[nearest] + _SEARCH_METRES + tolerance
        comes_back = is_later & (distances <= distances[nearest] + tolerance)
        end = len(plan)
        if comes_back.any():
            end = nearest + int(distances[nearest : comes_back.argmax()].argmax()) + 1
        return plan[max(nearest - 1, 0) : end]


class Progress:
    """When the robot last moved, and when it last came nearer to the goal. A new plan restarts neither clock."""

    def __init__(self, now: float) -> None:
        self.moved_at = now
        self.gained_at = now
        self.pose: np.ndarray | None = None
        self.route: Route | None = None
        self.metres_left = 0.0
        # Since `gained_at`.
        self.metres_gained = 0.0

    def record(self, route: Route, pose: np.ndarray, now: float) -> None:
        """`pose` is the odometry's."""
        if self.pose is None:
            self.pose = pose
        move = np.linalg.inv(self.pose) @ pose
        if math.hypot(*move[:2, 3]) > _STEP_METRES or abs(yaw_of(move)) > _STEP_RADIANS:
            self.pose = pose
            self.moved_at = now

        if route is self.route:
            self.metres_gained += self.metres_left - route.metres_left
        self.route = route
        self.metres_left = route.metres_left
        if self.metres_gained > _STEP_METRES:
            self.metres_gained = 0.0
            self.gained_at = now
