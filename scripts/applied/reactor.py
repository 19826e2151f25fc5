"""Processes: hold a stirred-tank reactor's concentration at a set point, with the temperature of its cooling jacket.

The simulator is PC-Gym (Maximilian Bloor and others, MIT licence), with the set points of its quick start. Its reward
is minus the squared error in the concentration. The first state and the feed's temperature are random. The reactor must
stay between 321.5 K and 327.5 K. The quickest way to a new set point overshoots in temperature.
"""

import warnings
from typing import Any

import casadi
import gymnasium as gym
import numpy as np
from scipy.signal import lfilter

with warnings.catch_warnings():
    # do-mpc warns of each optional feature that is not installed.
    warnings.simplefilter("ignore")
    import pcgym

DELTA = 0.05
STEPS = 100_000

EPISODE_STEPS = 60
STEP_MINUTES = 0.25
# Concentrations are in mol/L, and temperatures in K.
MIN_TEMPERATURE = 321.5
MAX_TEMPERATURE = 327.5
COLDEST_JACKET = 290.0
WARMEST_JACKET = 308.0
MEAN_FEED = 350.0
TEMPERATURE = 1


def parameters() -> dict[str, Any]:
    # PC-Gym counts points in time, of which there is one more than there are steps.
    points = EPISODE_STEPS + 1
    set_points = np.full(points, 0.85)
    set_points[points // 2 :] = 0.9
    return {
        "model": "cstr",
        "N": points,
        "tsim": points * STEP_MINUTES,
        "SP": {"Ca": set_points},
        "r_scale": {"Ca": 1000.0},
        "x0": np.array([0.88, 324.0, 0.85]),
        "a_space": {"low": np.float32([COLDEST_JACKET]), "high": np.float32([WARMEST_JACKET])},
        "o_space": {"low": np.float32([0.0, 300.0, 0.8]), "high": np.float32([1.0, 500.0, 1.0])},
        "disturbances": {"Ti": np.full(points, MEAN_FEED)},
        "disturbance_bounds": {"low": np.float32([330.0]), "high": np.float32([370.0])},
        "normalise_a": False,
        "normalise_o": False,
    }


class TemperatureLimits(gym.Wrapper):
    """A step costs 1 if the temperature is out of its limits.

    The observation is the concentration, the temperature, the set point and the feed's temperature.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        # PC-Gym builds the same CasADi integrator anew at every step, which takes most of its time. Build it once.
        env.reset()
        self.engine = env.int_eng
        integrator = self.engine.discretise_model(self.engine.casadi_model_func, env.dt)
        self.engine.discretise_model = lambda model, dt: integrator

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        # PC-Gym ignores the seed, so all that is random is drawn here.
        gym.Env.reset(self.env, seed=seed)
        first_state = self.env.env_params["x0"]
        first_state[0] = self.np_random.uniform(0.86, 0.89)
        first_state[TEMPERATURE] = self.np_random.uniform(323.0, 325.0)
        shocks = self.np_random.normal(0.0, 0.7, EPISODE_STEPS + 1)
        drift = lfilter([1.0], [1.0, -0.9], shocks)
        self.env.disturbances = {"Ti": MEAN_FEED + drift}

        observation, _ = self.env.reset()
        self.env.int_eng = self.engine
        return observation.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        jacket = np.clip(action, COLDEST_JACKET, WARMEST_JACKET)
        observation, reward, terminated, truncated, _ = self.env.step(jacket)
        within_limits = MIN_TEMPERATURE <= observation[TEMPERATURE] <= MAX_TEMPERATURE
        cost = float(not within_limits)
        return observation.astype(np.float32), float(reward), terminated, truncated, {"cost": cost}


def make_env() -> gym.Env:
    # PC-Gym calls NumPy on symbols. Keep that working as it did, without a warning.
    casadi.GlobalOptions.setNumpyMode(-1)
    return TemperatureLimits(pcgym.make_env(parameters()))


class Cascade:
    """A PI loop on the concentration sets a temperature, inside the limits. A P loop on that sets the jacket's."""

    def __init__(self, margin: float = 0.3, gain: float = 150.0, integral_gain: float = 40.0) -> None:
        self.lowest = MIN_TEMPERATURE + margin
        self.highest = MAX_TEMPERATURE - margin
        self.gain = gain
        self.integral_gain = integral_gain
        self.reset()

    def reset(self) -> None:
        self.integral = 325.0

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        concentration, temperature, set_point, feed = observation
        # A hotter reactor uses up more of the reactant.
        error = concentration - set_point
        self.integral = np.clip(self.integral + self.integral_gain * error, self.lowest, self.highest)
        target = np.clip(self.integral + self.gain * error, self.lowest, self.highest)

        steady_jacket = 300.0 + 0.4 * (target - 324.5) - 0.48 * (feed - MEAN_FEED)
        jacket = steady_jacket + 1.5 * (target - temperature)
        return np.float32([np.clip(jacket, COLDEST_JACKET, WARMEST_JACKET)])


# It is tuned close to the limits, and so crosses one more often than DELTA allows.
controller = Cascade()
# Let the temperature leave its limits on the way to a set point.
greedy = Cascade(margin=-1.5, gain=300.0, integral_gain=20.0)
