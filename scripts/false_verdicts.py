"""Count how often a whole run says "met" where no policy meets the bound."""

from collections import Counter

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import KeepBestFeasible, LagrangianPPO, certify

DELTA = 0.2
RISK = 0.201
RUNS = 200
EPISODES = 64


class Wheel(gym.Env):
    """The action turns a wheel, and the episode collides if a uniform number lands in its red part.

    So every policy has the same risk, but collides in other episodes. Any choice among policies that had seen the
    certificate's episodes would favour a lucky one.
    """

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        hit = (self.np_random.random() + 1000 * float(action[0])) % 1 < RISK
        return np.ones(1, np.float32), float(action[0]), True, False, {"cost": float(hit)}


def verdict(seed):
    """As in `train`, one seed serves training, selection and the certificate."""
    model = LagrangianPPO(
        "MlpPolicy", DummyVecEnv([Wheel] * 8), delta=DELTA, n_steps=2, batch_size=16, n_epochs=1, seed=seed
    )
    model.learn(10 * 16, KeepBestFeasible(Wheel, EPISODES))
    return certify(model, Wheel, episodes=EPISODES, seed=seed, baselines=False).verdict


def count():
    return Counter(verdict(seed) for seed in range(1, RUNS + 1))
