"""Make the files in results/, skipping those that exist, and write its pages and the tables of the README and docs.

    python -m scripts.make_results results [PATTERN]

PATTERN is a regular expression for the names of the jobs to run. Times mean something only on a quiet machine.
"""

import json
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
from saferl_dual.runs.weights import read_config
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from scripts import engine_speed, every_task, false_verdicts, headlines
from scripts.measuring import command, run_missing
from scripts.pages import SEEDS
from scripts.performance_tables import write_tables
from scripts.result_tables import (
    COST_LIMIT,
    EFFORTS,
    FIDELITY_DELTA,
    FRONTIER_DELTAS,
    HEADLINE,
    LIMIT,
    MORE_SEEDS,
    OTHER_REQUIREMENTS,
    PENALTIES,
    SECOND_BASELINE,
    SHORT_STEPS,
    augmented_name,
    run_name,
    write_readme,
)


def train(folder, task, requirement, seed):
    """One that was stopped begins again, or its time would be too short. Only the docs' folders are committed."""
    out = folder / "runs" / run_name(task, requirement, seed)
    # A native certificate would leave out the finish, and the first seed goes on to MuJoCo.
    finish = fine_tuning_steps(load_config(task, delta=0.05)) if seed == SEEDS[0] else 0
    flags = ["--set", f"finish.steps={finish}"] * bool(finish)
    shutil.rmtree(out, ignore_errors=True)
    result = trained_into(out, task, requirement, seed, *flags)
    config = read_config(RunFolder.open(out))
    return result | {"steps": config.steps, "finishing_steps": fine_tuning_steps(config)}


def fine_tuning_steps(config):
    fine_tuning = config.fine_tuning()
    return fine_tuning.config.steps if fine_tuning else 0


def trained_into(out, task, requirement, seed, *flags):
    bound = ["--cost-limit", COST_LIMIT] if requirement == LIMIT else ["--delta", requirement]
    if task.endswith("0-v0"):
        # Level 0 has no cost, so no bound on one could fail.
        bound = ["--unconstrained"]
    native = ["--set", "certificate.engine=native"] * (task in ARENAS)
    return command("train", task, *bound, "--seed", seed, *native, *flags, "--out", out)


def with_effort(task, seed):
    with tempfile.TemporaryDirectory() as scratch:
        return trained_into(scratch, task, 0.05, seed, "--effort", EFFORTS[task])


def train_beside_stock_ppo(*arguments):
    """The peer runs just before and after. In this process, it would count towards the command's peak memory."""
    before = script("performance", "stock")
    result = train(*arguments)
    after = script("performance", "stock")
    return result | {"stock_rate": harmonic_mean([before["rate"], after["rate"]])}


def evaluate(folder, name, engine, *flags):
    return command("evaluate", folder / "runs" / name, "--engine", engine, *flags)


def on_mujoco(folder, name, trainer, *flags):
    """A run whose folder was not kept is made again, so that both rows are about one policy."""
    if not (folder / "runs" / name / WEIGHTS).exists():
        write_output(folder / "train" / f"{name}.json", to_json(trainer()))
    return evaluate(folder, name, "mujoco", *flags)


def script(name, *arguments):
    return json.loads(subprocess.check_output([sys.executable, "-m", f"scripts.{name}", *map(str, arguments)]))


def fidelity(task):
    """A brief training whose folder is not kept, certified on both engines."""
    with tempfile.TemporaryDirectory() as run:
        counts = ["--set", "certificate.episodes=2000", "--set", "certificate.validation_episodes=200"]
        native = trained_into(run, task, FIDELITY_DELTA, SEEDS[0], "--steps", SHORT_STEPS, *counts)
        return {"native": native, "mujoco": command("evaluate", run, "--engine", "mujoco", "--episodes", 200)}


