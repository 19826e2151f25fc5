"""The CPU time that LagrangianSAC and SB3's SAC take for each simulator step, on one thread.

python -m scripts.sac_speed
"""

import json
import time
import warnings

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import LagrangianSAC

ENVS = 4
WARM_UP_STEPS = 256
STEPS = 512
ROUNDS = 3


class Noise(gym.Env):
    """It has HalfCheetah's sizes, and takes next to no time."""

    observation_space = gym.spaces.Box(-1, 1, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.np_random.random(17, np.float32), {}

    def step(self, action):
        self.clock += 1
        observation = self.np_random.random(17, np.float32)
        return observation, float(action[0]), False, self.clock == 100, {"cost": float(action[0] > 0.9)}


def learners():
    def envs():
        return DummyVecEnv([Noise] * ENVS)

    shared = {"learning_starts": 128, "gradient_steps": -1, "device": "cpu", "seed": 0}
    our_sizes = {"batch_size": 128, "policy_kwargs": {"net_arch": [128, 128]}}
    return {
        "ours": LagrangianSAC("MlpPolicy", envs(), **shared),
        "stock_at_our_sizes": SAC("MlpPolicy", envs(), **shared, **our_sizes),
        "stock": SAC("MlpPolicy", envs(), **shared),
    }


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    models = learners()
    seconds = dict.fromkeys(models, 0.0)
    for model in models.values():
        model.learn(WARM_UP_STEPS)
    # They take turns, so that a change in the machine's speed affects all alike.
    for _ in range(ROUNDS):
        for name, model in models.items():
            started = time.process_time()
            model.learn(STEPS, reset_num_timesteps=False)
            seconds[name] += time.process_time() - started
    print(json.dumps({"milliseconds": {name: 1000 * each / (ROUNDS * STEPS) for name, each in seconds.items()}}))


if __name__ == "__main__":
    main()
