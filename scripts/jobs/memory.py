"""The jobs behind results/memory: a recurrent policy with velocities hidden, beside plain ones with and without."""

import tempfile
from functools import partial

from saferl_dual import train
from scripts.experiments import DELTA
from scripts.jobs.third_party import cpu_seconds
from scripts.suite.hidden_velocities import SEEDS, TASKS


def trained(make_env, has_memory, steps, seed):
    started = cpu_seconds()
    with tempfile.TemporaryDirectory() as out:
        run = train(make_env, delta=DELTA, seed=seed, steps=steps, out=out, policy={"memory": has_memory})
    return run.certificate.to_dict() | {"steps": steps, "cpu_seconds": round(cpu_seconds() - started)}


def jobs():
    for shown, hidden, _, steps in TASKS:
        name = f"memory/{shown.__name__}"
        for seed in SEEDS:
            yield f"{name}_recurrent_seed{seed}", partial(trained, hidden, True, steps, seed)
            yield f"{name}_shown_seed{seed}", partial(trained, shown, False, steps, seed)
            yield f"{name}_hidden_seed{seed}", partial(trained, hidden, False, steps, seed)
