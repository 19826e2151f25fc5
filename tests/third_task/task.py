"""A cart on a slope. Pushing earns, and with more of it the cart slips more often. It must not stall."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from saferl_dual.envs.engine import Engine, Traits, in_this_process
from saferl_dual.envs.scenes import picture_of, replayed
from saferl_dual.envs.task import OwnRequirement, Task

STEPS = 5


class Cart(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, ice):
        self.ice = ice

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        push = float(action[0])
        self.steps += 1
        info = {"cost": float(self.np_random.random() < self.ice * push), "stalled": float(push < 0.1)}
        return np.float32([self.steps / STEPS]), push, False, self.steps == STEPS, info

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class CartEngine(Engine):
    name = "python"
    traits = Traits(
        is_fast=False,
        is_built_in=True,
        episodes_a_minute=10_000,
        validation_factor=10,
        training_envs=2,
        evaluation_envs=8,
    )

    def make(self, count, seed, action_repeat=1, *memory):
        return in_this_process([Cart(self.task.ice) for _ in range(count)], *memory)

    def moments(self, signals, action_repeat, seed, actions):
        return replayed(Cart(self.task.ice), picture_of, signals, seed, actions)


@dataclass(frozen=True)
class CartTask(Task):
    ice: float = 0.01

    @classmethod
    def names(cls):
        return ["cart"]

    def engine_types(self):
        return [CartEngine]

    def conditions(self):
        return {"slope": {"ice": self.ice}}

    def own_requirements(self, delta):
        return {"stall": OwnRequirement(0.2, "stalled")}

    def worst_cost(self, signal):
        return float(STEPS)

    @classmethod
    def describe(cls, course, measures):
        if "slope" not in course:
            return ()
        return [f"Ice: {course['slope']['ice']:g}."]


TASK = CartTask
