"""The robot under its own controls, touching nothing."""

from typing import NamedTuple

import numpy as np

from saferl_dual.sim.jit import Record, outlined, portable
from saferl_dual.sim.safety_gym import car, point

SUBSTEPS = 10


class State(NamedTuple):
    """A body's place and speed, as values that the compiler can keep in registers."""

    x: float
    y: float
    cos: float
    sin: float
    vx: float
    vy: float
    spin: float


@portable
def state_of(world: Record, body: int) -> State:
    x, y, cos, sin = world.x[body], world.y[body], world.cos[body], world.sin[body]
    return State(x, y, cos, sin, world.vx[body], world.vy[body], world.spin[body])


@portable
def set_state(world: Record, body: int, state: State) -> None:
    world.x[body], world.y[body], world.cos[body], world.sin[body] = state.x, state.y, state.cos, state.sin
    world.vx[body], world.vy[body], world.spin[body] = state.vx, state.vy, state.spin


@portable
def own_velocity(state: State) -> tuple[float, float]:
    """In the body's own frame."""
    return state.cos * state.vx + state.sin * state.vy, state.cos * state.vy - state.sin * state.vx


@portable
def driven(task: Record, is_car: bool, world: Record, robot: State) -> State:
    """The robot with the velocity that its two controls give it in a substep."""
    x, y, cos, sin, vx, vy, spin = robot
    (own_x, own_y), h = own_velocity(robot), task.timestep
    if is_car:
        ax, ay, turn = car.accelerations(task, own_x, own_y, spin, world.controls[0], world.controls[1])
    else:
        ax, ay, turn = point.accelerations(own_x, own_y, spin, world.controls[0], world.controls[1], point.TIMESTEP)
    return State(x, y, cos, sin, vx + h * (cos * ax - sin * ay), vy + h * (sin * ax + cos * ay), spin + h * turn)


@portable
def turned(cos: float, sin: float, angle: float) -> tuple[float, float]:
    """A substep turns the robot by about 0.01 rad, where these series are good to 1e-12 and far cheaper than sin."""
    square = angle * angle
    turn_cos, turn_sin = 1 - square * (1 / 2 - square * (1 / 24)), angle - angle * square * (1 / 6)
    return cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin


@portable
def glided(state: State, timestep: float) -> State:
    x, y, cos, sin, vx, vy, spin = state
    cos, sin = turned(cos, sin, timestep * spin)
    return State(x + timestep * vx, y + timestep * vy, cos, sin, vx, vy, spin)


@portable
def _two_substeps(task: Record, is_car: bool, world: Record, robot: State) -> State:
    robot = glided(driven(task, is_car, world, robot), task.timestep)
    return glided(driven(task, is_car, world, robot), task.timestep)


@portable
def _foresee(task: Record, is_car: bool, worlds: np.ndarray) -> None:
    for i in range(len(worlds)):
        world = worlds[i]
        # The ten substeps are written out, since only an innermost loop is compiled to vector instructions.
        robot = _two_substeps(task, is_car, world, state_of(world, 0))
        robot = _two_substeps(task, is_car, world, _two_substeps(task, is_car, world, robot))
        robot = _two_substeps(task, is_car, world, _two_substeps(task, is_car, world, robot))
        for entry in range(len(robot)):
            world.free[entry] = robot[entry]


@outlined
def foresee_free_steps(task: Record, worlds: np.ndarray) -> None:
    """Note where a step takes each robot if it touches nothing. With no branch, a CPU does several worlds at once."""
    if task.is_car:
        _foresee(task, True, worlds)
    else:
        _foresee(task, False, worlds)


@portable
def take_free_step(world: Record) -> None:
    free = world.free
    set_state(world, 0, State(free[0], free[1], free[2], free[3], free[4], free[5], free[6]))
