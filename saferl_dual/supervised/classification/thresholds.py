"""The search for the thresholds that keep every ceiling at the least cost."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from saferl_dual.supervised.classification.ceilings import Ceilings, ratios
from saferl_dual.supervised.classification.measures import Cells
from saferl_dual.supervised.classification.network import Threshold

# Candidate thresholds on a score, densest near 0. The two infinite ones give every row the same prediction.
_THRESHOLDS = np.r_[-np.inf, np.sinh(np.linspace(-4.5, 4.5, 901)) / 3, np.inf]
_SWEEPS = 2
# An excess of one standard error counts as this share of the errors.
_COST_OF_LEEWAY = 0.4
# In standard errors: how much safer than the chosen threshold a sequence of them begins, and where it ends.
_SAFE_EXCESS = -3.0
_HOPELESS_EXCESS = 12.0


@dataclass(frozen=True)
class Choice:
    """A threshold, and the ceilings' values and rows under it."""

    threshold: Threshold
    values: np.ndarray
    rows: np.ndarray
    # The sum of the squared excesses beyond their leeway.
    violation: float
    cost: float

    @property
    def rank(self) -> tuple[float, float]:
        """The least is the best."""
        return self.violation, self.cost


@dataclass(frozen=True)
class _Scan:
    """For each of `_THRESHOLDS`: the ceilings' values, rows, excesses and leeway, and the cost of the errors."""

    values: np.ndarray
    rows: np.ndarray
    excess: np.ndarray
    leeway: np.ndarray
    costs: np.ndarray

    @property
    def violations(self) -> np.ndarray:
        return ((self.excess - self.leeway).clip(0) ** 2).sum(1)

    @property
    def penalised_costs(self) -> np.ndarray:
        """The leeway is used only where it saves many errors, as when one outlier would set the threshold."""
        return self.costs * (1 + _COST_OF_LEEWAY * self.excess.clip(0, self.leeway).sum(1))

    def best(self, allows_infinite: bool) -> int:
        """Return the index with the least violation, then the least cost, then the threshold nearest to 0."""
        is_refused = np.isinf(_THRESHOLDS) & (not allows_infinite)
        return int(np.lexsort([np.abs(_THRESHOLDS), self.penalised_costs, self.violations, is_refused])[0])

    def path(self, chosen: float, length: int) -> list[float]:
        """Return thresholds that lead from one that is safer than the `chosen` to those that cost less."""
        excess = self.excess.max(1)
        middle = int(np.searchsorted(_THRESHOLDS, chosen))
        offsets = np.arange(len(_THRESHOLDS)) - middle
        is_hopeless = excess > max(excess[middle], _HOPELESS_EXCESS)
        last = np.lexsort([np.abs(offsets), self.costs, is_hopeless])[0]
        # The indices from the middle on, away from the last. They are all the indices if the middle is the last.
        safe_side = np.flatnonzero(offsets * offsets[last] <= 0)
        safe_side = safe_side[np.abs(offsets[safe_side]).argsort(kind="stable")]
        if last != middle and (np.diff(self.values[safe_side], axis=0) <= 0).all():
            # No rate gets worse on the way, as with a floor on recall, so it costs nothing to begin at the far end.
            first = safe_side[-1]
        else:
            # Less than a whole standard error is no reason to begin elsewhere.
            risks = np.ceil(excess[safe_side] - excess[middle]).clip(_SAFE_EXCESS)
            first = safe_side[risks.argmin()]
        indices = np.linspace(first, last, length).round().astype(int)
        return list(dict.fromkeys(_THRESHOLDS[indices].tolist()))


@dataclass(frozen=True)
class ThresholdSearch:
    """`costs` is [label, predicted], and `weights` has each row's weight in the objective."""

    cells: Cells
    ceilings: Ceilings
    costs: np.ndarray
    weights: np.ndarray

    def best(self, scores: np.ndarray) -> Choice:
        """Return the best threshold for two classes. For more, improve one class's at a time."""
        threshold: Threshold = 0.0
        turns = [1]
        if scores.ndim > 1:
            threshold = np.zeros(self.cells.class_count)
            turns = list(range(self.cells.class_count)) * _SWEEPS
        for turn in turns:
            scan = self._scan(scores, threshold, turn)
            index = scan.best(allows_infinite=scores.ndim == 1)
            threshold = _with_entry(threshold, turn, _THRESHOLDS[index])
        return Choice(
            threshold, scan.values[index], scan.rows[index], scan.violations[index], scan.penalised_costs[index]
        )

    def sequence(self, scores: np.ndarray, chosen: Threshold, length: int) -> list[Threshold]:
        """Return thresholds for held-out rows to test in turn. Of several classes, one moves: that which gains most."""
        if isinstance(chosen, float):
            return [*self._scan(scores, chosen, 1).path(chosen, length)]

        def least_cost_within_bounds(turn: int) -> float:
            scan = self._scan(scores, chosen, turn)
            return scan.costs.min(where=(scan.values <= self.ceilings.bounds).all(1), initial=np.inf)

        turn = min(range(len(chosen)), key=least_cost_within_bounds)
        path = self._scan(scores, chosen, turn).path(chosen[turn], length)
        return [_with_entry(chosen, turn, entry) for entry in path]

    def _scan(self, scores: np.ndarray, threshold: Threshold, turn: int) -> _Scan:
        """Try every threshold for the class `turn`. As it rises, one row after another leaves for its rival class."""
        rivals, leads = _rivals_and_leads(scores, threshold, turn)
        leaves_at = np.searchsorted(_THRESHOLDS, leads).clip(1, len(_THRESHOLDS) - 1)
        cells = self.cells
        first_table = cells.table(np.full(len(leads), turn))
        shape = (first_table.size, len(_THRESHOLDS))
        first_entries = cells.of_row * cells.class_count
        gained = sparse.csr_array((np.ones(len(leads)), (first_entries + rivals, leaves_at)), shape)
        lost = sparse.csr_array((np.ones(len(leads)), (first_entries + turn, leaves_at)), shape)
        changes = gained - lost

        def totals(coefficients: sparse.csr_array) -> np.ndarray:
            return coefficients @ first_table.ravel() + (coefficients @ changes).toarray().T.cumsum(0)

        rows = totals(self.ceilings.denominators)
        values = ratios(totals(self.ceilings.numerators), rows)
        labels = cells.labels[cells.of_row]
        first_costs = self.weights * self.costs[labels, turn]
        cost_changes = np.bincount(leaves_at, self.weights * self.costs[labels, rivals] - first_costs, shape[1])
        costs = first_costs.sum() + cost_changes.cumsum()
        return _Scan(values, rows, self.ceilings.excess(values, rows), self.ceilings.leeway(rows), costs)


def _with_entry(threshold: Threshold, turn: int, entry: float) -> Threshold:
    """Return the threshold with a new entry for the class `turn`."""
    if isinstance(threshold, float):
        return float(entry)
    return np.where(np.arange(len(threshold)) == turn, entry, threshold)


def _rivals_and_leads(scores: np.ndarray, threshold: Threshold, turn: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best class other than `turn`, and by how much the score of `turn` is above that one's."""
    if scores.ndim == 1:
        return np.zeros(len(scores), np.int64), scores
    others = scores - threshold
    others[:, turn] = -np.inf
    return others.argmax(1), scores[:, turn] - others.max(1)
