"""Print, as JSON, where the time of training on PointGoal1 goes, how it scales, and what each speed-up is worth.

python -m scripts.performance breakdown|checkpoints|gains|memory|scaling|stock
"""

import json
import math
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import torch
from stable_baselines3 import PPO

from saferl_dual.rl.rollout import training_bytes
from saferl_dual.runs.checkpoint import Checkpointer
from saferl_dual.runs.loading import load_config
from saferl_dual.tasks.safety_gym import bench
from saferl_dual.tasks.safety_gym.bench import default_model
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.train import train
from scripts.measuring import script

COUNTS = (256, 1024, 4096, 16_384, 65_536)
DECISIONS = 2**21


def multiplying(dtype, size=2048):
    """Return a function that multiplies two matrices, and returns the floating-point operations that it made."""
    matrix = torch.randn(size, size).to(dtype)
    matrix @ matrix
    return lambda: (matrix @ matrix).numel() * 2 * size


def update_flops(model):
    """Count a row's operations: a forward pass, the weights' gradients, and the inputs' after the first layer."""
    trunks = (model.policy.mlp_extractor.policy_net, model.policy.mlp_extractor.value_net, model.cost_critic.net)
    weights = sum(each.weight.numel() for each in model.networks.modules() if isinstance(each, torch.nn.Linear))
    return model.n_epochs * 2 * (3 * weights - sum(trunk[0].weight.numel() for trunk in trunks))


def breakdown():
    """Time the parts of a whole default training, and compare the update with the CPU's peak."""
    model = default_model().learn(1)
    spent = Counter()

    def timed(owner, name):
        function = getattr(owner, name)

        def call(*arguments):
            began = perf_counter()
            result = function(*arguments)
            spent[name] += perf_counter() - began
            return result

        return patch.object(owner, name, call)

    decisions = load_config(bench.TASK, delta=0.05, device="cpu").steps // model.action_repeat
    with (
        timed(model, "learn"),
        timed(model.env.simulator, "step"),
        timed(model, "_collect"),
        timed(model, "_estimate_advantages"),
        timed(model, "train"),
    ):
        model.learn(decisions)
    parts = {
        "simulator": spent["step"],
        "features, actor and storing": spent["_collect"] - spent["step"],
        "critics and advantages": spent["_estimate_advantages"],
        "update": spent["train"],
    }
    parts["episode accounting, λ and logging"] = spent["learn"] - sum(parts.values())
    kinds = {"float32": torch.float32}
    if model.bfloat16:
        kinds["bfloat16"] = torch.bfloat16
    return {
        "microseconds": {name: 1e6 * seconds / model.num_timesteps for name, seconds in parts.items()},
        "update_flops": update_flops(model) * model.num_timesteps / spent["train"],
        "peak_flops": bench.rates_in_turn({name: multiplying(kind) for name, kind in kinds.items()}, 10),
    }


def checkpoints():
    """Measure the share of a whole default run that goes to writing checkpoints."""
    write = Checkpointer._on_rollout_start
    spent = []

    def timed(self):
        began = perf_counter()
        write(self)
        spent.append(perf_counter() - began)

    with tempfile.TemporaryDirectory() as scratch, patch.object(Checkpointer, "_on_rollout_start", timed):
        began = perf_counter()
        train(bench.TASK, delta=0.05, device="cpu", out=Path(scratch, "run"))
        return {"share": sum(spent) / (perf_counter() - began)}


def stock():
    return bench.rates_in_turn({"rate": bench.stock_training()}, 2)


def stock_on_native():
    """Return SB3's own PPO, with our features, layers, rollout and minibatches. It has no cost critic to fit."""
    ours = default_model()
    settings = ("learning_rate", "n_steps", "batch_size", "n_epochs", "gamma", "gae_lambda", "clip_range", "ent_coef")
    own = ("action_scale", "log_std_final", "memory", "optimizer_class", "optimizer_kwargs")
    layers = {key: value for key, value in ours.policy_kwargs.items() if key not in own}
    return PPO(
        "MlpPolicy", ours.env, policy_kwargs=layers, device="cpu", **{key: getattr(ours, key) for key in settings}
    )


def gains():
    works = {
        "stock PPO, its defaults, the shipped task": bench.stock_training(),
        "stock PPO, our settings, the native simulator": bench.learning(stock_on_native(), 10),
        "LagrangianPPO in float32": bench.learning(default_model(precision="float32"), 30),
    }
    model = default_model()
    if model.bfloat16:
        works["LagrangianPPO in bfloat16"] = bench.learning(model, 30)
    return bench.rates_in_turn(works, 5)


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def memory():
    """Train for ten times the default steps, and record the peak memory so far after each tenth."""
    steps = load_config(bench.TASK, delta=0.05, device="cpu").steps
    peaks = {}

    class Peaks(Callback):
        def on_rollout(self, row):
            peaks[min(10, math.ceil(row["steps"] / steps))] = round(megabytes())

    with tempfile.TemporaryDirectory() as scratch:
        settings = {"delta": 0.05, "device": "cpu", "steps": 10 * steps, "seed": 1}
        certificate = train(bench.TASK, out=Path(scratch, "run"), _callback=Peaks(), **settings).certificate
    return {"megabytes": peaks, "mean_return": certificate.mean_return, "verdict": certificate.verdict}


def at_scale(count):
    """Measure time and memory with `count` environments. Memory is counted from after a first small training."""
    default_model(n_envs=16, batch_size=64).learn(1)
    before = megabytes()
    model = default_model(n_envs=count)
    rollout = count * model.n_steps
    rate = bench.rates_in_turn({"training": bench.learning(model, DECISIONS // rollout)}, 1)["training"]
    estimate = count * training_bytes(model.env.batched, model.n_steps, model.batch_size) / 2**20
    return {"iteration_seconds": rollout / rate, "rate": rate, "megabytes": megabytes() - before, "estimate": estimate}


def scaling():
    """Each count gets a process of its own, since peak memory only grows."""
    return {count: script("performance", count) for count in COUNTS}


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (breakdown, checkpoints, gains, memory, scaling, stock)}
    part = "".join(sys.argv[1:])
    if part in jobs:
        result = jobs[part]()
    elif part.isdecimal():
        result = at_scale(int(part))
    else:
        sys.exit(__doc__)
    print(json.dumps(result, indent=2))
