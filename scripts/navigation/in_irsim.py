"""Measurements in ir-sim, which has its own map reader, lidar, kinematics and contacts. Only the routes are ours.

    python -m scripts.navigation.in_irsim drive MAP.yaml POLICY.onnx EPISODES
    python -m scripts.navigation.in_irsim rates MAP.yaml

Both print JSON. They need `pip install ir-sim`.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import yaml

from saferl_dual import make_navigation
from saferl_dual.envs.kernels.engine import share_threads
from saferl_dual.tasks.navigation.env import NavigationBatch
from saferl_dual.tasks.safety_gym import bench

# Far from any seed of training or of a certificate.
FIRST_SEED = 2**40


def open_world(map_path, **lidar_settings):
    """Return our environment and ir-sim's, with the default robot. The map's origin must have no yaw."""
    import irsim

    ours = make_navigation(map_path, lidar=lidar_settings)
    robot = ours.site.robot
    lidar = ours.site.lidar
    [floor] = ours.site.maps
    rows, columns = floor.solid.shape
    image = yaml.safe_load(map_path.read_text())["image"]
    world = {
        "height": rows * floor.resolution,
        "width": columns * floor.resolution,
        "offset": list(floor.origin[:2]),
        "step_time": robot.period,
        "obstacle_map": str((map_path.parent / image).resolve()),
    }
    sensor = {
        "name": "lidar2d",
        "range_max": lidar.range_max,
        "angle_range": lidar.angle_max - lidar.angle_min,
        "number": lidar.beams,
        "noise": True,
        "std": lidar.noise,
    }
    body = {
        "kinematics": {"name": "diff"},
        "shape": {"name": "circle", "radius": robot.radius},
        "vel_min": [-robot.max_reverse, -robot.max_turn],
        "vel_max": [robot.max_speed, robot.max_turn],
        "acce": [robot.max_accel, robot.max_turn_accel],
        "goal_threshold": ours.site.world.goal_tolerance,
        "sensors": [sensor],
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "world.yaml")
        path.write_text(yaml.safe_dump({"world": world, "robot": [body]}))
        theirs = irsim.make(str(path), display=False, disable_all_plot=True, log_level="CRITICAL", seed=0)
    return ours, theirs


def begin_episode(ours, theirs, episode):
    """Give ir-sim the start and the goal of one of our routes. Return the goal as a complex number."""
    observation, info = ours.reset(seed=FIRST_SEED + episode)
    x, y, yaw = info["pose"]
    goal = complex(x, y) + complex(*observation["goal"]) * np.exp(1j * yaw)
    theirs.robot.set_state([x, y, yaw], init=True)
    theirs.robot.set_goal([goal.real, goal.imag, 0], init=True)
    theirs.reset()
    theirs.robot.sensor_step()
    return goal


def run_episode(ours, theirs, graph, episode):
    """Return how the episode ended."""
    goal = begin_episode(ours, theirs, episode)
    robot = theirs.robot
    for _ in range(ours.site.world.decisions(ours.site.robot)):
        x, y, yaw = robot.state.ravel()[:3]
        relative_goal = (goal - complex(x, y)) * np.exp(-1j * yaw)
        inputs = {
            "scan": robot.get_lidar_scan()["ranges"],
            "goal": [relative_goal.real, relative_goal.imag],
            "velocity": robot.velocity.ravel(),
        }
        [[command]] = graph.run(None, {name: np.float32([value]) for name, value in inputs.items()})
        theirs.step(command.astype(float)[:, None])
        if robot.collision:
            return "collided"
        if robot.arrive:
            return "arrived"
    return "timed_out"


def drive(map_path, graph_path, episodes):
    """Count how an exported graph's episodes end."""
    ours, theirs = open_world(map_path)
    graph = onnxruntime.InferenceSession(graph_path)
    counts = {"episodes": episodes, "arrived": 0, "collided": 0, "timed_out": 0}
    for episode in range(episodes):
        counts[run_episode(ours, theirs, graph, episode)] += 1
    return counts


def rates(map_path):
    """Return both simulators' steps a second on one core, with the same beams and random commands."""
    torch.set_num_threads(1)
    share_threads.cache_clear()
    share_threads()
    ours, theirs = open_world(map_path, beams=61)
    batch = NavigationBatch(ours.site, 1024)
    batch.reset(0)
    rng = np.random.default_rng(0)

    def step_native():
        for _ in range(200):
            batch.simulator.step(rng.uniform([0, -2], [1, 2], (1024, 2)))
        return 200 * 1024

    def step_irsim():
        begin_episode(ours, theirs, int(rng.integers(1000)))
        for _ in range(100):
            theirs.step(rng.uniform([0, -2], [1, 2])[:, None])
        return 100

    # The first calls compile and fill caches.
    step_native()
    step_irsim()
    return bench.rates_in_turn({"native": step_native, "irsim": step_irsim}, 8)


def measure(arguments):
    match arguments:
        case ["drive", map_path, graph_path, episodes]:
            return drive(Path(map_path), graph_path, int(episodes))
        case ["rates", map_path]:
            return rates(Path(map_path))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    # Only the result may reach standard output.
    with contextlib.redirect_stdout(sys.stderr):
        result = measure(sys.argv[1:])
    print(json.dumps(result))
