"""Measurements in ir-sim, which has its own lidar, kinematics and contacts. The routes and the solid cells are ours.

    python -m scripts.navigation.in_irsim drive MAP.yaml POLICY.onnx EPISODES
    python -m scripts.navigation.in_irsim rates MAP.yaml

Both print JSON. They need `pip install ir-sim`, and a graph that was trained in a crowd needs pyrvo too.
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
from saferl_dual.tasks.navigation.settings import PERSON_RADIUS
from saferl_dual.tasks.navigation.sim.drives import drive_of
from saferl_dual.tasks.navigation.sim.records import ERRAND_STRIDE
from saferl_dual.tasks.safety_gym import bench
from scripts.navigation.orca_crowd import OrcaCrowd

# Far from any seed of training or of a certificate.
FIRST_SEED = 2**40
LEGS = 4
LEG_RADIUS = 0.015
EDGES_IN_A_PIECE = 16
KINEMATICS = {"differential": "diff", "omni": "omni_angular", "ackermann": "acker"}
# A car's wheelbase, as a share of its turning radius.
WHEELBASE_SHARE = 0.5


def outline_of(floor):
    """Return the rings around a map's free cells, each as [P, 2] in the map's frame."""
    is_free = np.pad(~floor.solid, [(0, 0), (1, 1)])
    rows, begins = np.nonzero(is_free[:, 1:] & ~is_free[:, :-1])
    _, ends = np.nonzero(~is_free[:, 1:] & is_free[:, :-1])
    free = shapely.union_all(shapely.box(begins, rows, ends, rows + 1)).simplify(0)
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(free)))
    return [shapely.get_coordinates(ring) * floor.resolution + floor.origin[:2] for ring in rings]


def body_of(robot, lidar):
    """Return ir-sim's description of the robot. Its car takes a steering angle in place of a turn rate."""
    _, least, most, accelerations = (list(each) for each in zip(*drive_of(robot), strict=True))
    kinematics = {"name": KINEMATICS[robot.drive]}
    if robot.min_turn_radius:
        kinematics["wheelbase"] = WHEELBASE_SHARE * robot.min_turn_radius
        most[1] = math.atan(WHEELBASE_SHARE)
        least[1] = -most[1]
        accelerations[1] = robot.max_turn_accel * kinematics["wheelbase"] / robot.max_speed
    sensor = {
        "name": "lidar2d",
        "range_max": lidar.range_max,
        "angle_range": lidar.angle_max - lidar.angle_min,
        "number": lidar.beams,
        "noise": True,
        "std": lidar.noise,
    }
    return {
        "kinematics": kinematics,
        "shape": {"name": "circle", "radius": robot.radius},
        "vel_min": least,
        "vel_max": most,
        "acce": accelerations,
        # Pilot says when the robot has arrived.
        "goal": [-1000, -1000, 0],
        "sensors": [sensor],
    }


