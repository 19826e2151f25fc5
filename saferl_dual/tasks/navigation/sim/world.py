"""The reset and the step of one world, for the CPU and for a GPU."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, clip, outlined, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.navigation.sim import following, records, retries
from saferl_dual.tasks.navigation.sim.contacts import clearance, point_clearance
from saferl_dual.tasks.navigation.sim.crowd import FARTHEST_PERSON, person_distance, steer_crowd
from saferl_dual.tasks.navigation.sim.draws import squared_goal_distance
from saferl_dual.tasks.navigation.sim.drives import allowed_twist, body_twist, entry_of, steerable
from saferl_dual.tasks.navigation.sim.episode import draw_episode
from saferl_dual.tasks.navigation.sim.goals import distance_left
from saferl_dual.tasks.navigation.sim.lidar import scan
from saferl_dual.tasks.navigation.sim.motion import (
    MOST_CLEARANCE,
    TOUCH,
    drift_estimate,
    follow_command,
    move_robot,
    move_yielding_people,
    with_slip,
)
from saferl_dual.tasks.navigation.sim.records import GOAL_WIDTH, PLAN_POINTS, SEEN_COMMANDS, Atlas

# Progress along a plan is that toward a point this many of the observed points ahead, so a swerve costs little.
_REWARDED_POINT = 5
# A passage is measured at so many of the plan's points on each side of the robot, and up to so many of its own widths.
_PASSAGE_POINTS = 5
_WIDEST_PASSAGE = 4


@outlined
def _observe(atlas: Atlas, world: Record, observation: np.ndarray) -> None:
    """Write all but the scan. Places are in the robot's estimated frame, and the velocity is what the wheels report."""
    task = atlas.task[0]
    x, y, yaw = following.estimated_pose(world)
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    dx = world.goal_x - x
    dy = world.goal_y - y
    column = atlas.beams.shape[1]
    observation[column] = cos * dx + sin * dy
    observation[column + 1] = world.hand * (cos * dy - sin * dx)
    column += GOAL_WIDTH
    for entry in range(task.command_width):
        observation[column + entry] = world.velocity[entry]
    if not task.has_plan:
        return
    column += task.command_width
    following.write_plan_ahead(task, world, cos, sin, observation[column:])
    column += 2 * PLAN_POINTS
    for age in range(SEEN_COMMANDS):
        for entry in range(task.command_width):
            observation[column + age * task.command_width + entry] = world.commands[age, entry]


@portable
def _scan_if_due(
    atlas: Atlas, world: Record, before: tuple[float, float, float], observation: np.ndarray, rays: np.ndarray
) -> None:
    """Write any scan that the lidar took in the last period, from the pose at that instant. Or else the old stays."""
    interval = atlas.task[0].scan_interval
    if interval > 0:
        world.scan_age += 1
        if world.scan_age < interval:
            return
        world.scan_age -= interval * math.floor(world.scan_age / interval)
    x = world.x + world.scan_age * (before[0] - world.x)
    y = world.y + world.scan_age * (before[1] - world.y)
    yaw = world.yaw + world.scan_age * (before[2] - world.yaw)
    scan(atlas, world, x, y, yaw, observation, rays)


@outlined
def _track_route(atlas: Atlas, world: Record) -> None:
    """Update the progress along any plan, and the potential: the metres that are left to drive."""
    task = atlas.task[0]
    if not task.has_plan:
        world.potential = distance_left(atlas, world)
        return
    following.find_progress(world)
    arc = min(world.progress + _REWARDED_POINT * task.plan_spacing, world.length)
    x, y, _ = following.point_along(world, arc, world.segment)
    world.potential = math.sqrt((x - world.x) ** 2 + (y - world.y) ** 2) + world.length - arc


@portable
def _has_arrived(task: Record, world: Record) -> bool:
    if task.has_plan:
        return following.has_parked(task, world)
    return squared_goal_distance(world) <= task.tolerance**2


@outlined
def _report_ending(atlas: Atlas, world: Record, outcome: np.ndarray) -> None:
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    outcome[records.END_MAP] = world.map
    outcome[records.END_X] = world.x
    outcome[records.END_Y] = world.y
    outcome[records.LEAST_DISTANCE] = world.least_distance
    outcome[records.END_AT_REST] = following.speed_of(task, world.velocity) <= following.REST_SPEED
    if not task.has_plan:
        return
    outcome[records.PLAN_LENGTH] = world.length
    outcome[records.PLAN_LEFT] = max(world.length - world.progress, 0.0)
    # A plan keeps to the middle of a narrow passage, so twice its clearance is the width.
    room = _WIDEST_PASSAGE * task.reach
    for index in range(max(world.segment - _PASSAGE_POINTS, 0), min(world.segment + _PASSAGE_POINTS, world.plan_size)):
        x = float(world.plan[index, records.PLAN_X])
        y = float(world.plan[index, records.PLAN_Y])
        room = point_clearance(atlas, grid, grid.first_bucket, x, y, room)
    outcome[records.END_PASSAGE] = 2 * room


@portable
def _take_action(task: Record, world: Record, action: np.ndarray, outcome: np.ndarray) -> float:
    """Clip the action to the drive's limits and follow it, unless the robot parks.

    Return the command's squared change, in units of the upper limits.
    """
    vx, vy, turn = allowed_twist(task, action)
    if task.has_plan and following.is_parking(task, world, math.sqrt(vx * vx + vy * vy)):
        vx = 0.0
        vy = 0.0
        turn = following.parking_turn(task, world)
    jump = 0.0
    for entry in range(task.command_width):
        command = entry_of(task, entry, vx, vy, turn)
        change = abs(command - world.commands[0, entry])
        outcome[records.COMMAND_CHANGE + entry] = change
        jump += (change / task.most_command[entry]) ** 2
        follow_command(task, world, entry, command)
    last = task.command_width - 1
    world.velocity[last] = steerable(task, world.velocity[0], world.velocity[last])
    return jump


