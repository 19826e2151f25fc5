"""The README's tables."""

from collections import Counter

from scripts.experiments import DELTA, HEADLINE_DELTAS, HEADLINE_TASK, SEEDS, run_name
from scripts.tables.common import has, read, read_seeds, short_name, table

OTHER_TASKS = ("SafetyPointGoal2-v0", "SafetyPointCircle1-v0", "SafetyPointButton1-v0", "SafetyCarGoal1-v0")


def span(values, form):
    least = format(min(values), form)
    most = format(max(values), form)
    if least == most:
        return least
    return f"{least} to {most}"


def returns(results):
    shown = [(HEADLINE_TASK, delta) for delta in HEADLINE_DELTAS]
    shown += [(task, DELTA) for task in OTHER_TASKS]
    rows = []
    for task, delta in shown:
        runs = read_seeds(results, f"train/{task}_delta{delta}").values()
        counts = Counter(run["verdict"] for run in runs)
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        row = [short_name(task), delta, span([run["mean_return"] for run in runs], ".1f"), verdicts]
        on_mujoco = f"mujoco/{run_name(task, delta, SEEDS[0])}"
        if has(results, on_mujoco):
            certificate = read(results, on_mujoco)
            row.append(f"{certificate['mean_return']:.1f}, {certificate['verdict']}")
        rows.append(row)
    return table(["Task", "δ", "Native return", "Verdicts of the seeds", "On MuJoCo, first seed"], rows)


def speed(results):
    runs = read_seeds(results, f"train/{HEADLINE_TASK}_delta{DELTA}").values()
    seconds = span([run["seconds"] for run in runs], ".0f")
    stock_steps = span([round(run["seconds"] * run["stock_rate"], -2) for run in runs], ",.0f")
    ratios = read(results, "bench")["ratios"]
    stock, stock_on_native, *_ = read(results, "performance/gains").values()
    rows = [
        ["the whole `train` command at δ = 0.05", f"{seconds} s"],
        ["steps that stock SB3 PPO makes in that time", stock_steps],
        ["the simulator, against Safety-Gymnasium as shipped", f"{round(ratios['simulator'], -2):,.0f} times as fast"],
        ["training, against stock PPO on the shipped task", f"{round(ratios['training'], -1):,.0f} times as fast"],
        ["what stock PPO gains from our simulator and large batches alone", f"{stock_on_native / stock:.0f} times"],
    ]
    return table(["PointGoal1 on two cores", "Measured"], rows)
