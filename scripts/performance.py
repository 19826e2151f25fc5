"""Print, as JSON, where the time of training on PointGoal1 goes, how it scales, and what each speed-up is worth.

python -m scripts.performance breakdown|checkpoints|gains|memory|scaling|single|stock
"""

import json
import math
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path
from time import perf_counter, process_time
from unittest.mock import patch

import gymnasium as gym
import torch
from stable_baselines3 import PPO

from saferl_dual import LagrangianPPO
from saferl_dual.hardware import torch_threads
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
SINGLE_TASKS = ("Pendulum-v1", "CartPole-v1", "HalfCheetah-v5")


def multiplying(size=2048):
    """Return a function that multiplies two matrices, and returns the floating-point operations that it made."""
    matrix = torch.randn(size, size)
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
    return {
        "microseconds": {name: 1e6 * seconds / model.num_timesteps for name, seconds in parts.items()},
        "update_flops": update_flops(model) * model.num_timesteps / spent["train"],
        "peak_flops": bench.rates_in_turn({"float32": multiplying()}, 10),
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
    own = ("action_scale", "action_filter", "shield", "log_std_final", "memory", "optimizer_class", "optimizer_kwargs")
    layers = {key: value for key, value in ours.policy_kwargs.items() if key not in own}
    return PPO(
        "MlpPolicy", ours.env, policy_kwargs=layers, device="cpu", **{key: getattr(ours, key) for key in settings}
    )


def without_kernels(model):
    model._is_compiled = False
    return model


def gains():
    works = {
        "stock PPO, its defaults, the shipped task": bench.stock_training(),
        "stock PPO, our settings, the native simulator": bench.learning(stock_on_native(), 10),
        "LagrangianPPO with torch's layers and autograd": bench.learning(without_kernels(default_model()), 30),
        "LagrangianPPO with its kernels": bench.learning(default_model(), 60),
    }
    return bench.rates_in_turn(works, 5)


class NoCost(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"cost": 0.0}


def single():
    """Measure the steps for each CPU second on one Python environment, learning included, beside stock PPO."""
    rates = {}
    for name in SINGLE_TASKS:
        envs = [NoCost(gym.make(name)) for _ in range(3)]
        ours = LagrangianPPO("MlpPolicy", envs[0], seed=0, device="cpu")
        sizes = {key: getattr(ours, key) for key in ("n_steps", "batch_size", "n_epochs")}
        models = {
            "ours": ours,
            "stock": PPO("MlpPolicy", envs[1], seed=0, device="cpu"),
            "stock_with_our_sizes": PPO("MlpPolicy", envs[2], seed=0, device="cpu", **sizes),
        }
        with torch_threads(1):
            works = {key: bench.learning(model, rollouts=1) for key, model in models.items()}
            rates[name] = bench.rates_in_turn(works, rounds=3, clock=process_time)
    return rates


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
    jobs = {job.__name__: job for job in (breakdown, checkpoints, gains, memory, scaling, single, stock)}
    part = "".join(sys.argv[1:])
    if part in jobs:
        result = jobs[part]()
    elif part.isdecimal():
        result = at_scale(int(part))
    else:
        sys.exit(__doc__)
    print(json.dumps(result, indent=2))
