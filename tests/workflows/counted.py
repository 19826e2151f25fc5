"""Environments that count their own steps. Worker processes import this, so it loads no torch."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from tests.toys import Coin


class Counted(Coin):
    """It never collides. Each step adds a byte to the file `tally`, so that all processes count together."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))

    def __init__(self, tally, shortest=5, longest=5):
        super().__init__(risk=0.0)
        self.tally, self.shortest, self.longest = tally, shortest, longest

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.horizon = self.np_random.integers(self.shortest, self.longest + 1)
        return result

    def step(self, action):
        with Path(self.tally).open("ab") as file:
            file.write(b".")
        return super().step(action)


def counted(tally):
    return Path(tally).stat().st_size


def limited(tally, limit=5, **lengths):
    return gym.wrappers.TimeLimit(Counted(tally, **lengths), limit)
