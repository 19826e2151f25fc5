from functools import partial

import numpy as np
from pytest import approx
from scipy.stats import ttest_rel

from saferl_dual import Chance, MeanCost, compare
from saferl_dual.cli.wording import describe_comparison
from tests.toys import Corridor, Engine


def steady(speed):
    return lambda observation: np.float32([speed])


def test_a_wide_range_hides_no_difference_and_the_interval_says_what_it_rests_on():
    requirements = {"fuel": MeanCost(5, cost="fuel", cost_range=(0, 10_000)), "crash": Chance(0.1, cost="crash")}
    found = compare(steady(0.5), steady(0.6), Engine, 100, seed=0, requirements=requirements)
    fuel = found.risks["fuel"]
    expected = ttest_rel(found.table["fuel_b"], found.table["fuel_a"]).confidence_interval()
    assert (fuel.lower, fuel.upper) == approx(tuple(expected))
    assert 0 < fuel.lower < 10 * (0.6**2 - 0.5**2) < fuel.upper
    assert found.student_t == ("fuel",)
    assert "fuel, the interval is from Student's t" in describe_comparison(found)


def test_a_rare_cost_that_was_not_seen_is_not_ruled_out():
    requirements = {"cost": MeanCost(1, cost_range=(0, 10))}
    found = compare(steady(0), steady(1), partial(Corridor, danger=1e-5), 20, seed=0, requirements=requirements)
    assert found.risks["cost"].estimate == 0
    assert found.risks["cost"].upper > 10 * 1e-5
    assert found.student_t == ()
