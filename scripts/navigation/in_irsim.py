"""Measurements in ir-sim, which has its own lidar, kinematics and contacts. The routes and the solid cells are ours.

    python -m scripts.navigation.in_irsim drive MAP.yaml POLICY.onnx EPISODES
    python -m scripts.navigation.in_irsim rates MAP.yaml

Both print JSON. They need `pip install ir-sim`.
"""

import contextlib
import json
import math
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import shapely
import torch
import yaml
from PIL import Image
from scipy.ndimage import binary_dilation

from saferl_dual import make_navigation
from saferl_dual.envs.kernels.engine import share_threads
from saferl_dual.tasks.navigation.env import NavigationBatch
from saferl_dual.tasks.navigation.onboard.pilot import Pilot
from saferl_dual.tasks.safety_gym import bench

# Far from any seed of training or of a certificate.
FIRST_SEED = 2**40
LEGS = 4
LEG_RADIUS = 0.015
EDGES_IN_A_PIECE = 16


def outline_of(floor):
    """Return the rings around a map's free cells, each as [P, 2] in the map's frame."""
    is_free = np.pad(~floor.solid, [(0, 0), (1, 1)])
    rows, begins = np.nonzero(is_free[:, 1:] & ~is_free[:, :-1])
    _, ends = np.nonzero(~is_free[:, 1:] & is_free[:, :-1])
    free = shapely.union_all(shapely.box(begins, rows, ends, rows + 1)).simplify(0)
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(free)))
    return [shapely.get_coordinates(ring) * floor.resolution + floor.origin[:2] for ring in rings]


def index_walls(theirs, floor):
    """Give ir-sim the floor's outline in short pieces, since it casts at every line that a beam crosses."""
    [walls] = [each for each in theirs.obstacle_list if each.shape == "map"]
    walls.linestrings = [
        shapely.LineString(ring[first : first + EDGES_IN_A_PIECE + 1])
        for ring in outline_of(floor)
        for first in range(0, len(ring) - 1, EDGES_IN_A_PIECE)
    ]
    walls.geometry_tree = shapely.STRtree(walls.linestrings)


def open_world(map_path):
    """Return our environment and ir-sim's, with the default robot and four chair legs. The map is not tidied."""
    import irsim

    ours = make_navigation(map_path, world={"tidy": False, "clutter": LEGS, "clutter_radius": [LEG_RADIUS, LEG_RADIUS]})
    robot = ours.site.robot
    lidar = ours.site.lidar
    [floor] = ours.site.maps
    rows, columns = floor.solid.shape
    world = {
        "height": rows * floor.resolution,
        "width": columns * floor.resolution,
        "offset": list(floor.origin[:2]),
        "step_time": robot.period,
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
        # Pilot says when the robot has arrived.
        "goal": [-1000, -1000, 0],
        "sensors": [sensor],
    }
    leg = {"shape": {"name": "circle", "radius": LEG_RADIUS}, "state": [0, 0, 0]}
    with tempfile.TemporaryDirectory() as folder:
        # ir-sim takes unknown space for floor, so it gets an image in which the edge of all that is solid is black.
        is_edge = floor.solid & binary_dilation(~floor.solid, np.ones((3, 3)))
        world["obstacle_map"] = str(Path(folder, "map.png"))
        Image.fromarray(np.where(is_edge[::-1], 0, 255).astype(np.uint8)).save(world["obstacle_map"])
        path = Path(folder, "world.yaml")
        path.write_text(yaml.safe_dump({"world": world, "robot": [body], "obstacle": [leg] * LEGS}))
        theirs = irsim.make(str(path), display=False, disable_all_plot=True, log_level="CRITICAL", seed=0)
    return ours, theirs


def begin_episode(ours, theirs, episode):
    """Give ir-sim the start and the chair legs of one of our routes. Return its plan, as x + iy, and its heading."""
    _, info = ours.reset(seed=FIRST_SEED + episode)
    world = ours.simulator.worlds[0]
    places = [ours.site.layouts[0].in_frame(complex(x, y)) for x, y, *_ in world["disc"][: world["discs"]]]
    legs = [each for each in theirs.obstacle_list if each.shape == "circle"]
    for leg, place in zip_longest(legs, places, fillvalue=0j):
        leg.set_state([place.real, place.imag, 0], init=True)
    theirs.robot.set_state(info["pose"].tolist(), init=True)
    theirs.reset()
    # On every step, ir-sim tests the whole map against each obstacle. Unprepared, that is nine tenths of its time.
    shapely.prepare([each.geometry for each in theirs.obstacle_list])
    theirs.robot.sensor_step()
    return info["plan"] @ [1, 1j], info["heading"]


def run_episode(ours, theirs, pilot, episode):
    """Return how the episode ended, the length of its plan, and its seconds. Commands reach ir-sim with a delay."""
    route, goal_yaw = begin_episode(ours, theirs, episode)
    length = np.abs(np.diff(route)).sum()
    delay = np.random.default_rng(episode).uniform(*ours.site.robot.delay) / pilot.period
    whole_periods = int(delay)
    commands = [np.zeros(2)] * (whole_periods + 1)
    robot = theirs.robot
    pilot.reset()
    steps = math.ceil(pilot.seconds_for(length) / pilot.period)
    for step in range(steps):
        x, y, yaw = robot.state.ravel()[:3]
        points = (route - complex(x, y)) * np.exp(-1j * yaw)
        plan = np.stack([points.real, points.imag], 1)
        heading = None if goal_yaw is None else goal_yaw - yaw
        velocity = robot.velocity.ravel()
        if pilot.has_arrived(plan, velocity, heading):
            return "arrived", length, step * pilot.period
        scan = SimpleNamespace(**robot.get_lidar_scan())
        commands.insert(0, np.array(pilot.command(scan, 0.0, plan, velocity, heading=heading)))
        newer, older = commands[whole_periods : whole_periods + 2]
        theirs.step((newer + (delay - whole_periods) * (older - newer))[:, None])
        if robot.collision:
            return "collided", length, step * pilot.period
    return "timed_out", length, steps * pilot.period


def drive(map_path, graph_path, episodes):
    """Count how the drives of an exported graph end, through `Pilot`."""
    ours, theirs = open_world(map_path)
    index_walls(theirs, ours.site.maps[0])
    pilot = Pilot(graph_path)
    endings = [run_episode(ours, theirs, pilot, episode) for episode in range(episodes)]
    counts = {name: sum(each[0] == name for each in endings) for name in ("arrived", "collided", "timed_out")}
    metres, seconds = np.sum([each[1:] for each in endings if each[0] == "arrived"], 0)
    return {"episodes": episodes, **counts, "mean_speed": metres / seconds}


def rates(map_path):
    """Return both simulators' steps a second on one core, with the same beams and random commands."""
    torch.set_num_threads(1)
    share_threads.cache_clear()
    share_threads()
    ours, theirs = open_world(map_path)
    index_walls(theirs, ours.site.maps[0])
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
