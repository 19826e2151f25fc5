"""Check both simulators, the CUDA graphs, whole trainings and the speed on a real GPU, and write gpu.json."""

import sys
import tempfile
import traceback
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from saferl_dual import make_navigation
from saferl_dual.envs.registry import resolve
from saferl_dual.errors import InputError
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
ROBOT = str(Path(__file__).parents[1] / "configs/robot.toml")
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


def speed(device):
    """Measure the decisions a second with each default recipe, learning included."""
    rates = {}
    for name, task in (("safety_gym", bench.TASK), ("navigation", ROBOT)):
        models = {
            "gpu": model_for(task, device),
            "gpu_without_graphs": without_graphs(model_for(task, device)),
            "cpu": model_for(task, "cpu"),
        }
        works = {key: bench.learning(model, rollouts=10) for key, model in models.items()}
        bench.rates_in_turn(works, 1)
        rates[name] = bench.rates_in_turn(works, 2)
    passed = all(each["gpu"] > each["cpu"] for each in rates.values())
    return {"passed": passed, "decisions_a_second": rates, "target_on_an_h100": TARGET_RATE}


def training(device, task=bench.TASK, least_return=22.5, **flags):
    """Make the default run on the GPU, and certify it on the CPU too."""
    with tempfile.TemporaryDirectory() as scratch:
        config = load_config(task, seed=1, device=str(device), **flags)
        run = Path(scratch, "run")
        began = perf_counter()
        on_gpu = train(task, seed=1, device=str(device), out=run, **flags).certificate
        seconds = perf_counter() - began
        on_cpu = prepare_evaluation(run, device="cpu").plan.run()[0]
    return {
        "passed": all(each.verdict == "met" and each.mean_return >= least_return for each in (on_gpu, on_cpu)),
        "environments": config.ppo.n_envs,
        "steps": config.steps,
        "train_seconds": seconds,
        "gpu": on_gpu.to_dict(),
        "cpu": on_cpu.to_dict(),
    }


def safety_gym_training(device):
    return training(device, delta=0.05)


def navigation_training(device):
    """Arrival is one of its requirements."""
    return training(device, ROBOT, least_return=0)


CHECKS = (parity, navigation_parity, graphs, speed, safety_gym_training, navigation_training)


def result_of(check, device):
    """A check that raises has failed, and the others still run."""
    began = perf_counter()
    try:
        result = check(device)
    except Exception:
        result = {"passed": False, "error": traceback.format_exc()}
    return result | {"seconds": round(perf_counter() - began, 1)}


def main(folder="results"):
    try:
        device = resolve(bench.TASK).choose_device("cuda")
    except InputError as error:
        sys.exit(str(error))
    path = Path(folder, "gpu.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    report = {"gpu": torch.cuda.get_device_name(device), "machine": bench.machine(), "versions": versions()}
    for check in CHECKS:
        report[check.__name__] = result_of(check, device)
        print(check.__name__, report[check.__name__], flush=True)
        write_atomically(path, to_json(report))
    if all(report[check.__name__]["passed"] for check in CHECKS):
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
