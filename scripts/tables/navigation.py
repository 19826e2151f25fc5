"""The tables of results/navigation/README.md."""

from scripts.tables.common import collided_cell, has, read, read_seeds, table

CLUTTER = {"clear": "none", "legs": "four chair legs", "default": "the default clutter"}
BASELINES = {"pursuit": "regulated pure pursuit", "window": "dynamic window"}
TRAININGS = {
    "willow": "Willow",
    "turtlebot": "TurtleBot 4 on Willow",
    "barn_plan": "BARN, with a plan and a real robot's faults",
    "barn": "BARN, with no plan and an exact robot",
}
CERTIFICATE_COLUMNS = ["Arrived", "Collided", "Verdict", "Seconds to arrive", "Mean speed"]


def certificate_cells(certificate):
    # The estimate of `arrival` is the chance of not arriving.
    arrived = 1 - certificate["constraints"]["arrival"]["estimate"]
    cells = [f"{arrived:.1%}", collided_cell(certificate), certificate["verdict"]]
    measures = certificate["measures"]
    for name, form in (("seconds_to_arrive", ".1f"), ("mean_speed", ".2f")):
        cells.append(format(measures[name], form) if name in measures else "")
    return cells


def willow(results):
    rows = []
    for clutter, title in CLUTTER.items():
        for seed, run in read_seeds(results, "navigation/willow").items():
            rows.append([title, f"policy, seed {seed}", *certificate_cells(run.get(clutter, run))])
            title = ""
        for name, controller in BASELINES.items():
            if has(results, f"navigation/{name}_{clutter}"):
                rows.append([title, controller, *certificate_cells(read(results, f"navigation/{name}_{clutter}"))])
    return table(["On the route", "Controller", *CERTIFICATE_COLUMNS], rows)


def tasks(results):
    rows = []
    for name, title in TRAININGS.items():
        for seed, run in read_seeds(results, f"navigation/{name}").items():
            # BARN is judged on the worlds that were kept out of training.
            cells = certificate_cells(run.get("unseen", run))
            rows.append([title, seed, *cells, f"{run['cpu_seconds']:.0f}", f"{run['stock_steps']:,.0f}"])
            title = ""
    return table(["Task", "Seed", *CERTIFICATE_COLUMNS, "CPU seconds", "Stock steps"], rows)


def in_irsim(results):
    rows = [
        [seed, run["episodes"], run["arrived"], run["collided"], run["timed_out"], f"{run['mean_speed']:.2f}"]
        for seed, run in read_seeds(results, "navigation/irsim").items()
    ]
    return table(["Seed", "Episodes", "Arrived", "Collided", "Timed out", "Mean speed"], rows)


def speed(results):
    rates = read(results, "navigation/rates")
    row = [f"{rates['native']:,.0f}", f"{rates['irsim']:,.0f}", f"{rates['native'] / rates['irsim']:,.0f}"]
    return table(["Native", "ir-sim", "Ratio"], [row])
