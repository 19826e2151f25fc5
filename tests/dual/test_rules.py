import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from saferl_dual.dual import PI, Ascent, Constraint, Multiplicative
from saferl_dual.dual.rules import Fading

RULES = [Ascent(0.2), PI(kp=0.2, ki=0.1), Multiplicative(0.1), Multiplicative(0.1, kp=0.5, max_excess=1)]


def multipliers(constraint, values, **weight):
    for value in values:
        constraint.record(value, **weight)
        constraint.step()
    return constraint.history.multipliers.tolist()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("bound", "price"), [(1.0, 4.0), (2.5, 1.0), (4.0, 0.0)])
def test_finds_the_kkt_point_of_a_quadratic(rule, bound, price):
    """Minimise (x − 3)² with x ≤ bound: x = min(3, bound), and λ = 2(3 − x)."""
    constraint, x = Constraint(bound, rule, initial=0.5), torch.ones((), requires_grad=True)
    optimizer = torch.optim.SGD([x], 0.3)
    for _ in range(500):
        optimizer.zero_grad()
        ((x - 3) ** 2 + constraint(x)).backward()
        optimizer.step()
        constraint.step()
    assert x.item() == pytest.approx(min(3, bound), abs=5e-3)
    assert constraint.multiplier.item() == pytest.approx(price, abs=5e-3)


@pytest.mark.parametrize("seed", range(3))
def test_vector_multipliers_are_the_prices_of_a_linear_programme(seed):
    rng = np.random.default_rng(seed)
    reward, costs, bounds = rng.random(6), rng.random((2, 6)), np.array([0.45, 0.55])
    solved = linprog(-reward, costs, bounds, np.ones((1, 6)), [1])
    constraint, total = Constraint(bounds.tolist(), Ascent(0.02), history=2000), np.zeros(6)
    for _ in range(4000):
        best = np.argmax(reward - constraint.multiplier.numpy() @ costs)
        total[best] += 1 / 4000
        constraint.record(torch.tensor(costs[:, best]))
        constraint.step()
    assert constraint.history.multipliers.mean(0).numpy() == pytest.approx(-solved.ineqlin.marginals, abs=0.03)
    assert reward @ total == pytest.approx(-solved.fun, abs=0.02)


def test_steps_follow_their_formulas():
    assert multipliers(Constraint(1.0, Ascent(0.5)), [3, 0, -9]) == [1.0, 0.5, 0.0]
    assert multipliers(Constraint(1.0, PI(kp=2, ki=0.5, memory=0.5)), [3, 1]) == [3.0, 2.0]
    assert multipliers(Constraint(0.1, Multiplicative(0.5), initial=2), [0.3, 0]) == pytest.approx(
        [2 * math.e, 2 * math.sqrt(math.e)]
    )
    assert multipliers(Constraint(1.0, Ascent(0.5)), [3], weight=0.25) == [0.25]


def test_pi_does_not_turn_noise_on_a_slack_constraint_into_a_multiplier():
    noise = np.random.default_rng(0).normal(-0.5, 1, 1000).tolist()
    assert np.mean(multipliers(Constraint(0.0, PI(kp=0, ki=0.05)), noise)) < 0.05


def test_multiplicative_is_unbiased_on_a_noisy_rate():
    """With the risk exactly at its bound, λ must not drift, though most batches show no event at all."""
    rates = [0.0] * 9 + [0.1]
    assert multipliers(Constraint(0.01, Multiplicative(0.05), initial=1), rates * 20)[-1] == pytest.approx(1, 1e-3)


@pytest.mark.parametrize("rule", RULES)
@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=20))
def test_multiplier_stays_within_its_limits(rule, values):
    assert all(0 <= each <= 7 for each in multipliers(Constraint(0.1, rule, cap=7), values))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Ascent(-1),
        lambda: PI(kp=math.nan),
        lambda: PI(memory=2),
        lambda: Multiplicative(floor=0),
        lambda: Constraint(0.0, Multiplicative()),
        lambda: Constraint(math.inf),
        lambda: Constraint(1.0, initial=2, cap=1),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError, match="must"):
        make()


def test_a_fading_multiplier_forgets_only_within_its_tolerance():
    constraint = Constraint([0.0, 0.0], Fading(1.0, updates=10, tolerance=0.01), initial=5.0, equality=True)
    for _ in range(200):
        constraint.record(torch.tensor([0.005, 0.02]))
        constraint.step()
    assert constraint.multiplier.tolist() == pytest.approx([0.005 / Fading.leak, 5 + 200 * 0.02], rel=1e-3)
