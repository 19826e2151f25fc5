import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

from saferl_dual.stats.binomial import certifiable_probability, fewest_trials, judge_probability
from saferl_dual.stats.verdicts import TestResult, joint_verdict


@given(st.integers(1, 5000), st.floats(0, 1), st.sampled_from([0.9, 0.95, 0.999]))
def test_bounds_are_scipys_exact_ones(trials, share, confidence):
    events = round(share * trials)
    found = judge_probability(events, trials, 0.05, confidence)
    upper = binomtest(events, trials, alternative="less").proportion_ci(confidence).high
    lower = binomtest(events, trials, alternative="greater").proportion_ci(confidence).low
    assert (found.lower, found.upper) == pytest.approx((lower, upper), abs=1e-9)


@pytest.mark.parametrize(("risk", "trials"), [(0.05, 59), (0.05, 1000), (0.01, 5000), (0.3, 20)])
def test_coverage_over_many_trials(risk, trials):
    """At the boundary, each wrong verdict comes at most 5% of the time, and not far less often than allowed."""
    counts = np.random.default_rng(0).binomial(trials, risk, 20_000)
    verdict = {count: judge_probability(count, trials, risk, 0.95).verdict for count in set(counts)}
    for wrong in ("met", "not_met"):
        assert 0.02 < np.mean([verdict[count] == wrong for count in counts]) < 0.05 + 0.004


@pytest.mark.parametrize(("delta", "needed"), [(0.05, 59), (0.01, 299)])
def test_fewest_clean_episodes(delta, needed):
    assert fewest_trials(delta, 0.95) == needed
    assert judge_probability(0, needed, delta, 0.95).verdict == "met"
    assert judge_probability(0, needed - 1, delta, 0.95).verdict == "undecided"


@pytest.mark.parametrize("delta", [0.2, 0.05, 0.01])
def test_the_planned_risk_is_certified_nine_times_in_ten(delta):
    trials = round(50 / delta)
    risk = certifiable_probability(delta, trials, 0.95, 0.9)
    passing = [count for count in range(60) if judge_probability(count, trials, delta, 0.95).verdict == "met"]
    assert binom.pmf(passing, trials, risk).sum() == pytest.approx(0.9)
    assert 0.55 < risk / delta < 0.7


def test_the_joint_verdict_is_the_worst():
    met, undecided, not_met = (TestResult(0.1, 0.05, 0.2, bound) for bound in (0.2, 0.05, 0.04))
    assert [joint_verdict(each) for each in ([met], [met, undecided], [undecided, not_met])] == [
        "met",
        "undecided",
        "not_met",
    ]
