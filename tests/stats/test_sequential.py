"""The level and the length of the sequential test, by exact computation over all sequences of episodes."""

import numpy as np
import pytest

from saferl_dual.stats.sequential import SequentialTest


def first_counts(delta, most, confidence=0.95):
    """For each number of collisions, the first number of episodes at which that is met, and the last that refutes."""
    met_from, refuted_until = [], []
    while not met_from or met_from[-1] <= most:
        events = len(met_from)
        met, refuted = SequentialTest(delta, (0.0, 1.0), confidence).extend(np.r_[np.ones(events), np.zeros(most)])
        met_from.append(met.argmax() + 1 if met.any() else np.inf)
        refuted_until.append(np.flatnonzero(np.r_[True, refuted])[-1])
    return np.array(met_from), np.array(refuted_until)


def exactly(risk, delta, most):
    """The chances of `met` and of `not_met`, and the mean number of episodes."""
    met_from, refuted_until = first_counts(delta, most)
    going = np.zeros(3 * len(met_from))
    met_from, refuted_until = (np.pad(each, (0, 2 * len(each)), "edge") for each in (met_from, refuted_until))
    going[0], met, refuted, mean = 1.0, 0.0, 0.0, 0.0
    for count in range(1, most + 1):
        mean += going.sum()
        going = (1 - risk) * going + risk * np.r_[0, going[:-1]]
        met, refuted = met + going[met_from <= count].sum(), refuted + going[refuted_until >= count].sum()
        going[(met_from <= count) | (refuted_until >= count)] = 0
    return met, refuted, mean


@pytest.mark.parametrize("delta", [0.01, 0.05, 0.3])
def test_at_the_bound_each_verdict_is_as_rare_as_the_confidence_allows(delta):
    met, refuted, _ = exactly(delta, delta, round(100 / delta))
    assert 0.02 < met <= 0.05
    assert 0.005 < refuted <= 0.05


def test_a_safe_policy_takes_a_fifth_of_the_fixed_count():
    met, _, mean = exactly(0.002, 0.01, 10_000)
    assert met > 0.99
    assert mean <= 1100


def test_a_policy_at_the_usual_target_is_met_nine_times_in_ten():
    assert exactly(0.03, 0.05, 2000)[0] > 0.9


def test_a_bounded_mean_keeps_its_level_however_long_one_looks():
    rng, false = np.random.default_rng(0), 0
    for _ in range(400):
        # Mostly harmless, and seldom at the top of the range. The mean is 2.
        values = np.where(rng.random(1500) < 0.05, 21.0, rng.uniform(0, 2, 1500))
        false += SequentialTest(1.999, (0.0, 21.0), 0.95).extend(values)[0].any()
    assert 1 <= false <= 30


@pytest.mark.parametrize("risk", [0.0, 0.02, 0.2])
def test_the_bounds_say_what_stopped_the_test(risk):
    values = (np.random.default_rng(1).random(3000) < risk).astype(float)
    met, refuted = (test := SequentialTest(0.05, (0.0, 1.0), 0.95)).extend(values)
    count = (met | refuted).argmax() + 1
    assert test.judge(values[:count]).verdict == ("not_met" if risk > 0.05 else "met")
    assert test.judge(values[: count - 1]).verdict == "undecided"
