"""The tables of results/README.md and results/every_task.md that are about training."""

from collections import defaultdict

from saferl_dual.viz.sentences import point_name
from scripts import experiments
from scripts.experiments import (
    COST_LIMIT,
    COST_LIMIT_RUN,
    COST_PARTS_RUN,
    EFFORTS,
    FRONTIER_DELTAS,
    HEADLINE_DELTAS,
    HEADLINE_TASK,
    LIMIT,
    SECOND_BASELINE_TASK,
    SEEDS,
    run_name,
)
from scripts.tables.common import (
    collided_cell,
    has,
    joined,
    read,
    read_all,
    read_seeds,
    risk,
    short_name,
    table,
    time_cell,
)


def certificate_cells(certificate):
    upper = certificate["constraints"]["collision"]["upper"]
    verdict = f"{certificate['verdict']} (≤ {upper:.4f})"
    return [f"{certificate['mean_return']:.2f}", collided_cell(certificate), verdict]


def certificates_of(results, name):
    """Yield the certificate of a run's training, and then the one on MuJoCo if there is one."""
    for folder in ("train", "mujoco"):
        if has(results, f"{folder}/{name}"):
            yield read(results, f"{folder}/{name}")


def headline(results):
    rows = []
    for delta in HEADLINE_DELTAS:
        for seed, run in read_seeds(results, f"train/{HEADLINE_TASK}_delta{delta}").items():
            row = [delta, seed, f"{time_cell(run)}, {run['megabytes']} MB"]
            for certificate in certificates_of(results, run_name(HEADLINE_TASK, delta, seed)):
                row += certificate_cells(certificate)
            rows.append(row)
    header = ["δ", "Seed", "`train`: time on cores, memory"]
    for engine in ("Native", "MuJoCo"):
        header += [f"{engine} return", f"{engine} collided", f"{engine} verdict"]
    return table(header, rows)


def effort(results):
    rows = []
    for task, factor in EFFORTS.items():
        for seed, run in read_seeds(results, f"effort/{task}").items():
            rows.append([short_name(task), factor, seed, time_cell(run), *certificate_cells(run)])
    return table(["Task", "`--effort`", "Seed", "Time on cores", "Native return", "Collided", "Verdict"], rows)


def frontier_table(results, name):
    points_by_name = defaultdict(list)
    for point in read(results, name)["points"]:
        points_by_name[point_name(point)].append(point)
    rows = []
    for label, points in points_by_name.items():
        risks = joined([point["estimate"] for point in points], ".4f")
        returns = joined([point["mean_return"] for point in points], ".1f")
        verdicts = ", ".join(point["verdict"] for point in points if point["verdict"])
        rows.append([label, risks, returns, verdicts])
    return table(["", "Risk, by seed", "Return", "Verdict"], rows)


def frontier(results):
    return frontier_table(results, "frontier/frontier")


def penalties_on_goal(results):
    return frontier_table(results, f"baselines/{HEADLINE_TASK}")


def penalties_on_circle(results):
    return frontier_table(results, f"baselines/{SECOND_BASELINE_TASK}")


def augmented(results):
    def cell(certificate):
        return f"{certificate['mean_return']:.2f}, risk {risk(certificate):.4f}, {certificate['verdict']}"

    rows = []
    for name, run in read_all(results, "augmented/seed*").items():
        relative_time = run["cpu_seconds"] / run["default_cpu_seconds"]
        cells = [cell(run["at"][str(delta)]) for delta in FRONTIER_DELTAS]
        rows.append([name.replace("seed", "seed "), f"{relative_time:.1f}", *cells])
    cells = [cell(read(results, f"augmented/mujoco_delta{delta}")) for delta in FRONTIER_DELTAS]
    rows.append([f"seed {SEEDS[0]}, on MuJoCo", "", *cells])
    columns = [f"Return at δ = {delta}" for delta in FRONTIER_DELTAS]
    return table(["", "Time, in default runs", *columns], rows)


def false_verdicts(results):
    counts = read(results, "false_verdicts")
    row = [sum(counts.values()), counts.get("met", 0), counts.get("undecided", 0), counts.get("not_met", 0)]
    return table(["Runs", "Falsely `met`", "`undecided`", "`not_met`"], [row])


def requirement_table(results, run):
    rows = []
    for seed in SEEDS:
        for certificate in certificates_of(results, f"{run}_seed{seed}"):
            measured = [
                f"{name} {test['estimate']:.3g} (≤ {test['upper']:.3g})"
                for name, test in certificate["constraints"].items()
            ]
            row = [seed, certificate["engine"], f"{certificate['episodes']:,}", f"{certificate['mean_return']:.2f}"]
            rows.append([*row, "; ".join(measured), certificate["verdict"]])
    return table(["Seed", "Engine", "Episodes", "Return", "Measured (upper bound)", "Verdict"], rows)


def cost_limit(results):
    return requirement_table(results, COST_LIMIT_RUN)


def cost_parts(results):
    return requirement_table(results, COST_PARTS_RUN)


def tabular(results):
    optimum = read(results, f"tabular/seed{SEEDS[0]}")["optimum"]
    policies = {"linear programme": optimum}
    for name, run in read_all(results, "tabular/seed*").items():
        policies[name.replace("seed", "seed ")] = run["learned"]
    rows = []
    for name, totals in policies.items():
        share = totals["return"] / optimum["return"]
        rows.append(
            [name, f"{totals['return']:.3f}", f"{share:.1%}", f"{totals['crash']:.4f}", f"{totals['fuel']:.3f}"]
        )
    return table(["Policy", "Return", "Of the optimum", "P(crash), at most 0.1", "Mean fuel, at most 4"], rows)


def every_task_cells(run):
    risk_cell = ""
    if "collision" in run["constraints"]:
        risk_cell = f"{risk(run):.3f}"
    cells = [run["engine"], f"{run['mean_return']:,.1f}", risk_cell, f"{run['mean_cost']:.2f}", run["verdict"]]
    # A result of `evaluate` has no training steps.
    if "steps" in run:
        steps = f"{run['steps']:,}"
        if run.get("finishing_steps"):
            steps += f" + {run['finishing_steps']:,}"
        cells += [steps, time_cell(run)]
    return cells


def every_task(results):
    rows = []
    for task, requirement, seeds in experiments.every_task():
        if requirement == LIMIT:
            labels = [short_name(task), f"cost ≤ {COST_LIMIT}"]
        else:
            labels = [short_name(task), f"δ = {requirement}"]
        for seed in seeds:
            for run in certificates_of(results, run_name(task, requirement, seed)):
                rows.append([*labels, seed, *every_task_cells(run)])
                labels = ["", ""]
    return table(["Task", "Bound", "Seed", "Engine", "Return", "Risk", "Mean cost", "Verdict", "Steps", "Time"], rows)
