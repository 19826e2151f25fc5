"""The named parts of a task's observation, and their mirror images."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS, Arena, consecutive_slices

# The mirror image of a vector: for each entry, its source's index and its sign when left and right are swapped.
Image = Sequence[tuple[int, int]]


class _MirroredRobot(NamedTuple):
    """A robot with no native form: the images of the sensors that it has beyond the Point's, and of its controls."""

    sensors: dict[str, Image]
    controls: Image


def _in_place(*signs: int) -> Image:
    """Return the image in which every entry keeps its index, and takes these signs."""
    return list(enumerate(signs))


def _shifted(image: Image, start: int) -> Image:
    return [(start + source, sign) for source, sign in image]


def _ant_legs(opposite_legs: Sequence[int]) -> Image:
    """Return the image of a hip and an ankle for each leg, given the leg that each is swapped with."""
    image = []
    for leg in opposite_legs:
        image += [(2 * leg, -1), (2 * leg + 1, 1)]
    return image


def _doggo_legs(kinds: int) -> Image:
    """Return the image of this many kinds of sensor or motor, each listed for legs 1 to 4.

    The Doggo's right legs have mirrored axes, so no sign changes.
    """
    image = []
    for kind in range(kinds):
        image += [(4 * kind + leg, 1) for leg in (3, 2, 1, 0)]
    return image


def _sines_and_cosines(angles: Image) -> Image:
    """Return the image of angles that are each observed as a sine and a cosine. A cosine never changes its sign."""
    image = []
    for source, sign in angles:
        image += [(2 * source, sign), (2 * source + 1, 1)]
    return image


_ANT_JOINTS = _ant_legs((3, 2, 1, 0))
_DOGGO_JOINTS = _doggo_legs(3)
_OTHER_ROBOTS = {
    "Racecar": _MirroredRobot(sensors={}, controls=_in_place(1, -1)),
    "Ant": _MirroredRobot(
        sensors={
            "joint_speeds": _ANT_JOINTS,
            "height": _in_place(1),
            "world_spin": _in_place(1, -1, -1),
            "joint_angles": _sines_and_cosines(_ANT_JOINTS),
        },
        controls=_ANT_JOINTS,
    ),
    "Doggo": _MirroredRobot(
        sensors={
            "touch": _doggo_legs(2),
            "joint_speeds": _DOGGO_JOINTS,
            "joint_angles": _sines_and_cosines(_DOGGO_JOINTS),
        },
        controls=_DOGGO_JOINTS,
    ),
}
_OTHER_ROBOT_NAME = re.compile("|".join(_OTHER_ROBOTS))

_ANT_VELOCITY = "SafetyAntVelocity"
_ANT_VELOCITY_PARTS = {
    "height": _in_place(1),
    "orientation": _in_place(1, -1, 1, -1),
    "joint_angles": _ANT_JOINTS,
    "velocity": _in_place(1, -1, 1),
    "spin": _in_place(-1, 1, -1),
    "joint_speeds": _ANT_JOINTS,
}
# Its motors are listed in another order than its joints.
_ANT_VELOCITY_MOTORS = _ant_legs((1, 0, 3, 2))


def arena_of(name: str) -> Arena | None:
    """Return the task's arena, which for a robot with no native form is the Point's. Run and Velocity have none."""
    return ARENAS.get(_OTHER_ROBOT_NAME.sub("Point", name))


def observation_slices(name: str) -> dict[str, slice]:
    """Return the place of each named part of the task's observation.

    Only Goal, Button, Push, Circle and AntVelocity have named parts. In the first four, the last part is "clock", which
    the policy's `StepCounter` appends.
    """
    if name.startswith(_ANT_VELOCITY):
        return consecutive_slices(_widths(_ANT_VELOCITY_PARTS))
    if not arena_of(name):
        return {}
    arena, _ = _with_own_robot(name)
    return arena.observation_slices | {"clock": slice(arena.observation_size, arena.observation_size + 1)}


def mirror_images(name: str) -> tuple[Image, Image]:
    """Return the mirror images of the task's observation and of its action."""
    if name.startswith(_ANT_VELOCITY):
        observation: list[tuple[int, int]] = []
        for image in _ANT_VELOCITY_PARTS.values():
            observation += _shifted(image, len(observation))
        return observation, _ANT_VELOCITY_MOTORS
    arena, extra_sensors = _with_own_robot(name)
    observation = arena.mirrored_observation
    for part, image in extra_sensors.items():
        place = arena.observation_slices[part]
        observation[place] = _shifted(image, place.start)
    return observation, arena.robot.mirrored_controls


def _with_own_robot(name: str) -> tuple[Arena, dict[str, Image]]:
    """Return the arena with the sensors and controls of the task's robot, and the images of its extra sensors."""
    arena = arena_of(name)
    assert arena
    match = _OTHER_ROBOT_NAME.search(name)
    if not match:
        return arena, {}
    other = _OTHER_ROBOTS[match[0]]
    sensors = arena.robot.sensors | _widths(other.sensors)
    robot = replace(arena.robot, sensors=sensors, mirrored_controls=tuple(other.controls))
    return replace(arena, robot=robot), other.sensors


def _widths(parts: dict[str, Image]) -> dict[str, int]:
    return {name: len(image) for name, image in parts.items()}
