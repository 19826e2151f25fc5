"""A classifier's perceptron, which is linear if it has no hidden layer, and the minibatches on which it is trained."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

_ENTRIES_AT_ONCE = 2**20
_BATCH_ROWS = 2048
_LEAST_ROWS_OF_A_CELL = 16

# Each layer's (weights, bias).
Layers = Sequence[tuple[np.ndarray, np.ndarray]]
# It is subtracted from the scores: one number for two classes, and otherwise one for each class.
Threshold = float | np.ndarray


def dense(rows: Any) -> np.ndarray:
    if sparse.issparse(rows):
        return rows.toarray()
    return rows


def scores_of(X: Any, layers: Layers) -> np.ndarray:
    """Apply a ReLU perceptron, in float64, so that a row scores alike in any batch.

    The scores are [rows, classes], or for two classes one for each row.
    """
    (first_weights, first_bias), *later_layers = layers
    rows_at_once = max(1, _ENTRIES_AT_ONCE // len(first_bias) // 8)
    parts = []
    for start in range(0, X.shape[0], rows_at_once):
        values = X[start : start + rows_at_once] @ first_weights + first_bias
        for weights, bias in later_layers:
            values = np.maximum(values, 0) @ weights + bias
        parts.append(values)
    scores = np.concatenate(parts)
    if scores.shape[1] == 1:
        return scores[:, 0]
    return scores


def classes_of(scores: np.ndarray, threshold: Threshold) -> np.ndarray:
    """Return the index of each row's predicted class."""
    if scores.ndim == 1:
        return (scores > threshold).astype(np.int64)
    return (scores - threshold).argmax(1)


class Networks(nn.Module):
    """Several perceptrons that start alike and are trained side by side, with standardised inputs.

    Binary columns share one scale, or a rare category would be overfitted.
    """

    def __init__(self, X: Any, hidden: Sequence[int], class_count: int, count: int) -> None:
        super().__init__()
        stride = max(1, X.shape[0] * X.shape[1] // _ENTRIES_AT_ONCE)
        sample = dense(X[::stride])
        is_binary = ((sample == 0) | (sample == 1)).all(0)
        spread = np.where(is_binary, 0.5, sample.std(0, dtype=float))
        varies = spread > 1e-12 * np.abs(sample).max(0)
        self.mean = sample.mean(0, dtype=float)
        self.scale = np.where(varies, spread, 1)
        outputs = 1 if class_count == 2 else class_count
        linears = [nn.Linear(*sizes, dtype=torch.float32) for sizes in pairwise([X.shape[1], *hidden, outputs])]
        nn.init.zeros_(linears[-1].weight)
        nn.init.zeros_(linears[-1].bias)
        # [networks, outputs, inputs] and [networks, outputs, 1]
        self.weights = nn.ParameterList(each.weight.detach().repeat(count, 1, 1) for each in linears)
        self.biases = nn.ParameterList(each.bias.detach()[:, None].repeat(count, 1, 1) for each in linears)

    def forward(self, rows: Any) -> Tensor:
        """Return the logits of raw rows, as [networks, classes, rows]."""
        centred = torch.from_numpy(dense(rows) - self.mean).float()
        (first_weights, first_bias), *later_layers = zip(self.weights, self.biases, strict=True)
        scaled_weights = first_weights / torch.from_numpy(self.scale).float()
        values = (scaled_weights.flatten(0, 1) @ centred.T).view(*first_weights.shape[:2], -1) + first_bias
        for weights, bias in later_layers:
            values = torch.baddbmm(bias, weights, values.relu())
        if values.shape[1] == 1:
            return torch.cat([torch.zeros_like(values), values], 1)
        return values

    def layers(self, index: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return one network's layers for raw rows: the standardisation is folded into the first."""
        layers = []
        for weights, bias in zip(self.weights, self.biases, strict=True):
            layers.append((weights[index].detach().double().numpy().T, bias[index, :, 0].detach().double().numpy()))
        first_weights, first_bias = layers[0]
        first_weights = first_weights / self.scale[:, None]
        layers[0] = (first_weights, first_bias - self.mean @ first_weights)
        return layers


class StratifiedSampler:
    """Minibatches with rows of every cell, so that a rare class or a small group is not left to chance.

    Each slot of a batch belongs to one cell, given by `cells`, and stands for `weights` rows of it. A cell's slots grow
    as the root of its size. Its rows are shuffled once, and then taken in a cycle.
    """

    def __init__(self, cell_of_row: np.ndarray, sizes: np.ndarray) -> None:
        slots_of_cell = sizes
        if sizes.sum() > _BATCH_ROWS:
            wanted = np.ceil(_BATCH_ROWS * np.sqrt(sizes) / np.sqrt(sizes).sum())
            slots_of_cell = np.minimum(sizes, np.maximum(_LEAST_ROWS_OF_A_CELL, wanted)).astype(int)
        self.cells = np.repeat(np.arange(len(sizes)), slots_of_cell)
        self.rows_by_cell = np.lexsort([torch.rand(len(cell_of_row)).numpy(), cell_of_row])
        # For each slot: where its cell starts in that order, the cell's size and slots, and the slot's offset in it.
        self._starts = (np.cumsum(sizes) - sizes)[self.cells]
        self._sizes = sizes[self.cells]
        self._strides = slots_of_cell[self.cells]
        self._offsets = np.concatenate([np.arange(count) for count in slots_of_cell])
        self.weights = self._sizes / self._strides

    def next_rows(self) -> np.ndarray:
        self._offsets = (self._offsets + self._strides) % self._sizes
        return self.rows_by_cell[self._starts + self._offsets]
