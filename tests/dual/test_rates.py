import math

import pytest
import torch
from sklearn import metrics

from saferl_dual.dual import PI, Ascent, Augmented, Constraint, Multiplicative, Pointwise, rate
from saferl_dual.errors import InputError


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("recall", lambda y, predicted, _: metrics.recall_score(y == 2, predicted == 2)),
        ("precision", lambda y, predicted, _: metrics.precision_score(y == 2, predicted == 2)),
        ("false_positive_rate", lambda y, predicted, _: 1 - metrics.recall_score(y != 2, predicted != 2)),
        ("positive_rate", lambda y, predicted, _: (predicted == 2).mean()),
        ("accuracy", lambda y, predicted, _: metrics.accuracy_score(y, predicted)),
        ("churn", lambda y, predicted, previous: metrics.zero_one_loss(previous, predicted)),
    ],
)
def test_each_rate_is_scikit_learns_and_its_surrogate_tends_to_it(name, oracle):
    torch.manual_seed(0)
    logits = torch.randn(300, 3)
    labels, previous, group = torch.randint(3, (3, 300))
    counts = group > 0
    expected = oracle(labels[counts].numpy(), logits.argmax(1)[counts].numpy(), previous[counts].numpy())
    found = rate(name, 1e4 * logits, labels, positive=2, previous=previous, where=counts)
    assert [found.smooth.item(), found.exact.item()] == pytest.approx([expected] * 2, abs=1e-3)


def test_parts_of_a_batch_give_the_precision_of_the_whole():
    logits = torch.tensor([1.0, 1, 1, -1, -1, -1, 1, -1, -1], requires_grad=True)
    labels = torch.tensor([1, 1, 1, 1, 0, 0, 0, 0, 1])
    constraint = Constraint(0.9, Ascent(1.0), at_least=True, initial=1)
    sum(constraint(rate("precision", logits[part], labels[part])) for part in torch.arange(9).split(3)).backward()
    constraint.step()
    assert constraint.history.values.tolist() == [0.75]
    assert constraint.multiplier.item() == pytest.approx(1.15)
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("rule", [Ascent(0.1), PI(0.2, 0.1), Augmented(0.5), Multiplicative(0.3)])
@pytest.mark.parametrize(("relax", "best", "price"), [(0, 3, 4), (0.5, 2, 2)])
def test_a_floor_has_the_closed_form(rule, relax, best, price):
    """Minimise (x − 1)² with x ≥ 3 − relax·λ."""
    x = torch.zeros((), requires_grad=True)
    floor = Constraint(3.0, rule, at_least=True, relax=relax, initial=1)
    for _ in range(250):
        [gradient] = torch.autograd.grad((x - 1) ** 2 + floor(x), x)
        x.data -= 0.3 * gradient
        floor.step()
    assert [x.item(), floor.multiplier.item()] == pytest.approx([best, price], abs=0.01)


def test_a_pointwise_floor_raises_the_multipliers_of_the_rows_under_it():
    floor = Pointwise(1.0, 3, Ascent(1.0), at_least=True)
    floor(torch.tensor([0.0, 0.5, 2.0]))
    floor.step()
    assert floor.multiplier.tolist() == [1, 0.5, 0]


@pytest.mark.parametrize(
    "means",
    [
        lambda errors, members: errors @ members / members.sum(0),
        lambda errors, members: torch.stack([(errors * each).sum() / each.sum() for each in members.T]),
        lambda errors, members: (errors**2 @ members / members.sum(0)).sqrt(),
        lambda errors, members: torch.stack([errors @ (each / each.sum()) for each in members.T]),
    ],
)
def test_a_group_that_a_batch_lacks_leaves_the_gradient_of_the_others(means):
    errors = torch.ones(2, requires_grad=True)
    members = torch.tensor([[1.0, 0], [1, 0]])
    Constraint([0.1, 0.1], initial=3)(means(1 * errors, members), rows=members.sum(0)).backward()
    assert errors.grad.tolist() == [1.5, 1.5]


def test_a_gradient_that_is_nan_for_another_reason_stays_so():
    x = torch.ones((), requires_grad=True)
    (math.nan * Constraint(0.1, initial=1)(x / 2)).backward()
    assert x.grad.isnan()


def test_mistakes_are_named():
    logits = torch.zeros(4)
    for call, message in [
        (lambda: rate("recal", logits, logits), "Did you mean 'recall'"),
        (lambda: rate("churn", logits, logits), "Pass previous"),
        (lambda: rate("recall", logits, logits[1:]), "each of the 4 rows"),
        (lambda: rate("recall", logits, logits, positive=2), "from 0 to 1"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(ValueError, match="only one"):
        Constraint(1.0, at_least=True, equality=True)
