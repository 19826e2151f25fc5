"""What a base can carry out. A command is (speed, turn rate), or (vx, vy, turn rate) if it is omnidirectional.

The simulator does the same in sim/drives.py.
"""

import math
from collections.abc import Sequence
from typing import Any

Command = tuple[float, ...]


def speed_of(command: Sequence[float]) -> float:
    return math.hypot(*command[:-1])


class Limits:
    def __init__(self, robot: dict[str, Any]) -> None:
        self.robot = robot
        self.max_sideways = robot.get("max_sideways")
        self.min_turn_radius = robot.get("min_turn_radius")
        self.stop = self.command(0.0, 0.0, 0.0)

    def command(self, vx: float, vy: float, turn: float) -> Command:
        """Return the entries of a twist that this base has."""
        if self.max_sideways:
            return vx, vy, turn
        return vx, turn

    def command_in(self, twist: Any) -> Command:
        """The same, of a geometry_msgs/Twist."""
        if self.max_sideways:
            return twist.linear.x, twist.linear.y, twist.angular.z
        return twist.linear.x, twist.angular.z

    def allowed(self, command: Sequence[float]) -> Command:
        """Return a command whose entries are each within their limits, with the limits that join them applied too."""
        vx = command[0]
        turn = command[-1]
        if self.min_turn_radius:
            return vx, math.copysign(min(abs(turn), abs(vx) / self.min_turn_radius), turn)
        if not self.max_sideways:
            return vx, turn
        vy = command[1]
        limit = self.robot["max_reverse" if vx < 0 else "max_speed"]
        excess = max(math.hypot(vx / limit, vy / self.max_sideways), 1.0)
        return vx / excess, vy / excess, turn
