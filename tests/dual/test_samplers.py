import pytest
import torch

from saferl_dual.dual import PGD, Metropolis


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_climbing_finds_the_corner_of_a_linear_loss():
    weights, low = torch.randn(5), torch.randn(10, 5)
    with torch.no_grad():
        assert torch.equal(PGD()(lambda x: x @ weights, low, low + 1), torch.where(weights > 0, low + 1, low))


def test_langevins_walk_has_the_gibbs_law():
    box = torch.full((20_000, 1), 3.0)
    points = PGD(300, 0.005, temperature=0.25, signed=False)(lambda x: -((x[:, 0] - 1) ** 2) / 2, -box, box)
    assert (points.mean().item(), points.std().item()) == pytest.approx((1, 0.5), abs=0.015)


def test_metropolis_has_it_too():
    points = Metropolis(50, 0.25)(lambda x: -((x - 1) ** 2) / 2, lambda: 6 * torch.rand(20_000) - 3)
    assert (points.mean().item(), points.std().item()) == pytest.approx((1, 0.5), abs=0.015)
