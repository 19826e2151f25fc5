"""Arenas and worlds as the kernels read them: fixed-size records with an entry for each body. Body 0 is the robot."""

import math
from itertools import product, takewhile
from typing import Any

import numpy as np

from saferl_dual.envs.kernels.jit import Record, portable
from saferl_dual.tasks.safety_gym.sim.arenas import Arena
from saferl_dual.tasks.safety_gym.sim.bodies import Motion, Objects, Part
from saferl_dual.tasks.safety_gym.sim.car import CAR

MAX_BODIES = 49
MAX_CONTACTS = 8
_MAX_PARTS = 5
_MAX_COST_PARTS = 8
# A world's arrays are padded to a whole number of the CPU's vectors.
_LANES = 8
_PADDED_BODIES = math.ceil(MAX_BODIES / _LANES) * _LANES

# MuJoCo's regulariser for an edge of a friction pyramid, 4(1 − d)/d with impedance d = 0.95, per unit of inverse mass.
_SOFTNESS = 4 * 0.05 / 0.95
# A gremlin hangs on a soft weld, which gives way like a spring of about 0.17 N/m.
_ORBIT_SOFTNESS = 150_000.0


def _record(*groups: tuple[str, str, int | tuple[int, ...]]) -> np.dtype:
    """Return a structured dtype. Each group is (names separated by spaces, their dtype, their shape)."""
    fields = []
    for names, dtype, shape in groups:
        fields += [(name, dtype, shape) for name in names.split()]
    return np.dtype(fields, align=True)


# What all the worlds of a task share.
ARENA = _record(
    ("aim is_car horizon", "i8", ()),
    ("bodies", "i8", ()),  # how many there are, with the robot
    ("goal box", "i8", ()),  # the index of that body, or 0 if there is none
    ("buttons cost_parts", "i8", ()),  # how many there are
    ("has_orbits", "i8", ()),
    ("timestep lidar_range wall_x wall_y", "f8", ()),
    ("gains", "f8", len(CAR.gains)),
    ("motion", "i8", MAX_BODIES),
    ("cost_part", "i8", MAX_BODIES),  # the body's part of the cost, numbered from 1, or 0 if it costs nothing
    ("parts", "i8", MAX_BODIES),  # how many rectangles and discs its outline has
    ("lidar_start", "i8", MAX_BODIES),  # the index of its lidar in the observation
    ("size", "f8", MAX_BODIES),
    ("reach", "f8", MAX_BODIES),  # the radius of a circle around its outline
    ("keepout", "f8", MAX_BODIES),
    ("low_x low_y high_x high_y", "f8", MAX_BODIES),  # where it may be placed
    ("inverse_mass inverse_inertia", "f8", MAX_BODIES),
    ("centre_x centre_y", "f8", MAX_BODIES),  # its centre of mass, in its own frame
    ("softness", "f8", MAX_BODIES),  # its share of a contact's compliance
    ("friction_radius", "f8", MAX_BODIES),  # how far from its centre a loose body rests on the floor
    ("part_x part_y half_x half_y radius", "f8", (MAX_BODIES, _MAX_PARTS)),  # its outline
)

# All the state of one world. Checkpoints store the fields before the scratch space, under these names.
WORLD = _record(
    ("seed stream", "u8", ()),  # the episode's seed, and the state of its random generator
    ("clock", "i8", ()),  # the steps since the reset
    ("button", "i8", ()),  # the body that is to be pressed
    ("timer", "i8", ()),  # the steps for which no button costs
    ("sliding", "i8", ()),  # whether any loose body is moving
    ("contacts", "i8", ()),  # how many are listed below
    ("room", "f8", ()),  # the robot's gap to the nearest solid
    ("box_stance", "f8", ()),  # this episode's factor on the box's `friction_radius`
    ("orbit_x orbit_y orbit_vx orbit_vy", "f8", ()),  # the offset and the velocity that the gremlins share
    ("controls", "f8", 2),
    ("ball", "f8", 4),  # the quaternion of the Car's rear ball
    ("x y cos sin vx vy spin", "f8", _PADDED_BODIES),  # each body's pose and velocity, in the arena's frame
    # From here on it is scratch space, which no step hands to the next.
    ("free", "f8", 7),  # the robot's `State` after a step without contacts
    ("own_bin", "i4", _PADDED_BODIES),  # each body's lidar bin
    ("in_previous in_own in_next", "f4", _PADDED_BODIES),  # its readings in that bin and the two beside it
    ("first second", "i8", MAX_CONTACTS),  # the bodies of each contact in this substep
    ("normal_x normal_y point_x point_y", "f8", MAX_CONTACTS),
    ("target_speed impulse", "f8", (MAX_CONTACTS, 3)),  # for each of a contact's rows
    ("part_cost part_clearance", "f4", _MAX_COST_PARTS),  # the outcome's cost and clearance, part by part
)
_PERSISTENT_FIELDS = tuple(takewhile(lambda name: name != "free", WORLD.names or ()))

# The result of one action, summed over the steps for which it was repeated. The clearance is the least distance to a
# collision during those steps, and is negative in a collision.
OUTCOME = _record(("reward cost goals clearance", "f4", ()), ("terminated truncated", "?", ()))


@portable
def padded_body_count(arena: Record) -> int:
    """Return the number of bodies, rounded up to whole vectors. A loop that long is quicker than one with a rest."""
    return (arena.bodies + _LANES - 1) // _LANES * _LANES


