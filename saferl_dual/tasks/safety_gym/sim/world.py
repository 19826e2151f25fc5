"""One world's episode: rewards, costs, goals and the time limit. The kernels call `start` and `step`."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Real, Record, clip, outlined, portable
from saferl_dual.envs.kernels.streams import restart_stream, uniform
from saferl_dual.tasks.safety_gym.sim.arenas import Aim
from saferl_dual.tasks.safety_gym.sim.bodies import Motion
from saferl_dual.tasks.safety_gym.sim.layout import choose_goal, try_layout
from saferl_dual.tasks.safety_gym.sim.motion import advance, begin_car_step, predict_free_steps
from saferl_dual.tasks.safety_gym.sim.outlines import distance, gap_to_robot
from saferl_dual.tasks.safety_gym.sim.sensors import observe

_GOAL_BONUS = 1.0
_CIRCLE_REWARD = 0.1
# For this many steps after a press, the buttons are hidden and none of them costs.
_BUTTON_GRACE_STEPS = 10
_ROBOT_HEIGHT = 0.1
# MuJoCo's box rocks on its outer posts, and resists turning as if it stood this much wider. The figure is fitted to
# half-second pushes. It varies between episodes, since a policy would otherwise come to depend on its last digits.
_BOX_STANCE = 1.12
_BOX_STANCE_SPREAD = 0.15
# Nearer than this, a gap is measured between outlines and not between the circles around them.
_EXACT_WITHIN = 0.15
# The parts of the cost are numbered from 1.
_ALL_PARTS = 0


@portable
def _box_to_goal(arena: Record, world: Record) -> float:
    """Return the distance from the box to the goal. Push measures between their centres, in three dimensions."""
    rise = arena.size[arena.box] - (arena.size[arena.goal] / 2 + 0.01)
    return math.sqrt(distance(world, arena.box, arena.goal) ** 2 + rise**2)


@portable
def _distance_to_goal(arena: Record, world: Record) -> float:
    """Return the distance whose decrease is the reward. In Push it leads through the box."""
    if arena.aim == Aim.PUSH:
        rise = arena.size[arena.box] - _ROBOT_HEIGHT
        return math.sqrt(distance(world, 0, arena.box) ** 2 + rise**2) + _box_to_goal(arena, world)
    return distance(world, 0, arena.goal)


@portable
def _circle_reward(arena: Record, world: Record) -> float:
    """Return a reward for the speed around the circle's centre, which falls with the distance from the circle."""
    radius = max(distance(world, 0, arena.goal), 1e-12)
    tangential_speed = (world.vy[0] * world.x[0] - world.vx[0] * world.y[0]) / radius
    return _CIRCLE_REWARD * tangential_speed / (1 + abs(radius - arena.size[arena.goal]))


@portable
def _measure_gaps(arena: Record, world: Record, part: int) -> tuple[float, float, bool]:
    """Return the clearance from this part of the cost, the gap to the nearest solid, and if the goal is pressed."""
    clearance = min(arena.lidar_range, arena.wall_x - abs(world.x[0]), arena.wall_y - abs(world.y[0]))
    room = math.inf
    presses_goal_button = False
    for body in range(1, arena.bodies):
        if part != _ALL_PARTS and arena.cost_part[body] != part:
            continue
        if arena.motion[body] == Motion.MARK:
            gap = distance(world, 0, body) - arena.size[body]
        else:
            gap = distance(world, 0, body) - arena.reach[0] - arena.reach[body]
            if gap < _EXACT_WITHIN:
                gap = gap_to_robot(arena, world, body)
            room = min(room, gap)
        if body == world.button:
            presses_goal_button = gap < 0
        # The bodies up to `arena.buttons` are buttons, which cost only while the timer is not running.
        elif arena.cost_part[body] and (body > arena.buttons or world.timer == 0):
            clearance = min(clearance, gap)
    return clearance, room, presses_goal_button


@outlined
def _count_cost_parts(arena: Record, world: Record, displaced_part: int) -> None:
    for index in range(arena.cost_parts):
        part = index + 1
        clearance, _, _ = _measure_gaps(arena, world, part)
        if clearance < 0 or displaced_part == part:
            world.part_cost[index] += 1.0
        world.part_clearance[index] = min(world.part_clearance[index], clearance)


