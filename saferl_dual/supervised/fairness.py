"""A classifier whose rate of positive predictions is alike in every group."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from saferl_dual.dual import PI
from saferl_dual.errors import InputError, check_amount, check_count, check_probability
from saferl_dual.supervised.classes import BinaryClassifier, two_classes
from saferl_dual.supervised.groups import Audit, Groups
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.trainer import Values, seeded, train

_ENTRIES_AT_ONCE = 2**20
_BATCH = 2048
_LEAST_OF_A_CELL = 32
_LEAST_CHECKS, _ROWS_TO_CHECK = 12, 1_200_000
_RULE = PI(kp=1.0, ki=0.2, memory=0.0)
# Thresholds on the score, nearest to 0 in the finest steps. At either end all rows are treated alike.
_THRESHOLDS = np.r_[-np.inf, np.sinh(np.linspace(-4, 4, 801)) / 3, np.inf]
_NEW_SHARE = 3 / 7
_LEAST_SHARE_OF_BOUND = 0.1
_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def _dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows


def _chunks(X: Any) -> Iterator[Any]:
    size = max(1, _ENTRIES_AT_ONCE // X.shape[1])
    return (X[start : start + size] for start in range(0, X.shape[0], size))


def scores_of(X: Any, layers: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """A perceptron with ReLU between its (weights, bias), in float64 so that a row scores alike in any batch."""
    parts = []
    for values in _chunks(X):
        for index, (weights, bias) in enumerate(layers):
            values = (np.maximum(values, 0) if index else values) @ weights + bias
        parts.append(values[:, 0])
    return np.concatenate(parts)


class _Network(nn.Module):
    """It standardises its input. Columns of 0 and 1 share one scale, or a rare category would be overfitted."""

    mean: Tensor
    scale: Tensor
    threshold: Tensor

    def __init__(self, X: Any, hidden: Sequence[int]) -> None:
        super().__init__()
        sample = _dense(X[:: max(1, X.shape[0] * X.shape[1] // _ENTRIES_AT_ONCE)])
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


class _Fit:
    """The problem as the trainer sees it."""

    def __init__(self, X: Any, groups: Groups, bounds: np.ndarray, network: _Network, alpha: float) -> None:
        self.X, self.groups, self.bounds, self.network, self.alpha = X, groups, bounds, network, alpha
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

    def draw(self) -> Tensor:
        """The next rows of each cell, round and round. It returns their scores, which both measures read."""
        self.draws += 1
        turn = (self.place + self.draws * self.taken[self.cells]) % self.groups.sizes[self.cells]
        rows = torch.from_numpy(_dense(self.X[self.by_cell[self.starts + turn]]))
        return self.network(rows.sub_(self.network.mean.to(rows)).float())

    def loss(self, network: _Network, scores: Tensor) -> Tensor:
        losses = binary_cross_entropy_with_logits(scores, self.labels, self.weights, reduction="sum")
        ridge = sum(layer.weight.square().sum() for layer in network.linears)
        return (losses + self.alpha / 2 * ridge) / len(self.groups.cells)

    def gaps(self, network: _Network, scores: Tensor) -> tuple[Tensor, Tensor]:
        decisions = torch.stack([scores.sigmoid(), (scores > 0).float()], 1) * self.weights[:, None]
        positives = scores.new_zeros(len(self.groups.sizes), 2).index_add_(0, torch.from_numpy(self.cells), decisions)
        smooth, exact = (self.contrasts @ positives).T
        return (smooth * self.shares)[None], exact[None]

    def assess(self) -> Values:
        """Set the most accurate threshold that keeps every gap on all the rows. The two ends always do."""
        groups, width = self.groups, len(_THRESHOLDS)
        passed = np.searchsorted(_THRESHOLDS, scores_of(self.X, self.network.layers())) - 1
        counts = np.bincount(groups.cells * width + passed.clip(0), minlength=len(groups.sizes) * width)
        positives = counts.reshape(-1, width)[:, ::-1].cumsum(1)[:, ::-1]
        errors = (positives[::2].sum(0) + groups.sizes[1::2].sum() - positives[1::2].sum(0)) / groups.sizes.sum()
        gaps = (groups.members @ positives) / groups.rows[:, None] - (groups.everyone @ positives) / groups.all_rows[
            :, None
        ]
        allowed = (np.abs(gaps) <= self.bounds[:, None]).all(0)
        best = np.lexsort([np.abs(_THRESHOLDS), errors, ~allowed])[0]
        self.network.threshold.fill_(_THRESHOLDS[best])
        return float(errors[best]), {"gap": torch.tensor(np.r_[gaps[:, best], -gaps[:, best]])}


class FairClassifier(BinaryClassifier):
    """Logistic regression or a perceptron with |a group's rate − the overall rate| ≤ `bound` on the training rows.

    The groups are `fit`'s `sensitive_features`, or the `group_columns` of X; with neither, nothing is required.
    `predict` needs only X, and draws no random number. The positive class is the second of `classes_`. The
    requirement shifts the scores, so `predict_proba` is not calibrated.

    :param criterion: "demographic_parity" compares rates among all rows, "equal_opportunity" among the truly positive,
        and "equalized_odds" among the truly positive and among the truly negative.
    :param group_columns: their names or positions. They remain features too.
    :param intersect: with several columns, every combination of their values is a group as well.
    :param hidden: the widths of hidden layers.
    :param tighten: train under a smaller bound, so that the gap on new rows keeps to `bound` about 19 times in 20.
    :param alpha: the weights' squared norm, times alpha / 2, is added to the sum of the losses.
    """

    def __init__(
        self,
        bound: float = 0.02,
        criterion: str = "demographic_parity",
        *,
        group_columns: Sequence[int | str] | None = None,
        intersect: bool = False,
        hidden: Sequence[int] = (),
        tighten: bool = False,
        alpha: float = 1.0,
        steps: int = 300,
        random_state: Any = 0,
    ) -> None:
        self.bound = bound
        self.criterion = criterion
        self.group_columns = group_columns
        self.intersect = intersect
        self.hidden = hidden
        self.tighten = tighten
        self.alpha = alpha
        self.steps = steps
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sensitive_features: Any = None) -> Self:
        """Sets `gap_`, the largest on these rows, and `layers_`, each layer's (weights, bias)."""
        check_probability("bound", self.bound)
        check_amount("alpha", self.alpha)
        for width in self.hidden:
            check_count("A hidden layer's width", width, 4096)
        columns = self._group_columns(X, sensitive_features)
        X, y = validate_data(self, X, y, **_INPUT)
        self.classes_, labels = two_classes(y)
        groups = Groups(np.zeros(len(y)) if columns is None else columns, labels, self.criterion, self.intersect)
        if columns is not None and len({name for name, _ in groups.names}) < 2:
            raise InputError(
                "All the rows that count are in one group, so there is nothing to compare. Give other groups."
            )
        bounds = self._tightened(groups) if self.tighten else np.full(len(groups.names), self.bound)

        with seeded(int(check_random_state(self.random_state).randint(2**31))):
            fit = _Fit(X, groups, bounds, network := _Network(X, self.hidden), self.alpha)
            gap = Require(fit.gaps, np.tile(bounds, 2).tolist(), tolerance=0.0, rule=_RULE)
            # Little momentum: its lag would set λ and the rates swinging.
            adam = partial(torch.optim.Adam, lr=0.01 if self.hidden else 0.1, betas=(0.5, 0.99), fused=True)
            # Where rows are few, checks are cheap, and it takes many to catch every small group within its bound.
            checks = max(_LEAST_CHECKS, _ROWS_TO_CHECK // len(y))
            train(
                network,
                fit.loss,
                fit.draw,
                {"gap": gap},
                steps=self.steps,
                optimizer=adam,
                checks=checks,
                seed=None,
                assess=fit.assess,
            )
        self.layers_, self.threshold_ = network.layers(), float(network.threshold)
        predicted = scores_of(X, self.layers_) > self.threshold_
        self.gap_ = groups.audit(predicted, self.bound, 0.95).gap
        if columns is not None and predicted.all() == predicted.any():
            warnings.warn(
                "The best that keeps to the bound is one answer for everyone. Loosen it, or merge the smallest groups.",
                stacklevel=2,
            )
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        scores = scores_of(validate_data(self, X, reset=False, **_INPUT), self.layers_)
        return np.nan_to_num(scores - self.threshold_, posinf=1e6, neginf=-1e6)

    def audit(self, X: Any, y: Any, sensitive_features: Any = None, confidence: float = 0.95) -> Audit:
        """Accuracy, each group's rate, and a verdict on the gaps. Give it rows that `fit` never saw."""
        predicted, y = self.decision_function(X) > 0, np.asarray(y).ravel()
        if (columns := self._group_columns(X, sensitive_features)) is None:
            raise InputError("An audit needs the groups. Pass sensitive_features.")
        if len(y) != len(predicted) or not np.isin(y, self.classes_).all():
            raise InputError(
                f"y must have one of the classes {self.classes_.tolist()} for each of the {len(predicted)} rows."
            )
        groups = Groups(columns, (y == self.classes_[1]).astype(int), self.criterion, self.intersect)
        return groups.audit(predicted, self.bound, confidence)

    def _group_columns(self, X: Any, given: Any) -> Any:
        if given is not None or self.group_columns is None:
            return given
        try:
            return _dense(
                _safe_indexing(
                    X if hasattr(X, "shape") else np.asarray(X), np.atleast_1d(self.group_columns).tolist(), axis=1
                )
            )
        except (ValueError, IndexError, KeyError) as error:
            raise InputError(f"X has no group_columns {self.group_columns!r}: {error}") from error

    def _tightened(self, groups: Groups) -> np.ndarray:
        # Among one label, the rate of positive predictions is not near that of positive labels.
        rate = groups.sizes[1::2].sum() / groups.sizes.sum() if self.criterion == "demographic_parity" else 0.5
        wanted, least = self.bound - groups.margins(rate, 0.95, _NEW_SHARE), _LEAST_SHARE_OF_BOUND * self.bound
        if small := sorted({name for (name, _), each in zip(groups.names, wanted, strict=True) if each < least}):
            warnings.warn(
                f"No tightening can make the bound hold on new data for {', '.join(small)}: chance alone moves so "
                "small a group's rate further. Loosen the bound, merge groups, or gather more rows.",
                stacklevel=3,
            )
        # A rate moves in steps of one row.
        return np.maximum(wanted, np.minimum(self.bound, np.maximum(least, 2 / groups.rows)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
