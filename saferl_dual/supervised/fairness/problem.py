"""A fair classifier's network, and the loss, gaps and minibatches with which the trainer fits it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from saferl_dual.supervised.fairness.groups import Groups
from saferl_dual.supervised.problem import Values

_ENTRIES_AT_ONCE = 2**20
_BATCH_ROWS = 2048
_LEAST_ROWS_OF_A_CELL = 32
# Candidate thresholds on the score, densest near 0. The two infinite ones give every row the same prediction.
_THRESHOLDS = np.r_[-np.inf, np.sinh(np.linspace(-4, 4, 801)) / 3, np.inf]


def dense(rows: Any) -> np.ndarray:
    if sparse.issparse(rows):
        return rows.toarray()
    return rows


def scores_of(X: Any, layers: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Apply a ReLU perceptron, given as (weights, bias). It uses float64, so that a row scores alike in any batch."""
    (first_weights, first_bias), *later_layers = layers
    rows_at_once = max(1, _ENTRIES_AT_ONCE // X.shape[1])
    parts = []
    for start in range(0, X.shape[0], rows_at_once):
        values = X[start : start + rows_at_once] @ first_weights + first_bias
        for weights, bias in later_layers:
            values = np.maximum(values, 0) @ weights + bias
        parts.append(values[:, 0])
    return np.concatenate(parts)


class Network(nn.Module):
    """A perceptron with standardised inputs. Binary columns share one scale, or a rare category would be overfitted."""

    mean: Tensor
    scale: Tensor
    threshold: Tensor

    def __init__(self, X: Any, hidden: Sequence[int]) -> None:
        super().__init__()
        stride = max(1, X.shape[0] * X.shape[1] // _ENTRIES_AT_ONCE)
        sample = dense(X[::stride])
        is_binary = ((sample == 0) | (sample == 1)).all(0)
        spread = np.where(is_binary, 0.5, sample.std(0, dtype=float))
        varies = spread > 1e-12 * np.abs(sample).max(0)
        self.register_buffer("mean", torch.tensor(sample.mean(0, dtype=float)))
        self.register_buffer("scale", torch.tensor(np.where(varies, spread, 1)))
        self.register_buffer("threshold", torch.zeros((), dtype=torch.float64))
        self.linears = [nn.Linear(*sizes) for sizes in pairwise([X.shape[1], *hidden, 1])]
        self.registered = nn.ModuleList(self.linears)
        nn.init.zeros_(self.linears[-1].weight)
        nn.init.zeros_(self.linears[-1].bias)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the scores of rows from which `mean` has been subtracted."""
        first, *others = self.linears
        values = torch.addmm(first.bias, rows, (first.weight / self.scale.float()).T)
        for layer in others:
            values = layer(values.relu())
        return values[:, 0]

    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each layer's (weights, bias) for raw rows: the standardisation is folded into the first."""
        layers = [(each.weight.detach().double().T, each.bias.detach().double()) for each in self.linears]
        first_weights, first_bias = layers[0]
        first_weights = first_weights / self.scale[:, None]
        layers[0] = (first_weights, first_bias - self.mean @ first_weights)
        return [(weights.numpy(), bias.numpy()) for weights, bias in layers]


class StratifiedSampler:
    """Minibatches with rows of every cell, so that a small group's rate is estimated as well as a large one's.

    Each slot of a batch belongs to one cell, given by `cells`, and stands for `weights` rows of it. A cell's rows are
    shuffled once, and then taken in a cycle.
    """

    def __init__(self, groups: Groups) -> None:
        sizes = groups.sizes
        proportional = np.ceil(sizes * _BATCH_ROWS / sizes.sum())
        slots_of_cell = np.minimum(sizes, np.maximum(_LEAST_ROWS_OF_A_CELL, proportional)).astype(int)
        self.cells = np.repeat(np.arange(len(sizes)), slots_of_cell)
        self._rows_by_cell = np.lexsort([torch.rand(len(groups.cells)).numpy(), groups.cells])
        # For each slot: where its cell starts in that order, the cell's size and slots, and the slot's offset in it.
        self._starts = (np.cumsum(sizes) - sizes)[self.cells]
        self._sizes = sizes[self.cells]
        self._strides = slots_of_cell[self.cells]
        self._offsets = np.concatenate([np.arange(count) for count in slots_of_cell])
        self.weights = torch.tensor(self._sizes / self._strides, dtype=torch.float32)

    def next_rows(self) -> np.ndarray:
        self._offsets = (self._offsets + self._strides) % self._sizes
        return self._rows_by_cell[self._starts + self._offsets]


class FairProblem:
    """The loss and the gaps on stratified minibatches, and their exact values on all the rows."""

    def __init__(
        self, X: Any, groups: Groups, bounds: np.ndarray, network: Network, alpha: float, sample_weight: np.ndarray
    ) -> None:
        self._X = X
        self._groups = groups
        self._bounds = bounds
        self._network = network
        self._alpha = alpha
        self._sample_weight = sample_weight
        self._total_weight = float(sample_weight.sum())
        self._sampler = StratifiedSampler(groups)
        self._labels = torch.tensor(self._sampler.cells % 2, dtype=torch.float32)
        # A bound on |gap| is two constraints: one on the gap, and one on its negative.
        contrasts = torch.tensor(groups.contrasts, dtype=torch.float32)
        self._contrasts = torch.cat([contrasts, -contrasts])
        # The smooth gaps are scaled by their group's share, so that every λ is about a shift of its group's threshold.
        self._shares = torch.tensor(np.tile(groups.rows / groups.sizes.sum(), 2), dtype=torch.float32)

    def draw(self) -> Tensor:
        """Draw a minibatch and return its scores, so that `loss` and `gaps` share one forward pass."""
        self._drawn_rows = self._sampler.next_rows()
        rows = torch.from_numpy(dense(self._X[self._drawn_rows]))
        rows -= self._network.mean.to(rows)
        return self._network(rows.float())

    def loss(self, network: Network, scores: Tensor) -> Tensor:
        weights = self._sampler.weights * torch.from_numpy(self._sample_weight[self._drawn_rows]).float()
        losses = binary_cross_entropy_with_logits(scores, self._labels, weights, reduction="sum")
        ridge = sum(layer.weight.square().sum() for layer in network.linears)
        return (losses + self._alpha / 2 * ridge) / self._total_weight

    def gaps(self, network: Network, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the signed gaps of the sigmoids and of the hard predictions, each as [1, constraints]."""
        predictions = torch.stack([scores.sigmoid(), (scores > 0).float()], 1) * self._sampler.weights[:, None]
        positives = scores.new_zeros(len(self._groups.sizes), 2)
        positives.index_add_(0, torch.from_numpy(self._sampler.cells), predictions)
        smooth, exact = (self._contrasts @ positives).T
        return (smooth * self._shares)[None], exact[None]

    def assess(self) -> Values:
        """Set the most accurate threshold that keeps every gap within its bound, and return its error and gaps.

        There always is one, since an infinite threshold gives no gap.
        """
        groups = self._groups
        scores = scores_of(self._X, self._network.layers())
        highest_passed = (np.searchsorted(_THRESHOLDS, scores) - 1).clip(0)
        positives = self._positives_by_threshold(highest_passed, None)
        weighted = self._positives_by_threshold(highest_passed, self._sample_weight)

        # Even cells have the label 0. At the first threshold every row is predicted positive.
        false_positives = weighted[::2].sum(0)
        true_positives = weighted[1::2].sum(0)
        actual_positives = weighted[1::2, 0].sum()
        errors = (false_positives + actual_positives - true_positives) / self._total_weight

        rates = groups.members @ positives / groups.rows[:, None]
        overall_rates = groups.everyone @ positives / groups.all_rows[:, None]
        gaps = rates - overall_rates
        is_allowed = (np.abs(gaps) <= self._bounds[:, None]).all(0)
        # Allowed first, then by error, then nearest to 0.
        best = np.lexsort([np.abs(_THRESHOLDS), errors, ~is_allowed])[0]
        self._network.threshold.fill_(_THRESHOLDS[best])
        return float(errors[best]), {"gap": torch.tensor(np.r_[gaps[:, best], -gaps[:, best]])}

    def _positives_by_threshold(self, highest_passed: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the count or weight of rows that are predicted positive, as [cells, thresholds]."""
        width = len(_THRESHOLDS)
        bins = self._groups.cells * width + highest_passed
        histogram = np.bincount(bins, weights, len(self._groups.sizes) * width).reshape(-1, width)
        return histogram[:, ::-1].cumsum(1)[:, ::-1]
