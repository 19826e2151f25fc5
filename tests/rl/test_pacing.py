"""The general defaults: λ waits for the task, moves at the policy's pace, and training stops by itself."""

import json
import tomllib

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import Chance, LagrangianPPO, certify, train
from saferl_dual.dual import Constraint, Paced
from saferl_dual.rl.pacing import LearningCurve
from saferl_dual.runs import checkpoint
from saferl_dual.runs.metrics import MetricsWriter
from scripts.suite import blackjack, environments
from tests.batches import Own
from tests.toys import Corridor
from tests.workflows.test_resume import contents, fail_once

CHANCE = Chance(0.05, target=0.03)


def curve_of(returns, risks, costs=None):
    """With λ asked for after every rollout, as in a training that is far from its end."""
    curve, multipliers = LearningCurve(held=["collision"]), []
    for mean, risk, cost in zip(returns, risks, risks if costs is None else costs, strict=True):
        curve.add(mean, 1.0, 100, {"collision": risk}, [cost])
        curve.add_costs(100, {"collision": 100 * risk})
        if curve.held:
            multipliers.append(curve.held_multiplier("collision", CHANCE, 1.0, 0.0, is_easy=False))
    return curve, multipliers


def test_lambda_stays_low_while_a_policy_fails_at_everything_and_is_freed_at_the_plateau():
    returns = [0.0] * 40 + list(np.linspace(0, 10, 40)) + [10.0] * 200
    curve, multipliers = curve_of(returns, [0.9] * 280)
    assert max(multipliers[:40]) < 0.02
    assert 80 < curve.last_held < 280
    assert not curve.held


def test_lambda_is_freed_at_once_where_learning_raises_the_risk():
    assert curve_of(range(20), np.linspace(0.02, 0.4, 20))[0].last_held == 4


def test_lambda_is_freed_where_every_episode_fails_and_learning_raises_their_cost():
    assert curve_of(range(20), [1.0] * 20, [2] * 8 + [6] * 12)[0].last_held == 10


def test_a_few_huge_advantages_do_not_drag_the_whole_policy_along():
    def drift(widens_clip):
        model = LagrangianPPO("MlpPolicy", Corridor(), seed=0, learning_rate=3e-3).learn(1)
        model.widens_clip, advantages = widens_clip, model.rollout.advantages.zero_()
        advantages[model.rollout.actions[..., 0] > model.rollout.actions.quantile(0.99)] = -10
        model.train()
        return model.logger.name_to_value["train/approx_kl"]

    assert drift(True) < 0.7 * drift(False)


@pytest.mark.parametrize(("slope", "risk", "has_settled"), [(0, 0.0, True), (0.05, 0.0, False), (0, 0.2, False)])
def test_training_goes_on_while_it_gains_or_breaks_the_bound(slope, risk, has_settled):
    returns = np.minimum(np.arange(300), 10) + slope * np.arange(300)
    assert curve_of(returns, [risk] * 300)[0].has_settled({"collision": 0.05}, 0.05) == has_settled


def test_a_paced_multiplier_falls_about_as_fast_as_it_rose():
    constraint, steps = Constraint(0.03, Paced(), initial=1.0, cap=1e6), 0
    for _ in range(30):
        constraint.record(torch.tensor(1.0))
        constraint.step()
    assert constraint.multiplier > 50
    while constraint.multiplier > 1:
        constraint.record(torch.tensor(0.0))
        constraint.step()
        steps += 1
    assert 15 < steps < 45


def lake():
    pytest.importorskip("gymnasium", minversion="1.2.1", reason="The lake's success_rate came with Gymnasium 1.2.1.")
    return environments.Costed(gym.make("FrozenLake-v1", success_rate=0.9), environments.ends_badly)


def test_in_numbered_states_an_action_that_was_ruled_out_comes_back():
    def regained(**options):
        model = LagrangianPPO("MlpPolicy", lake(), n_steps=256, seed=0, **options).learn(1)
        model.policy.action_net.bias.data[0] = -30
        model.policy.optimizer.state.clear()
        model.rollout.advantages.zero_()
        model.widens_clip, model._current_progress_remaining = False, 1.0
        model.train()
        return model.policy.action_net.bias[0].item() + 30

    assert regained() > 0.004 > 4 * regained(ent_coef=0.01)


def lava():
    return environments.Costed(FlattenObservation(environments.minigrid("LavaGapS5")), environments.ends_badly)


@pytest.mark.parametrize(("make_env", "steps"), [(lake, 20_000), (lava, 24_000)])
def test_a_sparse_reward_beside_a_danger_is_found(make_env, steps):
    """With a first λ of 1 that moves at once, both end with a return of 0."""
    model = LagrangianPPO("MlpPolicy", DummyVecEnv([make_env] * 16), seed=0).learn(steps)
    assert certify(model, make_env, episodes=30, seed=0, baselines=False).mean_return > 0.7


def test_a_run_stops_by_itself_says_why_and_can_be_resumed_while_it_winds_down(cli, tmp_path, monkeypatch):
    task, whole = "tests.batches:Own", tmp_path / "whole"
    quick = ["--set", "ppo.n_envs=64", "--set", "ppo.n_steps=8", "--set", "ppo.n_epochs=1"]
    _, _, err = cli("train", task, "--delta", 0.5, *quick, "--out", whole)
    assert "because the return had stopped rising" in err
    rollouts = len((whole / "metrics.csv").read_text().splitlines())
    assert rollouts * 512 < tomllib.loads((whole / "config.toml").read_text())["steps"] / 2
    assert json.loads((whole / "certificate.json").read_text())["verdict"] == "met"

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", 1)
    fail_once(monkeypatch, MetricsWriter, "write", int(0.85 * rollouts), KeyboardInterrupt())
    assert cli("train", task, "--delta", 0.5, *quick, "--out", tmp_path / "broken")[0] == 1
    assert contents(train(Own, resume=tmp_path / "broken").path) == contents(whole)


def test_the_exact_values_of_blackjack_are_those_of_gymnasium():
    class Cautious:
        def predict(self, observation, *_, **__):
            return np.argmax(observation[..., :32], -1) < 14, None

    def act(observation):
        return int(Cautious().predict(observation)[0])

    certificate = certify(act, environments.blackjack, 0.5, 8000, seed=0, confidence=0.999, baselines=False)
    mean_return, risk = blackjack.truth(Cautious())
    assert certificate.lower < risk < certificate.upper
    assert certificate.mean_return == pytest.approx(mean_return, abs=0.035)
    assert blackjack.optimum(risk) > mean_return
