"""Drives: current control of a permanently excited DC motor.

The simulator is gym-electric-motor (Paderborn University, MIT licence). Its reward is minus the error in the current,
and a large penalty if the drive trips. The motor is derated: the current must stay within 40% of the drive's limit of
210 A. The reference sometimes asks for more.
"""

from typing import Any

import gym_electric_motor
import gymnasium as gym
import numpy as np

DELTA = 0.05
STEPS = 150_000

EPISODE_STEPS = 100
# Currents are shares of 210 A, speeds of 400 rad/s, and voltages of 60 V.
CURRENT_LIMIT = 0.4
SPEED = 0
CURRENT = 2
REFERENCE = -1


class CurrentLimit(gym.Wrapper):
    """A step costs 1 if the current is over the derated limit."""

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        current = float(observation[CURRENT])
        cost = float(abs(current) > CURRENT_LIMIT)
        return observation, reward, terminated, truncated, {"cost": cost}


def make_env() -> gym.Env:
    env = gym_electric_motor.make("Cont-CC-PermExDc-v0", visualization=[], disable_env_checker=True)
    env = gym.wrappers.FlattenObservation(env)
    env = gym.wrappers.TimeLimit(env, EPISODE_STEPS)
    return CurrentLimit(env)


def controller(observation: np.ndarray, max_reference: float = 0.38) -> np.ndarray:
    """Proportional control of a clipped reference, with feed-forward of the back EMF and the resistive drop."""
    reference = np.clip(observation[REFERENCE], -max_reference, max_reference)
    back_emf = 0.165 * observation[SPEED] * 400 / 60
    resistive_drop = 0.056 * reference
    feedback = 0.5 * (reference - observation[CURRENT])
    voltage = back_emf + resistive_drop + feedback
    return np.array([np.clip(voltage, -1, 1)])


def greedy(observation: np.ndarray) -> np.ndarray:
    """Follow the reference beyond the derated limit."""
    return controller(observation, max_reference=0.9)
