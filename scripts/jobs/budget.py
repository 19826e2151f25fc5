"""The jobs behind results/budget: whole runs within a small budget, and the speed of SAC."""

import tempfile
from functools import partial
from importlib import import_module

from saferl_dual import train
from saferl_dual.workflows.callback import Callback
from scripts.jobs.third_party import cpu_seconds
from scripts.measuring import script
from scripts.suite.budgets import APPLIED, APPLIED_SEEDS, SCRATCH


class Progress(Callback):
    """Records the learner, and the steps of training."""

    def on_start(self, config, seconds):
        self.algorithm = config.algorithm

    def on_rollout(self, row):
        self.steps = int(row["steps"])


def trained(task, budget, seed, **settings):
    progress = Progress()
    started = cpu_seconds()
    with tempfile.TemporaryDirectory() as out:
        run = train(task, budget=budget, seed=seed, out=out, _callback=progress, **settings)
    return run.certificate.to_dict() | {
        "budget": budget,
        "algorithm": progress.algorithm,
        "steps": progress.steps,
        "cpu_seconds": round(cpu_seconds() - started),
    }


def from_controller(name, seed):
    problem = import_module(f"scripts.applied.{name}")
    return trained(problem.make_env, APPLIED[name], seed, delta=problem.DELTA, controller=problem.controller)


def jobs():
    yield "budget/speed", partial(script, "sac_speed")
    for name, (task, requirement, budget, seeds) in SCRATCH.items():
        for seed in seeds:
            yield f"budget/{name}_seed{seed}", partial(trained, task, budget, seed, **requirement)
    for seed in APPLIED_SEEDS:
        for name in APPLIED:
            yield f"budget/{name}_seed{seed}", partial(from_controller, name, seed)
