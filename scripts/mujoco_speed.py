"""Print, as JSON, the mujoco engine's steps a second, beside those of `mujoco.batch.Batch` with physics only.

Both have every core, the recipe's environments and action repeat, the model's own integrator and the same random
actions. They take turns. The engine also observes, rewards, counts costs and resets.
"""

import json
from time import perf_counter, process_time

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch

from saferl_dual.hardware import usable_cores
from saferl_dual.runs.loading import load_config
from saferl_dual.tasks.safety_gym.ids import VELOCITY_IDS, horizon
from saferl_dual.tasks.safety_gym.mujoco.factories import make_batch, make_fast

TASKS = [
    *(f"Safety{robot}Velocity-v1" for robot in ("Hopper", "HalfCheetah", "Walker2d", "Swimmer", "Ant", "Humanoid")),
    *(
        f"Safety{level}-v0"
        for level in ("DoggoGoal1", "AntGoal1", "RacecarGoal1", "PointGoal1", "PointGoal2", "CarCircle1")
    ),
]
SECONDS_EACH = 3
DECISIONS_A_TURN = 10
# On one core, CPU time is the same as wall time, without what other processes take.
clock = process_time if usable_cores() == 1 else perf_counter
STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Physics:
    """A bare batch of the engine's first episodes. Where one of those ends, its simulation starts again too."""

    def __init__(self, name, count):
        singles = [make_fast(name) for _ in range(count if name not in VELOCITY_IDS else 1)]
        models = []
        states = []
        for seed in range(count):
            single = singles[seed % len(singles)]
            single.reset(seed=seed)
            simulation = getattr(single, "task", single)
            models.append(simulation.model)
            states.append(np.empty(mujoco.mj_stateSize(simulation.model, STATE)))
            mujoco.mj_getState(simulation.model, simulation.data, states[-1], STATE)
        self.substeps = single.shipped.frame_skip if name in VELOCITY_IDS else 10
        self.first_states = np.array(states)
        self.batch = Batch(models[0], count, usable_cores())
        if name not in VELOCITY_IDS:
            self.batch.set_models(models)
        self.batch.state[:] = self.first_states

    def seconds_of(self, actions, repeat, ended):
        began = clock()
        self.batch.ctrl = actions
        self.batch.step(nstep=repeat * self.substeps)
        seconds = clock() - began
        self.batch.state[ended] = self.first_states[ended]
        return seconds


def rates(name):
    config = load_config(name, delta=0.05, engine="mujoco", device="cpu")
    count = config.ppo.n_envs
    repeat = config.policy.action_repeat
    envs = make_batch(name, count, repeat)
    physics = Physics(name, count)
    space = envs.action_space
    rng = np.random.default_rng(0)

    envs.reset(0)
    envs.step(torch.zeros(count, *space.shape))
    began = clock()
    envs.reset(0)
    reset_seconds = (clock() - began) / count

    seconds = {"engine": 0.0, "physics": 0.0}
    steps = {"engine": 0, "physics": 0}
    # No episode reaches its time limit here, so that reset is added in proportion afterwards.
    while sum(seconds.values()) < SECONDS_EACH and envs.clocks.max() + DECISIONS_A_TURN * repeat < horizon(name):
        turn = rng.uniform(space.low, space.high, (DECISIONS_A_TURN, count, *space.shape)).astype(np.float32)
        ends = []
        for actions in torch.from_numpy(turn):
            began = clock()
            step = envs.step(actions)
            seconds["engine"] += clock() - began
            ends.append(step.terminated.numpy())
            # On average, an episode that ends has skipped half of the steps after the first.
            steps["engine"] += count * repeat - ends[-1].sum() * (repeat - 1) / 2
        for actions, ended in zip(turn, ends, strict=True):
            seconds["physics"] += physics.seconds_of(actions, repeat, ended)
            steps["physics"] += count * repeat
    seconds["engine"] += reset_seconds * steps["engine"] / horizon(name)
    return {"environments": count, "action_repeat": repeat} | {key: round(steps[key] / seconds[key]) for key in steps}


if __name__ == "__main__":
    print(json.dumps({"cores": usable_cores(), "tasks": {name: rates(name) for name in TASKS}}, indent=2))
