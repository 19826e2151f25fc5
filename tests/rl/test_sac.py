"""Lagrangian SAC: its update against SB3's, its parts against closed forms, and what it learns."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn
from torch.optim import Adam

from saferl_dual import Chance, InputError, LagrangianSAC, MeanCost
from saferl_dual.dual import Constraint
from saferl_dual.rl.sac.cpu_update import CPUUpdate
from saferl_dual.rl.sac.dual_steps import ratchet
from saferl_dual.rl.sac.networks import Actor, Critics
from saferl_dual.rl.sac.replay import Experience, Replay, transitions_of
from saferl_dual.rl.sac.update import Batch, SACUpdate, Temperature
from tests.toys import Corridor, Doors

SMALL = {"policy_kwargs": {"net_arch": [16, 16]}, "batch_size": 32, "learning_starts": 100, "seed": 0}


def random_update(multipliers, pessimism=1.0, caution=0.0):
    torch.manual_seed(0)
    actor = Actor(3, [8, 8], 2)
    nn.init.normal_(actor.weights[-1], std=0.2)
    critics = Critics(5, [8, 8], 2 + len(multipliers))
    for network in (actor, critics):
        network.optimizer = Adam(network.parameters(), 0.01)
    log_alpha = torch.tensor([-1.0], requires_grad=True)
    temperature = Temperature(log_alpha, Adam([log_alpha], 0.01), target_entropy=-2.0)
    targets = Critics(5, [8, 8], critics.members).requires_grad_(False)
    return SACUpdate(actor, critics, targets, temperature, torch.tensor(multipliers), 0.1, pessimism, caution)


def random_batch(costs):
    goes_on = torch.rand(16, 1) > 0.2
    actions = torch.rand(16, 2) * 2 - 1
    inputs, cost_inputs, next_inputs = torch.randn(3, 16, 3)
    return Batch(inputs, cost_inputs, actions, torch.randn(16, 1), torch.rand(16, costs), next_inputs, 0.9 * goes_on)


class RewardCritics(nn.Module):
    """The first two members, as SB3's SAC takes its critics."""

    def __init__(self, critics):
        super().__init__()
        self.critics = critics
        self.optimizer = getattr(critics, "optimizer", None)

    def forward(self, observations, actions):
        return self.critics(observations, actions)[:2, :, None].unbind()


def test_with_no_multiplier_the_update_is_that_of_sb3(monkeypatch):
    ours = random_update([0.0])
    theirs = deepcopy(ours)
    batch = random_batch(costs=1)
    stock = SAC("MlpPolicy", "Pendulum-v1", learning_rate=0.01, tau=0.1, target_entropy=-2.0, buffer_size=1)
    stock.set_logger(Logger(None, []))
    stock.actor = theirs.actor
    stock.critic = RewardCritics(theirs.critics)
    stock.critic_target = RewardCritics(theirs.targets)
    stock.log_ent_coef = theirs.temperature.log_value
    stock.ent_coef_optimizer = theirs.temperature.optimizer
    dones = torch.zeros(16, 1)
    samples = ReplayBufferSamples(batch.inputs, batch.actions, batch.next_inputs, dones, batch.rewards, batch.discounts)
    stock.replay_buffer = SimpleNamespace(sample=lambda *_, **__: samples)
    # The two draw their noise in another order.
    noise = torch.randn(16, 2)
    monkeypatch.setattr(torch, "randn", lambda *_, **__: noise)

    stock.train(gradient_steps=5)
    for _ in range(5):
        ours.step_critics(batch)
        ours.step_actor(batch)

    torch.testing.assert_close(ours.actor.state_dict(), theirs.actor.state_dict())
    torch.testing.assert_close(ours.temperature.log_value, theirs.temperature.log_value)
    for name in ("critics", "targets"):
        for mine, stocks in zip(getattr(ours, name).parameters(), getattr(theirs, name).parameters(), strict=True):
            torch.testing.assert_close(mine[:2], stocks[:2])
    assert not torch.allclose(ours.actor.weights[0], random_update([0.0]).actor.weights[0], atol=0.01)


