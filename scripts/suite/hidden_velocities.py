"""Third-party environments that show only positions."""

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from scripts.suite import environments

SEEDS = (11, 12)


def showing(env, columns):
    space = env.observation_space
    shown = spaces.Box(space.low[columns], space.high[columns], dtype=np.float32)
    return TransformObservation(env, lambda observation: observation[columns], shown)


def pendulum_positions():
    return showing(environments.pendulum(), [0, 1])


def cart_pole_positions():
    return showing(environments.cart_pole(), [0, 2])


# The factory with velocities, the one without, the environment's id, and the steps of training.
TASKS = [
    (environments.cart_pole, cart_pole_positions, "CartPole-v1", 150_000),
    (environments.pendulum, pendulum_positions, "Pendulum-v1", 300_000),
]
