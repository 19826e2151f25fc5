"""The traps that make a measured risk wrong."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import CostShaping, InputError, LagrangianPPO, NativeVecEnv, certify
from saferl_dual.rl.statistics import EpisodeStatistics
from tests.toys import Coin, Corridor, Rewritten, without_cost


def untrained(env, **kwargs):
    return LagrangianPPO("MlpPolicy", env, **{"seed": 0, "learning_rate": 0.0, "n_epochs": 1, **kwargs})


def ones(env):
    return Rewritten(env, lambda *step: (*step[:4], {"cost": 1.0}))


def test_episodes_that_end_early_do_not_bias_the_training_risk():
    """Collisions end an episode at once, and safe ones last 16 rollouts: those that finish first are all unsafe."""
    model = untrained(DummyVecEnv([partial(Coin, 0.05, 64, True)] * 300), n_steps=4)
    risks = model.learn(300 * 140).dual.collision.history.values
    assert len(risks) > 0
    assert risks.max() < 0.1
    assert risks.mean() == pytest.approx(0.05, abs=0.025)


def test_episodes_that_end_early_do_not_bias_the_certificate():
    make_env = partial(Coin, 0.5, 200, True)
    model = untrained(make_env())
    estimates = [certify(model, make_env, episodes=32, seed=seed).estimate for seed in range(10)]
    assert np.mean(estimates) == pytest.approx(0.5, abs=0.08)


def test_no_finished_episode_means_no_dual_step_but_a_clean_one_is_evidence():
    model = untrained(Coin(0.0, horizon=100), initial_multiplier=1, n_steps=32, batch_size=32).learn(96)
    assert model.dual.multipliers.item() == model.initial_multiplier
    model.learn(96, reset_num_timesteps=False)
    assert model.dual.collision.steps == 1
    assert model.dual.multipliers.item() < model.initial_multiplier


def test_staggered_first_episodes_are_dropped():
    model = untrained(NativeVecEnv("SafetyPointGoal1-v0", 8, action_repeat=10), n_steps=10, batch_size=80)
    assert model.learn(8 * 150).controller.statistics.latest() is None
    model.learn(8 * 50, reset_num_timesteps=False)
    assert model.controller.statistics.latest().length.tolist() == [100] * 8


def test_the_statistics_agrees_with_a_plain_loop():
    rng = np.random.default_rng(0)
    reward, cost, done = (
        torch.tensor(x) for x in (rng.random((60, 5)), rng.random((60, 5)) < 0.1, rng.random((60, 5)) < 0.1)
    )
    statistics = EpisodeStatistics(torch.zeros(5, dtype=torch.bool), costs=1, depth=6)
    for rows in torch.arange(60).split(6):
        statistics.add(reward[rows], reward[rows] * 0, cost[rows, :, None].double(), done[rows], done[rows] & False)
    latest = statistics.latest()
    for env in range(5):
        start, stop = done[:, env].nonzero()[-2:, 0] + 1
        row = env * len(latest.reward) // 5
        assert latest.reward[row] == pytest.approx(reward[start:stop, env].sum())
        assert (latest.cost[row] > 0) == cost[start:stop, env].any()


def test_reward_bootstraps_from_the_final_observation_and_the_event_does_not():
    model = untrained(Coin(0.0, horizon=4), n_steps=8, batch_size=8, reward_scale=1.0, gamma=0.9)
    torch.nn.init.ones_(model.cost_critic.net[-1].bias)
    with torch.no_grad():
        final, after_reset = model.policy.predict_values(torch.tensor([[1.0], [0.0]])).flatten().tolist()
    rollout = model.learn(8).rollout
    assert abs(final - after_reset) > 0.01
    assert rollout.returns[3].item() == pytest.approx(1 + 0.9 * final)
    assert rollout.cost_returns[3].item() == 0
    assert rollout.cost_returns[2].item() > 0


@pytest.mark.parametrize("shaping", [None, CostShaping(entry=7, inside=3)])
def test_only_the_undiscounted_probability_moves_the_multiplier(shaping):
    def late_collision(observation, *rest):
        return observation, *rest[:3], {"cost": 5.0 * (observation[0] > 0.9)}

    env = Rewritten(Coin(horizon=64), late_collision)
    model = untrained(env, n_steps=64, batch_size=64, gamma=0.5, cost_shaping=shaping).learn(128)
    assert model.dual.collision.history.values.tolist() == [1, 1]


def test_a_deeper_collision_weighs_more_and_needs_a_clearance():
    deep = Rewritten(Coin(horizon=2), lambda *step: (*step[:4], {"cost": 1.0, "clearance": -0.5}))
    settings = {"n_steps": 2, "batch_size": 2, "cost_gamma": 1.0, "cost_shaping": CostShaping(inside=0.5, depth=4)}
    assert untrained(deep, **settings).learn(2).rollout.cost_returns[1].item() == pytest.approx(0.5 * (1 + 4 * 0.5))
    with pytest.raises(InputError, match="clearance"):
        untrained(ones(Coin(horizon=2)), **settings).learn(2)


def test_later_collisions_are_free_under_first_hit_so_the_actor_is_not_told_and_mean_cost_is_reported():
    model = untrained(ones(Coin(horizon=4)), n_steps=8, batch_size=8, cost_gamma=1.0, cost_shaping=None).learn(8)
    assert model.rollout.cost_returns.flatten().tolist() == [1, 0, 0, 0] * 2
    assert model.policy.mlp_extractor.policy_net[0].in_features == Coin.observation_space.shape[0]
    certificate = certify(model, lambda: ones(Coin(horizon=4)), episodes=10, seed=0)
    assert (certificate.estimate, certificate.mean_cost) == (1, 4)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_vector_environments_add_no_transition_and_lose_no_last_cost(mode):
    def make_env(horizon):
        return Rewritten(Coin(horizon=horizon), lambda *step: (*step[:4], {"cost": 0.7 * step[3]}))

    envs = SyncVectorEnv([partial(make_env, 3), partial(make_env, 2)], autoreset_mode=mode)
    rollout = untrained(envs, n_steps=9, batch_size=18).learn(18).rollout
    real = ~rollout.skipped
    assert (rollout.rewards == real).all()
    assert len(rollout.rows) == real.sum()
    costs = [rollout.costs[real[:, i], i, 0][:6].tolist() for i in range(2)]
    assert np.array(costs) == pytest.approx(np.array([[0, 0, 0.7] * 2, [0, 0.7] * 3]))
    assert rollout.final_observations[rollout.done].eq(1).all()


@pytest.mark.parametrize("batch", [SyncVectorEnv, AsyncVectorEnv, DummyVecEnv])
@pytest.mark.parametrize("first", [0, False, np.True_])
def test_a_cost_does_not_take_the_type_of_another_copys(batch, first):
    def make_env(cost):
        return Rewritten(Coin(horizon=5), lambda *step: (*step[:4], {"cost": cost}))

    with closing(batch([partial(make_env, first), partial(make_env, 0.7)])) as envs:
        costs = untrained(envs, n_steps=4, batch_size=8).learn(1).rollout.costs
    assert costs[0, :, 0].tolist() == pytest.approx([float(first), 0.7])


def test_a_missing_cost_is_an_error_and_never_zero():
    with pytest.raises(InputError, match=r'info\["cost"\]'):
        untrained(without_cost()).learn(1)
    with pytest.raises(InputError, match=r'info\["cost"\]'):
        certify(untrained(Coin()), without_cost, episodes=10)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda *step: (step[0] * np.nan, *step[1:]), "observation"),
        (lambda *step: (step[0], np.nan, *step[2:]), "reward"),
        (lambda *step: (*step[:4], {"cost": np.nan}), "cost"),
    ],
)
def test_a_value_that_is_not_finite_stops_training(change, name):
    with pytest.raises(InputError, match=name):
        untrained(Rewritten(Coin(horizon=5), change)).learn(1)


def test_the_two_action_modes_differ_and_the_certificate_names_its_own():
    def make_env():
        return gym.wrappers.TransformAction(Corridor(1, danger=1.0), lambda action: abs(2 * action - 1), None)

    model = untrained(make_env())
    mean, sample = (certify(model, make_env, episodes=300, seed=0, action_mode=mode) for mode in ("mean", "sample"))
    assert (mean.action_mode, mean.verdict) == ("mean", "met")
    assert (sample.action_mode, sample.verdict) == ("sample", "not_met")


def test_training_aims_under_delta():
    assert untrained(Coin(), delta=0.05).dual.collision.bound.item() == pytest.approx(0.031, abs=1e-3)
    assert untrained(Coin(), delta=0.05, target=0.04).dual.collision.bound.item() == pytest.approx(0.04)


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_with_mean_every_the_multiplier_follows_the_mean_actions_and_the_rest_are_learned_from(policy):
    def corridor():
        """Only noise takes the speed 0.1 away from the untrained mean."""
        env = Corridor(danger=0.0)
        return Rewritten(env, lambda *step: (*step[:4], {"cost": float(abs(step[1] - 0.5) > 0.1)}))

    def trained(mean_every):
        settings = {"n_steps": 20, "batch_size": 80, "learning_rate": 0.0, "initial_multiplier": 1}
        return LagrangianPPO(policy, DummyVecEnv([corridor] * 8), seed=0, mean_every=mean_every, **settings).learn(320)

    sampled = trained(0)
    assert sampled.controller.measured == {"collision": 1.0}
    assert sampled.dual.multipliers > 1
    model = trained(4)
    assert model.controller.measured == {"collision": 0.0}
    assert model.dual.multipliers < 1
    assert model.controller.failures == {"collision": 6 * 4}
    assert set((model.rollout.rows % 8).tolist()) == {1, 2, 3, 5, 6, 7}
    with pytest.raises(InputError, match="from 2 to the number of environments"):
        trained(9)
