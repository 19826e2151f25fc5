"""The jobs behind results/depot: other drives, crowds and rare failures. Those in ir-sim need ir-sim and pyrvo."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from saferl_dual import certify, export, make_navigation
from scripts.experiments import DEPOT_SEEDS
from scripts.jobs.navigation import BASELINES, map_path, trained
from scripts.measuring import script
from scripts.navigation import open_floor
from scripts.navigation.dodging import Dodging, FullSpeed

BASELINE_EPISODES = 100
# With the shield they come near the policy, and more episodes are needed to tell them apart.
DODGING_EPISODES = 500
IRSIM_EPISODES = 100
OMNI = {"robot.drive": "omni"}
CROWD = {"world.people": 20, "world.people_yield": False}
ALL_AROUND = {"lidar.angle_min": -3.1416, "lidar.angle_max": 3.1416, "lidar.beams": 240}


class Case(NamedTuple):
    map: str
    delta: float
    keys: dict


CASES = {
    "differential": Case("depot", 0.01, {}),
    "omni": Case("depot", 0.01, OMNI),
    "ackermann": Case("depot", 0.01, {"robot.drive": "ackermann", "robot.min_turn_radius": 0.6}),
    "rare": Case("depot", 0.0001, {}),
    "crowd": Case("depot", 0.05, CROWD),
    "open_crowd": Case("open floor", 0.05, OMNI | CROWD | {"world.clutter": 0}),
    "open_crowd_all_around": Case("open floor", 0.05, OMNI | CROWD | ALL_AROUND | {"world.clutter": 0}),
}
# The seeds whose graphs are kept, and driven in ir-sim.
IN_IRSIM = {"omni": 22, "ackermann": 21, "open_crowd": 21}


def map_of(case, data, scratch):
    if case.map == "open floor":
        return open_floor.write_map(Path(scratch))
    return map_path(data, case.map)


def graph_path(results, name):
    return results / "depot" / f"{name}_seed{IN_IRSIM[name]}.onnx"


def policy(results, data, name, seed):
    case = CASES[name]
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        keys = [f"--set={key}={json.dumps(value)}" for key, value in case.keys.items()]
        result = trained(run, seed, "--map", map_of(case, data, scratch), "--delta", case.delta, *keys)
        if seed == IN_IRSIM.get(name):
            graph_path(results, name).unlink(missing_ok=True)
            export(run, graph_path(results, name))
        if seed == IN_IRSIM.get(name) and name == "open_crowd":
            moving_picture = results / "navigation" / "replay.gif"
            moving_picture.unlink(missing_ok=True)
            subprocess.run(
                [sys.executable, "-m", "saferl_dual", "replay", run, "--episodes", "1,2", "--out", moving_picture],
                check=True,
            )
    return result


def baseline(data, name, controller):
    case = CASES[name]
    with tempfile.TemporaryDirectory() as scratch:
        env = make_navigation(map_of(case, data, scratch), **case.keys)
        driver = (BASELINES | {"full_speed": FullSpeed})[controller.removesuffix("_dodging")](env.site)
        episodes = BASELINE_EPISODES
        if controller.endswith("_dodging"):
            driver = Dodging(env, driver)
            episodes = DODGING_EPISODES
        return certify(driver, env, case.delta, episodes, DEPOT_SEEDS[0], baselines=False).to_dict()


def in_irsim(results, data, name):
    with tempfile.TemporaryDirectory() as scratch:
        source = map_of(CASES[name], data, scratch)
        return script("navigation.in_irsim", "drive", source, graph_path(results, name), IRSIM_EPISODES)


def jobs(results, data):
    for name, case in CASES.items():
        for seed in DEPOT_SEEDS:
            yield f"depot/{name}_seed{seed}", partial(policy, results, data, name, seed)
        controllers = list(BASELINES)
        if case.keys.get("world.people"):
            controllers += [f"{each}_dodging" for each in BASELINES]
            if case.keys.get("robot.drive") == "omni":
                controllers.append("full_speed_dodging")
        # The rare failures have the robot and the world of the first case.
        if name != "rare":
            for controller in controllers:
                yield f"depot/{name}_{controller}", partial(baseline, data, name, controller)
    for name in IN_IRSIM:
        yield f"depot/irsim_{name}", partial(in_irsim, results, data, name)
