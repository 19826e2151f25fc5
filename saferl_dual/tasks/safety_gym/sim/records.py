"""Tasks and worlds as the kernels read them: fixed-size records with one entry for each body. Body 0 is the robot."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, portable
from saferl_dual.tasks.safety_gym.sim.arenas import Arena
from saferl_dual.tasks.safety_gym.sim.bodies import Motion, Objects, Part
from saferl_dual.tasks.safety_gym.sim.car import CAR

MAX_BODIES = 49
_LANES = 8
_SLOTS = math.ceil(MAX_BODIES / _LANES) * _LANES
MAX_CONTACTS = 8
_MAX_PARTS = 5
_MAX_COST_PARTS = 8


def _record(*groups: tuple[str, str, int | tuple[int, ...]]) -> np.dtype:
    return np.dtype([(name, kind, shape) for names, kind, shape in groups for name in names.split()], align=True)


# `goal` and `box` are bodies, or 0. `reach` is the radius of a circle around a body, and `low` to `high` where it may
# be placed. `softness` is its share of a contact's compliance, and `feet` how far from its centre a loose body
# stands on the floor. `costly` is 0, or the number from 1 of the body's part of the cost.
TASK = _record(
    ("aim is_car horizon bodies goal box buttons cost_parts has_orbits", "i8", ()),
    ("timestep lidar_range wall_x wall_y", "f8", ()),
    ("gains", "f8", len(CAR.gains)),
    ("motion costly parts lidar_start", "i8", MAX_BODIES),
    ("size reach keepout low_x low_y high_x high_y", "f8", MAX_BODIES),
    ("inverse_mass inverse_inertia centre_x centre_y softness feet", "f8", MAX_BODIES),
    ("part_x part_y half_x half_y radius", "f8", (MAX_BODIES, _MAX_PARTS)),
)

# All the state of one world; velocities are in the arena's frame. `room` is the robot's gap to the nearest solid, and
# `sliding` says that a loose body moves. `button` is the one to press, and `timer` the steps for which none is wrong.
# `box_stance` multiplies the box's `feet` in this episode. From `free` on it is scratch space: the robot's state after
# a free step, each body's lidar readings, the contacts of a substep, and a decision's cost part by part.
WORLD = _record(
    ("seed stream", "u8", ()),
    ("clock button timer sliding contacts", "i8", ()),
    ("room box_stance orbit_x orbit_y orbit_vx orbit_vy", "f8", ()),
    ("controls", "f8", 2),
    ("ball", "f8", 4),
    ("x y cos sin vx vy spin", "f8", _SLOTS),
    ("free", "f8", 7),
    ("own_bin", "i4", _SLOTS),
    ("in_previous in_own in_next", "f4", _SLOTS),
    ("first second", "i8", MAX_CONTACTS),
    ("normal_x normal_y point_x point_y", "f8", MAX_CONTACTS),
    ("target_speed impulse", "f8", (MAX_CONTACTS, 3)),
    ("part_cost part_clearance", "f4", _MAX_COST_PARTS),
)
_LASTING = WORLD.names[: WORLD.names.index("free")] if WORLD.names else ()

# What one decision brought, summed over the steps for which its action was held. Clearance is the least distance to
# a collision on the way, negative in one.
OUTCOME = _record(("reward cost goals clearance", "f4", ()), ("terminated truncated", "?", ()))

# MuJoCo's regulariser for an edge of a friction pyramid, 4(1 − d)/d with impedance d = 0.95, for each inverse mass.
_SOFTNESS = 4 * 0.05 / 0.95
# A gremlin hangs on a soft weld, which gives way like a spring of about 0.17 N/m.
_ORBIT_SOFTNESS = 150_000.0


@portable
def slots(task: Record) -> int:
    """Where a loop over all bodies may stop. Running on to a whole vector is quicker than a remainder."""
    return (task.bodies + _LANES - 1) // _LANES * _LANES


def lasting_fields(worlds: np.ndarray, task: Arena) -> dict[str, np.ndarray]:
    """Views of what one step hands to the next, without scratch space or spare slots."""
    bodies = 1 + sum(group.count for group in task.groups)
    return {name: worlds[name][:, :bodies] if WORLD[name].shape == (_SLOTS,) else worlds[name] for name in _LASTING}


def pack(task: Arena) -> np.ndarray:
    """The task as a `TASK` array of length one."""
    packed = np.zeros(1, TASK)
    record, robot = packed[0], task.robot
    record["aim"], record["is_car"], record["horizon"] = task.aim, robot.name == CAR.name, task.horizon
    record["timestep"], record["lidar_range"] = robot.timestep, task.lidar_range
    record["cost_parts"] = len(task.cost_parts)
    record["wall_x"], record["wall_y"] = task.walls
    record["gains"][: len(robot.gains)] = robot.gains
    _add_body(record, task, robot.outline, task.robot_keepout, task.robot_place)
    _set(record, 0, motion=Motion.LOOSE, centre_x=robot.centre[0], centre_y=robot.centre[1])
    _set(record, 0, inverse_mass=1 / robot.mass, inverse_inertia=1 / robot.inertia, softness=_SOFTNESS / robot.mass)
    for group in task.groups:
        for index in range(group.count):
            _add_object(record, task, group, group.places[index] if index < len(group.places) else ())
    return packed


def _set(record: np.void, body: int, **values: float) -> None:
    for name, value in values.items():
        record[name][body] = value


def _add_body(record: np.void, task: Arena, outline: tuple[Part, ...], keepout: float, place: tuple[float, ...]) -> int:
    body, span = int(record["bodies"]), task.extent - keepout
    record["bodies"] += 1
    (low_x, low_y), (high_x, high_y) = place or (-span, -span), place or (span, span)
    reach = max(math.hypot(abs(part.x) + part.half_x, abs(part.y) + part.half_y) + part.radius for part in outline)
    _set(record, body, parts=len(outline), reach=reach, keepout=keepout)
    _set(record, body, low_x=low_x, low_y=low_y, high_x=high_x, high_y=high_y)
    for name, column in zip(
        ("part_x", "part_y", "half_x", "half_y", "radius"), zip(*outline, strict=True), strict=True
    ):
        record[name][body, : len(outline)] = column
    return body


def _add_object(record: np.void, task: Arena, group: Objects, place: tuple[float, ...]) -> None:
    outline = group.outline(group.size)
    body = _add_body(record, task, outline, group.keepout, place)
    _set(record, body, motion=group.motion, size=group.size)
    _set(record, body, costly=1 + task.cost_parts.index(group.name) if group.costly else 0)
    _set(record, body, lidar_start=task.observation_slices[f"{group.name}_lidar"].start)
    if group.motion == Motion.LOOSE:
        # Each part is a block as high as the body is wide.
        masses = np.array([8 * part.half_x * part.half_y * group.size * group.density for part in outline])
        inertia = masses @ [part.x**2 + part.y**2 + (part.half_x**2 + part.half_y**2) / 3 for part in outline]
        _set(
            record, body, inverse_mass=1 / masses.sum(), inverse_inertia=1 / inertia, softness=_SOFTNESS / masses.sum()
        )
        corners = [
            (part.x + i * part.half_x, part.y + j * part.half_y) for part in outline for i in (-1, 1) for j in (-1, 1)
        ]
        record["feet"][body] = np.mean([math.hypot(*corner) for corner in corners])
    if group.motion == Motion.ORBIT:
        record["has_orbits"], record["softness"][body] = True, _ORBIT_SOFTNESS
    if group.name in ("goal", "circle"):
        record["goal"] = body
    if group.name == "push_box":
        record["box"] = body
    # Buttons come first, so they are the bodies from 1 to this count.
    record["buttons"] += group.name == "buttons"
