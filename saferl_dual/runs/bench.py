"""Speed, as ratios to Safety-Gymnasium as shipped and to stock SB3 PPO on it, measured in one run."""

import platform
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from stable_baselines3 import PPO

from saferl_dual.envs.catalog import make_envs
from saferl_dual.envs.native import NativeVectorEnv
from saferl_dual.envs.pool import usable_cores
from saferl_dual.envs.repairs import require_installed
from saferl_dual.envs.safety import make_shipped
from saferl_dual.runs.config import load_config
from saferl_dual.runs.folder import versions
from saferl_dual.runs.models import build_model

TASK = "SafetyPointGoal1-v0"
_HORIZON = 1000
_NATIVE_ENVS = 4096


def _rate(work: Callable[[], int]) -> float:
    start = perf_counter()
    return work() / (perf_counter() - start)


def shipped_simulator(episodes: int = 5) -> float:
    """Steps a second with random actions, one reset for each episode included. One environment uses one core."""
    actions = np.random.default_rng(0).uniform(-1, 1, (_HORIZON, 2))
    with closing(make_shipped(TASK)) as env:
        env.reset(seed=0)

        def work() -> int:
            steps = 0
            for _ in range(episodes):
                for action in actions:
                    steps += 1
                    if any(env.step(action)[2:4]):
                        break
                env.reset()
            return steps

        return _rate(work)


def native_simulator(episodes: int = 4) -> float:
    """The same through the Gymnasium vector interface, with an observation on every step, on all cores."""
    actions = np.random.default_rng(0).uniform(-1, 1, (50, _NATIVE_ENVS, 2)).astype(np.float32)
    envs = NativeVectorEnv(TASK, _NATIVE_ENVS, seed=0)
    envs.reset()
    envs.step(actions[0])

    def work() -> int:
        for step in range(episodes * _HORIZON):
            envs.step(actions[step % len(actions)])
        return episodes * _HORIZON * _NATIVE_ENVS

    return _rate(work)


def stock_training(rollouts: int = 4) -> float:
    """Steps a second of SB3's PPO with its default settings, learning included, after one rollout to warm up."""
    with closing(make_shipped(TASK)) as env:
        model = PPO("MlpPolicy", env, seed=0, device="cpu").learn(1)
        before = model.num_timesteps
        return _rate(lambda: model.learn(rollouts * model.n_steps, reset_num_timesteps=False).num_timesteps - before)


def native_training(rollouts: int = 60) -> float:
    """Decisions a second with `train`'s default settings, learning included. Repeated actions are not counted."""
    config = load_config(TASK, delta=0.05)
    model = build_model(config, make_envs(TASK, "native", config.ppo.n_envs, config.policy.action_repeat)).learn(1)
    before, decisions = model.num_timesteps, rollouts * model.n_steps * model.n_envs
    return _rate(lambda: model.learn(decisions, reset_num_timesteps=False).num_timesteps - before)


def machine() -> dict[str, Any]:
    processor = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {"processor": processor, "architecture": platform.machine(), "cores": usable_cores()}


def bench(on_stage: Callable[[str], None] = lambda _: None) -> dict[str, Any]:
    require_installed()
    rates = {}
    for measure in (shipped_simulator, native_simulator, stock_training, native_training):
        on_stage(measure.__name__)
        rates[measure.__name__] = measure()
    ratios = {
        "simulator": rates["native_simulator"] / rates["shipped_simulator"],
        "training": rates["native_training"] / rates["stock_training"],
    }
    return {"task": TASK, "ratios": ratios, "rates": rates, "machine": machine(), "versions": versions()}
