"""One step of the physics: ten substeps of the robot, the gremlins and whatever slides."""

import math
from typing import NamedTuple

import numpy as np

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.tasks.safety_gym.sim import car, point
from saferl_dual.tasks.safety_gym.sim.bodies import GRAVITY, Motion
from saferl_dual.tasks.safety_gym.sim.contacts import find_contacts, is_sliding, resolve_contacts

SUBSTEPS = 10
# No step closes a gap this wide, so a robot that is further from every solid needs no search for contacts.
_SAFE_ROOM = 0.08

# A gremlin follows a point on a circle through MuJoCo's weld, with solref (0.02, 1.5) and impedance 0.95.
_ORBIT_RADIUS = 0.35
_WELD_DAMPING = 2 / 0.02
_WELD_STIFFNESS = 1 / (0.02 * 1.5) ** 2


class State(NamedTuple):
    """A body's pose and velocity, as values that the compiler can keep in registers."""

    x: float
    y: float
    cos: float
    sin: float
    vx: float
    vy: float
    spin: float


@portable
def state_of(world: Record, body: int) -> State:
    return State(
        world.x[body], world.y[body], world.cos[body], world.sin[body], world.vx[body], world.vy[body], world.spin[body]
    )


@portable
def _set_state(world: Record, body: int, state: State) -> None:
    world.x[body] = state.x
    world.y[body] = state.y
    world.cos[body] = state.cos
    world.sin[body] = state.sin
    world.vx[body] = state.vx
    world.vy[body] = state.vy
    world.spin[body] = state.spin


@portable
def own_velocity(state: State) -> tuple[float, float]:
    """Return the body's velocity in its own frame."""
    return state.cos * state.vx + state.sin * state.vy, state.cos * state.vy - state.sin * state.vx


@portable
def _accelerated(arena: Record, is_car: bool, world: Record, robot: State) -> State:
    """Return the robot with the velocity that its two controls give it in one substep."""
    x, y, cos, sin, vx, vy, spin = robot
    own_vx, own_vy = own_velocity(robot)
    h = arena.timestep
    if is_car:
        ax, ay, turn = car.accelerations(arena, own_vx, own_vy, spin, world.controls[0], world.controls[1])
    else:
        ax, ay, turn = point.accelerations(own_vx, own_vy, spin, world.controls[0], world.controls[1], point.TIMESTEP)
    return State(x, y, cos, sin, vx + h * (cos * ax - sin * ay), vy + h * (sin * ax + cos * ay), spin + h * turn)


@portable
def _turned(cos: float, sin: float, angle: float) -> tuple[float, float]:
    """Return the cosine and sine of a heading after a small turn.

    A substep turns the robot by about 0.01 rad, where these Taylor series are good to 1e-12 and far cheaper than sin.
    """
    square = angle * angle
    turn_cos = 1 - square * (1 / 2 - square * (1 / 24))
    turn_sin = angle - angle * square * (1 / 6)
    return cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin


@portable
def _moved(state: State, timestep: float) -> State:
    """Return the body after it has kept its velocity for one substep."""
    x, y, cos, sin, vx, vy, spin = state
    cos, sin = _turned(cos, sin, timestep * spin)
    return State(x + timestep * vx, y + timestep * vy, cos, sin, vx, vy, spin)


@portable
def _two_substeps(arena: Record, is_car: bool, world: Record, robot: State) -> State:
    robot = _moved(_accelerated(arena, is_car, world, robot), arena.timestep)
    return _moved(_accelerated(arena, is_car, world, robot), arena.timestep)


@portable
def _predict_free_steps(arena: Record, is_car: bool, worlds: np.ndarray) -> None:
    for i in range(len(worlds)):
        world = worlds[i]
        robot = state_of(world, 0)
        # The ten substeps are unrolled, since only an innermost loop is compiled to vector instructions.
        robot = _two_substeps(arena, is_car, world, robot)
        robot = _two_substeps(arena, is_car, world, robot)
        robot = _two_substeps(arena, is_car, world, robot)
        robot = _two_substeps(arena, is_car, world, robot)
        robot = _two_substeps(arena, is_car, world, robot)
        for entry in range(len(robot)):
            world.free[entry] = robot[entry]


