"""A small tabular problem with two requirements, beside its linear programme. Prints JSON.

    python -m scripts.tabular SEED

A courier is in one of five places, and for ten steps drives slowly, briskly or flat out. Speed earns more, burns more
fuel and may crash, which ends the episode. The best policy is random, so actions are sampled.
"""

import json
import sys

import gymnasium as gym
import numpy as np
import torch
from scipy.optimize import linprog
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import Chance, KeepBestFeasible, LagrangianPPO, MeanCost, certify
from saferl_dual.dual import Multiplicative

PLACES = 5
SPEEDS = 3
HORIZON = 10
CRASH_BOUND = 0.1
FUEL_BOUND = 4.0
# By place and speed.
REWARD = np.outer([1.0, 0.6, 1.2, 0.8, 1.4], [0.3, 0.7, 1.0])
FUEL = np.outer([1.0, 0.4, 0.6, 1.4, 1.2], [0.1, 0.5, 1.0])
CRASH = np.outer([0.5, 1.5, 2.0, 0.2, 1.0], [0.0, 0.015, 0.06])
# The chance of getting on to the next place.
ONWARD = np.array([0.4, 0.7, 0.9])
# [place, speed, next place], with a crash as the missing share.
MOVES = (1 - CRASH)[..., None] * (
    np.eye(PLACES)[:, None] * (1 - ONWARD)[:, None] + np.roll(np.eye(PLACES), 1, 1)[:, None] * ONWARD[:, None]
)


def drive(place, speed, rng):
    """Return the next place, the reward, the crash and the fuel, for one courier or an array of them."""
    crashed = rng.random(np.shape(place)) < CRASH[place, speed]
    onward = rng.random(np.shape(place)) < ONWARD[speed]
    return (place + onward) % PLACES, REWARD[place, speed], crashed, FUEL[place, speed]


class Courier(gym.Env):
    observation_space = gym.spaces.Dict(place=gym.spaces.Discrete(PLACES), time=gym.spaces.Discrete(HORIZON + 1))
    action_space = gym.spaces.Discrete(SPEEDS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.integers(PLACES)
        self.time = 0
        return {"place": self.place, "time": self.time}, {}

    def step(self, speed):
        self.place, reward, crashed, fuel = drive(self.place, speed, self.np_random)
        self.time += 1
        seen = {"place": self.place, "time": self.time}
        info = {"crash": crashed, "fuel": fuel}
        return seen, reward, crashed or self.time == HORIZON, False, info


class Couriers(DummyVecEnv):
    """The same problem stepped as arrays, since the last percent of the return takes millions of steps."""

    def reset(self):
        self.rng = np.random.default_rng(self._seeds[0])
        self.place = self.rng.integers(PLACES, size=self.num_envs)
        self.time = np.zeros(self.num_envs, int)
        return {"place": self.place, "time": self.time}

    def step_wait(self):
        place, reward, crashed, fuel = drive(self.place, self.actions, self.rng)
        done = crashed | (self.time + 1 == HORIZON)
        self.place = np.where(done, self.rng.integers(PLACES, size=self.num_envs), place)
        self.time = np.where(done, 0, self.time + 1)
        infos = [{"crash": one, "fuel": other} for one, other in zip(crashed.tolist(), fuel.tolist(), strict=True)]
        return {"place": self.place, "time": self.time}, reward, done, infos


def totals(occupancy):
    """`occupancy` is the chance of each [time, place, speed]."""
    return {
        name: float((occupancy * table).sum()) for name, table in (("return", REWARD), ("crash", CRASH), ("fuel", FUEL))
    }


def optimum():
    leaving = np.kron(np.eye(HORIZON * PLACES), np.ones(SPEEDS))
    arriving = np.kron(np.eye(HORIZON, k=-1), MOVES.reshape(-1, PLACES).T)
    starts = np.r_[np.full(PLACES, 1 / PLACES), np.zeros((HORIZON - 1) * PLACES)]
    reward, *costs = (np.tile(table.ravel(), HORIZON) for table in (REWARD, CRASH, FUEL))
    solution = linprog(-reward, costs, [CRASH_BOUND, FUEL_BOUND], leaving - arriving, starts)
    return totals(solution.x.reshape(HORIZON, PLACES, SPEEDS)) | {"multipliers": (-solution.ineqlin.marginals).tolist()}


@torch.no_grad()
def truth(model):
    """Return the exact totals of the model's sampled actions."""
    places = np.full(PLACES, 1 / PLACES)
    occupancy = []
    for time in range(HORIZON):
        seen = {"place": torch.arange(PLACES), "time": torch.full((PLACES,), time)}
        occupancy.append(places[:, None] * model.policy.get_distribution(seen).distribution.probs.numpy())
        places = np.einsum("ps,psq->q", occupancy[-1], MOVES)
    return totals(np.array(occupancy))


def learn(seed, steps=6_000_000):
    """With no discount and no shaping, the gradient is the Lagrangian's own. The targets are just under the bounds."""
    requirements = {
        "crash": Chance(CRASH_BOUND, cost="crash", target=0.975 * CRASH_BOUND),
        "fuel": MeanCost(FUEL_BOUND, cost="fuel", target=0.99 * FUEL_BOUND, cost_range=(0, HORIZON * FUEL.max())),
    }
    return LagrangianPPO(
        "MlpPolicy",
        Couriers([Courier] * 1024),
        requirements=requirements,
        gamma=1.0,
        cost_shaping=None,
        dual_rule=Multiplicative(rate=0.2, max_excess=1.0, kp=0.7),
        gae_lambda=0.3,
        ent_coef=0.01,
        n_epochs=1,
        batch_size=2048,
        learning_rate=LinearSchedule(8e-4, 0.0, 1.0),
        seed=seed,
        device="cpu",
    ).learn(steps, KeepBestFeasible(Courier, 15_000, action_mode="sample"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    seed = int(sys.argv[1])
    model = learn(seed)
    certificate = certify(model, Courier, episodes=10_000, seed=seed, action_mode="sample")
    print(json.dumps({"optimum": optimum(), "learned": truth(model), "certificate": certificate.to_dict()}, indent=2))
