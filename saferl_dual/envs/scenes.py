"""An episode again, from its seed and its actions: as outlines from above, or as a user's environment renders it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from saferl_dual.envs.signals import read_cost
from saferl_dual.errors import InputError
from saferl_dual.tasks.safety_gym.env import NativeVecEnv
from saferl_dual.tasks.safety_gym.sim.tasks import Task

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


class Moment(NamedTuple):
    """After a decision. The view is a list of shapes with the robot's first, a `Snapshot` of a map, or a picture."""

    view: Any
    reward: float = 0.0
    cost: float = 0.0


def _kind(name: str) -> str:
    return next((kind for kind in _KINDS if name.startswith(kind)), "robot")


def _native_shapes(task: Task, world: np.void) -> list[Shape]:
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


def picture_of(env: gym.Env) -> np.ndarray:
    try:
        picture: Any = env.render()
    except NotImplementedError:
        picture = None
    except Exception as error:
        raise InputError(f"The environment cannot render: {type(error).__name__}: {error}") from error
    if not (isinstance(picture, np.ndarray) and picture.ndim == 3 and picture.shape[2] in (3, 4)):
        raise InputError(
            "The environment gives no picture. Let its render() return an RGB array, [height, width, 3] of uint8, "
            'when its render_mode is "rgb_array".'
        )
    is_shares = picture.dtype.kind in "fb" and picture.max() <= 1
    return (picture[..., :3] * (255.0 if is_shares else 1.0)).clip(0, 255).astype(np.uint8)


def moments(
    env: gym.Env, view: Callable[[gym.Env], Any], signals: Sequence[str], seed: int, actions: Sequence[Any]
) -> Iterator[Moment]:
    """The start, and then one for each action."""
    with closing(env):
        env.reset(seed=seed)
        yield Moment(view(env))
        for action in actions:
            _, reward, terminated, truncated, info = env.step(action)
            yield Moment(view(env), float(reward), sum(read_cost(info, name, terminated) for name in signals))
            if terminated or truncated:
                return


def native_moments(envs: NativeVecEnv, signals: Sequence[str], actions: Sequence[Any]) -> Iterator[Moment]:
    envs.reset()
    yield Moment(view := _native_shapes(envs.simulator.task, envs.simulator.worlds[0]))
    for action in actions:
        _, [reward], [done], [info] = envs.step(action[None])
        # The last step's world is the next episode's already.
        view = view if done else _native_shapes(envs.simulator.task, envs.simulator.worlds[0])
        terminated = done and not info["TimeLimit.truncated"]
        yield Moment(view, float(reward), sum(read_cost(info, name, terminated) for name in signals))
