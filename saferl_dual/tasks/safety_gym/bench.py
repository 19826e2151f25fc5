"""The command `bench`: our speed relative to Safety-Gymnasium as shipped, and to SB3's default PPO on it."""

import platform
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO

from saferl_dual.errors import TrainingWarning
from saferl_dual.files.disk import versions
from saferl_dual.hardware import has_bfloat16, usable_cores
from saferl_dual.rl.learner import Learner
from saferl_dual.runs.loading import engine_of, load_config
from saferl_dual.runs.models import build_model
from saferl_dual.tasks.safety_gym.env import NativeVectorEnv
from saferl_dual.tasks.safety_gym.mujoco.factories import make_shipped
from saferl_dual.tasks.safety_gym.mujoco.repairs import require_installed

TASK = "SafetyPointGoal1-v0"
_HORIZON = 1000
_NATIVE_ENVS = 2048
_NATIVE_STEPS = 4 * _HORIZON
_ROUNDS = 6

# A workload that is set up and warmed up. Each call works for a second or a few, and returns the steps that it made.
Work = Callable[[], int]


def shipped_simulator() -> Work:
    """Return a workload of one episode of random actions and a reset, in one environment on one core."""
    env = make_shipped(TASK)
    actions = np.random.default_rng(0).uniform(-1, 1, (_HORIZON, 2))
    env.reset(seed=0)

    def work() -> int:
        steps = 0
        for action in actions:
            steps += 1
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                break
        env.reset()
        return steps

    return work


def native_simulator() -> Work:
    """Return a workload of random actions through Gymnasium's vector interface, observed every step, on all cores."""
    actions = np.random.default_rng(0).uniform(-1, 1, (50, _NATIVE_ENVS, 2)).astype(np.float32)
    envs = NativeVectorEnv(TASK, _NATIVE_ENVS, seed=0)
    envs.reset()
    envs.step(actions[0])

    def work() -> int:
        for step in range(_NATIVE_STEPS):
            envs.step(actions[step % len(actions)])
        return _NATIVE_STEPS * _NATIVE_ENVS

    return work


def learning(model: Any, rollouts: int) -> Work:
    """Return a workload that trains the model for this many rollouts, after one rollout of warm-up."""

    def work(rollouts: int = rollouts) -> int:
        before = model.num_timesteps
        # Each call would warn that the training is too short.
        with warnings.catch_warnings(action="ignore", category=TrainingWarning):
            model.learn(rollouts * model.n_steps * model.n_envs, reset_num_timesteps=False)
        return model.num_timesteps - before

    work(1)
    return work


def default_model(device: str = "cpu", **ppo: Any) -> Learner:
    """Return the model that `train` would build, with these changes to its [ppo] table.

    All its environments sample their actions, so that every decision that is counted is learned from.
    """
    config = load_config(TASK, delta=0.05, device=device)
    config = replace(config, ppo=replace(config.ppo, mean_every=0, **ppo))
    return build_model(config, engine_of(config).make(config.ppo.n_envs, 0, config.policy.action_repeat))


def stock_training() -> Work:
    """Return a workload of SB3's PPO with its default settings, on Safety-Gymnasium as shipped."""
    return learning(PPO("MlpPolicy", make_shipped(TASK), seed=0, device="cpu"), rollouts=1)


def native_training(device: str = "cpu") -> Work:
    """Return a workload of `train`'s default training. It counts decisions, and not the repeats of an action."""
    return learning(default_model(device), rollouts=40)


def rates_in_turn(
    works: Mapping[str, Work],
    rounds: int,
    on_round: Callable[[int, int], None] = lambda *_: None,
    clock: Callable[[], float] = perf_counter,
) -> dict[str, float]:
    """Return each workload's steps per second. They take turns, so that a drift in speed affects all alike."""
    done = dict.fromkeys(works, 0)
    seconds = dict.fromkeys(works, 0.0)
    for index in range(rounds):
        on_round(index + 1, rounds)
        for name, work in works.items():
            start = clock()
            done[name] += work()
            seconds[name] += clock() - start
    return {name: done[name] / seconds[name] for name in works}


def machine() -> dict[str, Any]:
    processor = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "processor": processor,
        "architecture": platform.machine(),
        "cores": usable_cores(),
        "bfloat16": has_bfloat16(torch.device("cpu")),
    }


def bench(on_round: Callable[[int, int], None] = lambda *_: None) -> dict[str, Any]:
    """Return the rates and their ratios, measured on the CPU. scripts/gpu-check measures a GPU."""
    require_installed()
    kinds: list[Callable[[], Work]] = [shipped_simulator, native_simulator, stock_training, native_training]
    rates = rates_in_turn({kind.__name__: kind() for kind in kinds}, _ROUNDS, on_round)
    ratios = {
        "simulator": rates["native_simulator"] / rates["shipped_simulator"],
        "training": rates["native_training"] / rates["stock_training"],
    }
    return {"task": TASK, "ratios": ratios, "rates": rates, "machine": machine(), "versions": versions()}


def describe_bench(result: Mapping[str, Any]) -> str:
    rates = result["rates"]
    ratios = result["ratios"]
    machine = result["machine"]
    return (
        f"{result['task']} on {machine['cores']} cores of {machine['processor'] or machine['architecture']}\n"
        f"simulator  {ratios['simulator']:7,.0f}×   {rates['native_simulator']:,.0f} steps/s natively, "
        f"{rates['shipped_simulator']:,.0f} in Safety-Gymnasium as shipped\n"
        f"training   {ratios['training']:7,.0f}×   {rates['native_training']:,.0f} decisions/s with learning, "
        f"{rates['stock_training']:,.0f} with stock SB3 PPO"
    )