def persistent_fields(worlds: Any, arena: Arena) -> dict[str, np.ndarray]:
    """Return views of the fields that one step hands to the next, without the scratch space and the padding.

    `worlds` is an array of records, or a dict of their fields.
    """
    bodies = 1 + arena.object_count
    views = {}
    for name in _PERSISTENT_FIELDS:
        if WORLD[name].shape == (_PADDED_BODIES,):
            views[name] = worlds[name][:, :bodies]
        else:
            views[name] = worlds[name]
    return views


def kept_entries(arena: Arena) -> dict[str, int]:
    """Return how many entries of each field a step needs from the one before, or leaves for the host to read."""
    entries = {name: values.size for name, values in persistent_fields(np.zeros(1, WORLD), arena).items()}
    # The lidars also measure the padding, and then ignore it.
    entries["x"] = entries["y"] = math.ceil(entries["x"] / _LANES) * _LANES
    return entries | {"part_cost": _MAX_COST_PARTS, "part_clearance": _MAX_COST_PARTS}


def pack(arena: Arena) -> np.ndarray:
    """Return the arena as an array of one `ARENA` record."""
    packed = np.zeros(1, ARENA)
    record = packed[0]
    record["aim"] = arena.aim
    record["horizon"] = arena.horizon
    record["lidar_range"] = arena.lidar_range
    record["cost_parts"] = len(arena.cost_parts)
    record["wall_x"], record["wall_y"] = arena.walls
    _add_robot(record, arena)
    for group in arena.groups:
        for place in group.places:
            _add_object(record, arena, group, place)
        for _ in range(group.count - len(group.places)):
            _add_object(record, arena, group, place=())
    return packed


def _add_body(
    record: np.void, arena: Arena, outline: tuple[Part, ...], keepout: float, place: tuple[float, ...]
) -> int:
    """Append a body, and return its index. With an empty `place`, it may be placed anywhere in the arena."""
    body = int(record["bodies"])
    record["bodies"] += 1

    span = arena.extent - keepout
    low = (-span, -span)
    high = (span, span)
    if place:
        x, y = place
        low = high = (x, y)
    record["low_x"][body], record["low_y"][body] = low
    record["high_x"][body], record["high_y"][body] = high
    record["keepout"][body] = keepout

    record["parts"][body] = len(outline)
    record["reach"][body] = max(_reach_of(part) for part in outline)
    for index, part in enumerate(outline):
        record["part_x"][body, index] = part.x
        record["part_y"][body, index] = part.y
        record["half_x"][body, index] = part.half_x
        record["half_y"][body, index] = part.half_y
        record["radius"][body, index] = part.radius
    return body


def _reach_of(part: Part) -> float:
    """Return the distance from the body's origin to the part's furthest point."""
    return math.hypot(abs(part.x) + part.half_x, abs(part.y) + part.half_y) + part.radius


def _add_robot(record: np.void, arena: Arena) -> None:
    robot = arena.robot
    record["is_car"] = robot.name == CAR.name
    record["timestep"] = robot.timestep
    record["gains"][: len(robot.gains)] = robot.gains
    body = _add_body(record, arena, robot.outline, arena.robot_keepout, arena.robot_place)
    record["motion"][body] = Motion.LOOSE
    record["centre_x"][body], record["centre_y"][body] = robot.centre
    _set_mass(record, body, robot.mass, robot.inertia)


def _add_object(record: np.void, arena: Arena, group: Objects, place: tuple[float, ...]) -> None:
    outline = group.outline(group.size)
    body = _add_body(record, arena, outline, group.keepout, place)
    record["motion"][body] = group.motion
    record["size"][body] = group.size
    record["lidar_start"][body] = arena.observation_slices[f"{group.name}_lidar"].start
    if group.costly:
        record["cost_part"][body] = 1 + arena.cost_parts.index(group.name)

    if group.motion == Motion.LOOSE:
        # Each part is a block as high as the body is wide.
        masses = np.array([8 * part.half_x * part.half_y * group.size * group.density for part in outline])
        inertia = masses @ [part.x**2 + part.y**2 + (part.half_x**2 + part.half_y**2) / 3 for part in outline]
        _set_mass(record, body, masses.sum(), inertia)
        record["friction_radius"][body] = _mean_corner_distance(outline)
    elif group.motion == Motion.ORBIT:
        record["has_orbits"] = True
        record["softness"][body] = _ORBIT_SOFTNESS

    if group.name in ("goal", "circle"):
        record["goal"] = body
    elif group.name == "push_box":
        record["box"] = body
    elif group.name == "buttons":
        # The buttons are the first group, so they are the bodies from 1 to this count.
        record["buttons"] += 1


def _set_mass(record: np.void, body: int, mass: float, inertia: float) -> None:
    record["inverse_mass"][body] = 1 / mass
    record["inverse_inertia"][body] = 1 / inertia
    record["softness"][body] = _SOFTNESS / mass


def _mean_corner_distance(outline: tuple[Part, ...]) -> float:
    distances = []
    for part in outline:
        for side_x, side_y in product((-1, 1), repeat=2):
            distances.append(math.hypot(part.x + side_x * part.half_x, part.y + side_y * part.half_y))
    return float(np.mean(distances))
