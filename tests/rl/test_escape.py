"""A failure that ends the episode is no escape, and shared seeds take luck out of the advantages."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import Chance, LagrangianPPO
from saferl_dual.dual import Fixed
from saferl_dual.envs.own_environment import GymnasiumEngine, OwnTask
from saferl_dual.rl.ppo.seed_groups import without_shared_luck

pytestmark = pytest.mark.filterwarnings("ignore::saferl_dual.errors.TrainingWarning")


class Chore(gym.Env):
    """Each of 20 steps earns −1. Action 1 ends the episode with a reward of 0, and with the cost `quitting_cost`."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, quitting_cost):
        self.quitting_cost = quitting_cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        quits = bool(action)
        observation = np.float32([self.clock / 20])
        return observation, quits - 1.0, quits or self.clock == 20, False, {"cost": quits * self.quitting_cost}


def chance_of_quitting(quitting_cost):
    envs = DummyVecEnv([lambda: Chore(quitting_cost)] * 8)
    model = LagrangianPPO("MlpPolicy", envs, n_steps=64, dual_rule=Fixed(), initial_multiplier=0.0, seed=0).learn(
        12_000
    )
    with torch.no_grad():
        return model.policy.get_distribution(torch.zeros(1, 1)).distribution.probs[0, 1].item()


def test_failing_is_no_escape_from_negative_rewards_even_with_no_penalty():
    assert chance_of_quitting(quitting_cost=1.0) < 0.2


@pytest.mark.slow
def test_an_end_that_is_no_failure_is_still_sought():
    assert chance_of_quitting(quitting_cost=0.0) > 0.8


def test_shared_luck_is_removed_and_an_actions_own_effect_is_kept():
    torch.manual_seed(0)
    luck = 10 * torch.randn(2000, 8).repeat_interleave(2, 1)
    effects = torch.randn(2000, 16)
    left = without_shared_luck(luck + effects, 2)
    # What remains is the action's own effect minus its twin's.
    assert left.var().item() == approx(2, abs=0.1)
    assert (left * effects).mean().item() == approx(1, abs=0.05)


def test_without_shared_luck_the_advantages_stay_as_they_are():
    torch.manual_seed(0)
    effects = torch.randn(2000, 16, 3)
    torch.testing.assert_close(without_shared_luck(effects, 4), effects, atol=0.1, rtol=0)


def test_a_group_of_environments_shares_its_episodes_and_no_others():
    engine = GymnasiumEngine(OwnTask("Pendulum-v1"), processes=False, arguments={"max_episode_steps": 2})
    with engine.open(4, seed=0) as envs:
        requirements = {"fall": Chance(0.1, cost="terminated")}
        model = LagrangianPPO(
            "MlpPolicy", envs, requirements=requirements, n_steps=8, batch_size=32, seed_group=2, seed=0
        ).learn(32)
    starts = model.rollout.observations[::2]
    assert torch.equal(starts[:, 0], starts[:, 1])
    assert torch.equal(starts[:, 2], starts[:, 3])
    assert len(starts.flatten(0, 1).unique(dim=0)) == 2 * len(starts)
