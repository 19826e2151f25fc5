"""Augmentation as a requirement: the loss must stay low under the worst of a set of transformations."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from saferl_dual.dual import PI, Metropolis
from saferl_dual.errors import InputError, check_amount
from saferl_dual.supervised.batches import Data
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.solution import Solution
from saferl_dual.supervised.trainer import train
from saferl_dual.supervised.worst_case import Loss, as_deployed, capped, check_max_loss, classification_loss

Transform = Callable[[Tensor], Tensor]
# The members of a finite set, or one function that transforms each row at random.
Transformations = Sequence[Transform] | Transform
_SEARCH = Metropolis(5)


def _apply(transform: Transform, x: Tensor) -> Tensor:
    moved = transform(x)
    if moved.shape != x.shape:
        raise InputError(
            f"A transformation must keep the shape of its batch, but made {tuple(moved.shape)} of {tuple(x.shape)}."
        )
    return moved


def _transform_at_random(transformations: Transformations, x: Tensor) -> Tensor:
    moved = x.clone()
    if callable(transformations):
        return _apply(transformations, moved)
    chosen = torch.randint(len(transformations), (len(x),), device=x.device)
    for index in chosen.unique().tolist():
        moved[chosen == index] = _apply(transformations[index], x[chosen == index])
    return moved


def worst_transformed(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    transformations: Transformations,
    search: Metropolis = _SEARCH,
    loss: Loss = classification_loss,
) -> Tensor:
    """Return each row under a transformation of its own, sampled in favour of those with a high loss."""
    with as_deployed(model):
        return search(lambda inputs: loss(model(inputs), y), partial(_transform_at_random, transformations, x))


def train_invariant(
    model: nn.Module,
    data: Data,
    invariances: Mapping[str, Transformations],
    bound: float,
    *,
    loss: Loss = classification_loss,
    search: Metropolis = _SEARCH,
    relax: float = 0.0,
    max_loss: float = math.inf,
    **training: Any,
) -> Solution:
    """Minimise the loss on `data`, (inputs, labels), with the mean worst loss under each named set within `bound`.

    An invariance that the data has costs little, so its λ stays small. One that the data contradicts cannot be met, or
    with `relax` above 0 receives a large relaxation. `loss` gives a value for each row. In a requirement it counts
    as `max_loss` at most; without that limit the held-out verdict is never "met". The rest goes to `train`.
    """
    check_amount("bound", bound)
    check_max_loss(max_loss, bound)
    if not isinstance(invariances, Mapping) or not invariances or not all(invariances.values()):
        raise InputError('invariances must name at least one set of functions, such as {"flip": [lambda x: -x]}.')

    def worst_loss(transformations: Transformations, model: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        worst = worst_transformed(model, x, y, transformations, search, loss)
        return capped(loss(model(worst), y), max_loss)

    # A loss of the user's own may be negative.
    least_loss = 0.0 if loss is classification_loss else -math.inf
    requirements = {
        name: Require(
            partial(worst_loss, transformations),
            bound,
            # The search is random, so two measurements of one model differ a little.
            target=0.95 * bound,
            relax=relax,
            rule=PI(kp=0.5, ki=0.05),
            value_range=(least_loss, max_loss),
        )
        for name, transformations in invariances.items()
    }
    return train(model, lambda model, x, y: loss(model(x), y), data, requirements, **training)
