"""The tables of results/budget/README.md."""

from scripts.suite.budgets import APPLIED, SCRATCH
from scripts.tables.applied import number, side_cell
from scripts.tables.common import collided_cell, joined, read, read_seeds, table

SPEED_NAMES = {
    "ours": "`LagrangianSAC`",
    "stock_at_our_sizes": "SB3's SAC, with the same layers and batches",
    "stock": "SB3's SAC, with its defaults",
}


def measured_cell(run):
    if "collision" in run["constraints"]:
        return collided_cell(run)
    return f"a mean cost of {run['constraints']['cost']['estimate']:.2g} in {run['episodes']:,}"


def scratch(results):
    rows = []
    for name in SCRATCH:
        for seed, run in read_seeds(results, f"budget/{name}").items():
            steps = [f"{run[key]:,}" for key in ("budget", "simulator_steps", "steps")]
            outcome = [number(run["mean_return"]), measured_cell(run), run["verdict"]]
            rows.append([name, seed, *steps, *outcome, f"{sum(run['training_failures'].values()):,}"])
    header = ["Problem", "Seed", "Budget", "Used", "In training", "Return", "Failed", "Verdict"]
    return table([*header, "Failures in training"], rows)


def applied(results):
    rows = []
    for name in APPLIED:
        longer_runs = read_seeds(results, f"applied/{name}_controller").values()
        longer_gains = joined([run["choice"]["gain"]["estimate"] for run in longer_runs], ".3g")
        for seed, run in read_seeds(results, f"budget/{name}").items():
            choice = run["choice"]
            gain = f"{choice['gain']['lower']:.3g} to {choice['gain']['upper']:.3g}"
            setting = [name, f"{run['budget']:,}", run["algorithm"].upper(), seed]
            sides = [side_cell(choice["controller"]), side_cell(choice["policy"])]
            rows.append([*setting, *sides, gain, run["verdict"], choice["conclusion"], longer_gains])
    header = ["Problem", "Budget", "Learner", "Seed", "Controller", "Policy", "Gain", "Verdict", "Conclusion"]
    return table([*header, "PPO's gains in five times the steps"], rows)


def speed(results):
    times = read(results, "budget/speed")["milliseconds"]
    rows = [[label, f"{times[name]:.1f}", f"{times[name] / times['ours']:.1f}"] for name, label in SPEED_NAMES.items()]
    return table(["Learner", "Milliseconds for each step", "As a multiple of ours"], rows)
