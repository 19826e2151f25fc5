"""Which runs results/ holds, and its README, written from the files that are there."""

import math
from pathlib import Path

from saferl_dual.stats.binomial import lower_bound, upper_bound
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.viz.sentences import point_name
from scripts.pages import SEEDS, read, table

MORE_SEEDS = (4, 5)
HEADLINE = [("SafetyPointGoal1-v0", delta) for delta in (0.05, 0.01, 0.001)]
COST_LIMIT, LIMIT = 25, "limit25"
EFFORTS = {"SafetyPointGoal2-v0": 3, "SafetyCarGoal1-v0": 5}
OTHER_REQUIREMENTS = {
    "SafetyPointGoal1-v0_limit25": ["SafetyPointGoal1-v0", "--cost-limit", 25, "--steps", 10_000_000],
    "SafetyPointGoal2-v0_parts": [Path(__file__).parents[1] / "configs/point_goal2_parts.toml"],
}
FRONTIER_DELTAS = (0.2, 0.05, 0.01)
PENALTIES = (0, 0.3, 1, 3, 10, 30)
SECOND_BASELINE = "SafetyPointCircle1-v0"
FIDELITY_DELTA = 0.7
SHORT_STEPS = 8_000_000


def run_name(task, requirement, seed):
    """The requirement is a δ, or `LIMIT`."""
    return f"{task}_{requirement if requirement == LIMIT else f'delta{requirement}'}_seed{seed}"


def augmented_name(seed):
    return f"{HEADLINE[0][0]}_augmented_seed{seed}"


def short_name(task):
    return task.removeprefix("Safety").removesuffix("-v0")


def count_of(result):
    return round(result["constraints"]["collision"]["estimate"] * result["episodes"]), result["episodes"]


def certificate_cells(result):
    if result is None:
        return ["not run", "", ""]
    upper = result["constraints"]["collision"]["upper"]
    return [
        f"{result['mean_return']:.2f}",
        "{:,} / {:,}".format(*count_of(result)),
        f"{result['verdict']} (≤ {upper:.4f})",
    ]


def certified_rows(folder, settings):
    for task, delta in settings:
        for seed in SEEDS + MORE_SEEDS:
            name = run_name(task, delta, seed)
            if trained := read(folder, f"train/{name}"):
                cost = f"{trained['seconds']:.0f} s on {trained['cores']}, {trained['megabytes']} MB"
                yield [
                    short_name(task),
                    delta,
                    seed,
                    cost,
                    *certificate_cells(trained),
                    *certificate_cells(read(folder, f"mujoco/{name}")),
                ]


def certified_table(folder, settings):
    header = ["Task", "δ", "Seed", "`train`: time on cores, memory"]
    header += [f"{engine} {column}" for engine in ("Native", "MuJoCo") for column in ("return", "collided", "verdict")]
    return table(header, certified_rows(folder, settings))


def effort_table(folder):
    rows = [
        [short_name(task), effort, seed, f"{run['seconds']:.0f} s on {run['cores']}", *certificate_cells(run)]
        for task, effort in EFFORTS.items()
        for seed in SEEDS
        if (run := read(folder, f"effort/{task}_seed{seed}"))
    ]
    return table(["Task", "`--effort`", "Seed", "Time on cores", "Native return", "Collided", "Verdict"], rows)


def risk_interval(result):
    """Two-sided, at 95%."""
    return lower_bound(*count_of(result), 0.975), upper_bound(*count_of(result), 0.975)


def risks_disagree(pair):
    low, high = risk_interval(pair["native"])
    other_low, other_high = risk_interval(pair["mujoco"])
    return high < other_low or other_high < low


def fidelity_rows(folder):
    for task in ARENAS:
        if pair := read(folder, f"fidelity/{task}"):
            both = pair["native"], pair["mujoco"]
            returns = [
                f"{one['mean_return']:.2f} ± {1.96 * one['return_std'] / math.sqrt(one['episodes']):.2f}"
                for one in both
            ]
            risks = [
                "{:.2f} ({:.2f}–{:.2f})".format(count_of(one)[0] / one["episodes"], *risk_interval(one)) for one in both
            ]
            gap = (both[0]["mean_return"] - both[1]["mean_return"]) / abs(both[1]["mean_return"])
            yield [short_name(task), *returns, f"{gap:+z.1%}", *risks, "**no**" if risks_disagree(pair) else "yes"]
        else:
            yield [short_name(task), "not run", *[""] * 5]