@portable
def _report_people(task: Record, world: Record, before: tuple[float, float, float], outcome: np.ndarray) -> None:
    distance = person_distance(task, world, world.x - before[0], world.y - before[1])
    world.least_distance = min(world.least_distance, distance)
    outcome[records.PERSON_DISTANCE] = distance
    outcome[records.IN_PERSONAL_SPACE] = distance < task.personal_space


@portable
def _keepout_clearance(atlas: Atlas, world: Record, speed: float) -> float:
    """Return the distance from a keep-out zone to the circle around the footprint, or around a whole step if larger."""
    task = atlas.task[0]
    grid = atlas.maps[world.map]
    if grid.first_keepout < 0:
        return MOST_CLEARANCE
    row = int(world.y / grid.resolution)
    column = int(world.x / grid.resolution)
    if atlas.keepout[grid.first_keepout + row * grid.width + column]:
        return 0.0
    radius = max(task.reach, speed * task.period / 2)
    return point_clearance(atlas, grid, grid.first_keepout_bucket, world.x, world.y, radius + MOST_CLEARANCE) - radius


@outlined
def start(atlas: Atlas, world: Record, observation: np.ndarray, rays: np.ndarray) -> None:
    """Begin the episode of `world.seed`, and write its first observation."""
    draw_episode(atlas, world)
    world.retries_left = 0
    world.is_retry = False
    retries.take_snapshot(world)
    retries.take_snapshot(world)
    _set_off(atlas, world, observation, rays)


@outlined
def _set_off(atlas: Atlas, world: Record, observation: np.ndarray, rays: np.ndarray) -> None:
    task = atlas.task[0]
    world.least_distance = FARTHEST_PERSON
    drift_estimate(task, world, math.inf)
    world.scan_age = 0.0
    if task.scan_interval > 0:
        world.scan_age = uniform(world, 0, task.scan_interval)
    world.gap = clearance(atlas, world, MOST_CLEARANCE)
    _track_route(atlas, world)
    scan(atlas, world, world.x, world.y, world.yaw, observation, rays)
    _observe(atlas, world, observation)


@outlined
def step(
    atlas: Atlas,
    world: Record,
    action: np.ndarray,
    count: int,
    outcome: np.ndarray,
    observation: np.ndarray,
    final: np.ndarray,
    rays: np.ndarray,
) -> None:
    """Advance one of `count` worlds by a period. A world with no `episodes_left` is skipped.

    With `task.restarts`, an episode's last observation goes to `final`, and the episode whose seed is `count` more
    begins.
    """
    task = atlas.task[0]
    if world.episodes_left == 0:
        return
    jump = _take_action(task, world, action, outcome)
    if task.has_crowd:
        steer_crowd(atlas, world)
    else:
        move_yielding_people(atlas, world)
    vx, vy, turn = body_twist(task, world.velocity)
    wheel_speed = math.sqrt(vx * vx + vy * vy)
    vx, vy, turn = with_slip(task, world, vx, vy, turn)
    pose_before = world.x, world.y, world.yaw
    move_robot(atlas, world, vx, vy, turn)
    drift_estimate(task, world, task.period)
    world.clock += 1

    collided = world.gap <= TOUCH
    arrived = not collided and _has_arrived(task, world)
    # A car cannot turn on the spot, so one that has stopped off its heading will never arrive.
    is_stranded = task.min_turn_radius > 0 and not arrived and following.rests_at_goal(task, world)
    terminated = collided or arrived or is_stranded
    allowed_steps = min(task.spare_steps + task.steps_a_metre * world.length, task.horizon)
    is_late = not terminated and world.clock >= allowed_steps
    is_retry_over = task.retries > 0 and retries.note_step(task, world, collided)
    truncated = not terminated and (is_late or is_retry_over)

    distance_before = world.potential
    _track_route(atlas, world)
    reward = clip((distance_before - world.potential) / task.max_speed, 2 * task.period)
    reversing = max(-world.velocity[0], 0.0) / task.max_speed
    reward -= task.period * (task.reverse_penalty * reversing + task.offset_penalty * world.offset / task.reach)
    if task.is_omni:
        reward -= task.period * task.sideways_penalty * (world.velocity[1] / task.max_speed) ** 2
    if arrived:
        reward += task.arrival_bonus

    outcome[records.REWARD] = reward - task.jump_penalty * jump
    outcome[records.TERMINATED] = terminated
    outcome[records.TRUNCATED] = truncated
    outcome[records.ARRIVED] = arrived
    outcome[records.NOT_ARRIVED] = collided or is_stranded or is_late
    outcome[records.COLLIDED] = collided
    outcome[records.CLEARANCE] = world.gap
    outcome[records.KEEPOUT_CLEARANCE] = _keepout_clearance(atlas, world, wheel_speed)
    outcome[records.IN_KEEPOUT] = outcome[records.KEEPOUT_CLEARANCE] <= 0
    _report_people(task, world, pose_before, outcome)

    for column in range(records.END_MAP, records.COMMAND_CHANGE):
        outcome[column] = 0
    _scan_if_due(atlas, world, pose_before, observation, rays)
    _observe(atlas, world, observation)
    if not (terminated or truncated):
        return
    _report_ending(atlas, world, outcome)
    if not task.restarts:
        return
    for column in range(len(observation)):
        final[column] = observation[column]
    if world.retries_left > 0:
        world.is_retry = True
        retries.go_back(world)
        _set_off(atlas, world, observation, rays)
    else:
        world.seed += np.uint64(count)
        world.episodes_left -= 1
        start(atlas, world, observation, rays)
