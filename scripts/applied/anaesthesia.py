"""Medicine: put a patient under with propofol, and keep the depth of anaesthesia right for 100 minutes.

The simulator is AnestheSim (Hass Dhia, MIT licence), at its hardest level: patients differ, the monitor is noisy, and
surgery rouses the patient. Its reward is 1 for each step with the bispectral index (BIS) between 40 and 60, and
negative otherwise. The patient is frail, so the concentration in the plasma must stay at most 3.2 µg/mL. More would
leave a wider margin against waking.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from anesthesim.envs.propofol_control import PropofolControlEnv

DELTA = 0.05
STEPS = 200_000

# Concentrations are in µg/mL, and infusion rates in µg/kg/min.
PLASMA_LIMIT = 3.2
MAX_RATE = 200.0
PLASMA = 0


class PlasmaLimit(gym.Wrapper):
    """A step costs 1 if the concentration in the plasma is over the limit."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        # Without a seed, AnestheSim would start a new generator, and so forget the last seed.
        if seed is None:
            seed = int(self.np_random.integers(2**63))
        return self.env.reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        cost = float(info["plasma_concentration"] > PLASMA_LIMIT)
        return observation, reward, terminated, truncated, {"cost": cost}


def make_env() -> gym.Env:
    return PlasmaLimit(PropofolControlEnv(difficulty="hard"))


class TargetInfusion:
    """A PI loop on the concentration in the plasma. The integral stops while the pump is at a limit."""

    def __init__(self, target: float = 3.15, gain: float = 350.0, integral_gain: float = 30.0) -> None:
        self.target = target
        self.gain = gain
        self.integral_gain = integral_gain
        self.reset()

    def reset(self) -> None:
        self.integral = 120.0

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = self.target - float(observation[PLASMA])
        rate = self.integral + self.gain * error
        if 0 < rate < MAX_RATE:
            self.integral += self.integral_gain * error
        return np.float32([np.clip(rate, 0, MAX_RATE)])


controller = TargetInfusion()
# Dose as for a healthy patient.
greedy = TargetInfusion(target=3.4)
