"""Check both simulators, the CUDA graphs, whole trainings and the speed on a real GPU, and write gpu.json."""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
import torch

from saferl_dual import load_policy, make_navigation
from saferl_dual.envs.registry import resolve
from saferl_dual.errors import InputError, TrainingWarning
from saferl_dual.evaluation.episodes import EvaluationSettings, run_all
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.files.disk import to_json, versions, write_atomically
from saferl_dual.hardware import CPU
from saferl_dual.runs.loading import engine_of, load_config
from saferl_dual.runs.models import build_model
from saferl_dual.tasks.navigation.env import NavigationBatch
from saferl_dual.tasks.safety_gym import bench
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.tasks.safety_gym.sim.cpu import Simulator
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.train import train

TARGET_RATE = 20e6
ROOT = Path(__file__).parents[1]
ROBOT = str(ROOT / "configs/robot.toml")
REFERENCE = ROOT / "results/runs/SafetyPointGoal1-v0_delta0.05_seed1"
SECONDS_EACH = 150
TOLERANCE = 1e-5
# The CPU and the GPU round differently, and now and then that changes a contact or crosses a threshold.
AGREEING_SHARE = 0.999


def parity(device, worlds=256, decisions=60):
    """Measure, for each task, the share of decisions with the CPU's result. Each starts from the CPU's state."""
    from saferl_dual.tasks.safety_gym.sim.cuda import CudaSimulator

    rng = np.random.default_rng(0)
    shares = {}
    for name, task in ARENAS.items():
        cpu = Simulator(task, worlds)
        gpu = CudaSimulator(task, worlds, device)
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
            outcomes = gpu.outcomes
            errors = [np.abs(outcomes[key].astype(float) - cpu.outcomes[key]) for key in outcomes.dtype.names]
            errors.append(np.abs(cpu.observations - gpu.observations).max(1))
            agreed.append(np.max(errors, 0) < TOLERANCE)
        shares[name] = float(np.mean(agreed))
    return {"passed": min(shares.values()) >= AGREEING_SHARE, "agreeing": shares}


def navigation_parity(device, robots=1024, decisions=200):
    """Measure the same for a robot on a map, among clutter and people, with delay, slip and noise."""
    site = make_navigation(ROBOT).site
    rng = np.random.default_rng(0)
    agreed = []
    cpu = NavigationBatch(site, robots, is_varied=True)
    gpu = NavigationBatch(site, robots, is_varied=True)
    gpu.configure(["cost"], device)

    def compare():
        for name in ("outcomes", "observations"):
            errors = torch.as_tensor(getattr(gpu.simulator, name)).to(CPU).numpy() - getattr(cpu.simulator, name)
            agreed.append(np.abs(errors).max(1) < TOLERANCE)

    cpu.reset(0)
    gpu.reset(0)
    compare()
    for _ in range(decisions):
        actions = rng.uniform((0, -1), 1, (robots, 2)).astype(np.float32)
        gpu.load_state_dict(cpu.state_dict())
        cpu.step(actions)
        gpu.step(actions)
        compare()
    return {"passed": bool(np.mean(agreed) >= AGREEING_SHARE), "agreeing": float(np.mean(agreed))}


def model_for(task, device, **flags):
    config = load_config(task, delta=0.05, device=str(device), **flags)
    engine = engine_of(config).for_view(config.view()).for_training()
    return build_model(config, engine.make(config.ppo.n_envs, 0, config.policy.action_repeat))


def without_graphs(model):
    model.env.batched.is_capturable = False
    return model


def graphs(device):
    """Measure the greatest difference in a weight, after the same training with CUDA graphs and without.

    A model that turned its graphs off trains as one without them, so it does not pass.
    """
    differences = {}
    used_graphs = {}
    for name, task in (("safety_gym", bench.TASK), ("navigation", ROBOT)):
        weights = []
        for change in (without_graphs, lambda model: model):
            model = change(model_for(task, device, **{"ppo.n_envs": 1024}))
            model.learn(20 * model.n_envs * model.n_steps)
            weights.append(torch.nn.utils.parameters_to_vector(model.networks.parameters()))
        differences[name] = (weights[0] - weights[1]).abs().max().item()
        used_graphs[name] = model.uses_cuda_graphs
    passed = max(differences.values()) < TOLERANCE and all(used_graphs.values())
    return {"passed": passed, "differences": differences, "used_graphs": used_graphs}


