"""With the truth just past the bound, every kind of verdict is `met` no more often than its confidence allows."""

import re
import warnings

import numpy as np
import pytest
from scipy.stats import binom

from saferl_dual import Chance, CVaR, InputError, LagrangianPPO, MeanCost, certify, train
from saferl_dual.errors import RangeWarning
from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.evaluation.specification import Specification
from saferl_dual.evaluation.table import Episodes, Stopping
from saferl_dual.evaluation.verdict import judge
from saferl_dual.rl.statistics import SCALARS
from tests.stats.test_means import exact_cvar
from tests.toys import Engine

CONFIDENCE = 0.8
EPISODES = 300
# Costs, and their chances.
DISTRIBUTIONS = {
    "even": (np.linspace(0, 10, 11), np.full(11, 1 / 11)),
    "rare": (np.array([0.0, 10.0]), np.array([0.95, 0.05])),
    "heavy": (np.array([0.0, 1.0, 5000.0]), np.array([0.5, 0.499, 0.001])),
}


def specification_at(kind, values, chances, share, has_range=True):
    """Its bound is this share of the truth, as a cost."""
    worst = values.max()
    cost_range = (0, worst) if has_range else None
    mean = values @ chances
    if kind == "return":
        return Specification(min_return=MinReturn(-share * mean, -worst if has_range else None), confidence=CONFIDENCE)
    if kind == "chance":
        requirement = Chance(min(share * chances[values > 7].sum(), 0.99), budget=7)
    elif kind == "mean":
        requirement = MeanCost(share * mean, cost_range=cost_range)
    else:
        requirement = CVaR(share * exact_cvar(values, chances, 0.5), tail=0.5, cost_range=cost_range)
    return Specification(requirements={"cost": requirement}, confidence=CONFIDENCE)


def verdict(specification, costs, sequential):
    """An episode returns its cost, negated."""
    rows = np.zeros((len(costs), SCALARS + len(specification.requirements) + 3))
    table = Episodes(rows, False, 1, 1, None, None)
    table.reward[:] = -costs
    table.cost[:] = costs[:, None]
    if sequential:
        stopping = Stopping(specification.requirements, specification.each_confidence, specification.min_return)
        table = table.head(stopping.after(table) or len(table))
    [result] = judge(specification, table, sequential, is_fresh=True).values()
    return result.verdict


TESTS = [(kind, sequential) for kind in ("chance", "mean", "return") for sequential in (False, True)]
TESTS.append(("cvar", False))


@pytest.fixture
def no_lower_cvar(monkeypatch):
    """That bound is slow, and has no part in a `met`."""
    monkeypatch.setattr("saferl_dual.stats.means._REFINEMENTS", 0)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("kind", "sequential"), TESTS)
@pytest.mark.parametrize("trials", [25, pytest.param(400, marks=pytest.mark.slow)])
def test_a_false_met_stays_within_the_level(kind, sequential, distribution, trials, no_lower_cvar):
    values, chances = DISTRIBUTIONS[distribution]
    specification = specification_at(kind, values, chances, 0.999)
    rng = np.random.default_rng(0)
    verdicts = [verdict(specification, rng.choice(values, EPISODES, p=chances), sequential) for _ in range(trials)]
    assert verdicts.count("met") <= binom.ppf(0.99, trials, 1 - CONFIDENCE)


@pytest.mark.parametrize(("kind", "sequential"), TESTS)
def test_a_loose_bound_is_met_but_only_with_a_range(kind, sequential, no_lower_cvar):
    values, chances = DISTRIBUTIONS["even"]
    costs = np.random.default_rng(0).choice(values, 5 * EPISODES, p=chances)
    assert verdict(specification_at(kind, values, chances, 1.25), costs, sequential) == "met"
    if kind != "chance":
        assert verdict(specification_at(kind, values, chances, 1.25, False), costs, sequential) == "undecided"


def steady(observation):
    return np.float32([0.5])


def suggested(caught, name):
    [value] = re.findall(rf"--{name} (\S+)", " ".join(str(each.message) for each in caught))
    return float(value)


def test_a_missing_range_is_named_before_the_episodes_with_a_value_that_settles_it():
    question = {"requirements": {"fuel": MeanCost(4, cost="fuel")}, "min_return": 4, "seed": 0, "baselines": False}
    with pytest.warns(RangeWarning) as caught:
        said_at_first = []
        found = certify(
            steady, Engine, episodes=200, on_progress=lambda *_: said_at_first.append(len(caught)), **question
        )
    assert said_at_first[0] == 2
    assert [each.verdict for each in found.constraints.values()] == ["undecided", "undecided"]
    assert found.constraints["fuel"].estimate == pytest.approx(2.5, abs=0.3)
    assert "--worst-cost" in " ".join(found.diagnoses)

    ranges = {"worst_cost": suggested(caught, "worst-cost"), "worst_return": suggested(caught, "worst-return")}
    with warnings.catch_warnings(action="error"):
        assert certify(steady, Engine, episodes=200, **question, **ranges).verdict == "met"


def test_a_mean_far_above_its_bound_needs_no_range_to_fail():
    found = certify(steady, Engine, episodes=200, requirements={"fuel": MeanCost(1, cost="fuel")}, baselines=False)
    assert found.verdict == "not_met"


def test_an_episode_outside_the_stated_range_is_an_error():
    with pytest.raises(InputError, match="less than the worst_return"):
        certify(
            steady, Engine, episodes=20, requirements={"crash": Chance(0.5, cost="crash")}, min_return=7, worst_return=6
        )


def test_training_names_a_missing_range_first(tmp_path, monkeypatch):
    def stop(*_, **__):
        raise ZeroDivisionError

    monkeypatch.setattr("saferl_dual.workflows.train.learn", stop)
    requirements = {"fuel": MeanCost(4, cost="fuel")}
    with pytest.warns(RangeWarning, match="--worst-cost"), pytest.raises(ZeroDivisionError):
        train(Engine(), requirements=requirements, out=tmp_path / "run")
    with pytest.warns(RangeWarning, match="cost_range"):
        LagrangianPPO("MlpPolicy", Engine(), requirements=requirements)


def test_our_tasks_supply_the_range_of_their_costs():
    with warnings.catch_warnings(action="error", category=RangeWarning):
        model = LagrangianPPO("MlpPolicy", "SafetyPointGoal1-v0", requirements={"cost": MeanCost(25)}, n_steps=2)
        found = certify(model, "SafetyPointGoal1-v0", episodes=2, baselines=False)
    assert (found.requirements["cost"]["cost_range"], found.changes) == ((0, 1000), {})
