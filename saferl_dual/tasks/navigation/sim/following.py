"""What `Pilot` does around the policy: it finds the plan ahead, and it stops and turns at the goal.

All of it uses the pose that the robot estimates. A test holds this module and `Pilot` to the same answers.
"""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, clip, portable
from saferl_dual.tasks.navigation.sim.drives import body_twist
from saferl_dual.tasks.navigation.sim.records import PLAN_ARC, PLAN_POINTS, PLAN_X, PLAN_Y

# A robot is at rest up to this speed and this turn rate.
REST_SPEED = 0.05
REST_TURN = 0.1
# Braking begins this many metres inside the goal's tolerance, or half way in if that is less.
_BRAKING_DEPTH = 0.15
# The turn at the goal ends within this share of the heading's tolerance.
_HEADING_SHARE = 0.6
# In a crowd, a command of over this share of the top speed is obeyed even at the goal, so that the robot can dodge.
_DODGING_SHARE = 0.5


@portable
def estimated_pose(world: Record) -> tuple[float, float, float]:
    return world.x + world.pose_error[0], world.y + world.pose_error[1], world.yaw + world.pose_error[2]


@portable
def _projected(plan: np.ndarray, segment: int, x: float, y: float) -> tuple[float, float]:
    """Return a point's distance from a segment, and how far along the plan the nearest point of that segment is."""
    dx = plan[segment + 1, PLAN_X] - plan[segment, PLAN_X]
    dy = plan[segment + 1, PLAN_Y] - plan[segment, PLAN_Y]
    east = x - plan[segment, PLAN_X]
    north = y - plan[segment, PLAN_Y]
    share = min(max((east * dx + north * dy) / (dx * dx + dy * dy + 1e-18), 0.0), 1.0)
    distance = math.sqrt((east - share * dx) ** 2 + (north - share * dy) ** 2)
    return distance, plan[segment, PLAN_ARC] + share * (plan[segment + 1, PLAN_ARC] - plan[segment, PLAN_ARC])


@portable
def find_progress(world: Record) -> None:
    """Find the plan's nearest point. Segments that cannot be nearer than the best so far are skipped."""
    x, y, _ = estimated_pose(world)
    least, world.progress = _projected(world.plan, world.segment, x, y)
    segment = 0
    while segment < world.plan_size - 1:
        distance, progress = _projected(world.plan, segment, x, y)
        if distance < least:
            least = distance
            world.segment = segment
            world.progress = progress
        segment += 1 + int((distance - least) / world.longest_segment)
    world.offset = least


@portable
def point_along(world: Record, arc: float, segment: int) -> tuple[float, float, int]:
    """Return the point `arc` metres along the plan, or its end, and its segment. The search begins at `segment`."""
    plan = world.plan
    while segment < world.plan_size - 2 and plan[segment + 1, PLAN_ARC] < arc:
        segment += 1
    length = plan[segment + 1, PLAN_ARC] - plan[segment, PLAN_ARC]
    share = min((arc - plan[segment, PLAN_ARC]) / (length + 1e-12), 1.0)
    x = plan[segment, PLAN_X] + share * (plan[segment + 1, PLAN_X] - plan[segment, PLAN_X])
    y = plan[segment, PLAN_Y] + share * (plan[segment + 1, PLAN_Y] - plan[segment, PLAN_Y])
    return x, y, segment


@portable
def write_plan_ahead(task: Record, world: Record, cos: float, sin: float, points: np.ndarray) -> None:
    """Write evenly spaced points of the plan, from the nearest one on. `cos` and `sin` are of the estimated yaw."""
    own_x, own_y, _ = estimated_pose(world)
    segment = world.segment
    for index in range(PLAN_POINTS):
        x, y, segment = point_along(world, world.progress + index * task.plan_spacing, segment)
        points[2 * index] = cos * (x - own_x) + sin * (y - own_y)
        points[2 * index + 1] = world.hand * (cos * (y - own_y) - sin * (x - own_x))


@portable
def _goal_distance(world: Record) -> float:
    x, y, _ = estimated_pose(world)
    return math.sqrt((world.goal_x - x) ** 2 + (world.goal_y - y) ** 2)


@portable
def _heading_error(world: Record) -> float:
    """Return the turn that is left to the goal's heading, which is 0 if none is asked for."""
    if not world.has_heading:
        return 0.0
    _, _, yaw = estimated_pose(world)
    turns = world.hand * (world.goal_yaw - yaw) / math.tau
    return math.tau * (turns - math.floor(turns + 0.5))


@portable
def speed_of(task: Record, command: np.ndarray) -> float:
    vx, vy, _ = body_twist(task, command)
    return math.sqrt(vx * vx + vy * vy)


@portable
def _is_at_rest(task: Record, command: np.ndarray) -> bool:
    return speed_of(task, command) <= REST_SPEED and abs(command[task.command_width - 1]) <= REST_TURN


@portable
def is_parking(task: Record, world: Record, wanted_speed: float) -> bool:
    """Return whether the policy's drive is over: the robot is well inside the tolerance, or has stopped inside it."""
    if task.has_crowd and wanted_speed > _DODGING_SHARE * task.max_speed:
        return False
    if speed_of(task, world.velocity) <= REST_SPEED:
        return _goal_distance(world) <= task.tolerance
    return _goal_distance(world) <= task.tolerance - min(_BRAKING_DEPTH, task.tolerance / 2)


@portable
def parking_turn(task: Record, world: Record) -> float:
    """Return the turn rate of a robot that parks. It brakes first, and then turns slowly enough to stop in time."""
    error = _heading_error(world)
    is_aligned = abs(error) <= _HEADING_SHARE * task.heading_tolerance
    if is_aligned or task.min_turn_radius > 0 or speed_of(task, world.velocity) > REST_SPEED:
        return 0.0
    turn = task.command_width - 1
    fastest = min(task.most_command[turn], math.sqrt(task.most_acceleration[turn] * abs(error) / 2))
    return clip(error / (1.5 * (task.most_delay + task.period)), fastest)


@portable
def rests_at_goal(task: Record, world: Record) -> bool:
    """Return whether the robot is at rest at the goal, with no delayed command left to move it."""
    if _goal_distance(world) > task.tolerance:
        return False
    for age in range(int(world.delay) + 1):
        if not _is_at_rest(task, world.commands[age]):
            return False
    return _is_at_rest(task, world.velocity)


@portable
def has_parked(task: Record, world: Record) -> bool:
    return rests_at_goal(task, world) and abs(_heading_error(world)) <= task.heading_tolerance
