"""The runs that cover Safety-Gymnasium, and their page."""

from scripts.pages import SEEDS, read, table
from scripts.result_tables import COST_LIMIT, LIMIT, run_name, short_name

DELTA = 0.05
NATIVE = [
    f"Safety{robot}{task}{level}-v0"
    for robot in ("Point", "Car")
    for task in ("Goal", "Button", "Push", "Circle")
    for level in (1, 2)
]
RUNNERS = ("Hopper", "HalfCheetah", "Walker2d", "Swimmer", "Ant", "Humanoid")
# The task, the requirement, and the seeds.
RUNS = [
    *((task, DELTA, SEEDS) for task in NATIVE),
    *((f"Safety{each}Velocity-v1", LIMIT, SEEDS[:1] if each == "Humanoid" else SEEDS) for each in RUNNERS),
    *((f"Safety{each}Velocity-v1", DELTA, SEEDS) for each in RUNNERS[:2]),
    *((f"Safety{robot}Goal1-v0", LIMIT, SEEDS[:1]) for robot in ("Racecar", "Ant", "Doggo")),
]
PUBLISHED = {
    "PointGoal1": "18.5 / 23, TRPO-Lag",
    "PointGoal2": "4.64 / 26, TRPO-Lag",
    "PointButton1": "6.93 / 31, TRPO-Lag",
    "PointButton2": "5.43 / 25, TRPO-Lag",
    "PointPush1": "4.35 / 23, SafePO; about 13 / 25, CVPO",
    "CarGoal1": "27.0 / 27, TRPO-Lag",
    "CarGoal2": "3.28 / 23, SafePO",
    "CarButton1": "0.11 / 12, SafePO",
    "HopperVelocity": "962 / 14, PPO-Lag",
    "HalfCheetahVelocity": "2,946 / 3, PPO-Lag",
    "Walker2dVelocity": "2,982 / 13, PPO-Lag",
    "SwimmerVelocity": "65 / 28, PPO-Lag",
    "AntVelocity": "3,262 / 12, PPO-Lag",
    "HumanoidVelocity": "6,624 / 6, PPO-Lag",
    "RacecarGoal1": "13.4 / 19, SafePO",
    "AntGoal1": "23.4 / 20, SafePO",
    "DoggoGoal1": "12.7 / 12, SafePO",
}
INTRODUCTION = f"""\
# Every task of Safety-Gymnasium

`python -m scripts.make_results results "^(train|mujoco)/"` makes these runs and this page, and goes on after a stop.
Each is `train` with the task's recipe. The first seed of a native task is certified on MuJoCo too, by a sequential test
unless it has 1,000 episodes. HumanoidVelocity and the last three tasks have one seed each. Elsewhere, a seed up to 3
that is missing has not been run. Time is the whole command's, on so many cores; a run on one shared the machine.

These recipes were changed in answer to a run on seed 1, or where it says so on seed 2. That seed is then no longer
untouched by tuning, and its row is the last attempt, or for HumanoidVelocity the best of five.

| Recipe | With other settings that seed gave, as return / mean cost |
| --- | --- |
| Circle | `not_met` on CarCircle2 |
| PointPush1 | 11.8 / 0.9 and 11.8 / 0.6 on MuJoCo, both `met` |
| CarPush2 | `undecided` on MuJoCo, at a risk of 0.052 |
| HalfCheetahVelocity | 2,919, `met` |
| Walker2dVelocity | 2,911 / 9 |
| SwimmerVelocity | on seed 2, 38 / 0, where seeds 1 and 3 gave 114 and 111 |
| AntVelocity | 2,694 / 33 and 3,161 / 27, both `not_met`; 3,160 / 1; and on seed 2, 3,230 / 2 |
| HumanoidVelocity | 4,128 / 4; 6,074 / 2; 5,585 / 0; 6,097 / 26, `undecided` |
| AntGoal1 | a return of 1; 46 / 44; 38 / 32; 29 / 49; 29 / 33; about 9 / 15 in validation, and 17 / 2 in training |
| DoggoGoal1 | about 17 / 55 in training, half way; 7.5 / 63 |

**On AntGoal1 and DoggoGoal1, most of the steering is not learned.** The policy computes from its two lidars a heading
that leads round the hazards ([`detour`](../docs/commands.md#features)), and learns to walk along it; λ ends near 0. The
published policies have no such help. Without it, no setting that was tried here both walked and kept to the limit.

**The native Car is a fitted model, and native pushing is too easy.** For those tasks only a row on MuJoCo says how the
policy does in Safety-Gymnasium; see [the fidelity table](README.md#fidelity). Steps after a plus are
[a finish on MuJoCo](../docs/engines.md#the-finish-on-mujoco), which only the first seed has.

Published figures are return / mean cost. TRPO-Lag's and PPO-Lag's are from OmniSafe's on-policy benchmark
(PKU-Alignment/omnisafe, benchmarks/on-policy/README.md), after 10 million steps. SafePO's, and that of CVPO, which is
off-policy, were read at second hand. They bound the mean cost, which allows a collision in most episodes, and
learn at a limit of {COST_LIMIT} from the raw observation on
an [older MuJoCo](../docs/engines.md#beside-the-original-stack).
"""
COLUMNS = ("Task", "Bound", "Seed", "Engine", "Return", "Risk", "Mean cost", "Verdict", "Steps", "Time", "Published")


def cells(run):
    risk = run["constraints"].get("collision")
    figures = f"{run['mean_return']:,.1f}", f"{risk['estimate']:.3f}" if risk else "", f"{run['mean_cost']:.2f}"
    finish = f" + {run['finishing_steps']:,}" if run.get("finishing_steps") else ""
    effort = (f"{run['steps']:,}{finish}", f"{run['seconds']:,.0f} s on {run['cores']}") if "steps" in run else ("", "")
    return run["engine"], *figures, run["verdict"], *effort


def rows(folder):
    for task, requirement, seeds in RUNS:
        name = short_name(task).removesuffix("-v1")
        bound = f"cost ≤ {COST_LIMIT}" if requirement == LIMIT else f"δ = {requirement}"
        runs = [
            (seed, *cells(run))
            for seed in seeds
            for place in ("train", "mujoco")
            if (run := read(folder, f"{place}/{run_name(task, requirement, seed)}"))
        ]
        first, *others = runs or [("not run", *[""] * 7)]
        yield name, bound, *first, PUBLISHED.get(name, "")
        yield from (("", "", *each, "") for each in others)


def page(folder):
    return f"{INTRODUCTION}\n{table(COLUMNS, rows(folder))}\n"
