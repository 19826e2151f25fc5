import json

import gymnasium as gym
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import Chance, LagrangianPPO, MeanCost, certify
from tests.toys import Corridor

pytestmark = pytest.mark.filterwarnings("ignore::saferl_dual.errors.TrainingWarning")


class Ledger(gym.Wrapper):
    """Keeps the total cost of every episode, finished or not."""

    def __init__(self, env):
        super().__init__(env)
        self.totals = []

    def reset(self, **arguments):
        self.totals.append(0)
        return self.env.reset(**arguments)

    def step(self, action):
        *step, info = self.env.step(action)
        self.totals[-1] += info["cost"]
        return *step, info


def test_the_count_is_that_of_the_environments_own_records_and_is_saved(tmp_path):
    envs = [Ledger(Corridor(danger=0.6)) for _ in range(3)]
    requirements = {"any": Chance(0.1), "two": Chance(0.1, budget=1), "mean": MeanCost(2, cost_range=(0, 10))}
    batch = DummyVecEnv([lambda env=env: env for env in envs])
    options = {"n_steps": 17, "batch_size": 51, "n_epochs": 1, "seed": 0}
    model = LagrangianPPO("MlpPolicy", batch, requirements=requirements, **options).learn(200)
    totals = [total for env in envs for total in env.totals]
    expected = {name: sum(total > most for total in totals) for name, most in [("any", 0), ("two", 1), ("mean", 2)]}
    assert expected["any"] > expected["two"] > expected["mean"] > 0

    model.save(tmp_path / "model")
    loaded = LagrangianPPO.load(tmp_path / "model")
    assert certify(loaded, Corridor, episodes=2, baselines=False).training_failures == expected


def test_a_run_stores_the_count(trained_run):
    assert json.loads((trained_run / "certificate.json").read_text())["training_failures"]["collision"] > 0
