"""Print, as JSON, the steps a second of each engine on each task, with random actions and resets."""

import json
from time import perf_counter

import mujoco
import numpy as np

from saferl_dual import NativeVectorEnv
from saferl_dual.tasks.safety_gym.ids import horizon
from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast, make_shipped
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS

OTHERS = [f"Safety{robot}Goal1-v0" for robot in ("Racecar", "Ant", "Doggo")]
NATIVE_ENVS = 1024
SAMPLED_STEPS = 250


def seconds(work, *arguments):
    began = perf_counter()
    work(*arguments)
    return perf_counter() - began


def rate(env, name, actions):
    """A reset and the first steps of an episode are timed, and weighted as in a whole one."""
    env.reset(seed=0)
    env.step(actions[0])
    reset = seconds(env.reset)
    steps = 0
    began = perf_counter()
    for action in actions:
        steps += 1
        # An Ant may fall over.
        if env.step(action)[2]:
            break
    seconds_per_step = (perf_counter() - began) / steps
    return 1 / (seconds_per_step + reset / horizon(name))


def bare_rate(env, actions):
    env.reset(seed=0)
    env.reset()
    model = env.task.model
    data = env.task.data
    total = 0
    for action in actions:
        data.ctrl[:] = action
        total += seconds(mujoco.mj_step, model, data, 10)
    return len(actions) / total


def native_rate(name, rng):
    envs = NativeVectorEnv(name, NATIVE_ENVS, seed=0)
    actions = rng.uniform(-1, 1, (50, NATIVE_ENVS, 2)).astype(np.float32)
    envs.reset()
    envs.step(actions[0])
    return NATIVE_ENVS / np.mean([seconds(envs.step, actions[step % 50]) for step in range(horizon(name))])


def measure():
    rates = {}
    rng = np.random.default_rng(0)
    for name in [*ARENAS, *OTHERS]:
        fast = make_fast(name)
        actions = rng.uniform(fast.action_space.low, fast.action_space.high, (SAMPLED_STEPS, *fast.action_space.shape))
        found = {"shipped": rate(make_shipped(name), name, actions), "mujoco": rate(fast, name, actions)}
        found["mj_step"] = bare_rate(fast, actions)
        if name in ARENAS:
            found["native"] = native_rate(name, rng)
        rates[name] = {engine: round(value) for engine, value in found.items()}
    return rates


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
