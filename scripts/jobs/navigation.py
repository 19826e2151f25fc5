"""The jobs behind results/navigation. Those in ir-sim need `pip install ir-sim`."""

import tempfile
import time
from functools import partial
from pathlib import Path

from saferl_dual import certify, export, make_navigation
from saferl_dual.tasks.safety_gym import bench
from scripts.experiments import BARN_DELTA, NAVIGATION_DELTA, ROUTE_SEEDS, SEEDS
from scripts.measuring import command, script
from scripts.navigation import barn
from scripts.navigation.dynamic_window import DynamicWindow
from scripts.navigation.pure_pursuit import RegulatedPurePursuit

IRSIM_EPISODES = 200
POLICY_EPISODES = 3000
BASELINE_EPISODES = 500
BASELINES = {"pursuit": RegulatedPurePursuit, "window": DynamicWindow}
# What stands on Willow's routes, as keys of [world].
CLUTTER = {"default": {}, "clear": {"clutter": 0}, "legs": {"clutter": 4, "clutter_radius": [0.015, 0.02]}}


def map_path(data, name):
    return data / "maps" / f"{name}.yaml"


def graph_path(results, seed):
    return results / "navigation" / f"willow_seed{seed}.onnx"


def trained(run, seed, *arguments):
    """Run the whole command, and add the steps that stock SB3 makes in as many CPU seconds."""
    result = command("train", *arguments, "--seed", seed, "--out", run)
    work = bench.stock_training()
    started = time.process_time()
    stock_rate = work() / (time.process_time() - started)
    return result | {"stock_steps": round(result["cpu_seconds"] * stock_rate, -2)}


def willow(results, data, seed):
    """Train with the defaults, and certify the policy with other clutter too."""
    source = map_path(data, "willow")
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        result = trained(run, seed, "--map", source, "--delta", NAVIGATION_DELTA)
        if seed == ROUTE_SEEDS[0]:
            graph_path(results, seed).unlink(missing_ok=True)
            export(run, graph_path(results, seed))
        for name in ("clear", "legs"):
            env = make_navigation(source, world=CLUTTER[name])
            result[name] = certify(run, env, episodes=POLICY_EPISODES, seed=seed, baselines=False).to_dict()
    return result


def baseline(data, name, clutter):
    env = make_navigation(map_path(data, "willow"), world=CLUTTER[clutter])
    controller = BASELINES[name](env.site)
    return certify(controller, env, NAVIGATION_DELTA, BASELINE_EPISODES, ROUTE_SEEDS[0], baselines=False).to_dict()


def turtlebot(data, seed):
    with tempfile.TemporaryDirectory() as scratch:
        robot = data / "turtlebot4_nav2.yaml"
        arguments = "--map", map_path(data, "willow"), "--robot", robot, "--delta", NAVIGATION_DELTA
        return trained(Path(scratch, "run"), seed, *arguments)


def in_barn(data, seed, has_plan):
    with tempfile.TemporaryDirectory() as scratch:
        barn.write_worlds(data, Path(scratch), has_plan)
        run = Path(scratch, "run")
        result = trained(run, seed, Path(scratch, "seen.toml"), "--delta", BARN_DELTA)
        return result | {"unseen": command("evaluate", run, "--env", Path(scratch, "unseen.toml"))}


def jobs(results, data):
    for seed in ROUTE_SEEDS:
        yield f"navigation/willow_seed{seed}", partial(willow, results, data, seed)
        yield f"navigation/turtlebot_seed{seed}", partial(turtlebot, data, seed)
    yield f"navigation/barn_plan_seed{ROUTE_SEEDS[0]}", partial(in_barn, data, ROUTE_SEEDS[0], True)
    for seed in SEEDS:
        yield f"navigation/barn_seed{seed}", partial(in_barn, data, seed, False)
    for name in BASELINES:
        for clutter in CLUTTER:
            yield f"navigation/{name}_{clutter}", partial(baseline, data, name, clutter)
    source = map_path(data, "willow")
    graph = graph_path(results, ROUTE_SEEDS[0])
    yield (
        f"navigation/irsim_seed{ROUTE_SEEDS[0]}",
        partial(script, "navigation.in_irsim", "drive", source, graph, IRSIM_EPISODES),
    )
    yield "navigation/rates", partial(script, "navigation.in_irsim", "rates", source)
