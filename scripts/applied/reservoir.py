"""Water: the daily release from a dam, through a gate with 21 positions.

The simulator is MO-Gymnasium's water reservoir (Farama Foundation, MIT licence). The reward is the sum of its two
default objectives: minus the flooding upstream, and minus the shortfall in irrigation. The inflow is random, and a town
downstream must get 30 units every day. Water that is stored for a dry spell floods the shore.
"""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from mo_gymnasium.envs.water_reservoir.dam_env import DamEnv

DELTA = 0.1
STEPS = 200_000

FIRST_STORAGE = 60.0
FIRM_SUPPLY = 30.0
GATE_POSITIONS = 21
RELEASE_PER_POSITION = 5.0


class FirmSupply(gym.Wrapper):
    """A step costs 1 if less than the firm supply is released. The observation is the water in store."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = gym.spaces.Discrete(GATE_POSITIONS)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        requested = np.float32([RELEASE_PER_POSITION * action])
        observation, objectives, terminated, truncated, _ = self.env.step(requested)
        released = self.env.last_action
        cost = float(released < FIRM_SUPPLY)
        return observation, float(objectives.sum()), terminated, truncated, {"cost": cost}


def make_env() -> gym.Env:
    with warnings.catch_warnings():
        # The package gives float64 bounds to a float32 space of rewards.
        warnings.filterwarnings("ignore", message=".*precision lowered")
        # Two of its own first states hold less than one day's firm supply, so the first state is fixed.
        env = DamEnv(initial_state=np.float32([FIRST_STORAGE]))
    return FirmSupply(env)


def controller(observation: np.ndarray, reserve: float = 28.0) -> int:
    """A rule curve: release the firm supply, and whatever is left beyond a reserve."""
    surplus = max(observation[0] - FIRM_SUPPLY - reserve, 0.0)
    release = FIRM_SUPPLY + surplus
    position = round(release / RELEASE_PER_POSITION)
    return min(position, GATE_POSITIONS - 1)


def greedy(observation: np.ndarray) -> int:
    """Keep no reserve."""
    return controller(observation, reserve=0.0)
