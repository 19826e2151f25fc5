"""Checkpoint selection, on candidates whose true values are known."""

import math

import numpy as np
import pytest
from scipy.stats import binom
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import Chance, CVaR, KeepBestFeasible, LagrangianPPO, MeanCost
from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.evaluation.prospects import CertificatePlan, Evidence, TrainingValues
from saferl_dual.evaluation.race import Allowance, race
from saferl_dual.evaluation.standings import Standings
from saferl_dual.rl.requirement_sets import completed
from saferl_dual.stats.binomial import upper_bound
from tests.evaluation.known_checkpoints import CASES, Simulator, by_race, first_under_target, kept_by
from tests.toys import Corridor

PLAN = CertificatePlan(completed({"collision": Chance(0.1)}), 600)


def evidence(mean_return, risk, episodes=2000, training=None):
    costs = np.arange(episodes) < round(risk * episodes)
    returns = mean_return + np.resize([-1.0, 1.0], episodes)
    return Evidence(returns, costs[:, None].astype(float), training)


@pytest.mark.parametrize("risk", [0.03, 0.06, 0.075, 0.087, 0.12])
def test_the_chance_of_met_is_the_exact_one_where_the_risk_is_known(risk):
    allowed = max(count for count in range(60) if upper_bound(count, 600, 0.95) <= 0.1)
    prospect = PLAN.prospect(evidence(0, risk, 100_000), errors=1)
    assert prospect.chance == pytest.approx(binom.cdf(allowed, 600, risk), abs=0.03)


@pytest.mark.parametrize(
    ("kept", "other"),
    [
        ((310, 0.046), (311, 0.087)),
        ((1010, 0.058), (1000, 0)),
        ((24, 0.07), (0, 0)),
        ((-10, 0.02), (-0.1, 0.15)),
        ((1, 0.2), (30, 0.5)),
    ],
    ids=["like returns", "very likely is enough", "doing nothing", "richer and unsafe", "both unsafe"],
)
def test_the_choice_in_either_order(kept, other):
    assert Standings([evidence(*kept), evidence(*other)], PLAN).choice == 0
    assert Standings([evidence(*other), evidence(*kept)], PLAN).choice == 1


def test_training_decides_where_validation_has_seen_no_failure():
    clean = evidence(9345, 0, 20, TrainingValues((0.0,), 100))
    falling = evidence(9350, 0, 20, TrainingValues((0.06,), 100))
    assert Standings([clean, falling], PLAN).choice == 0


def test_lucky_seeds_do_not_count_for_the_candidate_that_had_them():
    luck = np.repeat([0.0, 50.0], 500)
    longer = Evidence(10 + luck, np.zeros((1000, 1)))
    shorter = Evidence(12 + luck[:500], np.zeros((500, 1)))
    assert Standings([shorter, longer], PLAN).choice == 0


@pytest.mark.parametrize(
    "requirement", [MeanCost(5), MeanCost(5, cost_range=(0, 20)), CVaR(8, tail=0.5, cost_range=(0, 20))]
)
def test_a_mean_or_a_cvar_keeps_the_richest_under_its_bound(requirement):
    plan = CertificatePlan(completed({"cost": requirement}), 1000)
    spread = np.random.default_rng(0).uniform(0, 2, (500, 1))
    candidates = [Evidence(np.full(500, cost), cost * spread) for cost in (1.0, 4.0, 7.0)]
    assert Standings(candidates, plan).choice == 1


def test_a_least_return_is_part_of_the_chance():
    candidates = [evidence(9, 0.01), evidence(10, 0.075)]
    assert Standings(candidates, PLAN).choice == 0
    plan = CertificatePlan(PLAN.requirements, 600, min_return=MinReturn(9.5, 0))
    assert Standings(candidates, plan).choice == 1


@pytest.mark.parametrize(
    ("name", "most_risk", "least_return"),
    [
        ("like returns", 0.05, 309),
        ("rare falls", 0.003, 9340),
        ("over-careful", 0.026, 23.8),
        ("above the target", 0.035, 23.3),
        ("richer and unsafe", 0.021, -9.2),
        ("a good start", 0.012, -0.79),
        ("few steps", 0.035, 21),
    ],
)
def test_what_is_kept_and_what_it_costs(name, most_risk, least_return):
    kept = kept_by(by_race, CASES[name], trials=20)
    assert kept.risk <= most_risk + 1e-9
    assert kept.mean_return >= least_return
    assert kept.chance_of_met > 0.85
    assert kept.step_share < 1 / 3


def test_it_does_better_than_keeping_the_first_under_the_target():
    def both(name):
        return kept_by(by_race, CASES[name], 30), kept_by(first_under_target, CASES[name], 30)

    raced, plain = both("rare falls")
    assert raced.risk < plain.risk / 5
    raced, plain = both("above the target")
    assert raced.mean_return > plain.mean_return + 1


def test_episodes_go_where_they_can_change_the_choice():
    simulator = Simulator(CASES["like returns"], 0)
    outcome = race([None] * 7, simulator.validate, PLAN, Allowance(50, 2000))
    counts = {index: len(each.returns) for index, each in outcome.evidence.items()}
    assert counts[0] == 50
    assert counts[outcome.choice] >= 200


@pytest.mark.parametrize(
    ("steps", "validated"), [(700, [0, 4]), (1000, [0, 4]), (2400, [0, 2, 4]), (math.inf, range(5))]
)
def test_with_few_steps_the_start_and_the_last_still_meet(steps, validated):
    simulator = Simulator(CASES["a good start"], 0)
    outcome = race([None] * 5, simulator.validate, PLAN, Allowance(32, 100, steps, 100), favourite=0)
    assert sorted(outcome.evidence) == list(validated)
    # The two get four episodes each, whatever that costs.
    assert simulator.steps <= max(steps, 800)


def test_a_start_that_training_only_harms_is_kept():
    class Backwards(Corridor):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, -reward, *rest

    model = LagrangianPPO("MlpPolicy", DummyVecEnv([lambda: Backwards(danger=0)] * 8), seed=0, n_steps=32)
    model.policy.action_net.bias.data.fill_(0.5)
    selection = KeepBestFeasible(DummyVecEnv([lambda: Corridor(danger=0)] * 4), keep_start=True)
    model.learn(1024, selection)
    assert selection.best.timesteps == 0
    assert 0 < selection.steps <= model.num_timesteps / 3
    assert model.policy.action_net.bias.item() == 0.5
