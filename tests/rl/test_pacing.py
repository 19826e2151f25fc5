"""The defaults without a tuned recipe: the warm-up of λ, the dual step size and early stopping."""

import json
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import Chance, LagrangianPPO, certify, train
from saferl_dual.dual import Constraint, Paced
from saferl_dual.rl.pacing import LearningCurve, can_skip_warm_up, paced_rule
from saferl_dual.runs import checkpoint
from saferl_dual.runs.metrics import MetricsWriter
from scripts.suite import blackjack, environments
from tests.batches import Own
from tests.toys import Corridor
from tests.workflows.test_resume import contents, fail_once

CHANCE = Chance(0.05, target=0.03)


def curve_of(returns, risks, costs=None, progress=0.0, can_skip=False):
    """The curve of these rollouts, and λ after each one of the warm-up. The surrogate cost is the risk."""
    if costs is None:
        costs = risks
    curve = LearningCurve(warming_up=["collision"])
    multipliers = []
    for mean, risk, cost in zip(returns, risks, costs, strict=True):
        curve.add(mean, 1.0, 100, {"collision": risk}, [cost])
        curve.add_costs(100, {"collision": 100 * risk})
        if curve.warming_up:
            multipliers.append(curve.warm_up_step("collision", CHANCE, 1.0, progress, can_skip))
    return curve, multipliers


def test_the_warm_up_outlasts_a_flat_start_and_ends_at_the_plateau_without_a_jump_in_lambda():
    returns = [0.0] * 40 + list(np.linspace(0, 10, 40)) + [10.0] * 200
    curve, multipliers = curve_of(returns, [0.8] * 280)
    assert max(multipliers[:40]) == 0
    assert 80 < curve.warm_up_rollouts < 280
    assert not curve.warming_up
    # A penalty of a tenth of the gain of 10, for a cost of 0.8.
    assert multipliers[-2:] == pytest.approx([1.25, 1.25])


def test_lambda_does_not_soar_in_the_warm_up_when_failures_become_rare():
    _, multipliers = curve_of([0.0] * 5 + [10.0] * 5, [0.001] * 10)
    assert multipliers[-1] == pytest.approx(2.0)


def test_lambda_is_not_negative_when_the_return_falls():
    _, multipliers = curve_of([9.0] * 4 + [0.0] * 5 + [9.0, 9.0], [0.8] * 11)
    assert min(multipliers) == 0


def test_the_warm_up_ends_where_learning_doubles_the_cost_and_lambda_then_jumps():
    curve, multipliers = curve_of([0.0] * 20, [1.0] * 20, costs=[2] * 8 + [6] * 12)
    assert curve.warm_up_rollouts == 10
    assert multipliers[-2:] == pytest.approx([0, 0.25])


def test_a_cost_that_grows_from_nothing_ends_the_warm_up_only_over_the_target():
    curve, _ = curve_of(range(12), [0.0] * 4 + [0.02] * 4 + [0.1] * 4)
    assert curve.warm_up_rollouts == 9


@pytest.mark.parametrize(("progress", "warming_up"), [(0.39, ["collision"]), (0.41, [])])
def test_the_warm_up_ends_at_40_percent_of_the_training(progress, warming_up):
    curve, _ = curve_of([0.0], [1.0], progress=progress)
    assert curve.warming_up == warming_up


@pytest.mark.parametrize(("risk", "warming_up"), [(0.1, []), (0.01, ["collision"])])
def test_the_warm_up_is_skipped_only_if_the_first_policy_is_over_the_target(risk, warming_up):
    curve, _ = curve_of([0.0], [risk], can_skip=True)
    assert curve.warming_up == warming_up


def test_only_a_dense_reward_with_few_failures_allows_skipping_the_warm_up():
    dense = torch.arange(10.0)
    sparse = (dense == 9).float()
    one_failure = (dense < 1).float()
    four_failures = (dense < 4).float()
    assert can_skip_warm_up(dense, one_failure, CHANCE)
    assert not can_skip_warm_up(sparse, one_failure, CHANCE)
    assert not can_skip_warm_up(dense, four_failures, CHANCE)


@pytest.mark.parametrize(("rollouts", "step_size"), [(0, 0.15), (40, 0.1), (500, 0.07)])
def test_the_dual_step_size_is_larger_in_a_short_training(rollouts, step_size):
    assert paced_rule(rollouts).rate == pytest.approx(step_size)


