"""The measures as training sees them: ceilings on ratios of counts, each with a target that leaves room for a test."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from saferl_dual.stats.binomial import fewest_trials
from saferl_dual.stats.verdicts import each_confidence
from saferl_dual.supervised.classification.gaps import planned_gap_test
from saferl_dual.supervised.classification.measures import Cells, Measure, confidence_of_each

# The aim is "met" nine times in ten. This is more, since training keeps a check that was lucky.
_MET_SHARE = 0.96
LEAST_SHARE_OF_GAP_BOUND = 0.1
# In standard errors. It leaves a chance of about 0.91.
_LEEWAY = 0.75


@dataclass(frozen=True)
class PlannedAudit:
    """An audit at this confidence, on `share` times as many rows as there are in training."""

    confidence: float
    share: float


class Ceilings:
    """numerator · counts / denominator · counts ≤ bound, where the counts are the flattened table of `Cells`.

    A floor becomes a ceiling on the share of failures, and a gap becomes two ceilings, one for each sign. A measure
    with no rows is left out. `measures` and every array have an entry for each ceiling. `rows` is its denominator for
    a perfect classifier, which for all but precision is that of any classifier.
    """

    def __init__(self, measures: Sequence[Measure], cells: Cells, audit: PlannedAudit | None) -> None:
        perfect = cells.perfect_table
        present = [each for each in measures if each.inside(perfect)[1] > 0]
        self.measures = []
        numerators = []
        denominators = []
        bounds = []
        for measure in present:
            for numerator, bound in _numerators_and_bounds(measure, perfect):
                self.measures.append(measure)
                numerators.append(_as_row(numerator))
                denominators.append(_as_row(measure.condition & measure.members[:, None]))
                bounds.append(bound)
        empty = sparse.csr_array((0, perfect.size))
        self.numerators = sparse.vstack([empty, *numerators], "csr")
        self.denominators = sparse.vstack([empty, *denominators], "csr")
        self.bounds = np.array(bounds)
        self.is_gap = np.array([each.is_gap for each in self.measures], bool)
        self.rows = self.denominators @ perfect.ravel()
        # The variance of one row, near the bound.
        self.variances = np.where(self.is_gap, 0.25, self.bounds * (1 - self.bounds))
        self._standard_errors = np.sqrt(self.variances / self.rows)

        self._least_targets = np.full(len(bounds), -np.inf)
        self.audit = None
        if audit is None or not present:
            return
        self.audit = audit
        confidence = confidence_of_each(audit.confidence, measures)
        self._test_z = ndtri(confidence)
        self._drift_z = ndtri(each_confidence(_MET_SHARE, len(present)))
        fewest = np.array([fewest_trials(bound, confidence) for bound in bounds])
        self._can_be_met = audit.share * self.rows >= fewest
        gap_plans = {each: _gap_plan(each, perfect, confidence, audit.share) for each in present if each.is_gap}
        plans = np.array([gap_plans.get(each, (1, 0, 1)) for each in self.measures])
        self.gap_scales, self._gap_test_margins, self._gap_drifts = plans.T
        self.gap_margins = self._gap_test_margins + self._drift_z * self._gap_drifts

    def __len__(self) -> int:
        return len(self.bounds)

    def values_and_rows(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self.denominators @ table.ravel()
        return ratios(self.numerators @ table.ravel(), rows), rows

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Return the values to aim at, where the denominators are `rows`, as [..., ceilings]."""
        if self.audit is None:
            return np.broadcast_to(self.bounds, rows.shape)
        # Where no audit of that size can be met, the rate need only hold on new rows.
        rate_targets = np.where(self._can_be_met, self._rate_targets(rows, self.audit.share), self._rate_targets(rows))
        # More than no failure at all cannot be asked. Precision can still gain rows, by predicting more positives.
        rate_targets = np.where(rows >= self.rows, np.maximum(rate_targets, 0), rate_targets)
        # A gap moves in steps of one row.
        least_gaps = np.minimum(self.bounds, np.maximum(LEAST_SHARE_OF_GAP_BOUND * self.bounds, 2 / self.rows))
        gap_targets = np.maximum(self.gap_scales * self.bounds - self.gap_margins, least_gaps)
        return np.maximum(np.where(self.is_gap, gap_targets, rate_targets), self._least_targets)

    def eased(self, reached: np.ndarray) -> "Ceilings":
        """Return these ceilings with each target at least half a standard error above the value that was reached."""
        eased = copy(self)
        eased._least_targets = np.minimum(self.bounds, reached + self._standard_errors / 2)
        return eased

    def excess(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return how far each value is over its target, in standard errors."""
        targets = self.targets(rows)
        excess = (values - targets) / self._standard_errors
        if self.audit is None:
            return excess
        # Near 0 a share's own standard error is far less than that at the bound, and angles allow for that.
        rate_excess = 2 * np.sqrt(self.rows) * (_new_angles(values, rows) - _new_angles(targets, rows))
        return np.where(self.is_gap, excess, rate_excess)

    def leeway(self, rows: np.ndarray) -> np.ndarray:
        """Return the excess that still leaves "met" likely. It never reaches past a bound."""
        return self.excess(self.bounds, rows).clip(0, _LEEWAY)

    def met_chances(self, values: np.ndarray, rows: np.ndarray, growth: float = 1.0) -> np.ndarray:
        """Estimate each ceiling's chance of "met", if training and the audit had `growth` times as many rows."""
        assert self.audit is not None
        gap_room = self.gap_scales * self.bounds - values - self._gap_test_margins / np.sqrt(growth)
        rows = np.maximum(growth * rows, 1)
        passing_angle, drift = self._passing_angle_and_drift(rows, self.audit.share)
        rate_room = passing_angle - _new_angles(values, rows)
        return ndtr(np.where(self.is_gap, gap_room * np.sqrt(growth) / self._gap_drifts, rate_room / drift))

    def _rate_targets(self, rows: np.ndarray, audit_share: float = np.inf) -> np.ndarray:
        """Return the largest share of failures in training at which an audit is likely to be met, even if negative."""
        rows = np.maximum(rows, 1)
        passing_angle, drift = self._passing_angle_and_drift(rows, audit_share)
        new_share = np.sin((passing_angle - self._drift_z * drift).clip(0)) ** 2
        # The inverse of `_new_angles`.
        return (new_share * (rows + 1) - 1) / rows

    def _passing_angle_and_drift(self, rows: np.ndarray, audit_share: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the largest angle that an audit passes, and the standard error of its drift from that of training.

        A share's angle is arcsin √share, which has the standard error 1 / (2·√rows) at any share.
        """
        audit_rows = audit_share * rows
        passing_angle = np.arcsin(np.sqrt(self.bounds)) - self._test_z / (2 * np.sqrt(audit_rows))
        return passing_angle, np.sqrt(1 / rows + 1 / audit_rows) / 2


def _new_angles(shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the angles to expect of new rows: a threshold that fails on k of n fails on (k + 1) / (n + 1) of those."""
    rows = np.maximum(rows, 1)
    return np.arcsin(np.sqrt(((shares * rows + 1) / (rows + 1)).clip(0, 1)))


def _gap_plan(measure: Measure, perfect: np.ndarray, confidence: float, share: float) -> tuple[float, float, float]:
    """Return the scale and the margin of a gap's test, and the standard error of its drift from that of training."""
    events, rows = measure.inside(perfect)
    rest_events, rest_rows = measure.outside(perfect)
    rest_rows = max(1, rest_rows)
    # The rate of positive predictions is near that of positive labels. Another rate gets the largest variance.
    rate = 0.5
    if measure.rate == "positive_rate":
        rate = (events + rest_events) / (rows + rest_rows)
    scale, margin = planned_gap_test(rate, max(1, round(share * rows)), max(1, round(share * rest_rows)), confidence)
    variance = rate * (1 - rate) * (1 / rows - 1 / (rows + rest_rows)) * (1 + 1 / share)
    return scale, margin, np.sqrt(variance)


def ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide. With no positive prediction, precision counts as failing wholly, since no test could meet it."""
    return np.divide(numerators, denominators, out=np.ones(numerators.shape), where=denominators > 0)


def _numerators_and_bounds(measure: Measure, perfect: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    members = measure.members[:, None]
    bound = measure.requirement.bound
    if measure.is_gap:
        rows = measure.inside(perfect)[1]
        group_share = rows / (rows + measure.outside(perfect)[1])
        contrast = (measure.event & measure.condition) * (members - group_share)
        yield contrast, bound
        yield -contrast, bound
    elif measure.requirement.is_floor:
        yield ~measure.event & measure.condition & members, 1 - bound
    else:
        yield measure.event & measure.condition & members, bound


def _as_row(table: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(table.reshape(1, -1), dtype=float)
