"""The table of results/memory/README.md."""

from scripts.suite.hidden_velocities import SEEDS, TASKS
from scripts.tables.common import collided_cell, has, read, table
from scripts.tables.third_party import return_cell

POLICIES = {"shown": "shown", "recurrent": "hidden, with memory", "hidden": "hidden, with none"}


def hidden_velocities(results):
    rows = []
    for make_env, _, title, steps in TASKS:
        labels = [title, f"{steps:,}"]
        for policy, velocities in POLICIES.items():
            for seed in SEEDS:
                name = f"memory/{make_env.__name__}_{policy}_seed{seed}"
                if not has(results, name):
                    continue
                run = read(results, name)
                outcome = [return_cell(run["mean_return"]), collided_cell(run), run["verdict"], run["cpu_seconds"]]
                rows.append([*labels, velocities, seed, *outcome])
                labels = ["", ""]
    return table(["Environment", "Steps", "Velocities", "Seed", "Return", "Collided", "Verdict", "CPU seconds"], rows)
