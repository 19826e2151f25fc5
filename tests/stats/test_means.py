import numpy as np
import pytest
from scipy import stats

from saferl_dual.stats.binomial import judge_probability, trials_to_decide
from saferl_dual.stats.means import judge_cvar, judge_mean
from saferl_dual.stats.planning import student_margin

# Values, and their chances. The first has the rare large cost that defeats a normal approximation.
SKEWED = np.array([0.0, 1.0, 100.0]), np.array([0.5, 0.49, 0.01])
EVEN = np.linspace(0, 100, 11), np.full(11, 1 / 11)


def exact_cvar(values, chances, tail):
    in_tail = np.diff(np.minimum(np.r_[0, np.cumsum(chances[::-1])], tail))
    return in_tail @ values[::-1] / tail


def misses(judge, truth, values, chances, trials):
    rng = np.random.default_rng(0)
    found = [judge(rng.choice(values, 100, p=chances)) for _ in range(trials)]
    return np.mean([each.upper < truth for each in found]), np.mean([each.lower > truth for each in found])


@pytest.mark.slow
@pytest.mark.parametrize("distribution", [SKEWED, EVEN])
def test_bounds_with_a_range_cover_the_truth(distribution):
    mean, cvar = distribution[0] @ distribution[1], exact_cvar(*distribution, 0.2)
    assert max(misses(lambda x: judge_mean(x, 1, 0.8, (0, 100)), mean, *distribution, 200)) <= 0.2
    assert max(misses(lambda x: judge_cvar(x, 0.2, 1, 0.8, (0, 100)), cvar, *distribution, 8)) <= 0.25


def test_an_end_of_the_range_that_is_not_known_gives_no_bound_on_its_side():
    values = np.random.default_rng(0).exponential(size=500)
    unknown = judge_mean(values, 2, 0.95)
    assert (unknown.lower, unknown.upper, unknown.verdict) == (-np.inf, np.inf, "undecided")
    for found in (judge_mean(values, 5, 0.95, (0, np.inf)), judge_cvar(values, 0.5, 5, 0.95, (0, np.inf))):
        assert 0.8 * found.estimate < found.lower < found.estimate
        assert (found.upper, found.verdict) == (np.inf, "undecided")


def test_the_planning_margin_is_students():
    values = np.random.default_rng(0).exponential(size=50)
    margin = student_margin(values, 0.95)
    interval = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert (values.mean() - margin, values.mean() + margin) == pytest.approx(interval)


def test_the_bounds_close_in_on_the_closed_form():
    """For uniform costs the worst tenth has the mean 0.95."""
    values = np.random.default_rng(0).random(20_000)
    mean, cvar = judge_mean(values, 1, 0.95, (0, 1)), judge_cvar(values, 0.1, 1, 0.95, (0, 1))
    assert 0.49 < mean.lower < 0.5 < mean.upper < 0.51
    assert 0.94 < cvar.lower < 0.95 < cvar.upper < 0.96
    assert cvar.estimate == pytest.approx(np.sort(values)[-2000:].mean())


@pytest.mark.parametrize("count", [1, 2, 1000])
def test_costs_that_are_all_zero_still_leave_room_for_a_rare_one(count):
    for found in (judge_mean(np.zeros(count), 1, 0.95, (0, 10)), judge_cvar(np.zeros(count), 0.1, 1, 0.95, (0, 10))):
        assert found.lower == 0
        assert 10 * judge_probability(0, count, 0.5, 0.95).upper <= found.upper <= 10


def test_the_number_of_trials_that_decides():
    assert trials_to_decide(0.0, 0.01, 0.95) == 299
    needed = trials_to_decide(0.04, 0.05, 0.95)
    assert needed == pytest.approx(1.645**2 * 0.05 * 0.95 / 0.01**2, rel=0.25)
    assert trials_to_decide(0.05, 0.05, 0.95) is None
