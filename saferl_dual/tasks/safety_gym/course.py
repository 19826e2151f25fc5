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
_SINGLE = ("goal", "push_box")


@dataclass(frozen=True)
class Group(Table):
    """Changes to one kind of object. The first of them stand at `places`, and the rest at random."""

    count: Annotated[Whole, between(0, MAX_BODIES - 1)] | None = None
    size: Annotated[Number, between(0.05, 2)] | None = None
    places: tuple[tuple[Annotated[Number, between(-_FARTHEST, _FARTHEST)], ...], ...] = ()


@dataclass(frozen=True)
class Course(Table):
    """The arena runs from −extent to extent, and `robot` is where the robot starts."""

    extent: Annotated[Number, between(0.1, _FARTHEST)] | None = None
    robot: tuple[Annotated[Number, between(-_FARTHEST, _FARTHEST)], ...] = ()
    objects: dict[str, Group] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(repr(self))


@dataclass(frozen=True)
class Scenario:
    """A Safety-Gymnasium id, and the course on which it is run. `clock` is as in `Engine.make`."""

    name: str
    course: Course | None = None
    clock: bool = False

    def __str__(self) -> str:
        return self.name


def scenario_of(task: "str | Scenario") -> Scenario:
    return task if isinstance(task, Scenario) else Scenario(task)


@lru_cache
def lay_out(scenario: Scenario) -> Arena:
    """The task's data with the course applied."""
    name, course = scenario.name, scenario.course
    task = arena_of(name)
    if task is None or (course and task.aim == Aim.CIRCLE):
        raise InputError(f"A course needs a Goal, Button or Push task of Safety-Gymnasium, not {name}. Leave it out.")
    if course is None:
        return task
    # Button's goal only marks the button to press.
    names = [group.name for group in task.groups if group.name != "goal" or task.aim != Aim.BUTTON]
    for given in course.objects:
        check_choice(f"object in a course of {name}:", given, names)
    groups = tuple(_changed(group, course.objects.get(group.name, Group())) for group in task.groups)
    task = replace(task, extent=course.extent or task.extent, robot_place=course.robot, groups=groups)
    _check_placeable(task)
    return task


def _changed(group: Objects, changes: Group) -> Objects:
    count = max(group.count, len(changes.places)) if changes.count is None else changes.count
    size, key = changes.size or group.size, f"course.objects.{group.name}"
    if count < len(changes.places):
        raise InputError(f"{key} has {len(changes.places)} places but a count of {count}. Raise the count.")
    if group.name in _SINGLE and count != 1:
        raise InputError(f"{key}: the task has exactly one, so give no count and at most one place.")
    if group.name == "buttons" and count == 0:
        raise InputError(f"{key}: the task needs a button to press, so its count must be 1 or more.")
    return replace(group, count=count, size=size, keepout=group.keepout * (size / group.size), places=changes.places)


def _check_placeable(task: Arena) -> None:
    if (total := sum(group.count for group in task.groups)) >= MAX_BODIES:
        raise InputError(f"The course has {total} objects, and the limit is {MAX_BODIES - 1}. Use fewer.")
    fixed = [("robot", task.robot_place, task.robot_keepout)] if task.robot_place else []
    fixed += [(group.name, place, group.keepout) for group in task.groups for place in group.places]
    for name, place, _ in fixed:
        if len(place) != 2 or max(map(abs, place)) > task.extent:
            raise InputError(
                f"The place {list(place)} of the {name} must be [x, y], each from {-task.extent:g} to {task.extent:g}. "
                "Move it, or raise course.extent."
            )
    for (first, here, room), (second, there, other_room) in combinations(fixed, 2):
        # Safety-Gymnasium moves a fixed place by up to 1e-9, so a tie would be left to chance.
        if math.dist(here, there) < room + other_room + 1e-8:
            raise InputError(
                f"The {first} at {list(here)} and the {second} at {list(there)} must be more than "
                f"{room + other_room:.3g} apart. Move one of them."
            )
    roaming = [group.keepout for group in task.groups if group.count > len(group.places)]
    widest = max([*roaming, 0 if task.robot_place else task.robot_keepout])
    if widest > task.extent or placement_rate(task) < _LEAST_PLACEMENT_RATE:
        raise InputError(
            f"The course cannot be placed: its {total} objects and the robot do not fit in an arena of extent "
            f"{task.extent:g}. Raise course.extent, or use fewer or smaller objects."
        )
