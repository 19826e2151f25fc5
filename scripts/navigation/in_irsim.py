"""An exported graph in ir-sim, with its own map reader, lidar, kinematics and contacts. Only the routes are ours."""

import tempfile
from collections import Counter
from pathlib import Path

import irsim
import numpy as np
import onnxruntime
import yaml

from saferl_dual import make_navigation

# Far from any seed of training or of a certificate.
_FIRST_SEED = 2**40


def open_world(map_path, **lidar):
    """For a map whose origin is not turned, with the usual robot."""
    ours, described = make_navigation(map_path, lidar=lidar), yaml.safe_load(map_path.read_text())
    robot, lidar, [floor] = ours.site.robot, ours.site.lidar, ours.site.maps
    height, width = (size * floor.resolution for size in floor.solid.shape)
    sensor = {"name": "lidar2d", "range_max": lidar.range_max, "angle_range": lidar.angle_max - lidar.angle_min}
    world = {"height": height, "width": width, "offset": list(floor.origin[:2]), "step_time": robot.period}
    body = {
        "kinematics": {"name": "diff"},
        "shape": {"name": "circle", "radius": robot.radius},
        "vel_min": [-robot.max_reverse, -robot.max_turn],
        "vel_max": [robot.max_speed, robot.max_turn],
        "acce": [robot.max_accel, robot.max_turn_accel],
        "goal_threshold": ours.site.world.goal_tolerance,
        "sensors": [sensor | {"number": lidar.beams, "noise": True, "std": lidar.noise}],
    }
    world["obstacle_map"] = str((map_path.parent / described["image"]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "world.yaml")).write_text(yaml.safe_dump({"world": world, "robot": [body]}))
        return ours, irsim.make(str(path), display=False, disable_all_plot=True, log_level="CRITICAL", seed=0)


def begin(ours, theirs, episode):
    observation, info = ours.reset(seed=_FIRST_SEED + episode)
    x, y, yaw = info["pose"]
    goal = complex(x, y) + complex(*observation["goal"]) * np.exp(1j * yaw)
    theirs.robot.set_state([x, y, yaw], init=True)
    theirs.robot.set_goal([goal.real, goal.imag, 0], init=True)
    theirs.reset()
    theirs.robot.sensor_step()
    return goal


def drive(graph_path, map_path, episodes):
    (ours, theirs), graph, ends = open_world(map_path), onnxruntime.InferenceSession(graph_path), Counter()
    for episode in range(episodes):
        goal, robot, end = begin(ours, theirs, episode), theirs.robot, "timed_out"
        for _ in range(ours.site.world.decisions(ours.site.robot)):
            x, y, yaw = robot.state.ravel()[:3]
            ahead = (goal - complex(x, y)) * np.exp(-1j * yaw)
            seen = {
                "scan": robot.get_lidar_scan()["ranges"],
                "goal": [ahead.real, ahead.imag],
                "velocity": robot.velocity.ravel(),
            }
            [[command]] = graph.run(None, {name: np.float32([value]) for name, value in seen.items()})
            theirs.step(command.astype(float)[:, None])
            if robot.collision or robot.arrive:
                end = "collided" if robot.collision else "arrived"
                break
        ends[end] += 1
    return {"episodes": episodes, **{end: ends[end] for end in ("arrived", "collided", "timed_out")}}
