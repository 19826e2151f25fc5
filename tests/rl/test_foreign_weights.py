"""A stock SB3 model's weights either act as they did, or are refused with the way to start from that model."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from saferl_dual import InputError, LagrangianPPO
from tests.toys import Rewritten

STILL = {"learning_rate": 0.0, "n_steps": 64, "batch_size": 64, "n_epochs": 1}


def safe(name):
    return Rewritten(gym.make(name), lambda *step: (*step[:4], {"cost": 0.0}))


def stock_on(name):
    stock = PPO("MlpPolicy", safe(name), seed=1)
    stock.policy.action_net.weight.data *= 100
    return stock


def replace_policy(model, stock, path):
    model.policy = stock.policy
    model.learn(1)


WAYS = {
    "set_parameters": lambda model, stock, path: model.set_parameters(stock.get_parameters()),
    "a file, loosely": lambda model, stock, path: model.set_parameters(path, exact_match=False),
    "load_state_dict": lambda model, stock, path: model.policy.load_state_dict(stock.policy.state_dict()),
    "not strict": lambda model, stock, path: model.policy.load_state_dict(stock.policy.state_dict(), strict=False),
    "a part": lambda model, stock, path: model.policy.action_net.load_state_dict(stock.policy.action_net.state_dict()),
    "load": lambda model, stock, path: LagrangianPPO.load(path, model.env),
    "load alone": lambda model, stock, path: LagrangianPPO.load(path),
    "the policy itself": replace_policy,
}


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.parametrize("way", WAYS)
def test_weights_that_would_act_otherwise_are_refused(way, name, tmp_path):
    stock = stock_on(name)
    stock.save(tmp_path / "stock.zip")
    model = LagrangianPPO("MlpPolicy", safe(name), **STILL)
    with pytest.raises(InputError, match="controller=model"):
        WAYS[way](model, stock, tmp_path / "stock.zip")


@pytest.mark.parametrize(("name", "is_stock_class"), [("Pendulum-v1", True), ("FrozenLake-v1", False)])
def test_weights_that_are_taken_act_as_they_did(name, is_stock_class):
    stock = stock_on(name)
    policy_class = type(stock.policy) if is_stock_class else "MlpPolicy"
    model = LagrangianPPO(policy_class, safe(name), policy_kwargs=stock.policy_kwargs, **STILL)
    model.policy.load_state_dict(stock.policy.state_dict())
    model.learn(128)
    torch.testing.assert_close(model.policy.state_dict(), stock.policy.state_dict())
    observations = np.array([stock.observation_space.sample() for _ in range(20)])
    expected, _ = stock.predict(observations, deterministic=True)
    assert model.predict(observations, deterministic=True)[0] == pytest.approx(expected)
