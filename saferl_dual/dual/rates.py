"""A classifier's rates, such as recall, with the smooth surrogates that give them gradients."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from saferl_dual.errors import InputError, check_choice

# These are about one class, the positive one.
CLASS_RATES = ("recall", "precision", "false_positive_rate", "positive_rate")
RATES = (*CLASS_RATES, "accuracy", "churn")


class Rate(NamedTuple):
    """A rate on a batch, to pass to a `Constraint`. `exact` is a share of so many `rows`, and NaN if there are none."""

    smooth: Tensor
    exact: Tensor
    rows: Tensor


def event_and_condition(name: str, predicted: Any, label: Any, previous: Any, positive: int | None) -> tuple[Any, Any]:
    """Define each rate as P(event | condition). The classes are arrays or tensors of integers, which broadcast."""
    if name == "recall":
        return predicted == positive, label == positive
    if name == "precision":
        return label == positive, predicted == positive
    if name == "false_positive_rate":
        return predicted == positive, label != positive
    if name == "positive_rate":
        return predicted == positive, True
    if name == "accuracy":
        return predicted == label, True
    return predicted != previous, True


def rate(
    name: str,
    logits: Tensor,
    labels: Tensor,
    *,
    positive: int = 1,
    previous: Tensor | None = None,
    where: Tensor | None = None,
) -> Rate:
    """Measure a rate on a batch. The smooth one is that of a classifier which draws its class from the softmax.

    :param name: "recall", "precision", "false_positive_rate", "positive_rate", "accuracy" or "churn".
    :param logits: [rows, classes], or one for each row, which predicts class 1 where it is above 0.
    :param labels: each row's class, from 0 up.
    :param positive: the class that the first four rates are about.
    :param previous: the classes that an older model predicts, for churn.
    :param where: a mask of the rows that count, such as those of a group.
    """
    check_choice("rate", name, RATES)
    if name == "churn" and previous is None:
        raise InputError("Churn needs the older model's classes. Pass previous.")
    logits = _for_each_class(logits)
    row_count, class_count = logits.shape
    if not 0 <= positive < class_count:
        raise InputError(f"positive must be a class from 0 to {class_count - 1}, not {positive!r}.")
    labels = _as_column("labels", labels, row_count)
    if previous is not None:
        previous = _as_column("previous", previous, row_count)
    counts = torch.ones_like(logits, dtype=torch.bool)
    if where is not None:
        counts = counts & _as_column("where", where, row_count).bool()

    classes = torch.arange(class_count, device=logits.device)
    event, condition = event_and_condition(name, classes, labels, previous, positive)
    in_denominator = counts & condition
    in_numerator = in_denominator & event
    chances = logits.softmax(1)
    is_predicted = logits.argmax(1, keepdim=True) == classes
    rows = (is_predicted & in_denominator).sum()
    smooth = (chances * in_numerator).sum() / (chances * in_denominator).sum().clamp(min=1e-12)
    return Rate(smooth, (is_predicted & in_numerator).sum() / rows, rows)


def _for_each_class(logits: Tensor) -> Tensor:
    """Return the logits as [rows, classes], in float32 or more."""
    if logits.ndim not in (1, 2):
        raise InputError(f"The logits must be [rows] or [rows, classes], not {list(logits.shape)}. Flatten the rows.")
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if logits.ndim == 1:
        logits = logits[:, None]
    if logits.shape[1] == 1:
        return torch.cat([torch.zeros_like(logits), logits], 1)
    return logits


def _as_column(name: str, values: Tensor, row_count: int) -> Tensor:
    if values.numel() != row_count:
        raise InputError(f"{name} needs one entry for each of the {row_count} rows, not {list(values.shape)}.")
    return values.reshape(row_count, 1)
