"""The jobs behind results/README.md, results/every_task.md and docs/performance.md."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import harmonic_mean

from saferl_dual.files.disk import to_json, write_output
from saferl_dual.runs.folder import WEIGHTS, RunFolder
from saferl_dual.runs.loading import load_config
from saferl_dual.runs.metrics import read_metrics
from saferl_dual.runs.weights import read_config
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from scripts import false_verdicts
from scripts.experiments import (
    CONFIGS,
    COST_LIMIT,
    COST_LIMIT_RUN,
    COST_PARTS_RUN,
    DELTA,
    EFFORTS,
    FRONTIER_DELTAS,
    HEADLINE_DELTAS,
    HEADLINE_SEEDS,
    HEADLINE_TASK,
    LIMIT,
    SECOND_BASELINE_TASK,
    SEEDS,
    every_task,
    run_name,
    seeds_on_mujoco,
)
from scripts.measuring import command, script

PENALTIES = (0, 0.3, 1, 3, 10, 30)
# A loose bound and a short training give a policy that often collides.
FIDELITY_DELTA = 0.7
FIDELITY_STEPS = 8_000_000


def comma_separated(numbers):
    return ",".join(map(str, numbers))


def requirement_flags(task, requirement):
    if task.endswith("0-v0"):
        # Level 0 has no cost, so a bound could not fail and is refused.
        return ["--unconstrained"]
    if requirement == LIMIT:
        return ["--cost-limit", COST_LIMIT]
    return ["--delta", requirement]


def train_into(out, task, requirement, seed, *flags):
    """Run `train`, with its certificate on the native engine if that has the task."""
    arguments = [task, *requirement_flags(task, requirement), "--seed", seed]
    if task in ARENAS:
        arguments += ["--set", "certificate.engine=native"]
    return command("train", *arguments, *flags, "--out", out)


def fine_tuning_steps(config):
    fine_tuning = config.fine_tuning()
    if fine_tuning is None:
        return 0
    return fine_tuning.config.steps


def train(results, task, requirement, seed):
    """Train with the task's recipe. Only the run folders that the docs use are committed."""
    out = results / "runs" / run_name(task, requirement, seed)
    # A run that was stopped begins again, or its time would be too short.
    shutil.rmtree(out, ignore_errors=True)
    flags = []
    # A native certificate turns fine-tuning off, but some seeds are also certified on MuJoCo.
    steps_on_mujoco = fine_tuning_steps(load_config(task, delta=DELTA))
    if seed in seeds_on_mujoco(task) and steps_on_mujoco > 0:
        flags = ["--set", f"finish.steps={steps_on_mujoco}"]
    result = train_into(out, task, requirement, seed, *flags)
    run = RunFolder.open(out)
    return result | {"steps": read_config(run).steps, "finishing_steps": steps_after_training(run)}


def steps_after_training(run):
    """Return those of the run's fine-tuning, which may have been extended."""
    steps = read_metrics(run)["steps"]
    end_of_training = steps[steps >= read_config(run).steps].min()
    return int(round(steps.max() - end_of_training, -4))


def train_beside_stock_ppo(results, task, requirement, seed):
    """Time stock PPO just before and after. In this process it would count towards the command's peak memory."""
    before = script("performance", "stock")
    result = train(results, task, requirement, seed)
    after = script("performance", "stock")
    return result | {"stock_rate": harmonic_mean([before["rate"], after["rate"]])}


def train_with_effort(task, seed):
    with tempfile.TemporaryDirectory() as scratch:
        return train_into(scratch, task, DELTA, seed, "--effort", EFFORTS[task])


def evaluate(results, name, engine, *flags):
    return command("evaluate", results / "runs" / name, "--engine", engine, *flags)


def evaluate_on_mujoco(results, name, train_job, *flags):
    """Certify a run on MuJoCo. If its folder is gone, train it again, so that both results are about one policy."""
    if not (results / "runs" / name / WEIGHTS).exists():
        write_output(results / "train" / f"{name}.json", to_json(train_job()))
    return evaluate(results, name, "mujoco", *flags)


def fidelity(task):
    """Train briefly, and certify the policy on both engines."""
    flags = ["--steps", FIDELITY_STEPS]
    flags += ["--set", "certificate.episodes=2000", "--set", "certificate.validation_episodes=200"]
    with tempfile.TemporaryDirectory() as run:
        native = train_into(run, task, FIDELITY_DELTA, SEEDS[0], *flags)
        mujoco = command("evaluate", run, "--engine", "mujoco", "--episodes", 200)
    return {"native": native, "mujoco": mujoco}


def augmented_name(seed):
    return f"{HEADLINE_TASK}_augmented_seed{seed}"