def augmented(folder, seed):
    """A default run comes first, for its time."""
    task, name = HEADLINE[0][0], augmented_name(seed)
    with tempfile.TemporaryDirectory() as scratch:
        default = command("train", task, "--delta", 0.05, "--seed", seed, "--out", Path(scratch, "run"))
    trained = command("train", task, "--augmented", "--seed", seed, "--out", folder / "runs" / name)
    certificates = {delta: evaluate(folder, name, "native", "--delta", delta) for delta in FRONTIER_DELTAS}
    return {"default_cpu_seconds": default["cpu_seconds"], "cpu_seconds": trained["cpu_seconds"], "at": certificates}


def baselines(task, deltas):
    """Only the points are kept."""
    with tempfile.TemporaryDirectory() as scratch:
        return command("frontier", task, "--deltas", listed(deltas), "--penalties", listed(PENALTIES), "--out", scratch)


def replay(folder):
    """The README's, of the first episode of the first reference policy."""
    run = folder / "runs" / run_name(*HEADLINE[0], SEEDS[0])
    subprocess.run([sys.executable, "-m", "saferl_dual", "replay", run, "--out", folder / "replay.gif"], check=True)
    return {"run": run.name, "episode": 0}


def listed(numbers):
    return ",".join(map(str, numbers))


def jobs(folder):
    task = HEADLINE[0][0]
    values = ["--deltas", listed(FRONTIER_DELTAS), "--penalties", 0]
    yield "frontier/frontier", partial(command, "frontier", task, *values, "--out", folder / "frontier")
    yield f"baselines/{task}", partial(baselines, task, [])
    yield f"baselines/{SECOND_BASELINE}", partial(baselines, SECOND_BASELINE, FRONTIER_DELTAS)
    for seed in SEEDS:
        yield f"augmented/seed{seed}", partial(augmented, folder, seed)
    for delta in FRONTIER_DELTAS:
        yield (
            f"augmented/mujoco_delta{delta}",
            partial(evaluate, folder, augmented_name(SEEDS[0]), "mujoco", "--delta", delta),
        )
    yield "false_verdicts", false_verdicts.count
    yield "bench", partial(command, "bench")
    yield "engines", engine_speed.measure
    for part in ("breakdown", "checkpoints", "gains", "memory", "scaling"):
        yield f"performance/{part}", partial(script, "performance", part)
    yield "performance/batched", partial(script, "batched_speed")
    for task, requirement, seeds in [*((*each, SEEDS) for each in HEADLINE[1:]), *every_task.RUNS]:
        is_first = (task, requirement) == HEADLINE[0]
        for seed in seeds + MORE_SEEDS * is_first:
            name = run_name(task, requirement, seed)
            trainer = partial(train_beside_stock_ppo if is_first else train, folder, task, requirement, seed)
            yield f"train/{name}", trainer
            if seed == SEEDS[0] and task in ARENAS:
                yield f"mujoco/{name}", partial(on_mujoco, folder, name, trainer, "--sequential")
    for task in EFFORTS:
        for seed in SEEDS:
            yield f"effort/{task}_seed{seed}", partial(with_effort, task, seed)
    yield "replay", partial(replay, folder)
    for seed in SEEDS:
        yield f"tabular/seed{seed}", partial(script, "tabular", seed)
        for kind, words in OTHER_REQUIREMENTS.items():
            name = f"{kind}_seed{seed}"
            trainer = partial(command, "train", *words, "--seed", seed, "--out", folder / "runs" / name)
            yield f"train/{name}", trainer
            if seed == SEEDS[0] and "limit" in kind:
                yield f"mujoco/{name}", partial(on_mujoco, folder, name, trainer)
    for task in ARENAS:
        yield f"fidelity/{task}", partial(fidelity, task)


def main(folder, pattern=""):
    run_missing(Path(folder), jobs(Path(folder)), pattern)
    write_readme(Path(folder))
    (Path(folder) / "every_task.md").write_text(every_task.page(Path(folder)))
    write_tables(Path(folder), Path(folder).parent / "docs/performance.md")
    headlines.write(Path(folder), Path(folder).parent / "README.md")


if __name__ == "__main__":
    main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else sys.exit(__doc__)
