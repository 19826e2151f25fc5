"""Rules that users write, whose `update` knows only λ ≥ 0, under equalities."""

import pytest
import torch

from saferl_dual.dual import Augmented, Constraint, Pointwise


class Signed:
    def start(self, multiplier, bound):
        return multiplier.clone()

    def update(self, state, measured, cap):
        multiplier = (state + 0.1 * torch.sign(measured.value - measured.bound)).clamp(0, cap)
        return multiplier, multiplier


class Counted:
    """Ascent, with a state that is more than λ."""

    def start(self, multiplier, bound):
        return torch.stack([multiplier, torch.zeros_like(multiplier)])

    def update(self, state, measured, cap):
        multiplier = (state[0] + 0.2 * (measured.value - measured.bound)).clamp(0, cap)
        return multiplier, torch.stack([multiplier, state[1] + 1])


class OwnAugmented(Augmented):
    def update(self, state, measured, cap):
        return super().update(state, measured, cap)


def multipliers(constraint, values):
    for value in values:
        constraint.record(value)
        constraint.step()
    return constraint.history.multipliers.tolist()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_multiplier_takes_the_sign_of_the_violation_up_to_the_cap(sign):
    constraint = Constraint(1.0, Signed(), equality=True, cap=0.25)
    assert multipliers(constraint, [1.0 + sign] * 4) == pytest.approx([sign * each for each in (0.1, 0.2, 0.25, 0.25)])


def test_it_goes_on_from_a_negative_multiplier():
    constraint = Constraint(1.0, Signed(), equality=True, initial=-2.0)
    assert multipliers(constraint, [1.0, 0.0]) == pytest.approx([-2.0, -2.1])
    constraint.restart(-0.5)
    assert multipliers(constraint, [0.0])[-1] == pytest.approx(-0.6)


@pytest.mark.parametrize("rule", [Counted(), OwnAugmented(0.5)])
@pytest.mark.parametrize("is_pointwise", [False, True])
def test_it_finds_the_kkt_point_of_a_quadratic(rule, is_pointwise):
    """Minimise Σ (x − 3)² with x = bound: λ = 2(3 − bound), of either sign."""
    bound = torch.tensor([1.0, 4.0])
    if is_pointwise:
        constraint = Pointwise(bound, 2, rule, equality=True)
        # Its penalty is a mean over the rows.
        rows = 2
    else:
        constraint = Constraint(bound, rule, equality=True)
        rows = 1
    x = torch.zeros(2, requires_grad=True)
    for _ in range(120):
        loss = ((x - 3) ** 2).sum() + rows * constraint(x)
        x.data -= 0.3 * torch.autograd.grad(loss, x)[0]
        constraint.step()
    assert x.tolist() == pytest.approx([1.0, 4.0], abs=5e-3)
    assert constraint.multiplier.tolist() == pytest.approx([4.0, -2.0], abs=5e-3)


def test_a_subclass_of_augmented_keeps_its_square():
    constraint = Constraint(1.0, OwnAugmented(0.5), equality=True)
    assert constraint(torch.tensor(-1.0)).item() == pytest.approx(0.5 / 2 * 2**2)
