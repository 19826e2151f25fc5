import pytest
import torch

from saferl_dual.rl.policy import Gaussian


def test_it_is_torchs_normal():
    torch.manual_seed(0)
    mean, log_std = torch.tensor([1.0, -2.0, 0.0]).repeat(20_000, 1), torch.tensor([0.0, -1.0, 0.5])
    ours, theirs = Gaussian(3).proba_distribution(mean, log_std), torch.distributions.Normal(mean, log_std.exp())
    drawn = ours.sample()
    assert drawn.mean(0) == pytest.approx(mean[0], abs=0.04)
    assert drawn.T.cov() == pytest.approx((2 * log_std).exp().diag().numpy(), abs=0.08)
    torch.testing.assert_close(ours.log_prob(drawn), theirs.log_prob(drawn).sum(1))
    torch.testing.assert_close(ours.entropy(), theirs.entropy().sum(1))
