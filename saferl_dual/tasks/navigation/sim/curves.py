"""Dubins curves: an arc, a straight line and an arc, which take a car forward from one pose to another.

A pose is (x, y, yaw). A curve is (radius, first turn, metres straight on, last turn), with turns to the left positive.
"""

import math

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.tasks.navigation.sim.contacts import has_room
from saferl_dual.tasks.navigation.sim.following import point_along
from saferl_dual.tasks.navigation.sim.records import Atlas

Pose = tuple[float, float, float]
Curve = tuple[float, float, float, float]

# Curves have this many times the least turning radius where they can, so that a car that is off one can get back.
EASY_RADIUS = 1.25
# A curve is checked for room at points this many metres apart.
_STEP = 0.08
# A plan's direction is taken between the points this many metres before and after.
_TANGENT_METRES = 0.3


@portable
def _turn_to(side: float, first: float, last: float) -> float:
    """Return the turn toward this side, +1 or −1, from one yaw to another. Rounding adds no whole turn."""
    turns = side * (last - first) / math.tau
    return side * math.tau * max(turns - math.floor(turns + 1e-6), 0.0)


@portable
def length_of(curve: Curve) -> float:
    radius, first_turn, straight, last_turn = curve
    return radius * (abs(first_turn) + abs(last_turn)) + straight


@outlined
def shortest_curve(start: Pose, end: Pose, radius: float) -> Curve:
    """Return the shortest of the four curves, whose lines are tangent to a circle beside each pose."""
    best = (radius, 0.0, math.inf, 0.0)
    for first_side in (1.0, -1.0):
        for last_side in (1.0, -1.0):
            east = end[0] - start[0] - radius * (last_side * math.sin(end[2]) - first_side * math.sin(start[2]))
            north = end[1] - start[1] + radius * (last_side * math.cos(end[2]) - first_side * math.cos(start[2]))
            crossing = (first_side - last_side) * radius
            squared = east**2 + north**2 - crossing**2
            if squared < 0:
                continue
            straight = math.sqrt(squared)
            yaw = math.atan2(north, east) + math.atan2(crossing, straight)
            curve = (radius, _turn_to(first_side, start[2], yaw), straight, _turn_to(last_side, yaw, end[2]))
            if length_of(curve) < length_of(best):
                best = curve
    return best


@portable
def _after_arc(pose: Pose, radius: float, turn: float, metres: float) -> Pose:
    """Return the pose after this many metres of an arc, or at its end."""
    angle = min(max(metres, 0.0) / radius, abs(turn))
    chord = 2 * radius * math.sin(angle / 2)
    half_turn = math.copysign(angle / 2, turn)
    x, y, yaw = pose
    return x + chord * math.cos(yaw + half_turn), y + chord * math.sin(yaw + half_turn), yaw + 2 * half_turn


@outlined
def point_on(start: Pose, curve: Curve, metres: float) -> tuple[float, float]:
    radius, first_turn, straight, last_turn = curve
    x, y, yaw = _after_arc(start, radius, first_turn, metres)
    metres -= radius * abs(first_turn)
    line = min(max(metres, 0.0), straight)
    x, y, _ = _after_arc(
        (x + line * math.cos(yaw), y + line * math.sin(yaw), yaw), radius, last_turn, metres - straight
    )
    return x, y


@outlined
def is_drivable(atlas: Atlas, world: Record, start: Pose, curve: Curve, most_turn: float, avoided: Pose) -> bool:
    """Return whether a curve has room, turns no further than `most_turn` at once, and avoids a circle: x, y, radius."""
    _, first_turn, _, last_turn = curve
    if max(abs(first_turn), abs(last_turn)) > most_turn:
        return False
    length = length_of(curve)
    count = int(length / _STEP) + 1
    for index in range(1, count + 1):
        x, y = point_on(start, curve, length * index / count)
        is_in_circle = (x - avoided[0]) ** 2 + (y - avoided[1]) ** 2 < avoided[2] ** 2
        if is_in_circle or not has_room(atlas, world, x, y, atlas.task[0].route_radius):
            return False
    return True


@outlined
def pose_along(world: Record, arc: float) -> Pose:
    """Return the point `arc` metres along the plan, with the plan's direction there."""
    before_x, before_y, segment = point_along(world, max(arc - _TANGENT_METRES, 0.0), 0)
    x, y, segment = point_along(world, arc, segment)
    after_x, after_y, _ = point_along(world, arc + _TANGENT_METRES, segment)
    return x, y, math.atan2(after_y - before_y, after_x - before_x)
