import math

import cvxpy as cp
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import kv
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from saferl_dual.errors import InputError
from saferl_dual.supervised import KernelMachine, soft_path
from saferl_dual.supervised.kernels.green import sobolev_kernel

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 4, (30, 2))
NEW = RNG.uniform(0, 4, (20, 2))
Y = np.sin(X)
HARD = np.arange(30) % 4 == 0


@pytest.mark.parametrize(
    ("hard", "expected"), [([0, 0, 0], 0.268491131), ([1, 1, 1], 0.443409442), ([1, 0, 0], 0.614681943)]
)
def test_the_reference_values(hard, expected):
    assert KernelMachine(1, 1.0, 2.0, 6.0).fit([[0], [1], [2]], [1, 0, 2], hard=hard).predict([[0.5]]) == pytest.approx(
        expected, abs=1e-9
    )


@pytest.mark.parametrize("order", [1, 1.3, 2, 4])
def test_the_kernel_inverts_the_operator(order):
    """In one dimension, by the inverse Fourier transform of 1 / (1 + ℓ²ω²)^k."""
    expected = quad(lambda w: (1 + 0.49 * w**2) ** -order / math.pi, 0, np.inf, weight="cos", wvar=0.9)[0]
    assert sobolev_kernel(np.zeros((1, 1)), np.full((1, 1), 0.9), order, 0.7) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("order", "d"), [(2, 2), (3, 2), (5, 2), (2, 3), (5, 3), (4, 6), (2.2, 2)])
def test_the_recurrences_give_materns_function(order, d):
    r = np.array([1e-12, 0.3, 2.0, 40.0])
    nu = order - d / 2
    expected = 2 ** (1 - order) / ((2 * math.pi) ** (d / 2) * math.gamma(order) * 2**d) * r**nu * kv(nu, r)
    found = sobolev_kernel(np.zeros((1, d)), np.r_[0, 2 * r][:, None] * np.eye(d)[0], order, 2.0)[0]
    assert found == pytest.approx(np.r_[expected[0], expected], rel=1e-10)


@pytest.mark.parametrize("kernel", [None, lambda a, b: rbf_kernel(a, b, gamma=3)])
def test_agrees_with_a_direct_kkt_solve(kernel):
    machine = KernelMachine(gamma=[0.5, 3.0], mu=40.0, kernel=kernel).fit(X, Y, hard=HARD)
    kernel = kernel or (lambda a, b: sobolev_kernel(a, b, 2, 1.0))
    # In the values f at the points, the norm is fᵀG⁻¹f.
    inverse = np.linalg.inv(kernel(X, X))
    weights = 40 / (~HARD).sum() * ~HARD
    picks = np.eye(30)[HARD]
    for k, gamma in enumerate(machine.gamma):
        system = np.block([[gamma * inverse + np.diag(weights), picks.T], [picks, np.zeros((8, 8))]])
        f, multipliers = np.split(np.linalg.solve(system, np.r_[weights * Y[:, k], Y[HARD, k]]), [30])
        assert machine.predict(NEW)[:, k] == pytest.approx(kernel(NEW, X) @ inverse @ f, abs=1e-8)
        assert machine.multipliers_[:, k] == pytest.approx(multipliers, abs=1e-8)


@pytest.mark.parametrize("hard", [None, HARD])
def test_the_path_nears_the_hard_solution_as_one_over_mu(hard):
    distances = soft_path(KernelMachine(length_scale=0.3), X, Y, [1e6, 1e7, 1e8], hard)
    assert distances[:-1] / distances[1:] == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize("hard_mu", [math.inf, 50.0])
def test_the_dual_core_gives_the_closed_form_and_its_multipliers(hard_mu):
    closed, general = (
        KernelMachine(gamma=[0.5, 3.0], mu=40.0, hard_mu=hard_mu, loss=loss).fit(X, Y, HARD)
        for loss in (None, lambda f, y: (f - y) ** 2 / 2)
    )
    assert general.predict(NEW) == pytest.approx(closed.predict(NEW), abs=1e-4)
    assert general.multipliers_ == pytest.approx(closed.multipliers_, abs=1e-3)


@pytest.mark.slow
def test_another_loss_and_constraint_against_a_solver():
    signs = np.sign(Y)
    basis = np.linalg.cholesky(sobolev_kernel(X, X, 2, 1.0))
    machine = KernelMachine(
        mu=200.0, loss=lambda f, y: (-y * f).exp().log1p(), constraint=lambda x, f: f.sum(1) - x[:, 0]
    )
    w = cp.Variable((30, 2))
    f = basis @ w
    losses = cp.sum(cp.logistic(-cp.multiply(signs, f))[~HARD]) * 200 / 22
    tied = cp.sum(f[HARD], 1) == X[HARD, 0]
    cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + losses), [tied]).solve("CLARABEL")
    assert machine.fit(X, signs, HARD).predict(X) == pytest.approx(f.value, abs=1e-3)
    assert machine.multipliers_ == pytest.approx(tied.dual_value, abs=1e-2)


@pytest.mark.slow
def test_a_constraint_that_is_not_linear():
    machine = KernelMachine(mu=40.0, constraint=lambda _, f: f.square().sum(1) - 1).fit(X, Y, HARD)
    assert np.linalg.norm(machine.predict(X[HARD]), axis=1) == pytest.approx(1, abs=1e-4)


def test_crowded_or_doubled_hard_points_that_agree_are_no_conflict():
    points = RNG.random((600, 1))[[*range(600), 5]]
    machine = KernelMachine(3).fit(points, np.sin(6 * points[:, 0]), np.ones(601, bool))
    assert machine.predict(points) == pytest.approx(np.sin(6 * points[:, 0]), abs=1e-6)
    assert machine.multipliers_[5] == machine.multipliers_[600]


def test_refusals():
    line = np.array([[0.0], [1], [2], [1]])
    every = [True] * 4
    for machine, points, hard, message in [
        (KernelMachine(1), X[:4], None, "no Green's function in 2 dimensions"),
        (KernelMachine(), line, every, "hard points 1 and 3 conflict"),
        (KernelMachine(), np.add(line, [[0], [0], [0], [1e-13]]), every, "hard points 1 and 3 conflict"),
        (KernelMachine(loss=lambda f, y: f * 0), line, every, r"hard points \[1, 3\]"),
        (KernelMachine(), line, [0, 2], "True or False for each"),
        (KernelMachine(mu=0), line, None, "mu must be"),
        (KernelMachine(kernel=lambda a, b: -a @ b.T - 9), line, [*every[:3], False], "not positive definite"),
        (KernelMachine(), np.zeros((10**6, 1)), None, "8,000.0 GB of memory"),
    ]:
        with pytest.raises(InputError, match=message):
            machine.fit(points, np.arange(len(points)), hard)


def test_scikit_learns_checks():
    check_estimator(KernelMachine(kernel=rbf_kernel))


def test_a_loss_must_be_smooth_and_for_each_point():
    with pytest.raises(InputError, match="for each point"):
        KernelMachine(loss=lambda f, y: (f - y).square().mean()).fit(X, Y)
    with pytest.warns(ConvergenceWarning, match="smooth"):
        KernelMachine(mu=1e4, loss=lambda f, y: (f - y).abs()).fit(X, Y)


def test_a_linear_kernel_passes_through_the_origin():
    machine = KernelMachine(mu=math.inf, kernel=lambda a, b: a @ b.T).fit([[0.0], [2.0]], [0, 6])
    assert machine.predict([[1.0]]) == pytest.approx(3)
    assert machine.multipliers_ == pytest.approx([0, -1.5])
