"""Make the files in results/, skipping those that exist, and write its README and the tables of docs/performance.md.

    python scripts/make_results.py results [PATTERN]

PATTERN is a regular expression for the names of the jobs to run. Times mean something only on a quiet machine.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import harmonic_mean

import engine_speed
import false_verdicts
from measuring import command, run_missing
from performance_tables import write_tables
from result_tables import (
    EFFORTS,
    FIDELITY_DELTA,
    FRONTIER_DELTAS,
    HEADLINE,
    MORE_SEEDS,
    OTHER_REQUIREMENTS,
    PENALTIES,
    SECOND_BASELINE,
    SEEDS,
    SHORT_STEPS,
    SUITE,
    augmented_name,
    run_name,
    write_readme,
)

from saferl_dual.sim.safety_gym.tasks import TASKS


def train(folder, task, delta, seed):
    return trained_into(folder / "runs" / run_name(task, delta, seed), task, delta, seed)


def trained_into(out, task, delta, seed, *flags):
    native = ["--set", "certificate.engine=native"]
    return command("train", task, "--delta", delta, "--seed", seed, *native, *flags, "--out", out)


def with_effort(task, seed):
    with tempfile.TemporaryDirectory() as scratch:
        return trained_into(scratch, task, 0.05, seed, "--effort", EFFORTS[task])


def train_beside_stock_ppo(*arguments):
    """The peer runs just before and after. In this process, it would count towards the command's peak memory."""
    before = script("performance.py", "stock")
    result = train(*arguments)
    after = script("performance.py", "stock")
    return result | {"stock_rate": harmonic_mean([before["rate"], after["rate"]])}


def evaluate(folder, name, engine, *flags):
    return command("evaluate", folder / "runs" / name, "--engine", engine, *flags)


def script(name, argument):
    return json.loads(subprocess.check_output([sys.executable, Path(__file__).with_name(name), str(argument)]))


def short_run(task, delta, mujoco_episodes=0):
    """A brief training whose folder is not kept, certified natively and perhaps on MuJoCo."""
    with tempfile.TemporaryDirectory() as scratch:
        config, run = Path(scratch, "short.toml"), Path(scratch, "run")
        settings = 'engine = "native", episodes = 2000, validation_episodes = 200'
        config.write_text(f'task = "{task}"\nsteps = {SHORT_STEPS}\nseed = 1\ncertificate = {{ {settings} }}\n')
        result = {"native": command("train", config, "--delta", delta, "--out", run)}
        if mujoco_episodes:
            result["mujoco"] = command("evaluate", run, "--engine", "mujoco", "--episodes", mujoco_episodes)
        return result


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
        yield f"performance/{part}", partial(script, "performance.py", part)
    yield "performance/batched", partial(script, "batched_speed.py")
    for task, delta in [*HEADLINE, *SUITE]:
        # 50/δ episodes would take hours at the smallest δ. These can still give `met`.
        flags = ["--episodes", 5000] if delta < 0.01 else []
        is_first = (task, delta) == HEADLINE[0]
        for seed in SEEDS + MORE_SEEDS * is_first:
            name = run_name(task, delta, seed)
            yield f"train/{name}", partial(train_beside_stock_ppo if is_first else train, folder, task, delta, seed)
            if seed == SEEDS[0]:
                yield f"mujoco/{name}", partial(evaluate, folder, name, "mujoco", *flags)
    for task in EFFORTS:
        for seed in SEEDS:
            yield f"effort/{task}_seed{seed}", partial(with_effort, task, seed)
    yield "replay", partial(replay, folder)
    for seed in SEEDS:
        yield f"tabular/seed{seed}", partial(script, "tabular.py", seed)
        for kind, words in OTHER_REQUIREMENTS.items():
            name = f"{kind}_seed{seed}"
            yield f"train/{name}", partial(command, "train", *words, "--seed", seed, "--out", folder / "runs" / name)
            if seed == SEEDS[0] and "limit" in kind:
                yield f"mujoco/{name}", partial(evaluate, folder, name, "mujoco")
    for task in TASKS:
        if task not in dict([*HEADLINE, *SUITE]):
            yield f"short/{task}", partial(short_run, task, 0.05)
        yield f"fidelity/{task}", partial(short_run, task, FIDELITY_DELTA, 200)


def main(folder, pattern=""):
    run_missing(Path(folder), jobs(Path(folder)), pattern)
    write_readme(Path(folder))
    write_tables(Path(folder), Path(folder).parent / "docs/performance.md")


if __name__ == "__main__":
    main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else sys.exit(__doc__)