class InIrsim:
    """Our routes in ir-sim, on a map that is not tidied. They have four chair legs, or else an ORCA crowd."""

    def __init__(self, map_path, robot=None, people=0):
        import irsim

        legs = 0 if people else LEGS
        world = {"tidy": False, "clutter": legs, "clutter_radius": [LEG_RADIUS] * 2}
        self.ours = make_navigation(
            map_path, robot=robot or {}, world=world | {"people": people, "people_yield": False}
        )
        site = self.ours.site
        self.robot = site.robot
        [floor] = site.maps
        [self.layout] = site.layouts
        rows, columns = floor.solid.shape
        description = {
            "height": rows * floor.resolution,
            "width": columns * floor.resolution,
            "offset": list(floor.origin[:2]),
            "step_time": self.robot.period,
        }
        radii = [LEG_RADIUS] * legs + [PERSON_RADIUS] * people
        discs = [{"shape": {"name": "circle", "radius": radius}, "state": [0, 0, 0]} for radius in radii]
        with tempfile.TemporaryDirectory() as folder:
            # ir-sim takes unknown space for floor, so its image has the edge of all that is solid in black.
            is_edge = floor.solid & binary_dilation(~floor.solid, np.ones((3, 3)))
            description["obstacle_map"] = str(Path(folder, "map.png"))
            Image.fromarray(np.where(is_edge[::-1], 0, 255).astype(np.uint8)).save(description["obstacle_map"])
            path = Path(folder, "world.yaml")
            body = body_of(self.robot, site.lidar)
            path.write_text(yaml.safe_dump({"world": description, "robot": [body], "obstacle": discs}))
            self.theirs = irsim.make(str(path), display=False, disable_all_plot=True, log_level="CRITICAL", seed=0)
        self.discs = [each for each in self.theirs.obstacle_list if each.shape == "circle"]
        rings = outline_of(floor)
        self._index_walls(rings)
        self.crowd = None
        if people:
            places = self.layout.in_frame(self.layout.places["x"] + 1j * self.layout.places["y"])
            self.crowd = OrcaCrowd(rings, places, self.robot.period)

    def _index_walls(self, rings):
        """Give ir-sim the floor's outline in short pieces, since it casts at every line that a beam crosses."""
        [self.walls] = [each for each in self.theirs.obstacle_list if each.shape == "map"]
        self.walls.linestrings = [
            shapely.LineString(ring[first : first + EDGES_IN_A_PIECE + 1])
            for ring in rings
            for first in range(0, len(ring) - 1, EDGES_IN_A_PIECE)
        ]
        self.walls.geometry_tree = shapely.STRtree(self.walls.linestrings)

    def begin(self, episode):
        """Take the start and the discs of one of our routes. Return its plan, as x + iy, and its heading."""
        _, info = self.ours.reset(seed=FIRST_SEED + episode)
        world = self.ours.simulator.worlds[0]
        places = [self.layout.in_frame(complex(x, y)) for x, y, *_ in world["disc"][: world["discs"]]]
        for disc, place in zip_longest(self.discs, places, fillvalue=0j):
            disc.set_state([place.real, place.imag, 0], init=True)
        if self.crowd:
            speeds = world["errand"][: len(places), ERRAND_STRIDE] / self.robot.period
            self.crowd.begin(places, speeds.tolist(), np.random.default_rng([episode, 1]))
        steering = [0.0] if self.robot.min_turn_radius else []
        self.theirs.robot.set_state([*info["pose"].tolist(), *steering], init=True)
        self.theirs.reset()
        # On every step, ir-sim tests the whole map against each obstacle. Unprepared, that is nine tenths of its time.
        shapely.prepare(self.walls.geometry)
        self.theirs.robot.sensor_step()
        return info["plan"] @ [1, 1j], info["heading"]

    def step(self, command):
        """Carry out a command of ours for one period, and return the velocity that the wheels report."""
        if self.crowd:
            for disc, place in zip(self.discs, self.crowd.step(), strict=True):
                disc.set_state([place.real, place.imag, 0])
        robot = self.theirs.robot
        if not self.robot.min_turn_radius:
            self.theirs.step(command[:, None])
            return robot.velocity.ravel()
        speed, turn = command
        wheelbase = WHEELBASE_SHARE * self.robot.min_turn_radius
        steering = math.atan(wheelbase * turn / speed) if speed else 0.0
        yaw = robot.state[2, 0]
        self.theirs.step(np.array([[speed], [steering]]))
        return np.array([robot.velocity[0, 0], math.remainder(robot.state[2, 0] - yaw, math.tau) / self.robot.period])


def run_episode(simulation, pilot, episode):
    """Return how the episode ended, the length of its plan, and its seconds. Commands reach ir-sim with a delay."""
    route, goal_yaw = simulation.begin(episode)
    length = np.abs(np.diff(route)).sum()
    delay = np.random.default_rng(episode).uniform(*simulation.robot.delay) / pilot.period
    whole_periods = int(delay)
    velocity = np.array(pilot.stop)
    commands = [velocity] * (whole_periods + 1)
    robot = simulation.theirs.robot
    pilot.reset()
    steps = math.ceil(pilot.seconds_for(length) / pilot.period)
    for step in range(steps):
        x, y, yaw = robot.state.ravel()[:3]
        points = (route - complex(x, y)) * np.exp(-1j * yaw)
        plan = np.stack([points.real, points.imag], 1)
        heading = None if goal_yaw is None else goal_yaw - yaw
        if pilot.has_arrived(plan, velocity, heading):
            return "arrived", length, step * pilot.period
        scan = SimpleNamespace(**robot.get_lidar_scan())
        commands.insert(0, np.array(pilot.command(scan, 0.0, plan, velocity, heading=heading)))
        newer, older = commands[whole_periods : whole_periods + 2]
        velocity = simulation.step(newer + (delay - whole_periods) * (older - newer))
        if robot.collision:
            return "collided", length, step * pilot.period
    return "timed_out", length, steps * pilot.period


def drive(map_path, graph_path, episodes):
    """Count how the drives of an exported graph end, through `Pilot`, with the robot and the crowd of its training."""
    pilot = Pilot(graph_path)
    simulation = InIrsim(map_path, pilot.course["robot"], pilot.course["world"]["people"])
    endings = [run_episode(simulation, pilot, episode) for episode in range(episodes)]
    counts = {name: sum(each[0] == name for each in endings) for name in ("arrived", "collided", "timed_out")}
    metres, seconds = np.sum([each[1:] for each in endings if each[0] == "arrived"], 0)
    return {"episodes": episodes, **counts, "mean_speed": metres / seconds}


def rates(map_path):
    """Return both simulators' steps a second on one core, with the same beams and random commands."""
    torch.set_num_threads(1)
    share_threads.cache_clear()
    share_threads()
    simulation = InIrsim(map_path)
    batch = NavigationBatch(simulation.ours.site, 1024)
    batch.reset(0)
    rng = np.random.default_rng(0)

    def step_native():
        for _ in range(200):
            batch.simulator.step(rng.uniform([0, -2], [1, 2], (1024, 2)))
        return 200 * 1024

    def step_irsim():
        simulation.begin(int(rng.integers(1000)))
        for _ in range(100):
            simulation.step(rng.uniform([0, -2], [1, 2]))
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
