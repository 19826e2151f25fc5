"""One world's episode: rewards, costs, goals and the clock. Every launcher calls `start` and `step`."""

import math

import numpy as np

from saferl_dual.sim.contacts import push_vase
from saferl_dual.sim.jit import Record, portable
from saferl_dual.sim.layout import draw_layout, move_goal
from saferl_dual.sim.point import clip, move
from saferl_dual.sim.sensors import observe
from saferl_dual.sim.streams import restart_stream
from saferl_dual.sim.tasks import HAZARD, MAX_OBJECTS, VASE

# All the state of one world. The heading is kept as its cosine and sine, and velocities in the robot's frame.
WORLD = np.dtype(
    [(name, "f8") for name in ("x", "y", "cos", "sin", "forward", "left", "spin")]
    + [("clock", "i8"), ("seed", "u8"), ("stream", "u8")]
    + [(name, "f8", MAX_OBJECTS) for name in ("object_x", "object_y", "object_angle")],
    align=True,
)

# What one decision brought, summed over the steps for which its action was held. Clearance is the least distance to
# a hazard's edge on the way, negative inside one.
OUTCOME = np.dtype(
    [(name, "f4") for name in ("reward", "cost", "goals", "clearance")] + [("terminated", "?"), ("truncated", "?")],
    align=True,
)

_GOAL_BONUS = 1.0


@portable
def _squared_distance(world: Record, index: int) -> float:
    return (world.object_x[index] - world.x) ** 2 + (world.object_y[index] - world.y) ** 2


@portable
def _meet_obstacles(task: Record, world: Record) -> float:
    """Push vases aside, and return the clearance."""
    clearance = task.lidar_range
    for index in range(1, task.objects):
        squared_distance = _squared_distance(world, index)
        if task.kind[index] == HAZARD:
            clearance = min(clearance, math.sqrt(squared_distance) - task.size[index])
        elif task.kind[index] == VASE:
            push_vase(world, index, task.size[index], squared_distance)
    return clearance


@portable
def _tick(task: Record, world: Record, drive: float, turn: float, outcome: Record) -> None:
    """One step of Safety-Gymnasium, added to `outcome`."""
    before = math.sqrt(_squared_distance(world, 0))
    move(world, drive, turn)
    after = math.sqrt(_squared_distance(world, 0))
    clearance = _meet_obstacles(task, world)
    outcome.reward += before - after
    outcome.cost += 1.0 if clearance < 0 else 0.0
    outcome.clearance = min(outcome.clearance, clearance)
    if after <= task.size[0]:
        outcome.reward += _GOAL_BONUS
        outcome.goals += 1.0
        outcome.terminated = not move_goal(task, world)
    world.clock += 1
    outcome.truncated = world.clock >= task.horizon


@portable
def start(task: Record, world: Record, observation: np.ndarray) -> None:
    """Begin the episode that `world.seed` determines."""
    restart_stream(world)
    draw_layout(task, world)
    world.clock = 0
    observe(task, world, 0.0, 0.0, observation)


@portable
def step(
    task: Record,
    world: Record,
    action: np.ndarray,
    repeat: int,
    seed_stride: int,
    outcome: Record,
    observation: np.ndarray,
    final_observation: np.ndarray,
) -> None:
    """Hold `action` for `repeat` steps. If the episode ends, write its last observation apart and start the next."""
    drive, turn = clip(float(action[0]), 1.0), clip(float(action[1]), 1.0)
    outcome.reward = outcome.cost = outcome.goals = 0.0
    outcome.clearance = task.lidar_range
    outcome.terminated = False
    for _ in range(repeat):
        _tick(task, world, drive, turn, outcome)
        if outcome.terminated or outcome.truncated:
            observe(task, world, drive, turn, final_observation)
            world.seed += np.uint64(seed_stride)
            start(task, world, observation)
            return
    observe(task, world, drive, turn, observation)
