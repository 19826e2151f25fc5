"""A navigation task's collisions and clearances, read straight from MuJoCo's arrays."""

import math
from itertools import product
from typing import Any

import numpy as np
from numba import njit

from saferl_dual.tasks.safety_gym.mujoco.observations import bodies_of

# A rough figure is enough, since clearance only shapes a cost. MuJoCo's contacts decide whether a solid is touched.
_ROBOT_RADIUS = 0.15
# In metres, far more than any rounding error in a distance.
_ROUNDING = 1e-4

# The role of a geom in a contact. The i-th costly kind of solid is `_FIRST_SOLID + i`, and likewise for the buttons.
_HARMLESS = 0
_ROBOT = 1
_FIRST_SOLID = 2
_FIRST_BUTTON = 100


@njit(cache=True)
def _nearest_edge(xpos: np.ndarray, robot: int, bodies: np.ndarray, radii: np.ndarray) -> float:
    """Return the least distance in the plane from the robot's centre to a circle around one of the bodies."""
    nearest = math.inf
    for index, body in enumerate(bodies):
        squared = (xpos[body, 0] - xpos[robot, 0]) ** 2 + (xpos[body, 1] - xpos[robot, 1]) ** 2
        nearest = min(nearest, math.sqrt(squared) - radii[index])
    return nearest


def _discs(model: Any, group: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the group's bodies, and for each the distance between centres at which the robot collides with it."""
    bodies = np.array(bodies_of(model, group), int)
    radius = float(group.size)
    # A hazard costs once the robot's centre is inside it.
    if group.name != "hazards":
        radius += _ROBOT_RADIUS
    return bodies, np.full(len(bodies), radius)


class CollisionReader:
    """Reads the collisions of one episode. Every reset compiles a new model, and so needs a new reader.

    `parts` names the parts of the task's cost, such as "hazards".
    """

    def __init__(self, task: Any) -> None:
        model = task.model
        self._model = model
        self._data = task.data
        self._xpos = task.data.xpos
        self._robot = model.body("agent").id
        self._robot_position = self._xpos[self._robot]

        costly = {group.name: group for group in task._obstacles if group.is_constrained}
        walls = costly.pop("sigwalls", None)
        self._buttons = getattr(task, "buttons", None)
        self._wrong_buttons_cost = costly.pop("buttons", None) is not None
        self.discs = {name: _discs(model, group) for name, group in costly.items()}
        self._solids = [name for name in costly if name != "hazards"]

        self.parts = list(costly)
        if self._wrong_buttons_cost:
            self.parts.append("buttons")
        # The limit on |x|, and with a second pair of walls the limit on |y|.
        self.wall_limits: list[float] = []
        if walls:
            self.parts.append("walls")
            self.wall_limits = [walls.locate_factor] * (walls.num // 2)

        self._roles = self._geom_roles(task)
        self._reads_contacts = bool(self._roles.max() > _ROBOT)

        # A vase also costs while it moves faster than a threshold.
        self.vase_threshold = 0.0
        self.vase_velocity_indices = np.zeros((0, 3), int)
        vases = costly.get("vases")
        if vases and vases.num and vases.velocity_threshold:
            self.vase_threshold = vases.velocity_threshold
            self.vase_velocity_indices = model.body_dofadr[bodies_of(model, vases), None] + np.arange(3)

    def _geom_roles(self, task: Any) -> np.ndarray:
        model = task.model
        roles = np.full(model.ngeom, _HARMLESS)
        for number, name in enumerate(self._solids):
            bodies, _ = self.discs[name]
            roles[np.isin(model.geom_bodyid, bodies)] = _FIRST_SOLID + number
        robot_geoms = [model.geom(name).id for name in task.agent.body_info.geom_names if name]
        roles[robot_geoms] = _ROBOT
        if self._buttons:
            for number in range(self._buttons.num):
                roles[model.geom(f"button{number}").id] = _FIRST_BUTTON + number
        return roles

    def read(self) -> tuple[set[str], bool, dict[str, float]]:
        """Return the parts that the robot collides with, whether it presses the goal button, and each clearance."""
        clearances = {name: _nearest_edge(self._xpos, self._robot, *discs) for name, discs in self.discs.items()}
        if self.wall_limits:
            position = self._robot_position
            clearances["walls"] = min(wall - abs(float(position[axis])) for axis, wall in enumerate(self.wall_limits))
        hits = {name for name in ("hazards", "walls") if clearances.get(name, 0) < 0}

        presses_goal_button = False
        if self._reads_contacts:
            touched, presses_goal_button = self.read_contacts()
            hits |= touched

        if self.vase_threshold:
            squared_speeds = np.square(self._data.qvel[self.vase_velocity_indices]).sum(1)
            if squared_speeds.max() >= self.vase_threshold**2:
                hits.add("vases")
        return hits, presses_goal_button, clearances

    def read_contacts(self) -> tuple[set[str], bool]:
        """Return the parts that the robot touches, and whether it presses the goal button."""
        hits = set()
        presses_goal_button = False
        pairs = np.sort(self._roles[self._data.contact.geom], 1)
        touched_roles = pairs[pairs[:, 0] == _ROBOT, 1]
        for role in touched_roles.tolist():
            if role >= _FIRST_BUTTON and self._buttons:
                if role == _FIRST_BUTTON + self._buttons.goal_button:
                    presses_goal_button = True
                elif self._wrong_buttons_cost and self._buttons.timer == 0:
                    hits.add("buttons")
            elif role >= _FIRST_SOLID:
                hits.add(self._solids[role - _FIRST_SOLID])
        return hits, presses_goal_button

    def watched_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs of geoms whose contacts count, and for each a distance beyond which it has none.

        That is the distance between their centres at which their bounding spheres part, with their margins.
        """
        robots = np.flatnonzero(self._roles == _ROBOT)
        solids = np.flatnonzero(self._roles > _ROBOT)
        pairs = np.array(list(product(robots, solids)), int).reshape(-1, 2)
        model = self._model
        reaches = model.geom_rbound + model.geom_margin + model.geom_gap + _ROUNDING
        return pairs, reaches[pairs].sum(1)
