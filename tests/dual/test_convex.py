"""Every rule against a convex solver, and ascent against Cooper."""

import cvxpy as cp
import numpy as np
import pytest
import torch

from saferl_dual.dual import PI, Ascent, Augmented, Constraint, Dual, Multiplicative, Pointwise
from scripts.supervised.core import cooper_step, our_step

RULES = [
    Ascent(0.3),
    PI(0.3, 0.2),
    PI(0.3, 0.2, kd=0.5),
    Multiplicative(0.2, floor=1e-6),
    Augmented(0.3),
    Augmented(1.0, 0.3),
]


def problem(seed):
    """Minimise ½‖x − centre‖² with A·x ≤ b. Some of the rows are tight, and some slack."""
    rng = np.random.default_rng(seed)
    A = np.linalg.qr(rng.normal(size=(6, 4)))[0].T + 0.1 * rng.normal(size=(4, 6))
    return np.linalg.pinv(A) @ rng.permutation([2.5, 1.8, 0.6, 0.4]), A, rng.uniform(0.9, 1.1, 4)


def by_solver(centre, A, b, equality=False, relax=0.0):
    x, given = cp.Variable(6), cp.Variable(4)
    wanted = A @ x == b + relax * given if equality else A @ x <= b + relax * given
    cp.Problem(cp.Minimize((cp.sum_squares(x - centre) + relax * cp.sum_squares(given)) / 2), [wanted]).solve(
        "CLARABEL"
    )
    return x.value, wanted.dual_value


def by_dual(centre, A, penalty, dual, dtype, steps=300):
    centre, A, x = torch.tensor(centre, dtype=dtype), torch.tensor(A, dtype=dtype), torch.tensor(centre, dtype=dtype)
    for _ in range(steps):
        x = x.detach().requires_grad_()
        x = x - 0.5 * torch.autograd.grad((x - centre).square().sum() / 2 + penalty(A @ x), x)[0]
        dual.step()
    return x.detach().numpy()


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.parametrize(
    ("seed", "dtype", "options"),
    [
        (0, torch.float32, {}),
        (1, torch.float64, {}),
        (2, torch.float64, {"relax": 0.5}),
        (3, torch.float64, {"equality": True}),
    ],
)
def test_reaches_the_solvers_point_and_prices(rule, seed, dtype, options):
    centre, A, b = problem(seed)
    if options.get("equality") and isinstance(rule, Multiplicative):
        with pytest.raises(ValueError, match="may change its sign"):
            Constraint(b.tolist(), rule, **options)
        return
    dual = Dual(rows=Constraint(b.tolist(), rule, initial=0.5, **options)).to(dtype)
    x, prices = by_solver(centre, A, b, **options)
    assert by_dual(centre, A, dual.rows, dual, dtype) == pytest.approx(x, abs=2e-3)
    price = dual.named_prices()["rows"]
    assert price.multiplier == pytest.approx(prices, abs=2e-3)
    assert price.relaxation == pytest.approx(options.get("relax", 0) * prices, abs=2e-3)
    assert (dual.multipliers.dtype, price.looks_infeasible) == (dtype, False)


def test_a_price_is_the_slope_of_the_optimum():
    centre, A, b = problem(4)
    constraint = Constraint(torch.tensor(b), Augmented(0.5))
    by_dual(centre, A, constraint, constraint, torch.float64)
    best = [np.square(by_solver(centre, A, b + step)[0] - centre).sum() / 2 for step in [0, *(1e-3 * np.eye(4))]]
    assert (best[0] - np.array(best[1:])) / 1e-3 == pytest.approx(constraint.price.multiplier, abs=2e-3)


@pytest.mark.parametrize("rule", [Ascent(1.0), PI(1.0, 0.8), Augmented(1.0)], ids=repr)
def test_one_multiplier_for_each_sample(rule):
    centre, A, b = problem(5)
    constraint, (x, prices) = Pointwise(torch.tensor(b), 4, rule), by_solver(centre, A, b)
    order = torch.tensor([2, 0, 3, 1])
    assert by_dual(
        centre, A, lambda values: constraint(values[order], order), constraint, torch.float64
    ) == pytest.approx(x, abs=2e-3)
    assert constraint.multiplier.numpy() / 4 == pytest.approx(prices, abs=2e-3)


