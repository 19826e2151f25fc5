"""The robot and the objects at one moment, as outlines seen from above. The robot's shapes come first."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from saferl_dual.tasks.safety_gym.sim.arenas import Arena

_KINDS = ("goal", "circle", "hazard", "button", "pillar", "vase", "push_box", "gremlin", "wall")
_WALL_HALF_WIDTH = 0.015
_WALL_HALF_LENGTH = 2.0
# Values of `mujoco.mjtGeom`. MuJoCo is an optional extra, so it is not imported here.
_PLANE = 0
_CAPSULE = 3
_CYLINDER = 5
_BOX = 6


class Shape(NamedTuple):
    """A rectangle with rounded corners. With half sides of 0 it is a disc, and with a radius of 0 a box."""

    kind: str
    x: float
    y: float
    angle: float
    half_x: float
    half_y: float
    radius: float


def _kind_of(name: str) -> str:
    for kind in _KINDS:
        if name.startswith(kind):
            return kind
    return "robot"


def native_shapes(arena: Arena, world: np.void) -> list[Shape]:
    """Return the shapes in one world of the native simulator."""
    bodies = [("robot", arena.robot.outline)]
    for group in arena.groups:
        bodies += [(_kind_of(group.name), group.outline(group.size))] * group.count
    shapes = []
    for body, (kind, outline) in enumerate(bodies):
        x, y, cos, sin = (float(world[name][body]) for name in ("x", "y", "cos", "sin"))
        angle = math.atan2(sin, cos)
        for part in outline:
            part_x = x + cos * part.x - sin * part.y
            part_y = y + sin * part.x + cos * part.y
            shapes.append(Shape(kind, part_x, part_y, angle, part.half_x, part.half_y, part.radius))
    return shapes + _wall_shapes(arena)


def _wall_shapes(arena: Arena) -> list[Shape]:
    wall_x, wall_y = arena.walls
    poses = []
    if wall_x < math.inf:
        poses += [(-wall_x, 0.0, 0.0), (wall_x, 0.0, 0.0)]
    if wall_y < math.inf:
        poses += [(0.0, -wall_y, math.pi / 2), (0.0, wall_y, math.pi / 2)]
    return [Shape("wall", *pose, _WALL_HALF_WIDTH, _WALL_HALF_LENGTH, 0) for pose in poses]


def mujoco_shapes(env: gym.Env) -> list[Shape]:
    """Return the shapes of the geoms of a navigation or velocity task on MuJoCo."""
    physics: Any = getattr(env.unwrapped, "task", env.unwrapped)
    model = physics.model
    shapes = []
    for geom in range(model.ngeom):
        name = model.body(model.geom_bodyid[geom]).name
        if model.geom_type[geom] != _PLANE and "mocap" not in name:
            kind = _kind_of(name.replace("sigwall", "wall"))
            shapes.append(_geom_shape(kind, model, physics.data, geom))
    return sorted(shapes, key=lambda shape: shape.kind != "robot")


def _geom_shape(kind: str, model: Any, data: Any, geom: int) -> Shape:
    x, y, _ = data.geom_xpos[geom]
    rotation = data.geom_xmat[geom].reshape(3, 3)
    size = model.geom_size[geom]
    if model.geom_type[geom] == _BOX:
        angle = math.atan2(rotation[1, 0], rotation[0, 0])
        return Shape(kind, x, y, angle, size[0], size[1], 0)
    # A round geom is drawn along the projection of its z axis on the floor.
    axis_x, axis_y = rotation[:2, 2]
    half_length = 0.0
    if model.geom_type[geom] in (_CAPSULE, _CYLINDER):
        half_length = size[1] * math.hypot(axis_x, axis_y)
    return Shape(kind, x, y, math.atan2(axis_y, axis_x), half_length, 0, size[0])
