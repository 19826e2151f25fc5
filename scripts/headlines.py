"""The README's figures."""

from collections import Counter

from scripts.every_task import DELTA
from scripts.pages import SEEDS, fill, read, table
from scripts.result_tables import HEADLINE, MORE_SEEDS, run_name, short_name

SHOWN = [
    *HEADLINE,
    *((f"Safety{task}-v0", DELTA) for task in ("PointGoal2", "PointCircle1", "PointButton1", "CarGoal1")),
]


def trained(folder, task, delta):
    return [run for seed in SEEDS + MORE_SEEDS if (run := read(folder, f"train/{run_name(task, delta, seed)}"))]


def span(values, form):
    return " to ".join(dict.fromkeys(format(each, form) for each in (min(values), max(values))))


def returns(folder):
    rows = []
    for task, delta in SHOWN:
        runs, real = trained(folder, task, delta), read(folder, f"mujoco/{run_name(task, delta, SEEDS[0])}")
        verdicts = ", ".join(f"{count} {name}" for name, count in Counter(run["verdict"] for run in runs).items())
        on_mujoco = f"{real['mean_return']:.1f}, {real['verdict']}" if real else "not run"
        rows.append([short_name(task), delta, span([run["mean_return"] for run in runs], ".1f"), verdicts, on_mujoco])
    return table(["Task", "δ", "Native return", "Verdicts of the seeds", "On MuJoCo, first seed"], rows)


def speed(folder):
    runs, ratios = trained(folder, *HEADLINE[0]), read(folder, "bench")["ratios"]
    seconds = span([run["seconds"] for run in runs], ".0f")
    steps = span([round(run["seconds"] * run["stock_rate"], -2) for run in runs], ",.0f")
    stock, native, *_, ours = read(folder, "performance/gains").values()
    return f"""\
The first row's whole command takes {seconds} s on two cores, in which stock SB3 PPO makes {steps} steps.
`bench` puts the simulator at {round(ratios["simulator"], -2):,.0f} times Safety-Gymnasium as shipped, and training at \
{round(ratios["training"], -1):,.0f} times stock PPO.
Most of that is the simulator: stock PPO on it, in large batches, gains {native / stock:.0f} times, and our learner \
another {ours / native:.1f}."""


def write(folder, page):
    """Only once every file is there."""
    if all(trained(folder, *each) for each in SHOWN) and read(folder, "bench") and read(folder, "performance/gains"):
        fill(page, folder, returns, speed)