def test_the_actors_density_is_that_of_sb3():
    actor = random_update([0.0]).actor
    features = torch.randn(50, 3)
    actions, log_probs = actor.action_log_prob(features)
    mean, log_std = actor.outputs(features)[0].chunk(2, 1)
    stock = SquashedDiagGaussianDistribution(2, epsilon=0).proba_distribution(mean, log_std)
    is_resolved = actions.abs().amax(1) < 0.99
    torch.testing.assert_close(log_probs[is_resolved], stock.log_prob(actions)[is_resolved], atol=1e-3, rtol=0)


def test_the_written_out_gradients_are_autograds():
    plain = random_update([0.5, 20.0], pessimism=0.3, caution=0.7)
    fast = deepcopy(plain)
    batch = random_batch(costs=2)
    outputs = []
    for update in (plain, CPUUpdate(fast)):
        torch.manual_seed(1)
        outputs.append([(update.step_critics(batch), update.step_actor(batch)) for _ in range(5)])

    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    for name in ("actor", "critics", "targets"):
        torch.testing.assert_close(getattr(fast, name).state_dict(), getattr(plain, name).state_dict())
    # Adam's steps hide a gradient's size, and its moments do not.
    for name in ("actor", "critics", "temperature"):
        moments = [getattr(update, name).optimizer.state_dict()["state"] for update in (plain, fast)]
        torch.testing.assert_close(*moments)


@pytest.mark.parametrize(("slopes", "stays"), [((3.0, 0.2), True), ((1.7, 1.5), False)])
def test_a_cautious_actor_moves_only_where_the_critics_agree(slopes, stays):
    """Both pairs of linear critics have a mean slope of 1.6."""
    update = random_update([0.0], pessimism=0.0, caution=2.0)
    critics = Critics(5, [], 3)
    critics.start_at(torch.zeros(3, 1))
    critics.weights[0].data[:2, 3, 0] = torch.tensor(slopes)
    update.actor.start_at_zero(torch.full((2,), 0.1))
    update = replace(update, critics=critics, temperature=Temperature(torch.tensor([-3.0]), None, 0.0))
    batch = random_batch(costs=1)
    for _ in range(100):
        update.step_actor(batch)
    mean_action = update.actor(batch.inputs, deterministic=True)[:, 0].mean()
    assert mean_action < 0.05 if stays else mean_action > 0.8


def five_steps():
    """An episode fails and terminates on its second step. The next is cut off by the time limit on its second."""

    def column(*values):
        return torch.tensor(values)[:, None]

    steps = torch.arange(5.0)[:, None, None]
    is_second = column(False, True, False, False, False)
    return Experience(
        inputs=steps,
        actions=steps,
        rewards=column(1.0, 2.0, 4.0, 8.0, 16.0),
        costs=is_second[..., None].float(),
        fails=is_second[..., None],
        next_inputs=steps + 100,
        terminated=is_second,
        truncated=column(False, False, False, True, False),
        skipped=torch.zeros(5, 1, dtype=torch.bool),
    )


def test_a_transition_ends_with_its_episode_and_bootstraps_at_the_time_limit():
    rows = transitions_of(five_steps(), gamma=0.5, most_steps=3)
    assert rows.rewards[:, 0].tolist() == [2, 2, 8, 8, 16]
    assert rows.costs[:, 0].tolist() == [0.5, 1, 0, 0, 0]
    assert rows.steps[:, 0].tolist() == [2, 1, 2, 1, 1]
    assert rows.next_inputs[:, 0].tolist() == [101, 101, 103, 103, 104]
    assert rows.goes_on[:, 0].tolist() == [False, False, True, True, True]
    assert rows.fatal[:, 0].tolist() == [True, True, False, False, False]


def test_a_full_replay_buffer_keeps_the_latest():
    replay = Replay(7, inputs=1, actions=1, costs=1, device=torch.device("cpu"))
    rows = transitions_of(five_steps(), gamma=0.5, most_steps=1)
    for offset in (0, 10, 20):
        replay.add(rows._replace(inputs=rows.inputs + offset))
    assert set(replay.sample(500).inputs[:, 0].tolist()) == {13, 14, 20, 21, 22, 23, 24}


