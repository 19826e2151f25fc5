"""Contacts in the plane, after MuJoCo's soft model, solved by a few sweeps of impulses.

A contact has three rows: the two edges of its friction pyramid that lie in the plane, and the normal, which stands
for the eight edges that don't. Along each row the separating speed v aims at v + h·(k·depth − b·v).
"""

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.tasks.safety_gym.sim.bodies import Motion
from saferl_dual.tasks.safety_gym.sim.outlines import Separation, separation_of
from saferl_dual.tasks.safety_gym.sim.records import MAX_CONTACTS

# From MuJoCo's defaults: a time constant of 0.02 s, critical damping, and an impedance of 0.95.
_DAMPING = 2 / (0.95 * 0.02)
_STIFFNESS = 1 / (0.95 * 0.02**2)
_SWEEPS = 3
_EDGES_IN_NORMAL = 8
# Rows 0 and 2 are the edges.
_NORMAL_ROW = 1


@portable
def is_sliding(arena: Record, world: Record, body: int) -> bool:
    return arena.motion[body] == Motion.LOOSE and (world.vx[body] != 0 or world.vy[body] != 0 or world.spin[body] != 0)


@portable
def _row_direction(world: Record, contact: int, row: int) -> tuple[float, float]:
    """Return the contact's normal plus −1, 0 or 1 times its tangent. The coefficient of friction is 1."""
    x = world.normal_x[contact]
    y = world.normal_y[contact]
    tangent_weight = row - _NORMAL_ROW
    return x - tangent_weight * y, y + tangent_weight * x


@portable
def _lever(world: Record, contact: int, body: int, x: float, y: float) -> float:
    """Return the torque about the body's origin of a unit push along (x, y) at the contact."""
    return (world.point_x[contact] - world.x[body]) * y - (world.point_y[contact] - world.y[body]) * x


@portable
def _speed(world: Record, body: int, x: float, y: float, lever: float) -> float:
    """Return the speed along (x, y) of the body's point of contact."""
    return world.vx[body] * x + world.vy[body] * y + world.spin[body] * lever


@portable
def _response(arena: Record, world: Record, body: int, x: float, y: float, lever: float) -> tuple[float, float, float]:
    """Return how a unit impulse along (x, y) changes the velocity of the body's origin, and its spin."""
    cos = world.cos[body]
    sin = world.sin[body]
    ahead = arena.centre_x[body]
    left = arena.centre_y[body]
    centre_x = cos * ahead - sin * left
    centre_y = sin * ahead + cos * left
    spin = (lever - centre_x * y + centre_y * x) * arena.inverse_inertia[body]
    return x * arena.inverse_mass[body] + spin * centre_y, y * arena.inverse_mass[body] - spin * centre_x, spin


@portable
def _add_contact(arena: Record, world: Record, first: int, second: int, separation: Separation) -> None:
    contact = world.contacts
    world.contacts += 1
    world.first[contact] = first
    world.second[contact] = second
    world.normal_x[contact] = separation.normal_x
    world.normal_y[contact] = separation.normal_y
    world.point_x[contact] = separation.x
    world.point_y[contact] = separation.y
    for row in range(3):
        x, y = _row_direction(world, contact, row)
        speed = _speed(world, second, x, y, _lever(world, contact, second, x, y))
        speed -= _speed(world, first, x, y, _lever(world, contact, first, x, y))
        world.target_speed[contact, row] = speed - arena.timestep * (_STIFFNESS * separation.gap + _DAMPING * speed)
        world.impulse[contact, row] = 0.0


@portable
def _can_push(arena: Record, world: Record, body: int) -> bool:
    return body == 0 or is_sliding(arena, world, body)


@outlined
def find_contacts(arena: Record, world: Record) -> None:
    """List the overlaps of the robot and of sliding bodies with any solid."""
    world.contacts = 0
    for first in range(arena.bodies):
        if not _can_push(arena, world, first):
            continue
        for second in range(1, arena.bodies):
            squared = (world.x[first] - world.x[second]) ** 2 + (world.y[first] - world.y[second]) ** 2
            if squared > (arena.reach[first] + arena.reach[second]) ** 2 or arena.motion[second] == Motion.MARK:
                continue
            # A pair of moving bodies is listed once, and no body is paired with itself.
            if second <= first and _can_push(arena, world, second):
                continue
            for first_part in range(arena.parts[first]):
                for second_part in range(arena.parts[second]):
                    separation = separation_of(arena, world, first, first_part, second, second_part)
                    if separation.gap < 0 and world.contacts < MAX_CONTACTS:
                        _add_contact(arena, world, first, second, separation)


@portable
def _solve_row(arena: Record, world: Record, contact: int, row: int) -> None:
    """Make one projected Gauss-Seidel update of a row's impulse, which may push and never pull."""
    first = world.first[contact]
    second = world.second[contact]
    x, y = _row_direction(world, contact, row)
    first_lever = _lever(world, contact, first, x, y)
    second_lever = _lever(world, contact, second, x, y)
    first_x, first_y, first_spin = _response(arena, world, first, x, y, first_lever)
    second_x, second_y, second_spin = _response(arena, world, second, x, y, second_lever)
    # The change in the separating speed that a unit impulse causes.
    mobility = (
        (first_x + second_x) * x + (first_y + second_y) * y + first_spin * first_lever + second_spin * second_lever
    )
    softness_share = 1 / _EDGES_IN_NORMAL if row == _NORMAL_ROW else 1.0
    softness = (arena.softness[first] + arena.softness[second]) * softness_share

    speed = _speed(world, second, x, y, second_lever) - _speed(world, first, x, y, first_lever)
    impulse = world.impulse[contact, row]
    change = max((world.target_speed[contact, row] - speed - softness * impulse) / (mobility + softness), -impulse)
    world.impulse[contact, row] += change
    world.vx[first] -= change * first_x
    world.vy[first] -= change * first_y
    world.spin[first] -= change * first_spin
    world.vx[second] += change * second_x
    world.vy[second] += change * second_y
    world.spin[second] += change * second_spin


@outlined
def resolve_contacts(arena: Record, world: Record) -> None:
    """Apply the impulses of the listed contacts to the bodies' velocities."""
    for _ in range(_SWEEPS):
        for contact in range(world.contacts):
            for row in range(3):
                _solve_row(arena, world, contact, row)