def evaluation_graph(device, episodes=4000):
    """Run the same episodes with a CUDA graph and without. A graph that is turned off warns, and so does not pass."""
    policy = load_policy(REFERENCE, str(device))
    settings = EvaluationSettings(resolve(bench.TASK), ["cost"], episodes, 0, "mean")
    tables = {}
    seconds = {}
    # The first run loads the kernels.
    for name, is_capturable in (("first", False), ("plain", False), ("graphed", True)):
        with (
            patch.object(TrainedPolicy, "is_capturable", is_capturable),
            warnings.catch_warnings(action="error", category=TrainingWarning),
        ):
            began = perf_counter()
            tables[name] = run_all(policy, settings).rows
            seconds[name] = perf_counter() - began
    return {"passed": np.array_equal(tables["plain"], tables["graphed"], equal_nan=True), "run_seconds": seconds}


def speed(device):
    """Measure the decisions a second with each default recipe, learning included."""
    rates = {}
    for name, task in (("safety_gym", bench.TASK), ("navigation", ROBOT)):
        models = {
            "gpu": model_for(task, device),
            "gpu_without_graphs": without_graphs(model_for(task, device)),
            "gpu_with_effort": model_for(task, device, effort=8),
            "cpu": model_for(task, "cpu"),
        }
        works = {key: bench.learning(model, rollouts=10) for key, model in models.items()}
        bench.rates_in_turn(works, 1)
        rates[name] = bench.rates_in_turn(works, 2)
    passed = all(each["gpu"] > each["cpu"] for each in rates.values())
    return {"passed": passed, "decisions_a_second": rates, "target_on_an_h100": TARGET_RATE}


def training(device, task=bench.TASK, least_return=22.5, cpu_episodes=None, **flags):
    """Make the default run on the GPU, and certify it on the CPU too."""
    with tempfile.TemporaryDirectory() as scratch:
        config = load_config(task, seed=1, device=str(device), **flags)
        run = Path(scratch, "run")
        began = perf_counter()
        on_gpu = train(task, seed=1, device=str(device), out=run, **flags).certificate
        seconds = perf_counter() - began
        on_cpu = prepare_evaluation(run, device="cpu", episodes=cpu_episodes).plan.run()[0]
    return {
        "passed": all(each.verdict == "met" and each.mean_return >= least_return for each in (on_gpu, on_cpu)),
        "environments": config.ppo.n_envs,
        "steps": config.steps,
        "train_seconds": seconds,
        "gpu": on_gpu.to_dict(),
        "cpu": on_cpu.to_dict(),
    }


def safety_gym_training(device):
    return training(device, delta=0.05) | {"target_seconds_on_an_h100": 8}


def rare_training(device):
    return training(device, cpu_episodes=50_000, delta=0.001) | {"target_seconds_on_an_h100": 30}


def navigation_training(device):
    """Arrival is one of its requirements."""
    return training(device, ROBOT, least_return=0)


CHECKS = {
    check.__name__: check
    for check in (
        parity,
        graphs,
        evaluation_graph,
        safety_gym_training,
        speed,
        rare_training,
        navigation_parity,
        navigation_training,
    )
}


def command_for(name):
    return [sys.executable, __file__, "--only", name]


def result_of(name):
    """Run a check in a process of its own, since one fault of CUDA's breaks every later call in its process."""
    began = perf_counter()
    try:
        done = subprocess.run(command_for(name), capture_output=True, text=True, timeout=SECONDS_EACH, check=True)
        result = json.loads(done.stdout.splitlines()[-1])
    except subprocess.CalledProcessError as failure:
        result = {"passed": False, "error": f"Exit status {failure.returncode}.\n{failure.stderr[-4000:]}"}
    except subprocess.TimeoutExpired:
        result = {"passed": False, "error": f"It was stopped after {SECONDS_EACH} seconds."}
    return result | {"seconds": round(perf_counter() - began, 1)}


def the_gpu():
    try:
        return resolve(bench.TASK).choose_device("cuda")
    except InputError as error:
        sys.exit(str(error))


def main(folder="results"):
    report = {"gpu": torch.cuda.get_device_name(the_gpu()), "machine": bench.machine(), "versions": versions()}
    path = Path(folder, "gpu.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    for name in CHECKS:
        report[name] = result_of(name)
        print(name, report[name], flush=True)
        write_atomically(path, to_json(report))
    if all(report[name]["passed"] for name in CHECKS):
        return 0
    return 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--only"]:
        print(json.dumps(json.loads(to_json(CHECKS[sys.argv[2]](the_gpu())))))
    else:
        sys.exit(main(*sys.argv[1:]))
