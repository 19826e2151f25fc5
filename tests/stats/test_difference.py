import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import binom

from saferl_dual.stats.difference import difference_bounds


@pytest.mark.parametrize(
    ("first", "second", "confidence"),
    [
        (1, 1, 0.95),
        (3, 5, 0.95),
        (2, 20, 0.8),
        pytest.param(10, 10, 0.95, marks=pytest.mark.slow),
        pytest.param(5, 200, 0.99, marks=pytest.mark.slow),
        pytest.param(30, 60, 0.975, marks=pytest.mark.slow),
    ],
)
def test_coverage_by_enumerating_every_outcome(first, second, confidence):
    """Each bound errs within its level under every pair of probabilities, and somewhere nearly that often."""
    bounds = np.array(
        [[difference_bounds((i, first), (j, second), confidence) for j in range(second + 1)] for i in range(first + 1)]
    )
    grid = np.linspace(0, 1, 201)
    second_chances = binom.pmf(np.arange(second + 1), second, grid[:, None])
    worst = np.zeros(2)
    for chance in grid:
        first_chances = binom.pmf(np.arange(first + 1), first, chance)
        truths = (chance - grid)[:, None, None]
        is_wrong = np.array([bounds[..., 0] > truths + 1e-12, bounds[..., 1] < truths - 1e-12])
        errors = np.einsum("i,spij,pj->sp", first_chances, is_wrong, second_chances)
        worst = np.maximum(worst, errors.max(1))
    assert (worst <= 1 - confidence).all()
    assert (worst > 0.85 * (1 - confidence)).all()


@pytest.mark.parametrize(("first", "second"), [((150, 300), (900, 1500)), ((2000, 20_000), (9000, 80_000))])
def test_large_samples_lose_little_against_the_normal_interval(first, second):
    shares = [events / trials for events, trials in (first, second)]
    spread = np.sqrt(shares[0] * (1 - shares[0]) / first[1] + shares[1] * (1 - shares[1]) / second[1])
    lower, upper = difference_bounds(first, second, 0.99)
    assert lower < shares[0] - shares[1] < upper
    assert 1 < (upper - lower) / (2 * ndtri(0.99) * spread) < 1.05


def test_an_empty_sample_says_nothing():
    assert difference_bounds((3, 10), (0, 0), 0.95) == (-1, 1)
