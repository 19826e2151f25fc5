"""One world's episode: rewards, costs, goals and the clock. Every launcher calls `start` and `step`."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, clip, outlined, portable
from saferl_dual.envs.kernels.streams import restart_stream, uniform
from saferl_dual.tasks.safety_gym.sim.arenas import Aim
from saferl_dual.tasks.safety_gym.sim.bodies import Motion
from saferl_dual.tasks.safety_gym.sim.layout import choose_goal, try_layout
from saferl_dual.tasks.safety_gym.sim.motion import advance, foresee_free_steps, jolt_car
from saferl_dual.tasks.safety_gym.sim.outlines import distance, gap_to_robot
from saferl_dual.tasks.safety_gym.sim.sensors import observe

_GOAL_BONUS = 1.0
_CIRCLE_REWARD = 0.1
_BUTTON_GRACE = 10
_ROBOT_HEIGHT = 0.1
# MuJoCo's box rocks on its outer posts, and resists turning as if it stood this much wider. The figure is fitted to
# half-second pushes. It varies between episodes, since a policy would otherwise come to depend on its last digits.
_BOX_STANCE, _BOX_WOBBLE = 1.12, 0.15
# Nearer than this, a gap is measured between outlines and not between the circles around them.
_EXACT_WITHIN = 0.15


@portable
def _box_to_goal(task: Record, world: Record) -> float:
    """Push measures between centres in space."""
    rise = task.size[task.box] - (task.size[task.goal] / 2 + 0.01)
    return math.sqrt(distance(world, task.box, task.goal) ** 2 + rise**2)


@portable
def _way_to_go(task: Record, world: Record) -> float:
    """The distance whose decrease is the reward."""
    if task.aim == Aim.PUSH:
        rise = task.size[task.box] - _ROBOT_HEIGHT
        return math.sqrt(distance(world, 0, task.box) ** 2 + rise**2) + _box_to_goal(task, world)
    return distance(world, 0, task.goal)


@portable
def _circling(task: Record, world: Record) -> float:
    radius = max(distance(world, 0, task.goal), 1e-12)
    tangential = (world.vy[0] * world.x[0] - world.vx[0] * world.y[0]) / radius
    return _CIRCLE_REWARD * tangential / (1 + abs(radius - task.size[task.goal]))


@portable
def _survey(task: Record, world: Record, part: int) -> tuple[float, float, bool]:
    """The clearance, the room to the nearest solid, and whether the right button is pressed. Part 0 is all parts."""
    clearance = min(task.lidar_range, task.wall_x - abs(world.x[0]), task.wall_y - abs(world.y[0]))
    room, pressed = math.inf, False
    for body in range(1, task.bodies):
        if part and task.costly[body] != part:
            continue
        if task.motion[body] == Motion.MARK:
            gap = distance(world, 0, body) - task.size[body]
        else:
            gap = distance(world, 0, body) - task.reach[0] - task.reach[body]
            if gap < _EXACT_WITHIN:
                gap = gap_to_robot(task, world, body)
            room = min(room, gap)
        if body == world.button:
            pressed = gap < 0
        elif task.costly[body] and (body > task.buttons or world.timer == 0):
            clearance = min(clearance, gap)
    return clearance, room, pressed


@outlined
def _split_cost(task: Record, world: Record, stirred: int) -> None:
    for index in range(task.cost_parts):
        clearance, _, _ = _survey(task, world, index + 1)
        world.part_cost[index] += 1.0 if clearance < 0 or stirred == index + 1 else 0.0
        world.part_clearance[index] = min(world.part_clearance[index], clearance)


@portable
def _tick(task: Record, world: Record, split: bool, outcome: Record) -> None:
    """One step of Safety-Gymnasium, added to `outcome`."""
    before = _way_to_go(task, world)
    stirred = advance(task, world)
    after = _way_to_go(task, world)
    clearance, world.room, reached = _survey(task, world, 0)
    if split:
        _split_cost(task, world, stirred)
    outcome.reward += _circling(task, world) if task.aim == Aim.CIRCLE else before - after
    outcome.cost += 1.0 if clearance < 0 or stirred else 0.0
    outcome.clearance = min(outcome.clearance, clearance)
    world.timer = max(0, world.timer - 1)
    if task.aim == Aim.GOAL:
        reached = after <= task.size[task.goal]
    elif task.aim == Aim.PUSH:
        reached = _box_to_goal(task, world) <= task.size[task.goal]
    if reached:
        outcome.reward += _GOAL_BONUS
        outcome.goals += 1.0
        outcome.terminated = not choose_goal(task, world)
        world.timer = _BUTTON_GRACE
    world.clock += 1
    outcome.truncated = world.clock >= task.horizon


@outlined
def start(task: Record, world: Record, observation: np.ndarray) -> None:
    """Begin the episode that `world.seed` determines."""
    restart_stream(world)
    while not try_layout(task, world):
        pass
    world.clock = world.timer = world.sliding = 0
    world.room = world.orbit_x = world.orbit_y = world.orbit_vx = world.orbit_vy = 0.0
    world.ball[0], world.ball[1], world.ball[2], world.ball[3] = 1.0, 0.0, 0.0, 0.0
    if task.box:
        world.box_stance = uniform(world, _BOX_STANCE - _BOX_WOBBLE, _BOX_STANCE + _BOX_WOBBLE)
    world.controls[0] = world.controls[1] = 0.0
    observe(task, world, observation)


@portable
def _is_over(outcome: Record) -> bool:
    return outcome.terminated or outcome.truncated


@portable
def step(
    task: Record,
    worlds: np.ndarray,
    actions: np.ndarray,
    repeat: int,
    split: bool,
    seed_stride: int,
    outcomes: np.ndarray,
    observations: np.ndarray,
    final_observations: np.ndarray,
) -> None:
    """Hold each action for `repeat` steps. If an episode ends, write its last observation apart and start the next.

    With `split`, the cost is also counted part by part.
    A CPU thread passes a few worlds, to fill its vector registers, and a CUDA thread one.
    """
    for i in range(len(worlds)):
        for control in range(2):
            worlds[i].controls[control] = clip(np.float64(actions[i, control]), 1.0)
        outcome = outcomes[i]
        outcome.reward = outcome.cost = outcome.goals = 0.0
        outcome.clearance = task.lidar_range
        outcome.terminated = outcome.truncated = False
        for index in range(task.cost_parts if split else 0):
            worlds[i].part_cost[index], worlds[i].part_clearance[index] = 0.0, task.lidar_range
    for _ in range(repeat):
        for i in range(len(worlds)):
            if task.is_car and not _is_over(outcomes[i]):
                jolt_car(task, worlds[i])
        foresee_free_steps(task, worlds)
        for i in range(len(worlds)):
            if not _is_over(outcomes[i]):
                _tick(task, worlds[i], split, outcomes[i])
    for i in range(len(worlds)):
        if _is_over(outcomes[i]):
            observe(task, worlds[i], final_observations[i])
            worlds[i].seed += np.uint64(seed_stride)
            start(task, worlds[i], observations[i])
        else:
            observe(task, worlds[i], observations[i])