def augmented(results, seed):
    """Train one policy for every δ, after a default run whose time it is compared with."""
    name = augmented_name(seed)
    with tempfile.TemporaryDirectory() as scratch:
        default = command("train", HEADLINE_TASK, "--delta", DELTA, "--seed", seed, "--out", Path(scratch, "run"))
    trained = command("train", HEADLINE_TASK, "--augmented", "--seed", seed, "--out", results / "runs" / name)
    certificates = {delta: evaluate(results, name, "native", "--delta", delta) for delta in FRONTIER_DELTAS}
    return {"default_cpu_seconds": default["cpu_seconds"], "cpu_seconds": trained["cpu_seconds"], "at": certificates}


def frontier(task, deltas, penalties, out):
    values = ["--deltas", comma_separated(deltas), "--penalties", comma_separated(penalties)]
    return command("frontier", task, *values, "--out", out)


def baselines(task, deltas):
    """Return the points of a frontier with fixed penalties. Its runs are not kept."""
    with tempfile.TemporaryDirectory() as scratch:
        return frontier(task, deltas, PENALTIES, scratch)


def replay(results):
    """Draw the README's animation, of the first episode of the first reference policy."""
    run = results / "runs" / run_name(HEADLINE_TASK, DELTA, SEEDS[0])
    subprocess.run([sys.executable, "-m", "saferl_dual", "replay", run, "--out", results / "replay.gif"], check=True)
    return {"run": run.name, "episode": 0}


def price_of_safety_jobs(results):
    yield "frontier/frontier", partial(frontier, HEADLINE_TASK, FRONTIER_DELTAS, [0], results / "frontier")
    yield f"baselines/{HEADLINE_TASK}", partial(baselines, HEADLINE_TASK, [])
    yield f"baselines/{SECOND_BASELINE_TASK}", partial(baselines, SECOND_BASELINE_TASK, FRONTIER_DELTAS)
    for seed in SEEDS:
        yield f"augmented/seed{seed}", partial(augmented, results, seed)
    for delta in FRONTIER_DELTAS:
        job = partial(evaluate, results, augmented_name(SEEDS[0]), "mujoco", "--delta", delta)
        yield f"augmented/mujoco_delta{delta}", job


def speed_jobs():
    yield "bench", partial(command, "bench")
    yield "engines", partial(script, "engine_speed")
    yield "mujoco_speed", partial(script, "mujoco_speed")
    for part in ("breakdown", "checkpoints", "gains", "memory", "scaling", "single"):
        yield f"performance/{part}", partial(script, "performance", part)
    yield "performance/batched", partial(script, "batched_speed")


def training_jobs(results, task, requirement, seeds):
    trainer = train
    if (task, requirement) == (HEADLINE_TASK, DELTA):
        trainer = train_beside_stock_ppo
        seeds = HEADLINE_SEEDS
    for seed in seeds:
        name = run_name(task, requirement, seed)
        train_job = partial(trainer, results, task, requirement, seed)
        yield f"train/{name}", train_job
        if seed in seeds_on_mujoco(task) and task in ARENAS:
            yield f"mujoco/{name}", partial(evaluate_on_mujoco, results, name, train_job, "--sequential")


def other_requirement_jobs(results):
    arguments_by_run = {
        COST_LIMIT_RUN: [HEADLINE_TASK, "--cost-limit", COST_LIMIT, "--steps", 10_000_000],
        COST_PARTS_RUN: [CONFIGS / "point_goal2_parts.toml"],
    }
    for seed in SEEDS:
        yield f"tabular/seed{seed}", partial(script, "tabular", seed)
        for run, arguments in arguments_by_run.items():
            name = f"{run}_seed{seed}"
            train_job = partial(command, "train", *arguments, "--seed", seed, "--out", results / "runs" / name)
            yield f"train/{name}", train_job
            if seed == SEEDS[0] and run == COST_LIMIT_RUN:
                yield f"mujoco/{name}", partial(evaluate_on_mujoco, results, name, train_job)


def jobs(results):
    yield from price_of_safety_jobs(results)
    yield "false_verdicts", false_verdicts.count
    yield from speed_jobs()
    for delta in HEADLINE_DELTAS[1:]:
        yield from training_jobs(results, HEADLINE_TASK, delta, SEEDS)
    for task, requirement, seeds in every_task():
        yield from training_jobs(results, task, requirement, seeds)
    for task in EFFORTS:
        for seed in SEEDS:
            yield f"effort/{task}_seed{seed}", partial(train_with_effort, task, seed)
    yield "replay", partial(replay, results)
    yield from other_requirement_jobs(results)
    for task in ARENAS:
        yield f"fidelity/{task}", partial(fidelity, task)
