"""Each module against its oracle."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq, linprog
from scipy.special import exp1, ndtr
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator
from torch import nn
from torch.distributions import Bernoulli, kl_divergence

from saferl_dual import supervised as s
from saferl_dual.dual import PGD, Metropolis
from saferl_dual.errors import InputError
from saferl_dual.supervised.invariance import worst_transformed
from saferl_dual.supervised.problems.invariance import quadrants
from saferl_dual.supervised.problems.pde import convection, helmholtz, reaction_diffusion
from saferl_dual.supervised.problems.robustness import MEANS, gaussians
from saferl_dual.supervised.problems.sparse import curves
from saferl_dual.supervised.worst_case import classification_loss

QUICK = {"steps": 500, "batch_size": 1024, "learning_rate": 0.05, "measure": "error"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def true_errors(model):
    """Clean, and under the worst attack of size 0.25."""
    w = model.weight[0].detach()
    b = model.bias.item()
    margins = w @ MEANS, w @ MEANS - 0.25 * w.abs().sum()
    return [np.mean([ndtr(float(-(margin + side) / w.norm())) for side in (b, -b)]) for margin in margins]


def test_the_attack_finds_a_linear_models_worst_margin():
    model = nn.Linear(21, 1)
    x, y = gaussians(50)
    worst = (2 * y - 1) * model(x)[:, 0] - 0.25 * model.weight.abs().sum()
    torch.testing.assert_close((2 * y - 1) * model(s.attack(model, x, y, 0.25))[:, 0], worst)


@pytest.mark.parametrize(
    ("bounded", "bound", "search", "tolerance"),
    [
        pytest.param("adversarial", 0.3, PGD(5, 0.25, 1e-5), 0.01, marks=pytest.mark.slow),
        ("clean", 0.093543, PGD(4), 0.015),
    ],
)
def test_robustness_is_near_the_gaussian_oracle(bounded, bound, search, tolerance):
    model = nn.Linear(21, 1)
    solution = s.train_robust(model, gaussians(100_000), 0.25, bound, bounded=bounded, search=search, **QUICK)
    assert solution.feasible
    assert true_errors(model) == pytest.approx([0.093543, 0.3], abs=tolerance)


def test_a_bound_on_the_divergence_holds_under_the_exact_attack():
    model = nn.Linear(21, 1)
    x, y = gaussians(5000)
    s.train_robust(model, (x, y), 0.25, 0.03, **QUICK | {"steps": 200, "measure": "divergence"})
    # An attack on a linear model moves its logit by at most ε‖w‖₁.
    logits = model(x).detach()
    shift = 0.25 * model.weight.detach().abs().sum()
    up, down = (kl_divergence(Bernoulli(logits=logits), Bernoulli(logits=logits + each)) for each in (shift, -shift))
    assert torch.maximum(up, down).mean().item() == pytest.approx(0.03, rel=0.2)


def test_robustness_below_the_oracles_least_is_infeasible():
    assert s.train_robust(nn.Linear(21, 1), gaussians(5000), 0.25, 0.15, **QUICK | {"steps": 150}).infeasible == [
        "adversarial"
    ]


@pytest.mark.parametrize("temperature", [0, 0.3])
def test_the_sampler_matches_enumeration_of_a_group(temperature):
    turns = [lambda x, k=k: (x.view(-1, 2, 2).rot90(k, (1, 2))).flatten(1) for k in range(4)]
    model = nn.Linear(4, 3)
    x = 3 * torch.randn(1, 4).expand(20_000, 4)
    y = torch.zeros(20_000, dtype=torch.long)
    images = torch.cat([turn(x[:1]) for turn in turns])
    exact = (classification_loss(model(images), y[:4]) / max(temperature, 1e-6)).softmax(0)
    drawn = worst_transformed(model, x, y, turns, Metropolis(40, temperature))
    torch.testing.assert_close((drawn[:, None] == images).all(2).float().mean(0), exact, atol=0.012, rtol=0)


def test_a_contradicted_invariance_is_named():
    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
    sets = {
        "planted": lambda x: x * torch.rand(len(x), 1).sub(0.5).sign(),
        "contradicted": [torch.clone, lambda x: x * torch.tensor([-1, 1])],
    }
    assert "contradicted" in s.train_invariant(model, quadrants(500), sets, 0.5, steps=150, checks=2).infeasible


@pytest.mark.parametrize("equation", [convection([30]), convection([1, 30]), helmholtz()])
def test_the_true_solutions_have_no_residual(equation):
    low, high = torch.tensor(equation.domain).double().T
    points = low.lerp(high, torch.rand(100, len(low)).double()).requires_grad_()
    assert equation.residual(equation.truth(points), points).abs().max() < 1e-9


def test_the_splitting_agrees_with_finite_differences():
    equation = reaction_diffusion()
    x = np.arange(64) * math.tau / 64
    u = equation.truth(torch.tensor(np.c_[x, 0 * x])).numpy()
    for _ in range(5000):
        u = u + 1e-4 * (3 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) / x[1] ** 2 + 5 * u * (1 - u))
    assert equation.truth(torch.tensor(np.c_[x, 0 * x + 0.5])).numpy() == pytest.approx(u, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"form": "weak"}, {"target": 0.002}, {"penalty": 1.0}], ids=str)
def test_a_slow_convection_is_solved(options):
    residual, domain, conditions, truth, waves, periodic = convection([4])
    model = s.SineNetwork(domain, waves, periodic, [24, 24])
    points = torch.rand(2000, 2) * torch.tensor([math.tau, 1])
    solution = s.solve_pde(
        model,
        residual,
        domain,
        conditions,
        0.08,
        points=1024,
        steps=600,
        batch_size=128,
        learning_rate=0.01,
        checks=1,
        **options,
    )
    assert (model(points) - truth(points)).norm() / truth(points).norm() < 0.03
    assert solution.feasible
    assert 0 < solution.constraints["residual"].value < 2 * s.worst_residual(model, residual, domain, 256) < 0.2


def test_an_equation_with_no_solution_is_infeasible():
    model = s.SineNetwork([(0, 1)], hidden=[8])
    start = [s.Condition(0, 0, lambda u, _: u)]
    assert s.solve_pde(model, lambda u, _: u**2 + 1, [(0, 1)], start, 0.01, points=64, steps=150).infeasible == [
        "residual"
    ]
    with pytest.raises(InputError, match="one number for each"):
        s.solve_pde(model, lambda u, points: u - points, [(0, 1)], start, 0.01, points=64)


@pytest.mark.slow
def test_one_pair_fills_water():
    """With the level w and h ~ Exp(1), the rate is E₁(1/w) / ln 2, and λ is w·ln 2."""
    level = brentq(lambda w: exp1(1 / w) / math.log(2) - 2, 0.1, 100)
    fading = s.rayleigh([[1.0]])
    solution = s.allocate_power(fading, [2.0], steps=400)
    channels = fading(400_000)
    powers = solution.model(channels)
    assert powers.mean().item() == pytest.approx(level * math.exp(-1 / level) - exp1(1 / level), rel=0.02)
    assert solution.constraints["shortfall"].multiplier[0] == pytest.approx(level * math.log(2), rel=0.05)
    assert s.rates_of(channels, powers).mean() > 1.995
    assert s.constant_powers(channels, [2.0]).item() == pytest.approx(4.280294, rel=0.01)


def test_a_low_rate_is_not_left_silent():
    level = brentq(lambda w: exp1(1 / w) / math.log(2) - 0.1, 0.01, 100)
    solution = s.allocate_power(s.rayleigh([[1.0]]), [0.1], steps=400, checks=1)
    assert solution.objective == pytest.approx(level * math.exp(-1 / level) - exp1(1 / level), rel=0.08)


def test_interfering_pairs_are_near_the_linear_programme():
    channels = s.rayleigh([[1, 0.3], [0.3, 1]])(60)
    grid = torch.cartesian_prod(*[torch.linspace(0, 6, 16)] * 2)
    rates = torch.stack([s.rates_of(channels, powers) for powers in grid], 1).flatten(0, 1).numpy() / 60
    one_each = np.kron(np.eye(60), np.ones(len(grid)))
    best = linprog(np.tile(grid.sum(1), 60) / 60, -rates.T, [-1, -0.7], one_each, np.ones(60)).fun
    solution = s.allocate_power(channels, [1.0, 0.7], max_power=6.0, margin=0.01, steps=500)
    assert solution.feasible
    assert 0.97 * best < solution.objective < 1.12 * best < s.constant_powers(channels, [1.0, 0.7]).sum()


def test_a_rate_beyond_the_most_power_is_infeasible():
    assert s.allocate_power(s.rayleigh([[1.0]])(500), [3.0], max_power=1.0, steps=100).infeasible == ["shortfall"]


def test_brute_force_lies_between_the_dual_and_the_solution():
    X, y = curves(30, 12, seed=0)
    model = s.SparseFunctionalClassifier(0.25, 0.01, fit_intercept=False).fit(X, y)

    def value(theta, cells):
        return np.logaddexp(0, (1 - 2 * y) * (X[:, cells] @ theta) / 12).sum() + 0.01 / 2 * theta @ theta / 12

    peer = LogisticRegression(C=12 / 0.01, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    best = min(
        value(peer.fit(X[:, cells] / 12, y).coef_[0], list(cells)) for cells in itertools.combinations(range(12), 3)
    )
    assert model.dual_value_ - 1e-9 <= best <= model.objective_ + 1e-7
    assert (model.objective_, model.support_) == pytest.approx((value(model.coef_, slice(None)), 0.25))


def test_the_gap_closes_on_a_fine_grid_and_resilience_widens_the_support():
    X, y = curves(30, 1536, seed=0)
    assert -1e-9 < s.SparseFunctionalClassifier(0.25, 0.01).fit(X, y).duality_gap_ < 1e-3
    eased = s.SparseFunctionalClassifier(0.05, 0.01, relax=0.01).fit(X, y)
    assert eased.support_ == pytest.approx(0.05 + 0.01 * eased.multiplier_, abs=1e-3)
    assert eased.support_ > 0.1
    with pytest.raises(InputError, match="cannot be met"):
        s.SparseFunctionalClassifier(1e-4).fit(X, y)


def test_the_sparse_classifier_passes_scikit_learns_checks():
    check_estimator(s.SparseFunctionalClassifier(1.0))


ANGLES = np.linspace(0, 1.5 * math.pi, 61)
ARC = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
ENDS = np.r_[0, np.full(59, np.nan), 1]


def test_the_least_slope_is_the_geodesic_one():
    fitted = s.fit_smooth(ARC, ENDS, neighbours=2, steps=10)
    assert fitted.lipschitz == pytest.approx(0.191035, rel=2e-3)
    assert fitted.solution.feasible
    assert fitted.values == pytest.approx(np.linspace(0.05, 0.95, 61), abs=2e-3)


def test_a_users_model_is_made_smooth():
    model = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 1)).double()
    assert s.fit_smooth(ARC, ENDS, model=model, neighbours=2, steps=15).lipschitz == pytest.approx(0.191035, rel=0.1)


def test_a_slope_under_the_geodesic_one_is_infeasible_until_it_gives_way():
    assert "lipschitz" in s.fit_smooth(ARC, ENDS, neighbours=2, bound=0.1).solution.infeasible
    eased = s.fit_smooth(ARC, ENDS, neighbours=2, bound=0.1, relax=0.01, steps=10).solution
    assert eased.feasible
    assert eased.constraints["lipschitz"].relaxation > 0.03
