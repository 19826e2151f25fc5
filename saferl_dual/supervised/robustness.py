"""Adversarial robustness: minimise the clean loss with the loss under attack bounded, or the other way round."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from saferl_dual.dual import PGD, Multiplicative
from saferl_dual.errors import InputError, check_amount, check_choice
from saferl_dual.supervised.batches import Data
from saferl_dual.supervised.requirements import UNLIMITED, Require
from saferl_dual.supervised.solution import Solution
from saferl_dual.supervised.trainer import train
from saferl_dual.supervised.worst_case import (
    as_deployed,
    capped,
    check_max_loss,
    classification_loss,
    divergence,
    mistakes,
)

MEASURES = ("loss", "error", "divergence")
_ATTACK = PGD(5, 0.25)
# An untrained model is far over any bound. A multiplicative rule with a cap lets λ recover from that quickly.
_RULE = Multiplicative(0.2, floor=0.01, kp=1.0, memory=0.9)
_MAX_MULTIPLIER = 30.0


def attack(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    epsilon: float,
    limits: tuple[float, float] = UNLIMITED,
    search: PGD = _ATTACK,
) -> Tensor:
    """Return the worst inputs that an ℓ∞ attack of size `epsilon` finds. Worse ones may exist: it is no certificate."""
    return _worst(model, x, partial(classification_loss, labels=y), epsilon, limits, search)


def _worst(
    model: nn.Module,
    x: Tensor,
    loss: Callable[[Tensor], Tensor],
    epsilon: float,
    limits: tuple[float, float],
    search: PGD,
) -> Tensor:
    low = (x - epsilon).clamp(*limits)
    high = (x + epsilon).clamp(*limits)
    with as_deployed(model):
        return search(lambda inputs: loss(model(inputs)), low, high)


def train_robust(
    model: nn.Module,
    data: Data,
    epsilon: float,
    bound: float,
    *,
    bounded: str = "adversarial",
    measure: str = "loss",
    limits: tuple[float, float] = UNLIMITED,
    search: PGD = _ATTACK,
    target: float | None = None,
    relax: float = 0.0,
    max_loss: float = math.inf,
    **training: Any,
) -> Solution:
    """Train a classifier on `data`, (inputs, labels). The requirement is named as the value of `bounded`.

    :param bounded: "adversarial" bounds the loss under attack and minimises the clean one; "clean" does the reverse.
    :param measure: what the bound is on: the cross-entropy "loss", the share of rows in "error", or the KL "divergence"
        of the prediction under attack from the clean one. That last Lagrangian is TRADES, with λ as its weight.
    :param limits: the range of valid inputs, such as (0, 1) for pixels.
    :param search: the attack. With a temperature it is Langevin sampling.
    :param max_loss: a row's loss or divergence counts as this at most. Without it only a bound on "error" can be "met".
    :param target: the dual update aims at it, by default 0.99 of the bound. The rest, such as `steps`, goes to `train`.
    """
    check_amount("epsilon", epsilon)
    check_amount("bound", bound, positive=True)
    if target is None:
        target = 0.99 * bound
    check_amount("target", target, positive=True)
    check_choice("value of bounded", bounded, ("adversarial", "clean"))
    check_choice("measure", measure, MEASURES)
    check_max_loss(max_loss, bound)
    if measure == "divergence" and bounded == "clean":
        raise InputError('A divergence is measured under attack. Leave `bounded` at "adversarial".')

    minimised = "clean" if bounded == "adversarial" else "adversarial"

    def scores(kind: str, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        if x.is_cpu and not limits[0] <= x.min() <= x.max() <= limits[1]:
            raise InputError(
                f"The inputs run from {x.min():g} to {x.max():g}, outside the limits {limits}. Scale them."
            )
        if kind == "adversarial":
            x = attack(model, x, y, epsilon, limits, search)
        return model(x)

    def objective(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return classification_loss(scores(minimised, model, x, y), y)

    def required(model: nn.Module, x: Tensor, y: Tensor) -> Any:
        if measure == "divergence":
            clean = model(x)
            worst = _worst(model, x, partial(divergence, clean=clean.detach()), epsilon, limits, search)
            # Rounding can take a divergence just under 0.
            return capped(divergence(model(worst), clean).clamp(min=0), max_loss)
        outputs = scores(bounded, model, x, y)
        losses = classification_loss(outputs, y)
        if measure == "error":
            return losses, mistakes(outputs, y)
        return capped(losses, max_loss)

    largest_value = max_loss
    if measure == "error":
        largest_value = 1
    requirement = Require(
        required,
        bound,
        target=target,
        value_range=(0, largest_value),
        rule=_RULE,
        cap=_MAX_MULTIPLIER,
        relax=relax,
    )
    training.setdefault("checks", 5)
    return train(model, objective, data, {bounded: requirement}, **training)
