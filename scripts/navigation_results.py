"""Measure the navigation task, and write FOLDER/README.md. DATA has maps/ and BARN's cylinders.

    python -m scripts.navigation_results FOLDER DATA [PATTERN]

A result whose file exists is skipped. Times mean something only on a quiet machine. It needs `pip install ir-sim`.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from saferl_dual import certify, export, make_navigation
from saferl_dual.envs.kernels.engine import share_threads
from saferl_dual.tasks.navigation.env import NavigationBatch
from saferl_dual.tasks.safety_gym import bench
from scripts.measuring import command, run_missing
from scripts.navigation import barn, in_irsim
from scripts.navigation.dynamic_window import DynamicWindow
from scripts.navigation.page import page
from scripts.pages import SEEDS

MAPS = ("depot", "warehouse", "tb3_sandbox")
IRSIM_EPISODES, BASELINE_EPISODES = 300, 300


def trained(scratch, source, delta, seed, judges):
    """`judges` take the run's folder, and each gives one more result."""
    run = Path(tempfile.mkdtemp(dir=scratch))
    result = command("train", source, "--delta", delta, "--seed", seed, "--out", run)
    result["stock_steps"] = round(result["seconds"] * bench.rates_in_turn({"": bench.stock_training()}, 1)[""], -2)
    return result | {name: judge(run) for name, judge in judges.items()}


def elsewhere(source, run):
    return command("evaluate", run, "--env", source)


def keep_graph(path, run):
    export(run, path)
    return path.name


def dynamic_window(source, delta):
    site = (env := make_navigation(source)).site
    return certify(
        DynamicWindow(site.robot, site.lidar), env, delta, BASELINE_EPISODES, SEEDS[0], baselines=False
    ).to_dict()


def simulator_rates(map_path):
    """On one core, with the same beams, and commands that wander."""
    torch.set_num_threads(1)
    share_threads.cache_clear()
    share_threads()
    ours, theirs = in_irsim.open_world(map_path, beams=61)
    (batch := NavigationBatch(ours.site, 1024)).reset(0)
    rng = np.random.default_rng(0)

    def native():
        for _ in range(200):
            batch.simulator.step(rng.uniform([0, -2], [1, 2], (1024, 2)))
        return 200 * 1024

    def peer():
        in_irsim.begin(ours, theirs, int(rng.integers(1000)))
        for _ in range(100):
            theirs.step(rng.uniform([0, -2], [1, 2])[:, None])
        return 100

    native(), peer()
    return bench.rates_in_turn({"native": native, "irsim": peer}, 8)


def jobs(folder, data, scratch):
    maps = {name: data.resolve() / f"maps/{name}.yaml" for name in MAPS}
    barn.write_worlds(data, scratch)
    (people := scratch / "people.toml").write_text(
        f"task = 'navigation'\nworld = {{ maps = '{maps['depot']}', people = 10 }}"
    )
    tasks = {name: (path, 0.01, {}) for name, path in maps.items()}
    tasks["barn"] = scratch / "seen.toml", 0.02, {"unseen": partial(elsewhere, scratch / "unseen.toml")}
    tasks["people"] = people, 0.05, {}
    tasks["rooms"] = "navigation", 0.01, {name: partial(elsewhere, path) for name, path in maps.items()}
    for seed in SEEDS:
        for name, (source, delta, judges) in tasks.items():
            if name == "depot":
                judges = {"graph": partial(keep_graph, folder / f"depot_seed{seed}.onnx")}
            yield f"{name}_seed{seed}", partial(trained, scratch, source, delta, seed, judges)
        graph = folder / f"depot_seed{seed}.onnx"
        yield f"irsim_seed{seed}", partial(in_irsim.drive, graph, maps["depot"], IRSIM_EPISODES)
    for name, (source, delta, _) in tasks.items():
        yield f"{name}_window", partial(dynamic_window, scratch / "unseen.toml" if name == "barn" else source, delta)
    yield "rates", partial(simulator_rates, maps["depot"])


if __name__ == "__main__":
    folder, data, pattern = (*sys.argv[1:], "")[:3] if len(sys.argv) in (3, 4) else sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        run_missing(Path(folder), jobs(Path(folder), Path(data), Path(scratch)), pattern)
    (Path(folder) / "README.md").write_text(page(Path(folder)))
