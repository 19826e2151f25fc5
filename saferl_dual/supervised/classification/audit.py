"""The test of a classifier's requirements on held-out rows."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from saferl_dual.stats.binomial import lower_bound, trials_to_decide, upper_bound
from saferl_dual.stats.difference import Count
from saferl_dual.stats.verdicts import AtLeast, TestResult, Verdict, each_confidence, worst
from saferl_dual.supervised.classification.gaps import gap_bounds
from saferl_dual.supervised.classification.measures import Cells, Measure, confidence_of_each
from saferl_dual.supervised.classification.network import Threshold, classes_of

_AMONG = {"positive_rate": "all", "recall": "positives", "false_positive_rate": "negatives"}


@dataclass(frozen=True)
class RateResult:
    """A rate or a gap beside its bound, with one-sided confidence bounds. With no `rows`, the estimate is NaN."""

    name: str
    rows: int
    estimate: float
    lower: float
    upper: float
    bound: float
    is_floor: bool

    @property
    def verdict(self) -> Verdict:
        kind = AtLeast if self.is_floor else TestResult
        return kind(self.estimate, self.lower, self.upper, self.bound).verdict

    @property
    def is_past_bound(self) -> bool:
        """Whether the estimate breaks the bound, however few the rows."""
        if self.is_floor:
            return self.estimate < self.bound
        return self.estimate > self.bound


@dataclass(frozen=True)
class GroupRate:
    """A group's rate of positive predictions `among` its rows, with its interval, and its `gap` to the overall rate."""

    group: str
    among: str
    rows: int
    rate: float
    lower: float
    upper: float
    gap: TestResult
    too_small: bool  # its interval is so wide that even no gap at all would not be "met"


@dataclass(frozen=True)
class Audit:
    """A classifier's accuracy on a set of rows, a result for each rate that its `requirements` bound, and a verdict.

    `rates` has each group's rate under a criterion of fairness. `reasons` says why these rows cannot give "met"
    whatever their rates, such as that they are training rows.
    """

    accuracy: float
    rates: list[GroupRate]
    reasons: tuple[str, ...] = ()
    requirements: tuple[RateResult, ...] = ()

    @property
    def gap(self) -> float:
        return max((each.gap.estimate for each in self.rates), default=0.0)

    @property
    def verdict(self) -> Verdict:
        """The verdict on all the requirements together. Fairness among fewer than two groups is "undecided"."""
        verdicts = [each.verdict for each in self.requirements] + [each.gap.verdict for each in self.rates]
        has_one_group = len({each.group for each in self.rates}) == 1
        if self.reasons or has_one_group:
            verdicts.append("undecided")
        return worst(verdicts) or "undecided"

    def with_reason(self, reason: str) -> "Audit":
        return replace(self, reasons=(*self.reasons, reason))

    def __str__(self) -> str:
        lines = [f"{self.verdict}, with an accuracy of {self.accuracy:.4f}"]
        for each in self.requirements:
            limit = "at least" if each.is_floor else "at most"
            found = f"{each.estimate:.4f} ({each.lower:.4f} to {each.upper:.4f}) on {each.rows:,} rows"
            lines.append(f"{each.name}, {limit} {each.bound:g}: {found}, {each.verdict}")
        return "\n  ".join([*lines, *self.reasons])


