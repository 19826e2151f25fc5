import numpy as np
import pytest
from scipy import stats

from saferl_dual.stats.aggregate import aggregate


def trimmed(values, axis=-1):
    """This is how rliable defines its interquartile mean."""
    return stats.trim_mean(values, 0.25, axis=axis)


@pytest.mark.parametrize("count", [2, 3, 5, 8, 30])
def test_the_interquartile_mean_and_its_interval_are_scipys(count):
    values = np.random.default_rng(count).lognormal(size=count)
    found = aggregate(values, 0.9)
    assert found.iqm == pytest.approx(trimmed(values))
    peer = stats.bootstrap([values], trimmed, confidence_level=0.9, method="percentile", rng=np.random.default_rng(1))
    low, high = peer.confidence_interval
    assert (found.lower, found.upper) == pytest.approx((low, high), abs=0.05 * (high - low))
