"""Gradients through a mean of no rows.

Written as sum / count, such a mean is 0 / 0. Its penalty is 0, but the division's backward pass computes 0 / 0 again,
and that NaN would spread to every weight.
"""

import torch
from torch import Tensor

# How many operations before the value are searched for the division.
_DEPTH = 8


def block_nan_gradients(value: Tensor) -> None:
    """If an entry of the value is NaN, make the last operations that computed it pass back 0 in place of NaN."""
    if value.grad_fn is None or not value.isnan().any():
        return
    nodes = {value.grad_fn}
    for _ in range(_DEPTH):
        for node in nodes:
            node.register_hook(_without_nan)
        earlier = {each for node in nodes for each, _ in node.next_functions}
        # A node with nothing before it belongs to a weight, and outlives this batch.
        nodes = {node for node in earlier if node is not None and node.next_functions}


def _without_nan(gradients: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    cleaned = []
    for gradient in gradients:
        if gradient is not None and not gradient.is_sparse:
            gradient = torch.where(gradient.isnan(), 0, gradient)
        cleaned.append(gradient)
    return tuple(cleaned)