@dataclass(frozen=True)
class ScoredRows:
    """A classifier's scores on a set of rows, ready to be judged at any threshold.

    `sure` marks the rows that are left if every suspected copy is dropped. The intervals then hold whether the other
    rows are copies or people of their own. `known_groups` must all be among the rows, and `reuse` is evidence that they
    are training rows.
    """

    scores: np.ndarray
    cells: Cells
    measures: Sequence[Measure]
    sure: np.ndarray | None = None
    known_groups: Collection[str] = ()
    reuse: str | None = None

    def describe(self, threshold: Threshold) -> Audit:
        """Return the rates of these rows. Nothing is inferred about new ones, so each interval is 0 to 1."""
        return self._audit(self._tables(threshold)[:1], None)

    def audit(self, threshold: Threshold, confidence: float) -> Audit:
        """Return the rates with confidence bounds. Those on the sides that the requirements limit hold together."""
        if self.reuse:
            reason = f"These rows include training rows: {self.reuse}. A verdict needs new ones."
            return self.describe(threshold).with_reason(reason)
        audit = self._audit(self._tables(threshold), confidence)
        missing = [group for group in self.known_groups if group not in self.cells.groups]
        missing += [each.name for each in audit.requirements if each.rows == 0]
        if missing:
            return audit.with_reason(f"Too small to judge, with no test row: {', '.join(missing)}.")
        return audit

    def last_met(self, thresholds: Sequence[Threshold], confidence: float) -> Threshold | None:
        """Test the thresholds in turn until one is not met. Return the one before it, or None if there is none.

        This is fixed-sequence testing. A false "met" has to pass the first threshold that truly breaks a requirement,
        and that one test has the whole level. So the order must not depend on these rows.
        """
        last = None
        for threshold in thresholds:
            if self.audit(threshold, confidence).verdict != "met":
                break
            last = threshold
        return last

    def rows_to_decide(self, audit: Audit, confidence: float) -> int | None:
        """Estimate how many such rows would give "met" at the audit's rates. Return None if no number would."""
        growth = 1.0
        for measure, result in zip(self.measures, audit.requirements, strict=True):
            if result.verdict == "met":
                continue
            if result.rows == 0 or result.is_past_bound or result.estimate == result.bound:
                return None
            if measure.is_gap:
                growth = max(growth, ((result.upper - result.estimate) / (result.bound - result.estimate)) ** 2)
                continue
            share = result.estimate
            bound = result.bound
            if result.is_floor:
                share = 1 - share
                bound = 1 - bound
            trials = trials_to_decide(share, bound, confidence_of_each(confidence, self.measures))
            if trials is None:
                return None
            growth = max(growth, trials / result.rows)
        return math.ceil(growth * len(self.scores))

    def _tables(self, threshold: Threshold) -> list[np.ndarray]:
        """Return the counts of all rows, and if some may be copies, also the counts without those."""
        predicted = classes_of(self.scores, threshold)
        tables = [self.cells.table(predicted)]
        if self.sure is not None and not self.sure.all():
            tables.append(self.cells.table(predicted[self.sure], self.sure))
        return tables

    def _audit(self, tables: list[np.ndarray], confidence: float | None) -> Audit:
        results = [_estimated(measure, tables[0]) for measure in self.measures]
        if confidence is not None:
            of_each = confidence_of_each(confidence, self.measures)
            results = [_bounded(*pair, tables, of_each) for pair in zip(self.measures, results, strict=True)]
        group_rates = [
            _group_rate(measure, result, tables, confidence)
            for measure, result in zip(self.measures, results, strict=True)
            if measure.is_gap and result.rows
        ]
        correct = np.take_along_axis(tables[0], self.cells.labels[:, None], 1).sum()
        return Audit(float(correct / len(self.scores)), group_rates, requirements=tuple(results))


def _estimated(measure: Measure, table: np.ndarray) -> RateResult:
    events, rows = measure.inside(table)
    estimate = math.nan
    if rows:
        estimate = events / rows
    if rows and measure.is_gap:
        rest_events, rest_rows = measure.outside(table)
        estimate = abs(estimate - (events + rest_events) / (rows + rest_rows))
    return RateResult(measure.name, rows, estimate, 0.0, 1.0, measure.requirement.bound, measure.requirement.is_floor)


def _bounded(measure: Measure, result: RateResult, tables: list[np.ndarray], confidence: float) -> RateResult:
    """Return the result with bounds that hold for each of the tables.

    The rows that meet a rate's condition are random in number, for precision above all. Given that number the events
    are binomial, so the exact bounds hold.
    """
    if result.rows == 0:
        return result
    if measure.is_gap:
        intervals = [gap_bounds(measure.inside(table), measure.outside(table), confidence) for table in tables]
    else:
        intervals = [_binomial_bounds(measure.inside(table), confidence) for table in tables]
    lower, upper = _widest(intervals)
    return replace(result, lower=lower, upper=upper)


def _binomial_bounds(count: Count, confidence: float) -> tuple[float, float]:
    return lower_bound(*count, confidence), upper_bound(*count, confidence)


def _widest(intervals: list[tuple[float, float]]) -> tuple[float, float]:
    return min(lower for lower, _ in intervals), max(upper for _, upper in intervals)


def _group_rate(measure: Measure, result: RateResult, tables: list[np.ndarray], confidence: float | None) -> GroupRate:
    events, rows = measure.inside(tables[0])
    gap = TestResult(result.estimate, result.lower, result.upper, result.bound)
    rate = GroupRate(str(measure.group), _AMONG[measure.rate], rows, events / rows, 0.0, 1.0, gap, too_small=False)
    if confidence is None:
        return rate
    two_sided = each_confidence(confidence, 2)
    lower, upper = _widest([_binomial_bounds(measure.inside(table), two_sided) for table in tables])
    too_small = gap.verdict == "undecided" and gap.upper - gap.estimate > gap.bound
    return replace(rate, lower=lower, upper=upper, too_small=too_small)