def test_a_model_that_release_0_1_saved_in_its_warm_up_goes_on_with_it():
    path = Path(__file__).parents[1] / "fixtures/release_0_1/warming_up.zip"
    env = environments.Costed(gym.make("FrozenLake-v1"), environments.ends_badly)
    model = LagrangianPPO.load(path, env=env)
    curve = model.controller.curve
    assert curve.warming_up == ["collision"]
    assert curve.warm_up_rollouts == 3
    assert curve.episode_sum == pytest.approx(46.63)
    assert curve.surrogate_sums == pytest.approx({"collision": 45.73})

    model.learn(128, reset_num_timesteps=False)
    assert model.controller.curve.warm_up_rollouts == 4


def test_a_few_huge_advantages_do_not_drag_the_whole_policy_along():
    def drift(widens_clip):
        model = LagrangianPPO("MlpPolicy", Corridor(), seed=0, learning_rate=3e-3).learn(1)
        model.widens_clip = widens_clip
        advantages = model.rollout.advantages.zero_()
        advantages[model.rollout.actions[..., 0] > model.rollout.actions.quantile(0.99)] = -10
        model.train()
        return model.logger.name_to_value["train/approx_kl"]

    assert drift(True) < 0.7 * drift(False)


@pytest.mark.parametrize(("slope", "risk", "has_settled"), [(0, 0.0, True), (0.05, 0.0, False), (0, 0.2, False)])
def test_training_goes_on_while_it_gains_or_breaks_the_bound(slope, risk, has_settled):
    returns = np.minimum(np.arange(300), 10) + slope * np.arange(300)
    curve, _ = curve_of(returns, [risk] * 300)
    assert curve.has_settled({"collision": 0.05}, 0.05) == has_settled


@pytest.mark.parametrize(
    ("rollouts", "risk", "fall", "has_settled"),
    [
        (79, 0.0, 0, False),
        (80, 0.0, 0, True),
        (80, 0.03, 0, True),
        (390, 0.03, 0.003, False),
        (410, 0.03, 0.003, True),
    ],
)
def test_early_stopping_waits_for_80_rollouts_and_for_more_while_lambda_moves_the_return(
    rollouts, risk, fall, has_settled
):
    returns = np.minimum(np.arange(rollouts), 10) - fall * np.arange(rollouts)
    curve, _ = curve_of(returns, [risk] * rollouts)
    assert curve.has_settled({"collision": 0.05}, 0.05) == has_settled


@pytest.mark.parametrize(
    ("best_returns", "ceiling"),
    [
        ([100] * 30 + [1000] * 50, pytest.approx(998, abs=0.1)),
        ([100] * 50 + [1000] * 30, None),
        (np.linspace(900, 1000, 80), None),
        ([1000] + [990] * 79, None),
    ],
    ids=["ceiling", "too recent", "still rising", "reached once"],
)
def test_the_best_episodes_show_a_ceiling(best_returns, ceiling):
    curve, _ = curve_of(np.linspace(0, 900, 80), [0.5] * 80)
    curve.best_returns = list(best_returns)
    assert curve.ceiling() == ceiling


def test_a_return_that_never_rose_has_no_ceiling():
    curve, _ = curve_of([0.0] * 200, [0.0] * 200)
    curve.best_returns = [0.0] * 200
    assert curve.ceiling() is None


def test_a_paced_multiplier_falls_about_as_fast_as_it_rose():
    constraint = Constraint(0.03, Paced(), initial=1.0, cap=1e6)
    steps = 0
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


def test_with_discrete_observations_an_action_that_was_ruled_out_comes_back():
    def regained(**options):
        model = LagrangianPPO("MlpPolicy", lake(), n_steps=256, seed=0, **options).learn(1)
        model.policy.action_net.bias.data[0] = -30
        model.policy.optimizer.state.clear()
        model.rollout.advantages.zero_()
        model.widens_clip = False
        model._current_progress_remaining = 1.0
        model.train()
        return model.policy.action_net.bias[0].item() + 30

    assert regained() > 0.004 > 4 * regained(ent_coef=0.01)


def lava():
    return environments.Costed(FlattenObservation(environments.minigrid("LavaGapS5")), environments.ends_badly)


@pytest.mark.parametrize(("make_env", "steps"), [(lake, 20_000), pytest.param(lava, 24_000, marks=pytest.mark.slow)])
def test_a_sparse_reward_beside_a_danger_is_found(make_env, steps):
    """With a first λ of 1 that moves at once, both end with a return of 0."""
    model = LagrangianPPO("MlpPolicy", DummyVecEnv([make_env] * 16), seed=0).learn(steps)
    assert certify(model, make_env, episodes=30, seed=0, baselines=False).mean_return > 0.7


@pytest.mark.slow
def test_a_run_stops_by_itself_says_why_and_can_be_resumed_while_it_winds_down(cli, tmp_path, monkeypatch):
    task = "tests.batches:Own"
    whole = tmp_path / "whole"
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
