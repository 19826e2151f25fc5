"""A fair classifier's network, and its training as the trainer sees it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from saferl_dual.supervised.fairness.groups import Groups
from saferl_dual.supervised.trainer import Values

_ENTRIES_AT_ONCE = 2**20
_BATCH = 2048
_LEAST_OF_A_CELL = 32
# Thresholds on the score, nearest to 0 in the finest steps. At either end all rows are treated alike.
_THRESHOLDS = np.r_[-np.inf, np.sinh(np.linspace(-4, 4, 801)) / 3, np.inf]


def dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows


def scores_of(X: Any, layers: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """A perceptron with ReLU between its (weights, bias), in float64 so that a row scores alike in any batch."""
    parts, size = [], max(1, _ENTRIES_AT_ONCE // X.shape[1])
    for start in range(0, X.shape[0], size):
        values = X[start : start + size]
        for index, (weights, bias) in enumerate(layers):
            values = (np.maximum(values, 0) if index else values) @ weights + bias
        parts.append(values[:, 0])
    return np.concatenate(parts)


class Network(nn.Module):
    """It standardises its input. Columns of 0 and 1 share one scale, or a rare category would be overfitted."""

    mean: Tensor
    scale: Tensor
    threshold: Tensor

    def __init__(self, X: Any, hidden: Sequence[int]) -> None:
        super().__init__()
        sample = dense(X[:: max(1, X.shape[0] * X.shape[1] // _ENTRIES_AT_ONCE)])
        is_binary = ((sample == 0) | (sample == 1)).all(0)
        spread = np.where(is_binary, 0.5, sample.std(0, dtype=float))
        self.register_buffer("mean", torch.tensor(sample.mean(0, dtype=float)))
        self.register_buffer("scale", torch.tensor(np.where(spread > 1e-12 * np.abs(sample).max(0), spread, 1)))
        self.register_buffer("threshold", torch.zeros((), dtype=torch.float64))
        self.linears = [nn.Linear(*sizes) for sizes in pairwise([X.shape[1], *hidden, 1])]
        self.registered = nn.ModuleList(self.linears)
        nn.init.zeros_(self.linears[-1].weight)
        nn.init.zeros_(self.linears[-1].bias)

    def forward(self, rows: Tensor) -> Tensor:
        """For rows that are centred already."""
        first, *others = self.linears
        values = torch.addmm(first.bias, rows, (first.weight / self.scale.float()).T)
        for layer in others:
            values = layer(values.relu())
        return values[:, 0]

    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For raw rows."""
        (weights, bias), *others = (
            (each.weight.detach().double().T, each.bias.detach().double()) for each in self.linears
        )
        weights = weights / self.scale[:, None]
        return [(w.numpy(), b.numpy()) for w, b in [(weights, bias - self.mean @ weights), *others]]


class FairProblem:
    """The loss and the gaps on batches that hold every group, and their true values on all the rows."""

    def __init__(
        self, X: Any, groups: Groups, bounds: np.ndarray, network: Network, alpha: float, sample_weight: np.ndarray
    ) -> None:
        self.sample_weight, self.total_weight = sample_weight, float(sample_weight.sum())
        self.X = X
        self.groups = groups
        self.bounds = bounds
        self.network = network
        self.alpha = alpha
        sizes = groups.sizes
        # Every cell is in every batch, so that a small group's rate is known as well as a large one's.
        self.taken = np.minimum(sizes, np.maximum(_LEAST_OF_A_CELL, np.ceil(sizes * _BATCH / sizes.sum()))).astype(int)
        self.cells = np.repeat(np.arange(len(sizes)), self.taken)
        self.place = np.concatenate([np.arange(count) for count in self.taken])
        self.weights = torch.tensor(sizes[self.cells] / self.taken[self.cells], dtype=torch.float32)
        self.labels = torch.tensor(self.cells % 2, dtype=torch.float32)
        contrasts = torch.tensor(groups.contrasts, dtype=torch.float32)
        self.contrasts = torch.cat([contrasts, -contrasts])
        # In proportion to the group, so that every λ is about a shift of that group's threshold.
        self.shares = torch.tensor(np.tile(groups.rows / sizes.sum(), 2), dtype=torch.float32)
        self.by_cell = np.lexsort([torch.rand(len(groups.cells)).numpy(), groups.cells])
        self.starts, self.draws = (np.cumsum(sizes) - sizes)[self.cells], 0
        self.strides, self.periods = self.taken[self.cells], sizes[self.cells]

    def draw(self) -> Tensor:
        """The next rows of each cell, round and round. It returns their scores, which both measures read."""
        self.draws += 1
        turn = (self.place + self.draws * self.strides) % self.periods
        self.drawn = self.by_cell[self.starts + turn]
        rows = torch.from_numpy(dense(self.X[self.drawn]))
        return self.network(rows.sub_(self.network.mean.to(rows)).float())

    def loss(self, network: Network, scores: Tensor) -> Tensor:
        weights = self.weights * torch.from_numpy(self.sample_weight[self.drawn]).float()
        losses = binary_cross_entropy_with_logits(scores, self.labels, weights, reduction="sum")
        ridge = sum(layer.weight.square().sum() for layer in network.linears)
        return (losses + self.alpha / 2 * ridge) / self.total_weight

    def gaps(self, network: Network, scores: Tensor) -> tuple[Tensor, Tensor]:
        decisions = torch.stack([scores.sigmoid(), (scores > 0).float()], 1) * self.weights[:, None]
        positives = scores.new_zeros(len(self.groups.sizes), 2).index_add_(0, torch.from_numpy(self.cells), decisions)
        smooth, exact = (self.contrasts @ positives).T
        return (smooth * self.shares)[None], exact[None]

    def assess(self) -> Values:
        """Set the most accurate threshold that keeps every gap on all the rows. The two ends always do."""
        groups, width = self.groups, len(_THRESHOLDS)
        passed = np.searchsorted(_THRESHOLDS, scores_of(self.X, self.network.layers())) - 1
        places = groups.cells * width + passed.clip(0)
        positives, weighed = (
            np.bincount(places, weights, len(groups.sizes) * width).reshape(-1, width)[:, ::-1].cumsum(1)[:, ::-1]
            for weights in (None, self.sample_weight)
        )
        errors = (weighed[::2].sum(0) + weighed[1::2, 0].sum() - weighed[1::2].sum(0)) / self.total_weight
        rates = groups.members @ positives / groups.rows[:, None]
        gaps = rates - groups.everyone @ positives / groups.all_rows[:, None]
        allowed = (np.abs(gaps) <= self.bounds[:, None]).all(0)
        best = np.lexsort([np.abs(_THRESHOLDS), errors, ~allowed])[0]
        self.network.threshold.fill_(_THRESHOLDS[best])
        return float(errors[best]), {"gap": torch.tensor(np.r_[gaps[:, best], -gaps[:, best]])}
