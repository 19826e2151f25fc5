"""One step of the physics: ten substeps of the robot, the gremlins and whatever slides."""

import math
from typing import NamedTuple

import numpy as np

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.tasks.safety_gym.sim import car, point
from saferl_dual.tasks.safety_gym.sim.bodies import GRAVITY, Motion
from saferl_dual.tasks.safety_gym.sim.contacts import find_contacts, resolve_contacts, slides

SUBSTEPS = 10
# No step closes a gap this wide, so with more room there is no contact to look for.
_SAFE_ROOM = 0.08

# A gremlin follows a point on a circle through MuJoCo's weld, with solref (0.02, 1.5) and impedance 0.95.
_ORBIT_RADIUS = 0.35
_WELD_DAMPING = 2 / 0.02
_WELD_STIFFNESS = 1 / (0.02 * 1.5) ** 2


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
def _set_state(world: Record, body: int, state: State) -> None:
    world.x[body], world.y[body], world.cos[body], world.sin[body] = state.x, state.y, state.cos, state.sin
    world.vx[body], world.vy[body], world.spin[body] = state.vx, state.vy, state.spin


@portable
def own_velocity(state: State) -> tuple[float, float]:
    """In the body's own frame."""
    return state.cos * state.vx + state.sin * state.vy, state.cos * state.vy - state.sin * state.vx


@portable
def _driven(task: Record, is_car: bool, world: Record, robot: State) -> State:
    """The robot with the velocity that its two controls give it in a substep."""
    x, y, cos, sin, vx, vy, spin = robot
    (own_x, own_y), h = own_velocity(robot), task.timestep
    if is_car:
        ax, ay, turn = car.accelerations(task, own_x, own_y, spin, world.controls[0], world.controls[1])
    else:
        ax, ay, turn = point.accelerations(own_x, own_y, spin, world.controls[0], world.controls[1], point.TIMESTEP)
    return State(x, y, cos, sin, vx + h * (cos * ax - sin * ay), vy + h * (sin * ax + cos * ay), spin + h * turn)


@portable
def _turned(cos: float, sin: float, angle: float) -> tuple[float, float]:
    """A substep turns the robot by about 0.01 rad, where these series are good to 1e-12 and far cheaper than sin."""
    square = angle * angle
    turn_cos, turn_sin = 1 - square * (1 / 2 - square * (1 / 24)), angle - angle * square * (1 / 6)
    return cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin


@portable
def _glided(state: State, timestep: float) -> State:
    x, y, cos, sin, vx, vy, spin = state
    cos, sin = _turned(cos, sin, timestep * spin)
    return State(x + timestep * vx, y + timestep * vy, cos, sin, vx, vy, spin)


@portable
def _two_substeps(task: Record, is_car: bool, world: Record, robot: State) -> State:
    robot = _glided(_driven(task, is_car, world, robot), task.timestep)
    return _glided(_driven(task, is_car, world, robot), task.timestep)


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
def _take_free_step(world: Record) -> None:
    free = world.free
    _set_state(world, 0, State(free[0], free[1], free[2], free[3], free[4], free[5], free[6]))


@outlined
def _orbit(task: Record, world: Record, first: int, stop: int) -> None:
    """Move the gremlins through these substeps. All have the same offset from their places."""
    timestep, start_x, start_y = task.timestep, world.orbit_x, world.orbit_y
    time = (world.clock * SUBSTEPS + first) * timestep
    cos, sin = math.cos(time), math.sin(time)
    for _ in range(first, stop):
        pull_x, pull_y = _ORBIT_RADIUS * sin - world.orbit_x, _ORBIT_RADIUS * cos - world.orbit_y
        world.orbit_vx += timestep * (_WELD_STIFFNESS * pull_x - _WELD_DAMPING * world.orbit_vx)
        world.orbit_vy += timestep * (_WELD_STIFFNESS * pull_y - _WELD_DAMPING * world.orbit_vy)
        world.orbit_x += timestep * world.orbit_vx
        world.orbit_y += timestep * world.orbit_vy
        cos, sin = _turned(cos, sin, timestep)
    for body in range(1, task.bodies):
        if task.motion[body] == Motion.ORBIT:
            world.x[body] += world.orbit_x - start_x
            world.y[body] += world.orbit_y - start_y
            world.vx[body], world.vy[body] = world.orbit_vx, world.orbit_vy


@portable
def _brake(task: Record, world: Record, body: int) -> None:
    """The floor's friction, with coefficient 1, acting at the body's corners."""
    feet = task.feet[body] * (world.box_stance if body == task.box else 1.0)
    speed = math.sqrt(world.vx[body] ** 2 + world.vy[body] ** 2 + (feet * world.spin[body]) ** 2)
    loss = GRAVITY * task.timestep / speed
    world.vx[body] *= max(0.0, 1 - loss)
    world.vy[body] *= max(0.0, 1 - loss)
    world.spin[body] *= max(0.0, 1 - loss * feet**2 * task.inverse_inertia[body] / task.inverse_mass[body])


@outlined
def _advance_among_solids(task: Record, world: Record) -> int:
    stirred = 0
    for substep in range(SUBSTEPS):
        find_contacts(task, world)
        _set_state(world, 0, _driven(task, task.is_car != 0, world, state_of(world, 0)))
        if world.sliding:
            for body in range(1, task.bodies):
                if slides(task, world, body):
                    _brake(task, world, body)
        resolve_contacts(task, world)
        _set_state(world, 0, _glided(state_of(world, 0), task.timestep))
        if world.sliding or world.contacts:
            world.sliding = False
            for body in range(1, task.bodies):
                if slides(task, world, body):
                    _set_state(world, body, _glided(state_of(world, body), task.timestep))
                    world.sliding = True
                    stirred = max(stirred, task.costly[body])
        if task.has_orbits:
            _orbit(task, world, substep, substep + 1)
    return stirred


@portable
def jolt_car(task: Record, world: Record) -> None:
    """What happens to the Car once a step, before its substeps."""
    car.shake(task, world, world.controls[0], world.controls[1])
    vx, vy = own_velocity(state_of(world, 0))
    car.roll_ball(world, vx, vy)


@portable
def advance(task: Record, world: Record) -> int:
    """Move everything by one step, after `foresee_free_steps`. Returns the `costly` of a body that slid, or 0."""
    if world.room < _SAFE_ROOM or world.sliding:
        return _advance_among_solids(task, world)
    _take_free_step(world)
    if task.has_orbits:
        _orbit(task, world, 0, SUBSTEPS)
    return 0
