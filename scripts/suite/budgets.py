"""The problems of results/budget, each with its budget of simulator steps."""

import gymnasium as gym

from scripts.suite.environments import Costed, ends_badly, half_cheetah, hopper, pendulum


def continuous_lander():
    return Costed(gym.make("LunarLanderContinuous-v3"), ends_badly)


SEEDS = (11, 12)
# By name: the task, its requirement, its budget, and the seeds.
SCRATCH = {
    "pendulum": (pendulum, {"delta": 0.05}, 60_000, SEEDS),
    "continuous_lander": (continuous_lander, {"delta": 0.05}, 200_000, SEEDS),
    "half_cheetah": (half_cheetah, {"delta": 0.05}, 300_000, SEEDS),
    "safety_half_cheetah": ("SafetyHalfCheetahVelocity-v1", {"cost_limit": 25}, 500_000, SEEDS[:1]),
    "hopper": (hopper, {"delta": 0.05}, 300_000, SEEDS[:1]),
}
APPLIED_SEEDS = (13,)
APPLIED = {
    "motor": 50_000,
    "inventory": 85_000,
    "reactor": 30_000,
    "flight": 90_000,
    "reservoir": 90_000,
    "anaesthesia": 70_000,
    "building": 60_000,
}
