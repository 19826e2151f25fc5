"""One step of the physics: ten substeps of the robot, the gremlins and whatever slides."""

import math

from saferl_dual.sim.jit import Record, outlined, portable
from saferl_dual.sim.safety_gym import car
from saferl_dual.sim.safety_gym.bodies import GRAVITY, Motion
from saferl_dual.sim.safety_gym.contacts import find_contacts, is_moving, resolve_contacts
from saferl_dual.sim.safety_gym.driving import (
    SUBSTEPS,
    driven,
    glided,
    own_velocity,
    set_state,
    state_of,
    take_free_step,
    turned,
)

# No step closes a gap this wide, so with more room there is no contact to look for.
_SAFE_ROOM = 0.08

# A gremlin follows a point on a circle through MuJoCo's weld, with solref (0.02, 1.5) and impedance 0.95.
_ORBIT_RADIUS = 0.35
_WELD_DAMPING = 2 / 0.02
_WELD_STIFFNESS = 1 / (0.02 * 1.5) ** 2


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
        cos, sin = turned(cos, sin, timestep)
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


@portable
def _slides(task: Record, world: Record, body: int) -> bool:
    return task.motion[body] == Motion.LOOSE and is_moving(world, body)


@outlined
def _advance_among_solids(task: Record, world: Record) -> int:
    stirred = 0
    for substep in range(SUBSTEPS):
        find_contacts(task, world)
        set_state(world, 0, driven(task, task.is_car != 0, world, state_of(world, 0)))
        if world.sliding:
            for body in range(1, task.bodies):
                if _slides(task, world, body):
                    _brake(task, world, body)
        resolve_contacts(task, world)
        set_state(world, 0, glided(state_of(world, 0), task.timestep))
        if world.sliding or world.contacts:
            world.sliding = False
            for body in range(1, task.bodies):
                if _slides(task, world, body):
                    set_state(world, body, glided(state_of(world, body), task.timestep))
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
    take_free_step(world)
    if task.has_orbits:
        _orbit(task, world, 0, SUBSTEPS)
    return 0
