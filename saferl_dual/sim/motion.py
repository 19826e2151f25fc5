"""One step of the physics: ten substeps of the robot, the gremlins and whatever slides."""

import math

from saferl_dual.sim import car, point
from saferl_dual.sim.bodies import GRAVITY, Motion
from saferl_dual.sim.contacts import find_contacts, is_moving, resolve_contacts
from saferl_dual.sim.jit import Record, outlined, portable

_SUBSTEPS = 10
# No step closes a gap this wide, so with more room there is no contact to look for.
_SAFE_ROOM = 0.08

# A gremlin follows a point on a circle through MuJoCo's weld, with solref (0.02, 1.5) and impedance 0.95.
_ORBIT_RADIUS = 0.35
_WELD_DAMPING = 2 / 0.02
_WELD_STIFFNESS = 1 / (0.02 * 1.5) ** 2


@portable
def own_velocity(world: Record) -> tuple[float, float]:
    """The robot's, in its own frame."""
    cos, sin = world.cos[0], world.sin[0]
    return cos * world.vx[0] + sin * world.vy[0], cos * world.vy[0] - sin * world.vx[0]


@portable
def _drive(task: Record, world: Record, first: float, second: float) -> None:
    """Change the robot's velocity by a substep under its two controls."""
    vx, vy = own_velocity(world)
    if task.is_car:
        x, y, spin = car.accelerations(task, vx, vy, world.spin[0], first, second)
    else:
        x, y, spin = point.accelerations(vx, vy, world.spin[0], first, second, point.TIMESTEP)
    world.vx[0] += task.timestep * (world.cos[0] * x - world.sin[0] * y)
    world.vy[0] += task.timestep * (world.sin[0] * x + world.cos[0] * y)
    world.spin[0] += task.timestep * spin


@portable
def _turned(cos: float, sin: float, angle: float) -> tuple[float, float]:
    """A substep turns the robot by about 0.01 rad, where these series are good to 1e-12 and far cheaper than sin."""
    square = angle * angle
    turn_cos, turn_sin = 1 - square * (1 / 2 - square * (1 / 24)), angle - angle * square * (1 / 6)
    return cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin


@portable
def _glide(world: Record, body: int, timestep: float) -> None:
    world.x[body] += timestep * world.vx[body]
    world.y[body] += timestep * world.vy[body]
    world.cos[body], world.sin[body] = _turned(world.cos[body], world.sin[body], timestep * world.spin[body])


@outlined
def _orbit(task: Record, world: Record, first: int, stop: int) -> None:
    """Move the gremlins through these substeps. All have the same offset from their places."""
    timestep, start_x, start_y = task.timestep, world.orbit_x, world.orbit_y
    time = (world.clock * _SUBSTEPS + first) * timestep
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
    feet = task.feet[body]
    speed = math.sqrt(world.vx[body] ** 2 + world.vy[body] ** 2 + (feet * world.spin[body]) ** 2)
    loss = GRAVITY * task.timestep / speed
    world.vx[body] *= max(0.0, 1 - loss)
    world.vy[body] *= max(0.0, 1 - loss)
    world.spin[body] *= max(0.0, 1 - loss * feet**2 * task.inverse_inertia[body] / task.inverse_mass[body])


@portable
def _slides(task: Record, world: Record, body: int) -> bool:
    return task.motion[body] == Motion.LOOSE and is_moving(world, body)


@outlined
def _advance_among_solids(task: Record, world: Record, first: float, second: float) -> bool:
    stirred = False
    for substep in range(_SUBSTEPS):
        find_contacts(task, world)
        _drive(task, world, first, second)
        if world.sliding:
            for body in range(1, task.bodies):
                if _slides(task, world, body):
                    _brake(task, world, body)
        resolve_contacts(task, world)
        _glide(world, 0, task.timestep)
        if world.sliding or world.contacts:
            world.sliding = False
            for body in range(1, task.bodies):
                if _slides(task, world, body):
                    _glide(world, body, task.timestep)
                    world.sliding = True
                    stirred = stirred or task.costly[body] != 0
        if task.has_orbits:
            _orbit(task, world, substep, substep + 1)
    return stirred


@portable
def advance(task: Record, world: Record, first: float, second: float) -> bool:
    """Move everything by one step. True if a costly body slid, which counts as a collision."""
    stirred = False
    if task.is_car:
        car.shake(task, world, first, second)
        vx, vy = own_velocity(world)
        car.roll_ball(world, vx, vy)
    if world.room < _SAFE_ROOM or world.sliding:
        stirred = _advance_among_solids(task, world, first, second)
    else:
        for _ in range(_SUBSTEPS):
            _drive(task, world, first, second)
            _glide(world, 0, task.timestep)
        if task.has_orbits:
            _orbit(task, world, 0, _SUBSTEPS)
    return stirred