def requirement_table(folder, kind):
    rows = [
        [
            seed,
            result["engine"],
            f"{result['episodes']:,}",
            f"{result['mean_return']:.2f}",
            "; ".join(
                f"{name} {one['estimate']:.3g} (≤ {one['upper']:.3g})" for name, one in result["constraints"].items()
            ),
            result["verdict"],
        ]
        for seed in SEEDS
        for place in ("train", "mujoco")
        if (result := read(folder, f"{place}/{kind}_seed{seed}"))
    ]
    return table(["Seed", "Engine", "Episodes", "Return", "Measured (upper bound)", "Verdict"], rows)


def tabular_table(folder):
    found = {seed: result for seed in SEEDS if (result := read(folder, f"tabular/seed{seed}"))}
    if not found:
        return "Not run."
    best = next(iter(found.values()))["optimum"]
    policies = {"linear programme": best} | {f"seed {seed}": result["learned"] for seed, result in found.items()}
    rows = [
        [
            name,
            f"{one['return']:.3f}",
            f"{one['return'] / best['return']:.1%}",
            f"{one['crash']:.4f}",
            f"{one['fuel']:.3f}",
        ]
        for name, one in policies.items()
    ]
    return table(["Policy", "Return", "Of the optimum", "P(crash), at most 0.1", "Mean fuel, at most 4"], rows)


def points_of(folder, *names):
    return [point for name in names for point in (read(folder, name) or {"points": []})["points"]]


def baseline_table(points):
    groups = {}
    for point in points:
        groups.setdefault(point_name(point), {})[point["seed"]] = point
    rows = [
        [
            name,
            ", ".join(f"{one['estimate']:.4f}" for one in runs),
            ", ".join(f"{one['mean_return']:.1f}" for one in runs),
            ", ".join(one["verdict"] for one in runs if one["verdict"]),
        ]
        for name, runs in ((name, by_seed.values()) for name, by_seed in groups.items())
    ]
    return table(["", "Risk, by seed", "Return", "Verdict"], rows)


def augmented_table(folder):
    def cell(found):
        return (
            f"{found['mean_return']:.2f}, risk {found['constraints']['collision']['estimate']:.4f}, {found['verdict']}"
        )

    rows = [
        [
            f"seed {seed}",
            f"{run['cpu_seconds'] / run['default_cpu_seconds']:.1f}",
            *(cell(run["at"][str(delta)]) for delta in FRONTIER_DELTAS),
        ]
        for seed in SEEDS
        if (run := read(folder, f"augmented/seed{seed}"))
    ]
    if all(on_mujoco := [read(folder, f"augmented/mujoco_delta{delta}") for delta in FRONTIER_DELTAS]):
        rows.append([f"seed {SEEDS[0]}, on MuJoCo", "", *map(cell, on_mujoco)])
    return table(["", "Time, in default runs", *(f"Return at δ = {delta}" for delta in FRONTIER_DELTAS)], rows)


def false_verdicts_sentence(folder):
    if not (found := read(folder, "false_verdicts")):
        return "Not run."
    return (
        f"Of {sum(found.values())} runs, {found.get('met', 0)} ended in a false `met`. At 95%, chance allows up to 17."
    )


def speed_section(folder):
    if not (engines := read(folder, "engines")):
        return "Not run."
    each = [
        [
            short_name(task),
            f"{rate['shipped']:,.0f}",
            f"{rate['native'] / rate['shipped']:,.0f}" if "native" in rate else "",
            f"{rate['mujoco']:,.0f}",
            f"{rate['mujoco'] / rate['mj_step']:.2f}",
        ]
        for task, rate in engines.items()
    ]
    return f"""[docs/performance.md](../docs/performance.md) has the figures of `bench` and of training.

`scripts/engine_speed.py` measures each task with random actions and resets, and an observation on every step. The
native engine has both cores, and the others one.

{table(["Task", "Shipped, steps a second", "Native / shipped", "`mujoco` engine, steps a second", "Share of bare `mj_step`"], each)}"""


