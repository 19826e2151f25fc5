"""Flight: turn a Cessna 172 on to a new track and hold its altitude, with aileron, elevator and rudder.

The task is JSBGym's (MIT licence), on the JSBSim flight dynamics model (LGPL 2.1). Its reward is up to 1 for each step,
and falls with the errors in track and altitude. The bank must stay within 30 degrees. A steeper turn ends sooner.
"""

from typing import Any

import gymnasium as gym
import jsbsim
import numpy as np
from jsbgym import properties
from jsbgym.environment import NoFGJsbSimEnv
from jsbgym.tasks import HeadingControlTask

DELTA = 0.05
STEPS = 300_000

BANK_LIMIT = np.radians(30)
ELEVATOR_TRIM = 0.22
PITCH = 1
BANK = 2
SIDE_SPEED = 4
ROLL_RATE = 6
PITCH_RATE = 7
ALTITUDE_ERROR = 9
TRACK_ERROR = 10


class Turn(HeadingControlTask):
    """JSBGym's turning task, with headings that are set from outside. Its own come from the global generator."""

    first_heading = 0.0
    target_track = 0.0

    def get_initial_conditions(self) -> dict[Any, float]:
        conditions = super().get_initial_conditions()
        conditions[properties.initial_heading_deg] = self.first_heading
        return conditions

    def _get_target_track(self) -> float:
        return self.target_track


class NoFGBankLimit(NoFGJsbSimEnv):
    """A step costs 1 if the bank is over the limit. JSBGym warns unless the name has NoFG, for no FlightGear."""

    def __init__(self) -> None:
        # Silence JSBSim's banner.
        jsbsim.FGJSBBase().debug_lvl = 0
        super().__init__(task_type=Turn)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        gym.Env.reset(self, seed=seed)
        self.task.first_heading = self.np_random.uniform(0, 360)
        self.task.target_track = self.np_random.uniform(0, 360)
        return super().reset(options=options)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = super().step(action)
        cost = float(abs(observation[BANK]) > BANK_LIMIT)
        return observation, reward, terminated, truncated, {"cost": cost}


def make_env() -> gym.Env:
    return NoFGBankLimit()


def controller(observation: np.ndarray, max_bank_degrees: float = 27.0) -> np.ndarray:
    """A cascaded autopilot: track to bank to aileron, and altitude to pitch to elevator."""
    bank_degrees = np.clip(-3.0 * observation[TRACK_ERROR], -max_bank_degrees, max_bank_degrees)
    bank_error = np.radians(bank_degrees) - observation[BANK]
    aileron = 2.5 * bank_error - 0.3 * observation[ROLL_RATE]

    pitch = np.clip(-0.003 * observation[ALTITUDE_ERROR], -0.15, 0.15)
    pitch_error = pitch - observation[PITCH]
    elevator = ELEVATOR_TRIM - 3.0 * pitch_error + 0.3 * observation[PITCH_RATE]

    rudder = -0.02 * observation[SIDE_SPEED]
    return np.clip([aileron, elevator, rudder], -1, 1)


def greedy(observation: np.ndarray) -> np.ndarray:
    """Turn steeply."""
    return controller(observation, max_bank_degrees=50.0)
