"""On a real GPU: parity with the CPU, a whole `train`, and the speed. Run it through scripts/gpu-check."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from saferl_dual.envs.engines import resolve
from saferl_dual.errors import InputError
from saferl_dual.recipes.loading import load_config
from saferl_dual.rl.ppo import algorithm as ppo
from saferl_dual.sim.cpu import Simulator
from saferl_dual.sim.safety_gym.tasks import TASKS
from saferl_dual.storage.files import to_json, versions, write_atomically
from saferl_dual.workflows import bench
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.train import train

TARGET_RATE = 20e6
# The two round differently, and now and then that tips a contact or a threshold.
TOLERANCE, AGREEING_SHARE = 1e-5, 0.999


def parity(device, worlds=256, decisions=60):
    """For each task, the share of decisions with the CPU's result. Each starts from the CPU's state."""
    from saferl_dual.sim.cuda import CudaSimulator

    rng, shares = np.random.default_rng(0), {}
    for name, task in TASKS.items():
        cpu, gpu = Simulator(task, worlds), CudaSimulator(task, worlds, device)
        cpu.reset(0)
        gpu.reset(0)
        agreed = [np.abs(cpu.observations - gpu.observations).max(1) < TOLERANCE]
        cpu.stagger()
        for _ in range(decisions):
            actions = rng.uniform(-0.5, 1, (worlds, 2)).astype(np.float32)
            cpu.step(actions, 8)
            gpu.load_state_dict(cpu.state_dict())
            cpu.step(actions, 2)
            gpu.step(actions, 2)
            ours, theirs = gpu.outcomes, cpu.outcomes
            errors = [np.abs(ours[key].astype(float) - theirs[key]) for key in theirs.dtype.names]
            agreed.append(np.max([*errors, *np.abs(cpu.observations - gpu.observations).T], 0) < TOLERANCE)
        shares[name] = float(np.mean(agreed))
    return {"passed": min(shares.values()) >= AGREEING_SHARE, "agreeing": shares}


def no_waiting(device):
    """torch raises if anything in a rollout or an update waits for the GPU."""

    def strictly(function, *arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return function(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    model = bench.default_model(str(device), n_envs=512, batch_size=1024).learn(1)
    usual = model._collect, ppo.ppo_update
    model._collect, ppo.ppo_update = (partial(strictly, function) for function in usual)
    try:
        model.learn(1, reset_num_timesteps=False)
    finally:
        model._collect, ppo.ppo_update = usual
    return {"passed": True}


def speed(device):
    works = {"gpu": bench.native_training(str(device)), "cpu": bench.native_training("cpu")}
    rates = bench.rates_in_turn(works, 2)
    return {"passed": rates["gpu"] > rates["cpu"], "decisions_a_second": rates, "target_on_an_h100": TARGET_RATE}


def training(device, **flags):
    """The default run on the GPU, which is then certified on the CPU too."""
    with tempfile.TemporaryDirectory() as scratch:
        config = load_config(bench.TASK, delta=0.05, seed=1, device=str(device), **flags)
        run, began = Path(scratch, "run"), perf_counter()
        on_gpu = train(bench.TASK, delta=0.05, seed=1, device=str(device), out=run, **flags).certificate
        seconds, on_cpu = perf_counter() - began, prepare_evaluation(run, device="cpu").plan.run()[0]
    return {
        "passed": all(each.verdict == "met" and each.mean_return >= 22.5 for each in (on_gpu, on_cpu)),
        "environments": config.ppo.n_envs,
        "steps": config.steps,
        "train_seconds": seconds,
        "gpu": on_gpu.to_dict(),
        "cpu": on_cpu.to_dict(),
    }


def main(folder="results"):
    try:
        device = resolve(bench.TASK).choose_device("cuda")
    except InputError as error:
        sys.exit(str(error))
    path = Path(folder, "gpu.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    report = {"gpu": torch.cuda.get_device_name(device), "machine": bench.machine(), "versions": versions()}
    checks = (parity, speed, training, no_waiting)
    for check in checks:
        began = perf_counter()
        report[check.__name__] = check(device) | {"seconds": round(perf_counter() - began, 1)}
        print(check.__name__, report[check.__name__], flush=True)
        write_atomically(path, to_json(report))
    return 0 if all(report[check.__name__]["passed"] for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
