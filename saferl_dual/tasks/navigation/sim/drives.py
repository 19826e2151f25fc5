"""Drives: the entries of a robot's command, their limits, and the twist of the body that a command asks for.

The spaces, the costs, the exported graph and the kernels take all of that from here. A command begins with the forward
speed and ends with the turn rate.
"""

import math
from typing import NamedTuple

import numpy as np

from saferl_dual.envs.kernels.jit import Record, clip, portable
from saferl_dual.tasks.navigation.settings import Robot


class Quantity(NamedTuple):
    """The meaning of one entry of a command."""

    key: str
    name: str
    unit: str

    @property
    def change_cost(self) -> str:
        """The name of the cost that is the entry's absolute change from one command to the next."""
        return f"{self.key}_change"

    @property
    def jitter_measure(self) -> str:
        """The name under which a certificate reports the mean of that change."""
        return f"{self.key}_jitter"


SPEED = Quantity("speed", "speed", "m/s")
TURN_RATE = Quantity("turn", "turn rate", "rad/s")
SIDEWAYS = Quantity("sideways", "sideways speed", "m/s")
QUANTITIES = (SPEED, SIDEWAYS, TURN_RATE)


class CommandEntry(NamedTuple):
    quantity: Quantity
    least: float
    most: float
    most_acceleration: float


# The entries of a command, in order. The observed velocity has the same ones.
Drive = tuple[CommandEntry, ...]


def drive_of(robot: Robot) -> Drive:
    """Return the robot's drive: a speed and a turn rate, and between them a sideways speed if it is omnidirectional."""
    assert robot.max_reverse is not None
    speed = CommandEntry(SPEED, -robot.max_reverse, robot.max_speed, robot.max_accel)
    max_turn = robot.max_turn
    if robot.min_turn_radius:
        max_turn = min(max_turn, robot.max_speed / robot.min_turn_radius)
    turn = CommandEntry(TURN_RATE, -max_turn, max_turn, robot.max_turn_accel)
    if robot.max_sideways:
        return speed, CommandEntry(SIDEWAYS, -robot.max_sideways, robot.max_sideways, robot.max_accel), turn
    return speed, turn


@portable
def body_twist(task: Record, command: np.ndarray) -> tuple[float, float, float]:
    """Return (vx, vy, ω) in the robot's frame, with x ahead and y to the left, for wheels that do not slip."""
    sideways = 0.0
    if task.is_omni:
        sideways = command[1]
    return np.float64(command[0]), sideways, np.float64(command[task.command_width - 1])


@portable
def entry_of(task: Record, entry: int, vx: float, vy: float, turn: float) -> float:
    """Return one entry of the command that asks for this twist."""
    if entry == 0:
        return vx
    if entry == task.command_width - 1:
        return turn
    return vy


@portable
def steerable(task: Record, vx: float, turn: float) -> float:
    """Return the turn rate, but for a car no more than its steering allows at this speed."""
    if task.min_turn_radius > 0:
        return clip(turn, abs(vx) / task.min_turn_radius)
    return turn


@portable
def allowed_twist(task: Record, command: np.ndarray) -> tuple[float, float, float]:
    """Return a command's twist, within the drive's limits. `Limits` in onboard/drives.py does the same on a robot.

    The velocity of an omnidirectional base stays within an ellipse, so that it is no faster on a diagonal.
    """
    vx, vy, turn = body_twist(task, command)
    vx = min(max(vx, task.least_command[0]), task.most_command[0])
    turn = steerable(task, vx, clip(turn, task.most_command[task.command_width - 1]))
    if not task.is_omni:
        return vx, vy, turn
    vy = clip(vy, task.most_command[1])
    limit = task.least_command[0] if vx < 0 else task.most_command[0]
    excess = max(math.sqrt((vx / limit) ** 2 + (vy / task.most_command[1]) ** 2), 1.0)
    return vx / excess, vy / excess, turn
