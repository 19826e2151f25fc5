"""The jobs behind results/applied: training on applied problems, from their controllers and with none."""

import tempfile
from functools import partial
from importlib import import_module

import numpy as np

from saferl_dual import train
from saferl_dual.workflows.callback import Callback
from scripts.applied import HELD_OUT, SCRATCH_STEPS, SEEDS, TUNED
from scripts.jobs.third_party import cpu_seconds

# Training's return is summed up as its means over this many equal parts.
PARTS = 10


class Returns(Callback):
    """Records the mean return of each rollout's sampled episodes."""

    def __init__(self):
        self.returns = []

    def on_rollout(self, row):
        if "return" in row:
            self.returns.append(row["return"])


def trained(name, seed, steps=None):
    """Train from the problem's controller, or with no controller for the given steps."""
    problem = import_module(f"scripts.applied.{name}")
    controller = None
    if steps is None:
        controller = problem.controller
        steps = problem.STEPS
    progress = Returns()
    started = cpu_seconds()
    with tempfile.TemporaryDirectory() as out:
        run = train(
            problem.make_env,
            delta=problem.DELTA,
            controller=controller,
            steps=steps,
            seed=seed,
            out=out,
            _callback=progress,
        )
    return run.certificate.to_dict() | {
        "steps": steps,
        "training_returns": [float(part.mean()) for part in np.array_split(progress.returns, PARTS)],
        "cpu_seconds": round(cpu_seconds() - started),
    }


def jobs():
    for seed in SEEDS:
        for name in TUNED + HELD_OUT:
            yield f"applied/{name}_controller_seed{seed}", partial(trained, name, seed)
        for name, steps in SCRATCH_STEPS.items():
            yield f"applied/{name}_scratch_seed{seed}", partial(trained, name, seed, steps)
