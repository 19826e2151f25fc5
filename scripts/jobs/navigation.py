"""The jobs behind results/navigation. Those in ir-sim need `pip install ir-sim`."""

import tempfile
from functools import partial
from pathlib import Path

from saferl_dual import certify, export, make_navigation
from saferl_dual.tasks.safety_gym import bench
from scripts.experiments import NAV2_MAPS, NAVIGATION_DELTAS, SEEDS
from scripts.measuring import command, script
from scripts.navigation import barn
from scripts.navigation.dynamic_window import DynamicWindow

IRSIM_EPISODES = 300
DYNAMIC_WINDOW_EPISODES = 300


def map_path(data, name):
    return data / "maps" / f"{name}.yaml"


def prepare(name, data, scratch):
    """Write the files that a task needs, and return what to train on and what to test on."""
    if name == "barn":
        barn.write_worlds(data, scratch)
        return scratch / "seen.toml", scratch / "unseen.toml"
    if name == "people":
        source = scratch / "people.toml"
        source.write_text(f"task = 'navigation'\nworld = {{ maps = '{map_path(data, 'depot')}', people = 10 }}")
    elif name == "rooms":
        source = "navigation"
    else:
        source = map_path(data, name)
    return source, source


def graph_path(results, seed):
    return results / "navigation" / f"depot_seed{seed}.onnx"


def train(results, data, name, seed):
    """Train and certify on one task, and add the further tests that the page shows for it."""
    with tempfile.TemporaryDirectory() as scratch:
        training_source, test_source = prepare(name, data, Path(scratch))
        run = Path(scratch, "run")
        result = command("train", training_source, "--delta", NAVIGATION_DELTAS[name], "--seed", seed, "--out", run)
        stock_rate = bench.rates_in_turn({"stock": bench.stock_training()}, 1)["stock"]
        result["stock_steps"] = round(result["seconds"] * stock_rate, -2)
        if name == "depot":
            export(run, graph_path(results, seed))
            result["graph"] = graph_path(results, seed).name
        elif name == "barn":
            result["unseen"] = command("evaluate", run, "--env", test_source)
        elif name == "rooms":
            for map_name in NAV2_MAPS:
                result[map_name] = command("evaluate", run, "--env", map_path(data, map_name))
    return result


def dynamic_window(data, name):
    with tempfile.TemporaryDirectory() as scratch:
        _, test_source = prepare(name, data, Path(scratch))
        env = make_navigation(test_source)
        controller = DynamicWindow(env.site.robot, env.site.lidar)
        delta = NAVIGATION_DELTAS[name]
        return certify(controller, env, delta, DYNAMIC_WINDOW_EPISODES, SEEDS[0], baselines=False).to_dict()


def jobs(results, data):
    depot = map_path(data, "depot")
    for seed in SEEDS:
        for name in NAVIGATION_DELTAS:
            yield f"navigation/{name}_seed{seed}", partial(train, results, data, name, seed)
        drive = partial(script, "navigation.in_irsim", "drive", depot, graph_path(results, seed), IRSIM_EPISODES)
        yield f"navigation/irsim_seed{seed}", drive
    for name in NAVIGATION_DELTAS:
        yield f"navigation/{name}_window", partial(dynamic_window, data, name)
    yield "navigation/rates", partial(script, "navigation.in_irsim", "rates", depot)
