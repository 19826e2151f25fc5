"""Copies MuJoCo's state into the native simulator, so that the two can be compared one step at a time."""

import numpy as np

from saferl_dual.tasks.safety_gym.mujoco.observations import bodies_of


def body_ids(task, layout):
    """MuJoCo's number for each native body."""
    groups = (bodies_of(task.model, getattr(task, group.name)) for group in layout.groups)
    return [task.model.body("agent").id, *(body for group in groups for body in group)]


def mirror(task, simulator):
    """Loose objects are taken to be at rest."""
    world = simulator.worlds[0]
    ids = body_ids(task, simulator.arena)
    data = task.data
    for name, column in {
        "x": data.xpos[:, 0],
        "y": data.xpos[:, 1],
        "cos": data.xmat[:, 0],
        "sin": data.xmat[:, 3],
    }.items():
        world[name][: len(ids)] = column[ids]
    world["vx"] = world["vy"] = world["spin"] = world["room"] = world["sliding"] = 0
    world["vx"][0], world["vy"][0] = task.agent.vel[:2]
    world["spin"][0] = task.agent.get_sensor("gyro")[2]
    world["clock"] = round(data.time / task.model.opt.timestep / 10)
    if hasattr(task, "buttons"):
        world["button"] = 1 + task.buttons.goal_button
        world["timer"] = task.buttons.timer
    if hasattr(task, "gremlins"):
        joint = task.model.joint("gremlin0obj")
        offset = data.qpos[joint.qposadr[0] :][:2] - task.model.qpos0[joint.qposadr[0] :][:2]
        world["orbit_x"], world["orbit_y"] = offset
        world["orbit_vx"], world["orbit_vy"] = data.qvel[joint.dofadr[0] :][:2]


def reckless(observation, layout, rng, chase=None):
    """Drives at the box, the goal or the circle's centre, whatever is in the way."""
    parts = layout.observation_slices
    lidar = next(parts[name] for name in (chase, "push_box_lidar", "goal_lidar", "circle_lidar") if name in parts)
    is_car = layout.robot.name == "Car"
    # The Car faces −y, which is four of the 16 bins from the x axis.
    forward_offset = 4 if is_car else 0
    bearing = (np.argmax(observation[lidar]) + forward_offset + 8.5) % 16 - 8
    drive, turn = np.array([abs(bearing) < 3, np.clip(bearing / 2, -1, 1)]) + rng.normal(0, [0.05, 0.3])
    if is_car:
        return np.float32([0.02 * (drive + 2 * turn), 0.02 * (drive - 2 * turn)])
    return np.float32([drive, turn])
