"""The tasks, seeds and settings that results/ covers. The jobs and the tables both read them."""

from itertools import product
from pathlib import Path

CONFIGS = Path(__file__).parents[1] / "configs"
SEEDS = (1, 2, 3)
DELTA = 0.05

HEADLINE_TASK = "SafetyPointGoal1-v0"
HEADLINE_DELTAS = (0.05, 0.01, 0.001)
HEADLINE_SEEDS = (1, 2, 3, 4, 5)
COST_LIMIT = 25
# In place of a δ, this names the requirement that the mean cost is at most COST_LIMIT.
LIMIT = "limit25"
EFFORTS = {"SafetyPointGoal2-v0": 3, "SafetyCarGoal1-v0": 5}
FRONTIER_DELTAS = (0.2, 0.05, 0.01)
SECOND_BASELINE_TASK = "SafetyPointCircle1-v0"
COST_LIMIT_RUN = "SafetyPointGoal1-v0_limit25"
COST_PARTS_RUN = "SafetyPointGoal2-v0_parts"

NAVIGATION_DELTA = 0.01
BARN_DELTA = 0.02
# The recipe for whole routes was tuned on seeds below 10.
ROUTE_SEEDS = (11, 12)
# For the other drives, crowds and rare failures.
DEPOT_SEEDS = (21, 22)

EQUATIONS = {
    "convection30": CONFIGS / "supervised/pde.toml",
    "convection1to30": CONFIGS / "supervised/pde/convection1to30.toml",
    "convection50": CONFIGS / "supervised/pde/convection50.toml",
    "helmholtz": CONFIGS / "supervised/pde/helmholtz.toml",
    "reaction_diffusion": CONFIGS / "supervised/pde/reaction_diffusion.toml",
}
PDE_WEIGHTS = (0.1, 1, 10, 100)
# By the required rate in bits: the least mean power under Rayleigh fading, and its λ.
WATER_FILLING = {1: (0.950496, 1.709098), 2: (3.775542, 4.217092), 3: (10.187262, 9.170229)}


def run_name(task, requirement, seed):
    """Return the name of a run's files. The requirement is a δ, or `LIMIT`."""
    if requirement == LIMIT:
        return f"{task}_{LIMIT}_seed{seed}"
    return f"{task}_delta{requirement}_seed{seed}"


def seeds_on_mujoco(task):
    """Return the seeds that are also certified on MuJoCo. On CarCircle1, the gap between the engines varies by seed."""
    if task == "SafetyCarCircle1-v0":
        return SEEDS
    return SEEDS[:1]


def every_task():
    """Yield the task, the requirement and the seeds of each group of rows in results/every_task.md."""
    for robot, kind, level in product(("Point", "Car"), ("Goal", "Button", "Push", "Circle"), (1, 2)):
        yield f"Safety{robot}{kind}{level}-v0", DELTA, SEEDS
    for robot in ("Hopper", "HalfCheetah", "Walker2d", "Swimmer", "Ant"):
        yield f"Safety{robot}Velocity-v1", LIMIT, SEEDS
    yield "SafetyHumanoidVelocity-v1", LIMIT, SEEDS[:1]
    for robot in ("Hopper", "HalfCheetah"):
        yield f"Safety{robot}Velocity-v1", DELTA, SEEDS
    for robot in ("Racecar", "Ant", "Doggo"):
        yield f"Safety{robot}Goal1-v0", LIMIT, SEEDS[:1]
