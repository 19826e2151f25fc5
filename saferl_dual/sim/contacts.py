"""Vases. One weighs a six-hundredth of the robot, so it gives way and the robot feels nothing.

This is an approximation: the vase slides without turning or coasting, and the robot's nose counts as a disc.
"""

import math

from saferl_dual.sim.jit import Record, portable
from saferl_dual.sim.point import NOSE_HALF_SIDE, NOSE_OFFSET, RADIUS, clip


@portable
def _push_from_disc(world: Record, index: int, half_side: float, x: float, y: float, radius: float) -> None:
    cos, sin = math.cos(world.object_angle[index]), math.sin(world.object_angle[index])
    east, north = x - world.object_x[index], y - world.object_y[index]
    along, across = cos * east + sin * north, cos * north - sin * east
    # From the square's nearest point to the disc's centre, in the square's frame.
    along, across = along - clip(along, half_side), across - clip(across, half_side)
    gap = math.sqrt(along * along + across * across)
    if 0 < gap < radius:
        overlap = radius / gap - 1
        world.object_x[index] -= overlap * (cos * along - sin * across)
        world.object_y[index] -= overlap * (sin * along + cos * across)


@portable
def push_vase(world: Record, index: int, half_side: float, squared_distance: float) -> None:
    if squared_distance < (NOSE_OFFSET + NOSE_HALF_SIDE + math.sqrt(2) * half_side) ** 2:
        nose_x, nose_y = world.x + NOSE_OFFSET * world.cos, world.y + NOSE_OFFSET * world.sin
        _push_from_disc(world, index, half_side, nose_x, nose_y, NOSE_HALF_SIDE)
        _push_from_disc(world, index, half_side, world.x, world.y, RADIUS)
