"""The tables of results/suite/README.md."""

import re

from scripts.suite.environments import HELD_OUT, TUNED
from scripts.tables.common import collided_cell, has, read, read_seeds, table


def return_cell(value):
    if value is None:
        return ""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def first_clause(diagnosis):
    return re.split(r"[.:] ", diagnosis)[0]


def environment_table(results, environments):
    rows = []
    for make_env, *labels in environments:
        name = f"suite/{make_env.__name__}"
        runs = read_seeds(results, name)
        if has(results, f"{name}_stock"):
            runs["stock PPO"] = read(results, f"{name}_stock")
        for seed, run in runs.items():
            returns = [return_cell(run["mean_return"]), return_cell(run["idle_return"])]
            effort = [f"{run['steps']:,}", f"{run['cpu_seconds']:,}"]
            diagnoses = "; ".join(first_clause(diagnosis) for diagnosis in run["diagnoses"])
            rows.append([*labels, seed, *returns, collided_cell(run), run["verdict"], *effort, diagnoses])
            labels = ["", ""]
    header = ["Environment", "Collision", "Seed", "Return", "Doing nothing", "Collided", "Verdict"]
    return table([*header, "Steps", "CPU seconds", "Diagnosis"], rows)


def tuned(results):
    return environment_table(results, TUNED)


def held_out(results):
    return environment_table(results, HELD_OUT)


def blackjack(results):
    rows = []
    for seed, run in read_seeds(results, "suite/blackjack").items():
        mean_return, risk = run["truth"]
        optimum = run["optimum"]
        sticking = run["sticking"]
        share = (mean_return - sticking) / (optimum - sticking)
        rows.append([seed, f"{mean_return:.4f}", f"{risk:.4f}", f"{optimum:.4f}", f"{sticking:.4f}", f"{share:.0%}"])
    header = ["Seed", "Exact return", "Exact risk", "Optimum at the target", "Always sticking", "Share of the way"]
    return table(header, rows)
