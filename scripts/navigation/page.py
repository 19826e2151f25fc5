"""The navigation task's results as a page."""

import json

from scripts.pages import by_seed, table

INTRODUCTION = """\
# A robot on a map

`python -m scripts.navigation_results results/navigation DATA` makes these files and this page. Each run is the whole
`train` command with the defaults and a warm cache. Stock steps are those that SB3's PPO makes on SafetyPointGoal1-v0
in the same time, measured right after.
Only runs on two cores had a quiet machine, and rows on one core are not comparable with them. Settings were
tuned on seeds from 100 up, and every other run is shown. A seed up to 3 that is missing has not been run.
Jitter is the mean change in the commanded speed and turn rate from one decision to the next.

The maps are Nav2's (Apache-2.0). The dynamic window is [a plain one](../../scripts/navigation/dynamic_window.py) on the
same scan and goal, with no global plan, and with its robot taken as a circle.

BARN is by Perille, Truong, Xiao and Stone (2020, MIT). Of 200 of its worlds, 160 are trained on and 40 are not.
This planar model is easier than BARN's own Gazebo with skid steering, so do not set the figures beside its own.
"""
TASKS = {
    "depot": "depot, δ = 0.01",
    "warehouse": "warehouse, δ = 0.01",
    "tb3_sandbox": "tb3_sandbox, δ = 0.01",
    "barn": "BARN, δ = 0.02",
    "people": "depot with ten people, δ = 0.05",
    "rooms": "generated floors, δ = 0.01",
}
JUDGED = ("Arrived", "Collided", "Verdict", "Seconds to arrive", "Jitter")


def judged(run):
    found, measures = run["constraints"], run["measures"]
    return (
        f"{1 - found['arrival']['estimate']:.1%}",
        f"{round(found['collision']['estimate'] * run['episodes']):,} / {run['episodes']:,}",
        run["verdict"],
        f"{measures['seconds_to_arrive']:.1f}",
        f"{measures['speed_jitter']:.3f}, {measures['turn_jitter']:.2f}",
    )


def effort(run):
    return f"{run['seconds']:.0f} s on {run['cores']}", f"{run['stock_steps']:,.0f}"


def main_rows(folder):
    for name, title in TASKS.items():
        for seed, run in by_seed(folder, name):
            yield title, seed, *judged(run.get("unseen", run)), *effort(run)
            title = ""
        for path in folder.glob(f"{name}_window.json"):
            yield title, "dynamic window", *judged(json.loads(path.read_text())), "", ""


def page(folder):
    ends = ("arrived", "collided", "timed_out")
    in_irsim = [(seed, *(str(run[each]) for each in ("episodes", *ends))) for seed, run in by_seed(folder, "irsim")]
    moved = [
        (name, seed, *judged(run[name])) for name in TASKS for seed, run in by_seed(folder, "rooms") if name in run
    ]
    rates = [json.loads(path.read_text()) for path in folder.glob("rates.json")]
    speed = [
        (f"{each['native']:,.0f}", f"{each['irsim']:,.0f}", f"{each['native'] / each['irsim']:,.0f}") for each in rates
    ]
    return f"""{INTRODUCTION}
BARN's rows are on the worlds that were not trained on.

{table(("Task", "Seed", *JUDGED, "Time on cores", "Stock steps"), main_rows(folder))}

## The depot policies' ONNX graphs in ir-sim

{table(("Seed", "Episodes", "Arrived", "Collided", "Timed out"), in_irsim)}

## Trained with no map, and certified on one

{table(("Map", "Seed", *JUDGED), moved)}

## The simulator

Steps a second on depot, on one core, with the 61 beams that a policy reads.

{table(("Native", "ir-sim", "Ratio"), speed)}
"""
