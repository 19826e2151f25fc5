"""Copies MuJoCo's state into the native simulator, so that the two can be compared one step at a time."""

import numpy as np


def object_positions(task, groups):
    parts = [np.array(getattr(task, group.name).pos, ndmin=2) for group in groups]
    return np.concatenate(parts)[:, :2]


def mirror(task, simulator):
    world, agent = simulator.worlds[0], task.agent
    world["x"], world["y"] = agent.pos[:2]
    world["cos"], world["sin"] = agent.mat[:2, 0]
    world["forward"], world["left"] = agent.get_sensor("velocimeter")[:2]
    world["spin"] = agent.get_sensor("gyro")[2]
    positions = object_positions(task, simulator.task.groups)
    world["object_x"][: len(positions)], world["object_y"][: len(positions)] = positions.T


def towards_goal(observation, rng):
    """A reckless driver, so that goals and hazards are both met often."""
    bearing = (np.argmax(observation[12:28]) + 8.5) % 16 - 8
    action = [abs(bearing) < 3, np.clip(bearing / 2, -1, 1)] + rng.normal(0, [0.05, 0.3])
    return action.astype(np.float32)
