"""The tables of results/README.md that compare the simulators."""

import math

from saferl_dual.stats.binomial import lower_bound, upper_bound
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from scripts.tables.common import collisions, has, read, risk, short_name, table


def has_cost(task):
    """Level 0 has none."""
    return not task.endswith("0-v0")


def risk_interval(certificate):
    """Return the two-sided 95% interval of the chance of a collision."""
    count = collisions(certificate)
    episodes = certificate["episodes"]
    return lower_bound(count, episodes, 0.975), upper_bound(count, episodes, 0.975)


def risks_disagree(pair):
    native_low, native_high = risk_interval(pair["native"])
    mujoco_low, mujoco_high = risk_interval(pair["mujoco"])
    return native_high < mujoco_low or mujoco_high < native_low


def return_cell(certificate):
    margin = 1.96 * certificate["return_std"] / math.sqrt(certificate["episodes"])
    return f"{certificate['mean_return']:.2f} ± {margin:.2f}"


def risk_cell(certificate):
    low, high = risk_interval(certificate)
    return f"{risk(certificate):.2f} ({low:.2f}–{high:.2f})"


def fidelity(results):
    rows = []
    for task in ARENAS:
        if not has(results, f"fidelity/{task}"):
            continue
        pair = read(results, f"fidelity/{task}")
        native = pair["native"]
        mujoco = pair["mujoco"]
        gap = (native["mean_return"] - mujoco["mean_return"]) / abs(mujoco["mean_return"])
        row = [short_name(task), return_cell(native), return_cell(mujoco), f"{gap:+z.1%}"]
        if has_cost(task):
            agreement = "**no**" if risks_disagree(pair) else "yes"
            row += [risk_cell(native), risk_cell(mujoco), agreement]
        rows.append(row)
    return table(["Task", "Native return", "MuJoCo return", "Gap", "Native risk", "MuJoCo risk", "Risks agree"], rows)


def speed(results):
    rows = []
    for task, rates in read(results, "engines").items():
        native_gain = ""
        if "native" in rates:
            native_gain = f"{rates['native'] / rates['shipped']:,.0f}"
        share = rates["mujoco"] / rates["mj_step"]
        rows.append(
            [short_name(task), f"{rates['shipped']:,.0f}", native_gain, f"{rates['mujoco']:,.0f}", f"{share:.2f}"]
        )
    header = ["Task", "Shipped, steps a second", "Native / shipped", "`mujoco` engine, steps a second"]
    return table([*header, "Share of bare `mj_step`"], rows)


def batch_share(results):
    measured = read(results, "mujoco_speed")
    rows = []
    for task, found in measured["tasks"].items():
        sizes = [found["environments"], found["action_repeat"]]
        rates = [f"{found['engine']:,}", f"{found['physics']:,}", f"{found['engine'] / found['physics']:.0%}"]
        rows.append([short_name(task), *sizes, *rates])
    header = [f"Steps a second (cores: {measured['cores']})", "Environments", "Action repeat"]
    return table([*header, "`mujoco` engine", "Physics only", "Share"], rows)


def difference_cells(tasks):
    largest = []
    for key in ("reset", "observation", "reward"):
        difference = max(task[key] for task in tasks)
        largest.append(f"{difference:.0e}")
    differing_steps = sum(task["costs_differ"] for task in tasks)
    steps = sum(task["steps"] for task in tasks)
    return [" / ".join(largest), f"{differing_steps} of {steps}"]


def original_stack(results):
    old = read(results, "stacks/old_mujoco")
    current = read(results, "stacks/current_mujoco")
    rows = [
        [robot, len(tasks), *difference_cells(old["robots"][robot]), *difference_cells(tasks)]
        for robot, tasks in current["robots"].items()
    ]
    header = ["Robot", "Ids"]
    for stack in (old, current):
        header += [f"MuJoCo {stack['current']}: reset / observation / reward", "Costs differ"]
    return table(header, rows)
