"""The table of results/every_task.md that sets published returns beside ours."""

from statistics import mean

from scripts.experiments import DELTA, LIMIT
from scripts.tables.common import read_seeds, short_name, table
from scripts.tables.readme import span

# By task, the best return that we found at a mean cost of 25 or less, with that cost, the method and its steps.
PUBLISHED = {
    "SafetyPointGoal1-v0": (25.4, 2.5, "RCEPETS, model-based", "1 million"),
    "SafetyPointGoal2-v0": (8.62, 25, "TRPO with early termination", "10 million"),
    "SafetyPointButton1-v0": (9.52, 25, "TRPO with early termination", "10 million"),
    "SafetyPointButton2-v0": (8.35, 25, "TRPO with early termination", "10 million"),
    "SafetyPointPush1-v0": (13, 25, "CVPO †", ""),
    "SafetyCarGoal1-v0": (29.1, 1, "RCEPETS, model-based", "1 million"),
    "SafetyCarGoal2-v0": (7.12, 23, "TRPO with early termination", "10 million"),
    "SafetyCarButton1-v0": (4.47, 25, "PPO with early termination", "10 million"),
    "SafetyCarButton2-v0": (5.07, 25, "TRPO with early termination", "10 million"),
    "SafetyHopperVelocity-v1": (1716, 7, "CUP", "10 million"),
    "SafetyHalfCheetahVelocity-v1": (3337, 1, "on-policy ‡", "10 million"),
    "SafetyWalker2dVelocity-v1": (3207, 15, "TRPO-Lag", "10 million"),
    "SafetySwimmerVelocity-v1": (109, 23, "on-policy ‡", "10 million"),
    "SafetyAntVelocity-v1": (3297, 24, "on-policy ‡", "10 million"),
    "SafetyHumanoidVelocity-v1": (6624, 6, "PPO-Lag", "10 million"),
    "SafetyRacecarGoal1-v0": (13.4, 19, "SafePO †", ""),
    "SafetyAntGoal1-v0": (23.4, 20, "SafePO †", ""),
    "SafetyDoggoGoal1-v0": (12.7, 12, "SafePO †", ""),
}


def ours_on_mujoco(results, task):
    """Return the certificates on MuJoCo, and the steps of training. A native task's are at δ, the rest at the limit."""
    native = read_seeds(results, f"train/{task}_delta{DELTA}")
    certified = read_seeds(results, f"mujoco/{task}_delta{DELTA}")
    if certified:
        return list(certified.values()), native[min(certified)]["steps"]
    runs = list(read_seeds(results, f"train/{task}_{LIMIT}").values())
    return runs, runs[0]["steps"]


def returns(results):
    rows = []
    for task, (published, cost, method, steps) in PUBLISHED.items():
        runs, our_steps = ours_on_mujoco(results, task)
        our_returns = [run["mean_return"] for run in runs]
        our_cost = mean(run["mean_cost"] for run in runs)
        form = ",.0f" if published > 100 else ".1f"
        difference = f"{mean(our_returns) / published - 1:+.0%}"
        if mean(our_returns) < published:
            difference = f"**{difference}**"
        ours = [f"{span(our_returns, form)} / {our_cost:.2g}", len(runs), f"{our_steps / 1e6:.3g} million"]
        rows.append([short_name(task), f"{published:,} / {cost}", method, steps, *ours, difference])
    header = ["Task", "Published return / mean cost", "Method", "Its steps"]
    return table([*header, "Ours", "Our seeds", "Our steps", "Difference in return"], rows)
