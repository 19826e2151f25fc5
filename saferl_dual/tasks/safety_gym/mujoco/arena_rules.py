"""A navigation task's rewards, costs and ends, for many environments at once. arena.py has them for a single one."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba import njit

from saferl_dual.tasks.safety_gym.mujoco.batch import Outcomes


class Aim(IntEnum):
    GOAL = 0
    BUTTON = 1
    PUSH = 2
    CIRCLE = 3
    RUN = 4


class Rules(NamedTuple):
    """Bodies and geoms are MuJoCo's ids. Parts of the cost are numbered from 0, and one that is absent is −1."""

    aim: int
    robot: int
    goal: int
    box: int
    size: float  # the goal's radius, or the circle's
    reward_factor: float  # on Run's progress, or on Circle's speed
    goal_reward: float
    target: np.ndarray  # Run's far point
    least_height: float  # the robot has fallen below this
    horizon: int

    disc_bodies: np.ndarray
    disc_radii: np.ndarray
    disc_parts: np.ndarray
    hazards_part: int
    walls_part: int
    wall_limits: np.ndarray
    vases_part: int
    vase_velocities: np.ndarray  # [vases, 3], indices in qvel
    vase_threshold: float


class Motion(NamedTuple):
    """These fields of MuJoCo's data, with a row for each environment."""

    xpos: np.ndarray
    qvel: np.ndarray
    cvel: np.ndarray
    subtree_com: np.ndarray


class Progress(NamedTuple):
    """Each environment's state beside the physics, and the events of its latest step."""

    clocks: np.ndarray
    distances: np.ndarray  # whose decrease is the reward
    timers: np.ndarray  # the steps for which no button costs
    touched: np.ndarray  # [N, parts], by MuJoCo's contacts
    presses_goal_button: np.ndarray
    reached: np.ndarray


@njit(cache=True)
def _between(first: np.ndarray, second: np.ndarray, axes: int) -> float:
    squared = 0.0
    for axis in range(axes):
        squared += (first[axis] - second[axis]) ** 2
    return math.sqrt(squared)


@njit(cache=True)
def distance_to_goal(rules: Rules, xpos: np.ndarray) -> float:
    if rules.aim == Aim.PUSH:
        return _between(xpos[rules.robot], xpos[rules.box], 3) + _between(xpos[rules.box], xpos[rules.goal], 3)
    if rules.aim == Aim.RUN:
        return rules.reward_factor * _between(xpos[rules.robot], rules.target, 2)
    return _between(xpos[rules.robot], xpos[rules.goal], 2)


@njit(cache=True)
def _circle_reward(rules: Rules, position: np.ndarray, cvel: np.ndarray, centre: np.ndarray) -> float:
    """`cvel` is the robot's spin, and the velocity of the point of its frame that is at `centre`."""
    x, y, z = position
    vx = cvel[3] + cvel[1] * (z - centre[2]) - cvel[2] * (y - centre[1])
    vy = cvel[4] + cvel[2] * (x - centre[0]) - cvel[0] * (z - centre[2])
    radius = math.hypot(x, y)
    return rules.reward_factor * (vy * x - vx * y) / radius / (1 + abs(radius - rules.size))


@njit(cache=True)
def _add_costs(
    rules: Rules, xpos: np.ndarray, qvel: np.ndarray, hits: np.ndarray, cost: np.ndarray, clearance: np.ndarray
) -> None:
    """`hits` comes with the parts that the robot touches."""
    for disc in range(len(rules.disc_bodies)):
        part = rules.disc_parts[disc]
        gap = _between(xpos[rules.robot], xpos[rules.disc_bodies[disc]], 2) - rules.disc_radii[disc]
        clearance[1 + part] = min(clearance[1 + part], gap)
        hits[part] |= part == rules.hazards_part and gap < 0
    for axis in range(len(rules.wall_limits)):
        gap = rules.wall_limits[axis] - abs(xpos[rules.robot, axis])
        clearance[1 + rules.walls_part] = min(clearance[1 + rules.walls_part], gap)
        hits[rules.walls_part] |= gap < 0
    for x, y, z in rules.vase_velocities:
        hits[rules.vases_part] |= qvel[x] ** 2 + qvel[y] ** 2 + qvel[z] ** 2 >= rules.vase_threshold**2

    is_hit = False
    for part in range(len(hits)):
        is_hit |= hits[part]
        cost[1 + part] += hits[part]
        clearance[0] = min(clearance[0], clearance[1 + part])
    cost[0] += is_hit


@njit(cache=True)
def add_step(rules: Rules, ids: np.ndarray, motion: Motion, progress: Progress, outcomes: Outcomes) -> bool:
    """Add a step to the outcomes, and clear its contacts. Return whether it reached a goal or ended an episode."""
    has_event = False
    for i in ids:
        xpos = motion.xpos[i]
        _add_costs(rules, xpos, motion.qvel[i], progress.touched[i], outcomes.cost[i], outcomes.clearance[i])

        distance = distance_to_goal(rules, xpos)
        if rules.aim == Aim.CIRCLE:
            robot = rules.robot
            outcomes.reward[i] += _circle_reward(
                rules, xpos[robot], motion.cvel[i, robot], motion.subtree_com[i, robot]
            )
        else:
            outcomes.reward[i] += progress.distances[i] - distance
        progress.distances[i] = distance

        reached = progress.presses_goal_button[i]
        if rules.aim == Aim.GOAL:
            reached = distance <= rules.size
        elif rules.aim == Aim.PUSH:
            reached = _between(xpos[rules.box], xpos[rules.goal], 3) <= rules.size
        progress.reached[i] = reached
        outcomes.reward[i] += reached * rules.goal_reward
        outcomes.goals[i] += reached

        progress.touched[i] = False
        progress.presses_goal_button[i] = False
        progress.timers[i] = max(0, progress.timers[i] - 1)
        progress.clocks[i] += 1
        outcomes.terminated[i] = not xpos[rules.robot, 2] > rules.least_height
        outcomes.truncated[i] = progress.clocks[i] >= rules.horizon
        has_event |= reached or outcomes.terminated[i] or outcomes.truncated[i]
    return has_event


@njit(cache=True)
def may_touch(ids: np.ndarray, geom_xpos: np.ndarray, pairs: np.ndarray, reaches: np.ndarray) -> list[int]:
    """Return the environments in which some pair of geoms is within its reach, and so may be in contact."""
    near = []
    for i in ids:
        for pair in range(len(pairs)):
            if _between(geom_xpos[i, pairs[pair, 0]], geom_xpos[i, pairs[pair, 1]], 3) <= reaches[pair]:
                near.append(i)
                break
    return near


@njit(cache=True)
def move_gremlins(times: np.ndarray, radius: float, height: float, targets: np.ndarray) -> None:
    """Set the points that the gremlins follow, [N, gremlins, 3]. NumPy's own sine may differ in its last digit."""
    for i in range(len(times)):
        for target in targets[i]:
            target[0] = math.sin(times[i]) * radius
            target[1] = math.cos(times[i]) * radius
            target[2] = height
