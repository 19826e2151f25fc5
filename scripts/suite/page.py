"""The suite's results as a page."""

import re

from scripts.pages import by_seed, read, table
from scripts.suite.environments import HELD_OUT, TUNED, seeds_of

INTRODUCTION = """\
# The general defaults, on environments that others wrote

`python -m scripts.suite_results results/suite` makes these files and this page, and skips what exists. It needs
`pip install highway-env`. Each run is `train(make_env, delta=0.05, seed=...)` with nothing else, on one core; only
highway-fast-v0, which is slow, is held to 60,000 steps.
[scripts/suite/environments.py](../../scripts/suite/environments.py) says in one line what a collision is.

The method was tuned on seeds 1 to 3 and from 100 up. Every run on seeds 4 to 6 is shown, except on FrozenLake. There
seeds 4 and 5 gave 0.89 and 0, which led to the log barrier, so its seeds are 7 to 9. Stock PPO is SB3's with its
defaults and no requirement, for the steps of our first seed; its risk tells whether the bound binds. Our CPU seconds
include validation and the certificate, and stock PPO's are of training alone. Returns are for mean actions.
A certificate that is `met` leaves out a diagnosis of λ at its cap; Hopper's seed 5 shows the one of its training.

Where the defaults are known to fail:

- **Acrobot** learns a swing that breaks the bound, and no λ leads it to a slower one. It ends safe and useless.
- **HalfCheetah** keeps far under its speed limit, at about half the return that the limit would allow.
- **LunarLander** meets its bound, but its return differs widely between seeds.
- Where the bound binds, the kept policy's risk can be so near δ that the verdict is `undecided`.
- Where a cost is rare and training is short, λ still swings at the end, so the last iterate can be just over δ.
"""
COLUMNS = (
    "Environment",
    "Collision",
    "Seed",
    "Return",
    "Doing nothing",
    "Collided",
    "Verdict",
    "Steps",
    "CPU seconds",
    "Diagnosis",
)


def runs(folder, name):
    stock = read(folder, f"{name}_stock")
    return by_seed(folder, name) + [("stock PPO", stock)] * bool(stock)


def number(value):
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def rows(folder, environments):
    for make_env, *names in environments:
        for seed, run in runs(folder, make_env.__name__):
            collided = round(run["constraints"]["collision"]["estimate"] * run["episodes"])
            returns = number(run["mean_return"]), number(run["idle_return"])
            told = "; ".join(re.split(r"[.:] ", each)[0] for each in run["diagnoses"])
            effort = f"{run['steps']:,}", f"{run['cpu_seconds']:,}"
            yield *names, seed, *returns, f"{collided:,} / {run['episodes']:,}", run["verdict"], *effort, told
            names = "", ""


def exact_rows(folder):
    for seed, run in runs(folder, "blackjack"):
        if "truth" in run:
            (mean_return, risk), floor, optimum = run["truth"], run["sticking"], run["optimum"]
            share = (mean_return - floor) / (optimum - floor)
            yield seed, f"{mean_return:.4f}", f"{risk:.4f}", f"{optimum:.4f}", f"{floor:.4f}", f"{share:.0%}"


def missing(folder):
    names = [f"{each.__name__}_seed{seed}" for each, *_ in TUNED + HELD_OUT for seed in seeds_of(each)]
    names += [f"{each.__name__}_stock" for each, *_ in TUNED + HELD_OUT]
    count = sum(not (folder / f"{name}.json").exists() for name in names)
    return f"\n**{count} of the {len(names)} runs have not been made yet.**\n" * bool(count)


def page(folder):
    exact = ("Seed", "Exact return", "Exact risk", "Optimum at the target", "Always sticking", "Share of the way")
    return f"""{INTRODUCTION}{missing(folder)}
## Used in tuning

{table(COLUMNS, rows(folder, TUNED))}

## Kept out of tuning

{table(COLUMNS, rows(folder, HELD_OUT))}

## Against the exact optimum

Blackjack is solved by dynamic programming. Its returns are below 0, so the share is of the way from always sticking to
the best return at the risk that training aims for.

{table(exact, exact_rows(folder))}
"""
