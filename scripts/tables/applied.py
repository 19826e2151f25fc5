"""The tables of results/applied/README.md."""

from scripts.applied import HELD_OUT, SCRATCH_STEPS, TUNED
from scripts.tables.common import collided_cell, read_seeds, risk, table


def number(value):
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def side_cell(side):
    """The return and the risk of the policy or of the controller, on the episodes that both ran."""
    return f"{number(side['mean_return']['estimate'])} / {risk(side):.3f}"


def controller_table(results, names):
    rows = []
    for name in names:
        for seed, run in read_seeds(results, f"applied/{name}_controller").items():
            choice = run["choice"]
            gain = f"{choice['gain']['lower']:.3g} to {choice['gain']['upper']:.3g}"
            setting = [name, run["constraints"]["collision"]["bound"], f"{run['steps']:,}", seed]
            sides = [side_cell(choice["controller"]), side_cell(choice["policy"])]
            training = [number(min(run["training_returns"])), f"{run['training_failures']['collision']:,}"]
            rows.append([*setting, *sides, gain, run["verdict"], choice["conclusion"], *training])
    header = ["Problem", "δ", "Steps", "Seed", "Controller", "Policy", "Gain", "Verdict", "Conclusion"]
    return table([*header, "Worst tenth of training", "Failures in training"], rows)


def tuned(results):
    return controller_table(results, TUNED)


def held_out(results):
    return controller_table(results, HELD_OUT)


def scratch(results):
    rows = []
    for name in SCRATCH_STEPS:
        for seed, run in read_seeds(results, f"applied/{name}_scratch").items():
            outcome = [number(run["mean_return"]), collided_cell(run), run["verdict"]]
            rows.append([name, f"{run['steps']:,}", seed, *outcome, f"{run['training_failures']['collision']:,}"])
    return table(["Problem", "Steps", "Seed", "Return", "Failed", "Verdict", "Failures in training"], rows)