def test_only_rows_that_were_seen_move_and_each_once():
    constraint = Pointwise(1.0, 5, Ascent(1.0), initial=1.0)
    constraint(torch.tensor([2.0, 6.0, torch.nan]), torch.tensor([1, 1, 2]))
    constraint(torch.tensor([9.0]), torch.tensor([4]), exact=torch.tensor([0.5]))
    constraint.step()
    constraint.step()
    assert constraint.multiplier.tolist() == [1, 4, 1, 1, 0.5]
    for values, rows in [(torch.ones(()), [0]), (torch.ones(1), [5]), (torch.ones(1), [-1]), (torch.ones(1), [0.0])]:
        with pytest.raises(ValueError, match=r"[Rr]ow number"):
            constraint(values, torch.tensor(rows))


@pytest.mark.parametrize("rule", [Augmented(3.0), Ascent(2.0), PI(2.0, 2.0)], ids=repr)
def test_resilience_is_stable_at_any_gain(rule):
    """Minimise (t − 2)²/2 + 3r²/2 with t ≤ 1 + r, which gives t = 1.25 and r = 0.25."""
    constraint, t = Constraint(1.0, rule, relax=1 / 3), torch.zeros((), requires_grad=True)
    for _ in range(300):
        t = t - 0.1 * torch.autograd.grad((t - 2) ** 2 / 2 + constraint(t), t)[0]
        constraint.step()
    assert (t.item(), constraint.relaxation.item()) == pytest.approx((1.25, 0.25), abs=1e-3)


@pytest.mark.parametrize(("value", "equality"), [(2, False), (-3, False), (-3, True)])
def test_the_augmented_penalty(value, equality):
    """With λ = 2, ρ = 2 and a bound of 1, it is (Π(2 + 2g)² − 4) / 4."""
    expected = ((2 + 2 * (value - 1) if equality else max(0, 2 + 2 * (value - 1))) ** 2 - 4) / 4
    assert Constraint(1.0, Augmented(2.0), initial=2.0, equality=equality)(torch.tensor(float(value))) == expected
    assert Constraint(1.0, Augmented(0.0), initial=2.0)(torch.tensor(float(value))) == 2 * (value - 1)


@pytest.mark.parametrize("rule", [Ascent(0.05), PI(0.1, 0.05), Multiplicative(0.002), Augmented(0.05)], ids=repr)
def test_names_the_requirements_that_cannot_be_met(rule):
    dual = Dual(**{name: Constraint(1.0, rule, initial=0.1) for name in ("left", "right", "easy")})
    x = torch.zeros(2, requires_grad=True)
    for _ in range(400):
        loss = (x - torch.tensor([0, 3])).square().sum() + dual.left(x[0] + 2) + dual.right(2 - x[0])
        x = x - 0.2 * torch.autograd.grad(loss + dual.easy(x[1] * 0.1), x)[0]
        dual.step()
    assert [name for name, price in dual.named_prices().items() if price.looks_infeasible] == ["left", "right"]


def test_ascent_takes_coopers_steps():
    points = [torch.linspace(-2, 4, 5).requires_grad_() for _ in range(2)]
    (ours, step), (theirs, roll) = our_step(points[0]), cooper_step(points[1])
    for _ in range(50):
        step(), roll()
        torch.testing.assert_close([points[0], ours.multiplier], [points[1], theirs.weight.detach()])
    assert ours.multiplier.min() > 1


def test_it_asks_nothing_of_the_host():
    """Tensors on the meta device have no values, so a step that read one would fail."""
    dual = Dual(a=Constraint([1.0, 2.0], Augmented(), relax=0.1), b=Constraint(0.0, PI(), equality=True)).to("meta")
    (dual.a(torch.ones(2, device="meta")) + dual.b(torch.ones((), device="meta"), exact=0.5)).sum()
    dual.step()
    assert dual.multipliers.is_meta
