"""The robot and the objects of one moment, as outlines from above."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from saferl_dual.tasks.safety_gym.sim.arenas import Arena

_KINDS = ("goal", "circle", "hazard", "button", "pillar", "vase", "push_box", "gremlin", "wall")
_WALL_HALF_WIDTH, _WALL_HALF_LENGTH = 0.015, 2.0
# MuJoCo's kinds of geom.
_PLANE, _CAPSULE, _CYLINDER, _BOX = 0, 3, 5, 6


class Shape(NamedTuple):
    """A rectangle with rounded corners: with no sides a disc, and with no radius a box."""

    kind: str
    x: float
    y: float
    angle: float
    half_x: float
    half_y: float
    radius: float


def _kind(name: str) -> str:
    return next((kind for kind in _KINDS if name.startswith(kind)), "robot")


def native_shapes(task: Arena, world: np.void) -> list[Shape]:
    bodies = [("robot", task.robot.outline)]
    bodies += [(_kind(group.name), group.outline(group.size)) for group in task.groups for _ in range(group.count)]
    shapes = []
    for body, (kind, outline) in enumerate(bodies):
        x, y, cos, sin = (float(world[name][body]) for name in ("x", "y", "cos", "sin"))
        for part in outline:
            place = x + cos * part.x - sin * part.y, y + sin * part.x + cos * part.y, math.atan2(sin, cos)
            shapes.append(Shape(kind, *place, part.half_x, part.half_y, part.radius))
    for wall, (east, north) in zip(task.walls, [(1, 0), (0, 1)], strict=True):
        for side in (-wall, wall) if wall < math.inf else ():
            place = side * east, side * north, north * math.pi / 2
            shapes.append(Shape("wall", *place, _WALL_HALF_WIDTH, _WALL_HALF_LENGTH, 0))
    return shapes


def mujoco_shapes(env: gym.Env) -> list[Shape]:
    physics: Any = getattr(env.unwrapped, "task", env.unwrapped)
    model, data, shapes = physics.model, physics.data, []
    for geom in range(model.ngeom):
        name = model.body(model.geom_bodyid[geom]).name
        form = model.geom_type[geom]
        size = model.geom_size[geom]
        if form == _PLANE or "mocap" in name:
            continue
        (x, y, _), turn = data.geom_xpos[geom], data.geom_xmat[geom].reshape(3, 3)
        if form == _BOX:
            extent = math.atan2(turn[1, 0], turn[0, 0]), size[0], size[1], 0
        else:
            length = size[1] * math.hypot(*turn[:2, 2]) if form in (_CAPSULE, _CYLINDER) else 0
            extent = math.atan2(turn[1, 2], turn[0, 2]), length, 0, size[0]
        shapes.append(Shape(_kind(name.replace("sigwall", "wall")), x, y, *extent))
    return sorted(shapes, key=lambda shape: shape.kind != "robot")