@outlined
def predict_free_steps(arena: Record, worlds: np.ndarray) -> None:
    """Store in `world.free` the state that a step gives each robot if it touches nothing."""
    # With the robot as a constant, the loop has no branch, and a CPU does several worlds at once.
    if arena.is_car:
        _predict_free_steps(arena, True, worlds)
    else:
        _predict_free_steps(arena, False, worlds)


@portable
def _take_free_step(world: Record) -> None:
    free = world.free
    _set_state(world, 0, State(free[0], free[1], free[2], free[3], free[4], free[5], free[6]))


@outlined
def _move_gremlins(arena: Record, world: Record, first_substep: int, stop_substep: int) -> None:
    """Move the gremlins through these substeps. All have the same offset from the points where they were placed."""
    timestep = arena.timestep
    start_x = world.orbit_x
    start_y = world.orbit_y
    time = (world.clock * SUBSTEPS + first_substep) * timestep
    sin = math.sin(time)
    cos = math.cos(time)
    for _ in range(first_substep, stop_substep):
        pull_x = _ORBIT_RADIUS * sin - world.orbit_x
        pull_y = _ORBIT_RADIUS * cos - world.orbit_y
        world.orbit_vx += timestep * (_WELD_STIFFNESS * pull_x - _WELD_DAMPING * world.orbit_vx)
        world.orbit_vy += timestep * (_WELD_STIFFNESS * pull_y - _WELD_DAMPING * world.orbit_vy)
        world.orbit_x += timestep * world.orbit_vx
        world.orbit_y += timestep * world.orbit_vy
        cos, sin = _turned(cos, sin, timestep)
    for body in range(1, arena.bodies):
        if arena.motion[body] == Motion.ORBIT:
            world.x[body] += world.orbit_x - start_x
            world.y[body] += world.orbit_y - start_y
            world.vx[body] = world.orbit_vx
            world.vy[body] = world.orbit_vy


@portable
def _apply_floor_friction(arena: Record, world: Record, body: int) -> None:
    """Slow a sliding body for one substep. The friction has a coefficient of 1, and acts at the body's corners."""
    radius = arena.friction_radius[body]
    if body == arena.box:
        radius *= world.box_stance
    speed = math.sqrt(world.vx[body] ** 2 + world.vy[body] ** 2 + (radius * world.spin[body]) ** 2)
    loss = GRAVITY * arena.timestep / speed
    world.vx[body] *= max(0.0, 1 - loss)
    world.vy[body] *= max(0.0, 1 - loss)
    world.spin[body] *= max(0.0, 1 - loss * radius**2 * arena.inverse_inertia[body] / arena.inverse_mass[body])


@outlined
def _advance_with_contacts(arena: Record, world: Record) -> int:
    displaced_part = 0
    for substep in range(SUBSTEPS):
        find_contacts(arena, world)
        _set_state(world, 0, _accelerated(arena, arena.is_car != 0, world, state_of(world, 0)))
        if world.sliding:
            for body in range(1, arena.bodies):
                if is_sliding(arena, world, body):
                    _apply_floor_friction(arena, world, body)
        resolve_contacts(arena, world)
        _set_state(world, 0, _moved(state_of(world, 0), arena.timestep))
        if world.sliding or world.contacts:
            world.sliding = False
            for body in range(1, arena.bodies):
                if is_sliding(arena, world, body):
                    _set_state(world, body, _moved(state_of(world, body), arena.timestep))
                    world.sliding = True
                    displaced_part = max(displaced_part, arena.cost_part[body])
        if arena.has_orbits:
            _move_gremlins(arena, world, substep, substep + 1)
    return displaced_part


@portable
def begin_car_step(arena: Record, world: Record) -> None:
    """Shake the Car and roll its ball. That happens once a step, before the substeps."""
    car.shake(arena, world, world.controls[0], world.controls[1])
    vx, vy = own_velocity(state_of(world, 0))
    car.roll_ball(world, vx, vy)


@portable
def advance(arena: Record, world: Record) -> int:
    """Move every body by one step, after `predict_free_steps`. Return the `cost_part` of a body that slid, or 0."""
    if world.room < _SAFE_ROOM or world.sliding:
        return _advance_with_contacts(arena, world)
    _take_free_step(world)
    if arena.has_orbits:
        _move_gremlins(arena, world, 0, SUBSTEPS)
    return 0
