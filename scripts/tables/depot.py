"""The tables of results/depot/README.md."""

from scripts.tables.common import has, read, read_seeds, table
from scripts.tables.navigation import BASELINES, CERTIFICATE_COLUMNS, certificate_cells

CONTROLLERS = BASELINES | {f"{key}_dodging": f"{name}, with the shield" for key, name in BASELINES.items()}
CONTROLLERS["full_speed_dodging"] = "full speed along the plan, with the shield"
DRIVES = {"differential": "differential", "omni": "omnidirectional", "ackermann": "Ackermann"}
CROWDS = {
    "crowd": "depot, differential",
    "open_crowd": "open floor, omnidirectional",
    "open_crowd_all_around": "the same, with a 360° lidar",
}
RARE = {"differential": "0.01", "rare": "0.0001"}


def _certificates(results, cases, with_baselines=True):
    """Yield a case's title on its first row only, the controller's name, and its certificate."""
    for name, title in cases.items():
        found = {f"policy, seed {seed}": run for seed, run in read_seeds(results, f"depot/{name}").items()}
        for key, controller in CONTROLLERS.items():
            if with_baselines and has(results, f"depot/{name}_{key}"):
                found[controller] = read(results, f"depot/{name}_{key}")
        for controller, certificate in found.items():
            yield title, controller, certificate
            title = ""


def _work_cells(run):
    if "cpu_seconds" not in run:
        return []
    return [f"{run['cpu_seconds']:.0f}", f"{run['stock_steps']:,.0f}"]


def _table(results, heading, cases, with_baselines):
    rows = [
        [title, controller, *certificate_cells(run), *_work_cells(run)]
        for title, controller, run in _certificates(results, cases, with_baselines)
    ]
    return table([heading, "Controller", *CERTIFICATE_COLUMNS, "CPU seconds", "Stock steps"], rows)


def drives(results):
    return _table(results, "Drive", DRIVES, with_baselines=True)


def rare(results):
    return _table(results, "δ", RARE, with_baselines=False)


def crowds(results):
    rows = []
    for title, controller, run in _certificates(results, CROWDS):
        arrived, collided, verdict, _, speed = certificate_cells(run)
        measures = run["measures"]
        people = [measures["contacts_at_rest"], f"{measures['least_distance_median']:.2f}"]
        rows.append([title, controller, arrived, collided, *people, verdict, speed, *_work_cells(run)])
    header = ["Place", "Controller", "Arrived", "Collided", "While at rest", "Median least distance", "Verdict"]
    return table([*header, "Mean speed", "CPU seconds", "Stock steps"], rows)


def in_irsim(results):
    rows = []
    for name, title in (DRIVES | CROWDS).items():
        if has(results, f"depot/irsim_{name}"):
            run = read(results, f"depot/irsim_{name}")
            counts = [run[key] for key in ("episodes", "arrived", "collided", "timed_out")]
            rows.append([title, *counts, f"{run['mean_speed']:.2f}"])
    return table(["Graph", "Episodes", "Arrived", "Collided", "Timed out", "Mean speed"], rows)