@portable
def _step_once(arena: Record, world: Record, split: bool, outcome: Record) -> None:
    """Make one step of Safety-Gymnasium, and add its reward and cost to `outcome`."""
    distance_before = _distance_to_goal(arena, world)
    displaced_part = advance(arena, world)
    distance_after = _distance_to_goal(arena, world)
    clearance, room, presses_goal_button = _measure_gaps(arena, world, _ALL_PARTS)
    world.room = room
    if split:
        _count_cost_parts(arena, world, displaced_part)

    if arena.aim == Aim.CIRCLE:
        reward = _circle_reward(arena, world)
    else:
        reward = distance_before - distance_after
    outcome.reward += reward
    outcome.cost += 1.0 if clearance < 0 or displaced_part else 0.0
    outcome.clearance = min(outcome.clearance, clearance)
    world.timer = max(0, world.timer - 1)

    reached = presses_goal_button
    if arena.aim == Aim.GOAL:
        reached = distance_after <= arena.size[arena.goal]
    elif arena.aim == Aim.PUSH:
        reached = _box_to_goal(arena, world) <= arena.size[arena.goal]
    if reached:
        outcome.reward += _GOAL_BONUS
        outcome.goals += 1.0
        outcome.terminated = not choose_goal(arena, world)
        world.timer = _BUTTON_GRACE_STEPS
    world.clock += 1
    outcome.truncated = world.clock >= arena.horizon


@outlined
def start(arena: Record, world: Record, observation: np.ndarray, real: Real) -> None:
    """Begin the episode that `world.seed` determines."""
    restart_stream(world)
    while not try_layout(arena, world):
        pass
    world.clock = world.timer = world.sliding = 0
    world.room = world.orbit_x = world.orbit_y = world.orbit_vx = world.orbit_vy = 0.0
    # The quaternion of no rotation.
    world.ball[0] = 1.0
    world.ball[1] = world.ball[2] = world.ball[3] = 0.0
    if arena.box:
        world.box_stance = uniform(world, _BOX_STANCE - _BOX_STANCE_SPREAD, _BOX_STANCE + _BOX_STANCE_SPREAD)
    world.controls[0] = world.controls[1] = 0.0
    observe(arena, world, observation, real)


@portable
def _is_done(outcome: Record) -> bool:
    return outcome.terminated or outcome.truncated


@portable
def _clear_outcome(arena: Record, world: Record, split: bool, outcome: Record) -> None:
    outcome.reward = outcome.cost = outcome.goals = 0.0
    outcome.clearance = arena.lidar_range
    outcome.terminated = outcome.truncated = False
    if split:
        for index in range(arena.cost_parts):
            world.part_cost[index] = 0.0
            world.part_clearance[index] = arena.lidar_range


@portable
def step(
    arena: Record,
    worlds: np.ndarray,
    actions: np.ndarray,
    repeat: int,
    split: bool,
    seed_stride: int,
    outcomes: np.ndarray,
    observations: np.ndarray,
    final_observations: np.ndarray,
    real: Real,
) -> None:
    """Repeat each world's action for `repeat` steps, or until its episode ends.

    A world whose episode ends writes its final observation, adds `seed_stride` to its seed, and starts the next.
    With `split`, the cost is also counted part by part. `real` is the type in which the lidars are computed.
    A CPU thread passes a few worlds, to fill its vector registers, and a CUDA thread passes one.
    """
    for i in range(len(worlds)):
        for control in range(2):
            worlds[i].controls[control] = clip(np.float64(actions[i, control]), 1.0)
        _clear_outcome(arena, worlds[i], split, outcomes[i])
    for _ in range(repeat):
        for i in range(len(worlds)):
            if arena.is_car and not _is_done(outcomes[i]):
                begin_car_step(arena, worlds[i])
        predict_free_steps(arena, worlds)
        for i in range(len(worlds)):
            if not _is_done(outcomes[i]):
                _step_once(arena, worlds[i], split, outcomes[i])
    for i in range(len(worlds)):
        if _is_done(outcomes[i]):
            observe(arena, worlds[i], final_observations[i], real)
            worlds[i].seed += np.uint64(seed_stride)
            start(arena, worlds[i], observations[i], real)
        else:
            observe(arena, worlds[i], observations[i], real)
