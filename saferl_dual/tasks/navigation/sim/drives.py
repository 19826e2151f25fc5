"""Drives: the entries of a robot's command, their limits, and the twist of the body that a command asks for.

The spaces, the costs, the exported graph and the kernels take all of that from here. A new drive is a case in
`drive_of` and one in `body_twist`.
"""

from typing import NamedTuple

import numpy as np

from saferl_dual.envs.kernels.jit import Record, portable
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
QUANTITIES = (SPEED, TURN_RATE)


class CommandEntry(NamedTuple):
    quantity: Quantity
    least: float
    most: float
    most_acceleration: float


# The entries of a command, in order. The observed velocity has the same ones.
Drive = tuple[CommandEntry, ...]


def drive_of(robot: Robot) -> Drive:
    """Return the robot's drive. A differential drive takes a forward speed and a turn rate."""
    return (
        CommandEntry(SPEED, -robot.max_reverse, robot.max_speed, robot.max_accel),
        CommandEntry(TURN_RATE, -robot.max_turn, robot.max_turn, robot.max_turn_accel),
    )


@portable
def body_twist(task: Record, command: np.ndarray) -> tuple[float, float, float]:
    """Return (vx, vy, ω) in the robot's frame, with x ahead and y to the left, for wheels that do not slip."""
    return command[0], 0.0, command[1]
