"""The primal-dual loop of a classifier.

Every rate is a ratio of counts, so the Lagrangian gives each row a cost for each class that it could be given. The
networks learn those costs, and the true rates move λ. From time to time a check sets the thresholds on all the rows,
and the best check is kept.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from saferl_dual.dual import PI, Constraint
from saferl_dual.errors import InputError
from saferl_dual.supervised.classification.ceilings import Ceilings
from saferl_dual.supervised.classification.measures import Cells
from saferl_dual.supervised.classification.network import (
    Layers,
    Networks,
    StratifiedSampler,
    Threshold,
    classes_of,
    scores_of,
)
from saferl_dual.supervised.classification.objective import TIE_BREAK, error_costs
from saferl_dual.supervised.classification.thresholds import Choice, ThresholdSearch
from saferl_dual.supervised.seeding import seeded

_FOLDS = 5
_RULE = PI(kp=1.0, ki=0.2, memory=0.0)
_MAX_PRICE = 1e4
_SLOPE_OF_A_GAP = 2.0
# The loss is (1 − p^q) / q. At q = 0 that is the cross-entropy, and towards 1 it nears the count of errors.
_LAST_Q = 0.5
# For this share of the steps λ does not move, so that a plain classifier with a threshold is among the checks.
_WARM_UP_SHARE = 0.25
_LEAST_CHECKS = 12
_MOST_CHECKS = 100
_ROWS_TO_CHECK = 600_000
# How many thresholds `calibrate` may test. The test of a gap is slow.
_SEQUENCE_LENGTH = 400
_SEQUENCE_LENGTH_WITH_GAPS = 25


@dataclass(frozen=True)
class Trained:
    """A classifier, the check at which it was kept, and the thresholds that held-out rows may choose from."""

    layers: Layers
    threshold: Threshold
    choice: Choice | None = None
    sequence: Sequence[Threshold] = ()


@dataclass(frozen=True)
class Problem:
    """The training rows and the settings. With `cross_fits`, rates are measured on rows that a network never saw."""

    X: Any
    cells: Cells
    weights: np.ndarray
    hidden: Sequence[int]
    alpha: float
    steps: int
    seed: int
    cross_fits: bool

    def train(self, ceilings: Ceilings, favoured: int | None) -> Trained:
        with seeded(self.seed), torch.enable_grad():
            return _Training(self, ceilings, favoured).run()


@dataclass(frozen=True)
class _Check:
    layers: Layers
    scores: np.ndarray
    choice: Choice


class _Prices:
    """The price of each ceiling, in errors for each row that counts against it.

    A rare class can need a price of thousands, and the threshold moves with its logarithm. So the dual core's λ is
    log(1 + price / unit), where the unit is the cost of the cheaper kind of error. At first both kinds cost alike.
    """

    def __init__(self, ceilings: Ceilings, unit: float) -> None:
        self._ceilings = ceilings
        self._unit = unit
        bounds = torch.zeros(len(ceilings), dtype=torch.float64)
        cap = math.log(_MAX_PRICE / unit)
        self._constraint = Constraint(bounds, _RULE, initial=math.log(1 / unit), cap=cap, history=1, shared=False)
        self.aim_for(ceilings.rows)
        # About how far each value moves for a unit of λ.
        self._slopes = np.where(ceilings.is_gap, _SLOPE_OF_A_GAP, 2 * ceilings.variances)
        self._numerators = ceilings.numerators.T.tocsr()
        self._denominators = ceilings.denominators.T.tocsr()

    def aim_for(self, rows: np.ndarray) -> None:
        """Set the targets for these denominators.

        They are not each batch's own: fewer positives would tighten the target of precision, and so become fewer still.
        """
        self._targets = self._ceilings.targets(rows)

    def costs(self) -> np.ndarray:
        """Return Σ price · (numerator − target · denominator), flat, for each cell and predicted class."""
        prices = self._unit * np.expm1(self._constraint.multiplier.numpy())
        return self._numerators @ prices - self._denominators @ (prices * self._targets)

    def update(self, table: np.ndarray) -> None:
        values, rows = self._ceilings.values_and_rows(table)
        violations = ((values - self._targets) / self._slopes).clip(-1, 1)
        # A higher price on precision would not bring a first positive prediction.
        violations[rows == 0] = -1
        self._constraint.record(torch.from_numpy(violations))
        self._constraint.step()


class _Training:
    """Network 0 learns from every row, and is the result. With cross-fitting, network k leaves out fold k.

    A row's `_judges` entry is the network that predicts it when a rate is measured.
    """

    def __init__(self, problem: Problem, ceilings: Ceilings, favoured: int | None) -> None:
        cells = problem.cells
        self._problem = problem
        self._has_requirements = len(ceilings) > 0
        self._error_costs = error_costs(cells.class_count, favoured)
        self._total_weight = float(problem.weights.sum())
        self._weights = problem.weights / problem.weights.mean()
        self._search = ThresholdSearch(cells, ceilings, self._error_costs, self._weights)
        self._prices = _Prices(ceilings, unit=1.0 if favoured is None else TIE_BREAK)
        self._sampler = StratifiedSampler(cells.of_row, cells.sizes)
        self._judges = np.zeros(len(cells.of_row), np.int64)
        self._network_count = 1
        if problem.cross_fits and self._has_requirements:
            self._judges[self._sampler.rows_by_cell] = 1 + np.arange(len(self._judges)) % _FOLDS
            self._network_count += _FOLDS
        self._networks = Networks(problem.X, problem.hidden, cells.class_count, self._network_count)

    def run(self) -> Trained:
        steps = self._problem.steps
        learning_rate = 0.01 if self._problem.hidden else 0.2
        # Little momentum, since its lag would make λ and the rates oscillate.
        adam = torch.optim.Adam(self._networks.parameters(), betas=(0.5, 0.99), fused=True)
        steps_with_check = self._steps_with_check()
        kept = None
        for step in range(1, steps + 1):
            adam.param_groups[0]["lr"] = learning_rate * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
            adam.zero_grad()
            rows = self._sampler.next_rows()
            logits = self._networks(self._problem.X[rows])
            self._loss(logits, rows, self._q(step / steps)).backward()
            adam.step()
            if self._has_requirements and step / steps > _WARM_UP_SHARE:
                self._prices.update(self._batch_table(logits, rows))
            if step in steps_with_check:
                check = self._check()
                if kept is None or check.choice.rank <= kept.choice.rank:
                    kept = check
                    self._prices.aim_for(kept.choice.rows)
        if kept is None:
            return Trained(self._networks.layers(0), 0.0)
        return self._finished(kept)

    def _q(self, share_done: float) -> float:
        """After the warm-up, q rises for as long again. With no requirement it stays at 0."""
        if not self._has_requirements:
            return 0.0
        return _LAST_Q * float(np.clip(share_done / _WARM_UP_SHARE - 1, 0, 1))

    def _steps_with_check(self) -> set[int]:
        """Where rows are few, checks are cheap, and it takes many to catch every small group within its bound."""
        if not self._has_requirements:
            return set()
        class_count = self._problem.cells.class_count
        checks = int(np.clip(_ROWS_TO_CHECK // len(self._judges), _LEAST_CHECKS, _MOST_CHECKS))
        if self._problem.cross_fits:
            # With more, the best would be the luckiest.
            checks = _LEAST_CHECKS
        if class_count > 2:
            checks = math.ceil(checks / class_count)
        return {math.ceil(self._problem.steps * (index + 1) / checks) for index in range(checks)}

    def _loss(self, logits: Tensor, rows: np.ndarray, q: float) -> Tensor:
        """Return the sum of the networks' losses. Each class's loss counts by what predicting that class would save."""
        cells = self._problem.cells
        slots = self._sampler.cells
        costs = self._error_costs[cells.labels[slots]] * self._weights[rows, None]
        costs += self._prices.costs().reshape(cells.shape)[slots]
        savings = (costs.max(1, keepdims=True) - costs) * self._sampler.weights[:, None]
        savings /= max(savings.sum(), 1e-300)

        log_chances = logits.log_softmax(1)
        losses = -log_chances
        if q > 0:
            losses = (1 - (q * log_chances).exp()) / q
        row_losses = (losses * torch.from_numpy(savings.T).float()).sum(1)
        learns = self._judges[rows] != np.arange(self._network_count)[:, None]
        learns[0] = True
        ridge = sum(weights.square().sum() for weights in self._networks.weights)
        penalty = self._problem.alpha / 2 * ridge / self._total_weight
        return (row_losses * torch.from_numpy(learns)).sum() + penalty

    def _batch_table(self, logits: Tensor, rows: np.ndarray) -> np.ndarray:
        """Estimate the counts of all the rows from a minibatch."""
        judged = logits.detach().numpy()[self._judges[rows], :, np.arange(len(rows))]
        return self._problem.cells.table(judged.argmax(1), rows, self._sampler.weights)

    def _check(self) -> _Check:
        X = self._problem.X
        layers = self._networks.layers(0)
        if self._network_count == 1:
            scores = scores_of(X, layers)
        else:
            folds = {judge: np.flatnonzero(self._judges == judge) for judge in np.unique(self._judges).tolist()}
            by_fold = np.concatenate([scores_of(X[rows], self._networks.layers(k)) for k, rows in folds.items()])
            scores = np.empty_like(by_fold)
            scores[np.concatenate(list(folds.values()))] = by_fold
        if not np.isfinite(scores).all():
            raise InputError("The classifier's scores are not finite. Bring the features nearer to 1.")
        return _Check(layers, scores, self._search.best(scores))

    def _finished(self, check: _Check) -> Trained:
        threshold = self._threshold_within_bounds(check)
        length = _SEQUENCE_LENGTH_WITH_GAPS if self._search.ceilings.is_gap.any() else _SEQUENCE_LENGTH
        return Trained(check.layers, threshold, check.choice, self._search.sequence(check.scores, threshold, length))

    def _threshold_within_bounds(self, check: _Check) -> Threshold:
        """Return the check's threshold, or another if only that keeps network 0 itself within the bounds."""
        scores = scores_of(self._problem.X, check.layers)
        if self._holds(scores, check.choice.threshold):
            return check.choice.threshold
        other = self._search.best(scores).threshold
        if self._holds(scores, other):
            return other
        return check.choice.threshold

    def _holds(self, scores: np.ndarray, threshold: Threshold) -> bool:
        ceilings = self._search.ceilings
        values, _ = ceilings.values_and_rows(self._problem.cells.table(classes_of(scores, threshold)))
        return bool((values <= ceilings.bounds).all())