@pytest.mark.parametrize("at_once", [1, 4, 50])
def test_the_multiplier_settles_where_the_risk_is_the_target(at_once):
    """Here the risk is 1 / λ."""
    requirement = Chance(0.1, target=0.05)
    constraint = Constraint(0.05, ratchet(requirement, 2000, at_once, at_once), initial=1.0, cap=1e6)
    generator = np.random.default_rng(0)
    risks = []
    for _ in range(2000 // at_once):
        risks.append(min(1, 1 / float(constraint.multiplier)))
        failed = generator.random(at_once) < risks[-1]
        constraint.record(failed.mean(), weight=requirement.weight_of(at_once))
        constraint.step()
    assert np.mean(risks[-len(risks) // 4 :]) == approx(0.055, abs=0.02)


def test_it_takes_the_steps_asked_for_and_shows_them_to_a_callback():
    class Counts(BaseCallback):
        ends = 0

        def _on_step(self):
            self.ends += self.locals["dones"].sum()
            return True

    counts = Counts()
    model = LagrangianSAC("MlpPolicy", Corridor(danger=1.0), **SMALL).learn(150, counts)
    assert (model.num_timesteps, model.replay_buffer.size(), counts.ends) == (150, 150, 15)
    assert 10 <= model.controller.failures["collision"] <= 15


def test_a_saved_model_acts_alike_and_goes_on_without_random_actions(tmp_path):
    requirements = {"collision": Chance(0.1), "cost": MeanCost(1.0, cost_range=(0, 10))}
    model = LagrangianSAC("MlpPolicy", Corridor(), requirements=requirements, **SMALL).learn(256)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    observations = np.linspace(0, 1, 5, dtype=np.float32)[:, None]
    expected, state = model.predict(observations, deterministic=True)
    assert state is None
    assert LagrangianSAC.load(tmp_path / "model").predict(observations, deterministic=True)[0] == approx(expected)

    loaded = LagrangianSAC.load(tmp_path / "model", env=Corridor())
    loaded.load_replay_buffer(tmp_path / "replay")
    torch.testing.assert_close(loaded.networks.state_dict(), model.networks.state_dict())
    assert not loaded._is_untrained
    loaded.learn(128, reset_num_timesteps=False)
    assert loaded.replay_buffer.size() == 384
    assert not torch.equal(loaded.actor.weights[0], model.actor.weights[0])


class Orders(gym.Env):
    """A Dict observation, and whole actions."""

    observation_space = Doors.observation_space
    action_space = spaces.Box(0, 9, (2, 1), np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"sign": 1, "noise": np.zeros(2, np.float32)}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], float(action.sum()), False, True, {"cost": 0.0}


def test_it_takes_a_dict_and_gives_whole_actions():
    model = LagrangianSAC("MlpPolicy", Orders(), **SMALL).learn(512)
    action, _ = model.predict(Orders().reset()[0], deterministic=True)
    assert Orders.action_space.contains(action)
    assert action.sum() > 10


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Doors, {}, "the actions are discrete. Use LagrangianPPO"),
        (Corridor, {"use_sde": True}, "Leave use_sde out"),
        (Corridor, {"gamma": 1.0}, "gamma must be"),
        (Corridor, {"train_freq": (1, "episode")}, "train_freq must be"),
    ],
)
def test_what_it_cannot_do_is_refused(env, arguments, message):
    with pytest.raises(InputError, match=message):
        LagrangianSAC("MlpPolicy", env(), **arguments)


class Quit(gym.Env):
    """Each step loses 1. An action above 0 is a failure, and ends the episode."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        quits = bool(action[0] > 0)
        return np.zeros(1, np.float32), -1.0, quits, self.clock == 20, {"cost": float(quits)}


def test_a_failure_is_no_escape_even_with_no_multiplier():
    model = LagrangianSAC("MlpPolicy", Quit(), initial_multiplier=0.0, max_multiplier=1e-3, **SMALL).learn(1000)
    assert model.predict(np.zeros(1), deterministic=True)[0] < -0.1


@pytest.mark.slow
def test_it_ends_near_the_best_return_at_its_risk():
    envs = DummyVecEnv([Corridor] * 4)
    model = LagrangianSAC("MlpPolicy", envs, delta=0.05, seed=1).learn(20_000)
    mean_return, risk = Corridor().truth(model)
    assert 0.01 < risk < 0.05
    assert mean_return > 0.85 * Corridor().optimum(risk)