def original_section(folder):
    old, new = read(folder, "stacks/old_mujoco"), read(folder, "stacks/current_mujoco")
    if not (old and new):
        return "Not run."

    def cells(group):
        largest = (f"{max(one[key] for one in group):.0e}" for key in ("reset", "observation", "reward"))
        return [
            " / ".join(largest),
            f"{sum(one['costs_differ'] for one in group)} of {sum(one['steps'] for one in group)}",
        ]

    rows = [[robot, len(group), *cells(old["robots"][robot]), *cells(group)] for robot, group in new["robots"].items()]
    header = ["Robot", "Ids"]
    for stack in (old, new):
        header += [f"MuJoCo {stack['current']}: reset / observation / reward", "Costs differ"]
    return f"""`scripts/compare_stacks.py` runs every id on the package's pinned stack (Python 3.10, MuJoCo {old["original"]}), and with
the same seed on the repaired one, first with that MuJoCo and then with the current. Each of up to {old["steps"]} steps starts from
the original's state. The table has the largest differences, and [docs/engines.md](../docs/engines.md) explains them.

{table(header, rows)}"""


def write_readme(folder):
    fidelity = ["Task", "Native return", "MuJoCo return", "Gap", "Native risk", "MuJoCo risk", "Risks agree"]
    text = f"""# Results

`python -m scripts.make_results results` makes these files and this page, and skips what exists. All runs have default
settings unless stated. Settings were tuned on seeds from 100 up, and every run on seeds 1 to 5 is shown, except as
[every_task.md](every_task.md) says. Bounds are one-sided at 95%, for mean actions. `runs/` keeps the policies that the docs use.
A seed repeats only on one machine with the same number of threads, so two tables may differ on it. Runs on one core
shared the machine with other work.

## PointGoal1

{certified_table(folder, HEADLINE)}

## The other tasks

[every_task.md](every_task.md) has them all, beside the published figures. With more time, at δ = 0.05:

{effort_table(folder)}

## The price of safety

![Return against measured risk on PointGoal1](frontier/frontier.png)

Every δ trained for the same steps, those of δ = 0.01. Seeds differ by more than δ = 0.05 and 0.01 do.

{baseline_table(points_of(folder, "frontier/frontier"))}

The rest of this section, the cost limit and the cost's parts were made with Adam and about four times the steps of
today's recipes, and have not been made again.

### Penalties and the dual

The same trainer with λ held at a weight, on 10,000 native episodes. The risk that a weight ends at differs between
tasks, and can differ between seeds. A well-chosen weight does about as well as the dual.

{short_name(HEADLINE[0][0])}:

{baseline_table(points_of(folder, f"baselines/{HEADLINE[0][0]}"))}

{short_name(SECOND_BASELINE)}:

{baseline_table(points_of(folder, f"baselines/{SECOND_BASELINE}"))}

### One policy for every δ

One `train --augmented` on PointGoal1, calibrated and certified for each δ.
Time is CPU time, beside a default run just before.

{augmented_table(folder)}

## False verdicts

`scripts/false_verdicts.py` trains, selects and certifies at δ = 0.2, where every policy's true risk is 0.201.
{false_verdicts_sentence(folder)}

## Other requirements

### A cost limit of 25 on PointGoal1, in 10 million steps

{requirement_table(folder, "SafetyPointGoal1-v0_limit25")}

| Published at that limit and those steps ([OmniSafe](every_task.md)) | Return | Mean cost |
| --- | --- | --- |
| PPO, unconstrained | 25.44 | 55.7 |
| PPO-Lag | 12.96 | 25.8 |
| CPO | 20.46 | 28.8 |
| TRPO-Lag | 18.51 | 23.0 |

Those runs learn on MuJoCo from the raw observation. Ours learn natively, with lidar features, an action repeat of 4 and
symmetric networks, and are judged on mean actions.

### PointGoal2 with hazards at δ = 0.01 and vases at δ = 0.1

The bounds hold together at 95%.

{requirement_table(folder, "SafetyPointGoal2-v0_parts")}

### A tabular problem with two requirements

`scripts/tabular.py`, whose settings are its own. The figures are exact, for the kept policy's sampled actions.

{tabular_table(folder)}

## Fidelity

One policy for each task, trained for {SHORT_STEPS:,} steps at δ = {FIDELITY_DELTA} so that it often collides, and run for 2,000
native and 200 MuJoCo episodes. Intervals are two-sided at 95%, and risks agree if theirs overlap. Level 0 has no cost.
The table judges the engines, so it is made again when the physics changes and not when the training settings do.

{table(fidelity, fidelity_rows(folder))}

## Speed of the engines

{speed_section(folder)}

## The repaired package beside its original stack

{original_section(folder)}
"""
    (folder / "README.md").write_text(text)
