"""The named parts of a task's observation, and their mirror images."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS, Arena

# Each entry's source and sign once left and right are swapped.
Image = Sequence[tuple[int, int]]


def _swapped_legs(groups: int) -> Image:
    """The Doggo lists each kind of sensor and motor for legs 1 to 4, and its right legs have mirrored axes."""
    return [(4 * group + 3 - leg, 1) for group in range(groups) for leg in range(4)]


def _sines_and_cosines(angles: Image) -> Image:
    return [entry for source, sign in angles for entry in ((2 * source, sign), (2 * source + 1, 1))]


# A hip and an ankle for each leg.
_ANT = [(2 * (3 - leg) + joint, sign) for leg in range(4) for joint, sign in enumerate((-1, 1))]
_DOGGO = _swapped_legs(3)
# For the robots with no native form: the parts that they have beyond the Point's, and their controls.
_ROBOTS: dict[str, tuple[dict[str, Image], Image]] = {
    "Racecar": ({}, [(0, 1), (1, -1)]),
    "Ant": (
        {
            "joint_speeds": _ANT,
            "height": [(0, 1)],
            "world_spin": [(0, 1), (1, -1), (2, -1)],
            "joint_angles": _sines_and_cosines(_ANT),
        },
        _ANT,
    ),
    "Doggo": ({"touch": _swapped_legs(2), "joint_speeds": _DOGGO, "joint_angles": _sines_and_cosines(_DOGGO)}, _DOGGO),
}
_OTHER_ROBOT = re.compile("|".join(_ROBOTS))

_RUNNING_ANT = "SafetyAntVelocity"
_RUNNING_ANT_PARTS: dict[str, Image] = {
    "height": [(0, 1)],
    "orientation": list(enumerate((1, -1, 1, -1))),
    "joint_angles": _ANT,
    "velocity": list(enumerate((1, -1, 1))),
    "spin": list(enumerate((-1, 1, -1))),
    "joint_speeds": _ANT,
}
# They come in another order than its joints.
_RUNNING_ANT_MOTORS = [(2 * (leg ^ 1) + joint, sign) for leg in range(4) for joint, sign in enumerate((-1, 1))]


def arena_of(name: str) -> Arena | None:
    """The native task, or for a robot with no native form the Point's."""
    return ARENAS.get(_OTHER_ROBOT.sub("Point", name))


def _observed(name: str) -> tuple[Arena, dict[str, Image]]:
    task, other = arena_of(name), _OTHER_ROBOT.search(name)
    assert task
    parts, controls = _ROBOTS[other[0]] if other else ({}, task.robot.mirrored_controls)
    sensors = task.robot.sensors | {part: len(image) for part, image in parts.items()}
    robot = replace(task.robot, sensors=sensors, mirrored_controls=tuple(controls))
    return replace(task, robot=robot), parts


def observation_slices(name: str) -> dict[str, slice]:
    """The last, "clock", is what the policy's `StepCounter` appends.

    Only Goal, Button, Push, Circle and AntVelocity have named parts.
    """
    if name.startswith(_RUNNING_ANT):
        edges = pairwise(accumulate(map(len, _RUNNING_ANT_PARTS.values()), initial=0))
        return {part: slice(*edge) for part, edge in zip(_RUNNING_ANT_PARTS, edges, strict=True)}
    if not arena_of(name):
        return {}
    arena, _ = _observed(name)
    return arena.observation_slices | {"clock": slice(arena.observation_size, arena.observation_size + 1)}


def mirror_images(name: str) -> tuple[Image, Image]:
    """Of the observation and of the action."""
    if name.startswith(_RUNNING_ANT):
        places = observation_slices(name).items()
        entries = [(place.start + source, sign) for part, place in places for source, sign in _RUNNING_ANT_PARTS[part]]
        return entries, _RUNNING_ANT_MOTORS
    task, parts = _observed(name)
    observation = task.mirrored_observation
    for part, image in parts.items():
        place = task.observation_slices[part]
        observation[place] = [(place.start + source, sign) for source, sign in image]
    return observation, task.robot.mirrored_controls
