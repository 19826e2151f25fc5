"""The user's own course: a navigation task with another arena, or other numbers, sizes or places of its objects."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations
from typing import Annotated

from saferl_dual.errors import InputError, check_choice
from saferl_dual.files.fields import Number, Table, Whole, between
from saferl_dual.tasks.safety_gym.parts import arena_of
from saferl_dual.tasks.safety_gym.sim.arenas import Aim, Arena
from saferl_dual.tasks.safety_gym.sim.bodies import Objects
from saferl_dual.tasks.safety_gym.sim.cpu import placement_rate
from saferl_dual.tasks.safety_gym.sim.records import MAX_BODIES

_FARTHEST = 50
# Safety-Gymnasium gives up after 10,000 attempts. Its own most crowded task succeeds in about one of 40.
_LEAST_PLACEMENT_RATE = 0.005
_SINGLE_OBJECTS = ("goal", "push_box")


@dataclass(frozen=True)
class Group(Table):
    """Changes to one kind of object. The first of them stand at `places`, and the rest at random."""

    count: Annotated[Whole, between(0, MAX_BODIES - 1)] | None = None
    size: Annotated[Number, between(0.05, 2)] | None = None
    places: tuple[tuple[Annotated[Number, between(-_FARTHEST, _FARTHEST)], ...], ...] = ()


@dataclass(frozen=True)
class Course(Table):
    """Changes to a task's arena. It runs from −extent to extent, and `robot` is where the robot starts."""

    extent: Annotated[Number, between(0.1, _FARTHEST)] | None = None
    robot: tuple[Annotated[Number, between(-_FARTHEST, _FARTHEST)], ...] = ()
    objects: dict[str, Group] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(repr(self))


@dataclass(frozen=True)
class Scenario:
    """A Safety-Gymnasium id, and the course on which it is run."""

    name: str
    course: Course | None = None

    def __str__(self) -> str:
        return self.name


def scenario_of(task: "str | Scenario") -> Scenario:
    if isinstance(task, Scenario):
        return task
    return Scenario(task)


@lru_cache
def lay_out(scenario: Scenario) -> Arena:
    """Return the task's arena with the course applied. Raise if the course is invalid or cannot be placed."""
    name = scenario.name
    course = scenario.course
    arena = arena_of(name)
    if arena is None or (course and arena.aim == Aim.CIRCLE):
        raise InputError(f"A course needs a Goal, Button or Push task of Safety-Gymnasium, not {name}. Leave it out.")
    if course is None:
        return arena

    changeable = [group.name for group in arena.groups]
    if arena.aim == Aim.BUTTON:
        # Button's goal only marks the button to press.
        changeable.remove("goal")
    for given in course.objects:
        check_choice(f"object in a course of {name}:", given, changeable)
    groups = tuple(_changed(group, course.objects.get(group.name, Group())) for group in arena.groups)
    arena = replace(arena, extent=course.extent or arena.extent, robot_place=course.robot, groups=groups)

    if arena.object_count >= MAX_BODIES:
        raise InputError(f"The course has {arena.object_count} objects, and the limit is {MAX_BODIES - 1}. Use fewer.")
    _check_fixed_places(arena)
    _check_random_places(arena)
    return arena


def _changed(group: Objects, changes: Group) -> Objects:
    count = changes.count
    if count is None:
        count = max(group.count, len(changes.places))
    key = f"course.objects.{group.name}"
    if count < len(changes.places):
        raise InputError(f"{key} has {len(changes.places)} places but a count of {count}. Raise the count.")
    if group.name in _SINGLE_OBJECTS and count != 1:
        raise InputError(f"{key}: the task has exactly one, so give no count and at most one place.")
    if group.name == "buttons" and count == 0:
        raise InputError(f"{key}: the task needs a button to press, so its count must be 1 or more.")
    size = changes.size or group.size
    return replace(group, count=count, size=size, keepout=group.keepout * (size / group.size), places=changes.places)


def _check_fixed_places(arena: Arena) -> None:
    """Raise if a place that the course fixes is outside the arena, or too near to another."""
    fixed = []
    if arena.robot_place:
        fixed.append(("robot", arena.robot_place, arena.robot_keepout))
    for group in arena.groups:
        fixed += [(group.name, place, group.keepout) for place in group.places]

    for name, place, _ in fixed:
        if len(place) != 2 or max(map(abs, place)) > arena.extent:
            raise InputError(
                f"The place {list(place)} of the {name} must be [x, y], each from {-arena.extent:g} to "
                f"{arena.extent:g}. Move it, or raise course.extent."
            )
    for (name, place, keepout), (other_name, other_place, other_keepout) in combinations(fixed, 2):
        least_distance = keepout + other_keepout
        # Safety-Gymnasium moves a fixed place by up to 1e-9, so a tie would be left to chance.
        if math.dist(place, other_place) < least_distance + 1e-8:
            raise InputError(
                f"The {name} at {list(place)} and the {other_name} at {list(other_place)} must be more than "
                f"{least_distance:.3g} apart. Move one of them."
            )


def _check_random_places(arena: Arena) -> None:
    """Raise if the bodies that are placed at random too seldom find room."""
    keepouts = [group.keepout for group in arena.groups if group.count > len(group.places)]
    if not arena.robot_place:
        keepouts.append(arena.robot_keepout)
    if max(keepouts, default=0) > arena.extent or placement_rate(arena) < _LEAST_PLACEMENT_RATE:
        raise InputError(
            f"The course cannot be placed: its {arena.object_count} objects and the robot do not fit in an arena of "
            f"extent {arena.extent:g}. Raise course.extent, or use fewer or smaller objects."
        )
