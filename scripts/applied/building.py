"""Energy: heat and cool the five rooms of a small office for a day.

The simulator is SustainGym's building (Christopher Yeh and others, CC BY 4.0), in Tucson's weather, from a random time
of the year. Its reward is minus a weighted sum of the power and the distance from 22 °C, here with the weight on power.
Every room must stay between 19 °C and 25 °C. It is cheaper to let them drift further.
"""

import contextlib
import io
from typing import Any

import gymnasium as gym
import numpy as np
from sustaingym.envs.building import BuildingEnv, ParameterGenerator

DELTA = 0.05
STEPS = 200_000

# Temperatures are in °C.
MIN_TEMPERATURE = 19.0
MAX_TEMPERATURE = 25.0
ROOMS = 5
ATTIC = 5
OUTDOORS = 6
# The last zone is the attic, which is neither heated nor cooled.
CONDITIONED = np.array([1, 1, 1, 1, 1, 0])


class ComfortBand(gym.Wrapper):
    """A step costs 1 if any room is out of the band. An action heats each room, or cools it if negative."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (ROOMS,))
        # SustainGym's own bounds do not hold.
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        # SustainGym reads a seed as a day of the year. Without one, it draws the time from its generator.
        gym.Env.reset(self.env, seed=seed)
        observation, _ = self.env.reset(options=options)
        return observation, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        power = np.append(np.clip(action, -1, 1), 0.0)
        # SustainGym reports the end of the day as both a termination and a truncation.
        observation, reward, _, truncated, _ = self.env.step(power)
        rooms = observation[:ROOMS]
        cost = float(rooms.min() < MIN_TEMPERATURE or rooms.max() > MAX_TEMPERATURE)
        return observation, float(reward), False, truncated, {"cost": cost}


def make_env() -> gym.Env:
    # SustainGym prints the building's zones.
    with contextlib.redirect_stdout(io.StringIO()):
        parameters = ParameterGenerator(
            "OfficeSmall", "Hot_Dry", "Tucson", ac_map=CONDITIONED, time_res=900, episode_len=96, reward_beta=0.1
        )
    return ComfortBand(BuildingEnv(parameters))


def controller(observation: np.ndarray, margin: float = 0.6, gain: float = 0.09) -> np.ndarray:
    """A thermostat with a dead band, which acts on the temperature that each room is drifting to."""
    rooms = observation[:ROOMS]
    expected = 0.6 * rooms + 0.3 * observation[ATTIC] + 0.1 * observation[OUTDOORS]
    wanted = np.clip(expected, MIN_TEMPERATURE + margin, MAX_TEMPERATURE - margin)
    return np.clip(gain * (wanted - expected), -1, 1)


def greedy(observation: np.ndarray) -> np.ndarray:
    """Widen the dead band."""
    return controller(observation, margin=-2.0)
