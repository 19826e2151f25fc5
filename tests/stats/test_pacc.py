import numpy as np
import pytest
import torch

from saferl_dual.errors import InputError
from saferl_dual.stats import pacc
from scripts.supervised.core import sampled_gaps


def test_the_sample_error_has_the_reference_values():
    assert pacc.sample_error(1000, 3, 1) == pytest.approx(0.167883, abs=1e-6)
    assert pacc.sample_error(4320, 18, 8, loss_bound=2) == pytest.approx(2 * 0.198732, abs=1e-6)
    assert pacc.sample_error(10**12, 10**6, 1) < 0.01


def test_how_many_samples():
    needed = pacc.samples_needed(0.02, 18, 8)
    assert needed == pytest.approx(652_000, rel=0.002)
    assert pacc.sample_error(needed, 18, 8) <= 0.02 < pacc.sample_error(needed - 1, 18, 8)
    with pytest.raises(InputError, match="No possible number"):
        pacc.samples_needed(1e-12, 18, 8)


def test_the_gaps_and_steps_by_hand():
    assert pacc.optimality_gap(0.1, 3, lipschitz=2, richness=0.02) == pytest.approx(4 * 0.14)
    assert pacc.feasibility_gap(0.1, 3, lipschitz=2, richness=0.02) == pytest.approx(8 * 0.5)
    assert pacc.largest_dual_rate(0.1, 4, loss_bound=0.5) == pytest.approx(0.2)
    assert pacc.dual_steps(3, 0.25, 2, 0.125) == 73


def test_the_trainers_gaps_are_those_of_the_sampled_problems_closed_form():
    _, z = torch.randn(2, 400, generator=torch.Generator().manual_seed(1), dtype=torch.float64).numpy()
    theta = z.mean() + np.sqrt(2 - z.var())
    assert sampled_gaps(400, 1) == pytest.approx((abs((theta - 3) ** 2 - 4), max(0, theta**2 - 1)), abs=1e-4)
