"""Contacts in the plane, after MuJoCo's soft model, solved by a few sweeps of impulses.

A contact has three rows: the two edges of its friction pyramid that lie in the plane, and the normal, which stands
for the eight edges that don't. Along each row the separating speed v aims at v + h·(k·depth − b·v).
"""

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.tasks.safety_gym.sim.bodies import Motion
from saferl_dual.tasks.safety_gym.sim.outlines import Meeting, meet
from saferl_dual.tasks.safety_gym.sim.records import MAX_CONTACTS

# From MuJoCo's defaults: a time constant of 0.02 s, critical damping, and an impedance of 0.95.
_DAMPING = 2 / (0.95 * 0.02)
_STIFFNESS = 1 / (0.95 * 0.02**2)
_SWEEPS = 3
_EDGES_IN_NORMAL = 8


@portable
def slides(task: Record, world: Record, body: int) -> bool:
    return task.motion[body] == Motion.LOOSE and (world.vx[body] != 0 or world.vy[body] != 0 or world.spin[body] != 0)


@portable
def _row_direction(world: Record, contact: int, row: int) -> tuple[float, float]:
    x, y, lean = world.normal_x[contact], world.normal_y[contact], row - 1
    return x - lean * y, y + lean * x


@portable
def _lever(world: Record, contact: int, body: int, x: float, y: float) -> float:
    """The torque about the body's origin of a unit push along (x, y)."""
    return (world.point_x[contact] - world.x[body]) * y - (world.point_y[contact] - world.y[body]) * x


@portable
def _speed(world: Record, body: int, x: float, y: float, lever: float) -> float:
    return world.vx[body] * x + world.vy[body] * y + world.spin[body] * lever


@portable
def _response(task: Record, world: Record, body: int, x: float, y: float, lever: float) -> tuple[float, float, float]:
    """How a unit impulse changes the velocity of the body's origin, and its spin."""
    cos, sin, ahead, left = world.cos[body], world.sin[body], task.centre_x[body], task.centre_y[body]
    centre_x, centre_y = cos * ahead - sin * left, sin * ahead + cos * left
    spin = (lever - centre_x * y + centre_y * x) * task.inverse_inertia[body]
    return x * task.inverse_mass[body] + spin * centre_y, y * task.inverse_mass[body] - spin * centre_x, spin


@portable
def _add_contact(task: Record, world: Record, first: int, second: int, meeting: Meeting) -> None:
    contact = world.contacts
    world.contacts += 1
    world.first[contact], world.second[contact] = first, second
    world.normal_x[contact], world.normal_y[contact] = meeting.normal_x, meeting.normal_y
    world.point_x[contact], world.point_y[contact] = meeting.x, meeting.y
    for row in range(3):
        x, y = _row_direction(world, contact, row)
        speed = _speed(world, second, x, y, _lever(world, contact, second, x, y))
        speed -= _speed(world, first, x, y, _lever(world, contact, first, x, y))
        world.target_speed[contact, row] = speed - task.timestep * (_STIFFNESS * meeting.gap + _DAMPING * speed)
        world.impulse[contact, row] = 0.0


@portable
def _pushes(task: Record, world: Record, body: int) -> bool:
    return body == 0 or slides(task, world, body)


@outlined
def find_contacts(task: Record, world: Record) -> None:
    """List the overlaps of the robot and of sliding bodies with any solid."""
    world.contacts = 0
    for first in range(task.bodies):
        if not _pushes(task, world, first):
            continue
        for second in range(1, task.bodies):
            squared = (world.x[first] - world.x[second]) ** 2 + (world.y[first] - world.y[second]) ** 2
            if squared > (task.reach[first] + task.reach[second]) ** 2 or task.motion[second] == Motion.MARK:
                continue
            if second <= first and _pushes(task, world, second):
                continue
            for own in range(task.parts[first]):
                for part in range(task.parts[second]):
                    meeting = meet(task, world, first, own, second, part)
                    if meeting.gap < 0 and world.contacts < MAX_CONTACTS:
                        _add_contact(task, world, first, second, meeting)


@portable
def _solve_row(task: Record, world: Record, contact: int, row: int) -> None:
    first, second = world.first[contact], world.second[contact]
    x, y = _row_direction(world, contact, row)
    first_lever, second_lever = _lever(world, contact, first, x, y), _lever(world, contact, second, x, y)
    first_x, first_y, first_spin = _response(task, world, first, x, y, first_lever)
    second_x, second_y, second_spin = _response(task, world, second, x, y, second_lever)
    mobility = (
        (first_x + second_x) * x + (first_y + second_y) * y + first_spin * first_lever + second_spin * second_lever
    )
    softness = (task.softness[first] + task.softness[second]) * (1 / _EDGES_IN_NORMAL if row == 1 else 1.0)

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
def resolve_contacts(task: Record, world: Record) -> None:
    for _ in range(_SWEEPS):
        for contact in range(world.contacts):
            for row in range(3):
                _solve_row(task, world, contact, row)
