"""The result of a training, and its verdict on held-out rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from torch import nn

from saferl_dual.dual import Constraint
from saferl_dual.errors import InputError, check_choice, check_confidence, check_probability
from saferl_dual.stats.binomial import judge_probability
from saferl_dual.stats.means import judge_mean
from saferl_dual.stats.verdicts import TestResult, Verdict, each_confidence, joint_verdict
from saferl_dual.supervised.batch_rows import row_fingerprints, row_matrices
from saferl_dual.supervised.batches import Batches, Data
from saferl_dual.supervised.freshness import sign_of_reuse
from saferl_dual.supervised.problem import evaluate
from saferl_dual.supervised.repeats import one_row_per_person
from saferl_dual.supervised.requirements import UNLIMITED, Require, Status, missing_range

# Held-out rows are not independent if more than this share of them are copies. Fewer are equal by chance.
_MAX_SHARE_OF_COPIES = 0.05


@dataclass(frozen=True)
class Check:
    """An evaluation on all the training data after `step` of the `steps`. `excess` is the largest violation."""

    step: int
    steps: int
    objective: float
    constraints: dict[str, Status]
    excess: float

    @property
    def feasible(self) -> bool:
        return self.excess <= 0

    @property
    def rank(self) -> tuple[float, float]:
        """The key by which the best check is chosen. Lower is better."""
        return self.excess, self.objective

    def __str__(self) -> str:
        """A requirement with several bounds shows the entry that is furthest over its own."""
        parts = [f"step {self.step:,} of {self.steps:,}", f"objective {self.objective:.4g}"]
        for name, each in self.constraints.items():
            entry = np.argmax(np.subtract(each.value, each.bound))
            value, bound, multiplier = (np.ravel(part)[entry] for part in (each.value, each.bound, each.multiplier))
            parts.append(f"{name} {value:.4g} (bound {bound:.4g}, λ {multiplier:.3g})")
        return "   ".join(parts)


@dataclass(frozen=True)
class HeldOut:
    """The tests on held-out rows, whose upper bounds hold together at the `confidence`.

    Entry k of a requirement with several bounds is named NAME[k].
    `reasons` says why a requirement could not be met whatever its values, and what would settle it.
    """

    constraints: dict[str, TestResult]
    confidence: float
    reasons: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict | None:
        return joint_verdict(self.constraints.values())


@dataclass(frozen=True)
class Solution:
    """The trained model, as it was at the `step` that was kept. `duals` has each requirement's `Constraint` and λ.

    `feasible` is about the training data, and is not a verdict. `judge` gives the verdict, and recognises training
    rows by their hashes, the `fingerprints`.
    """

    model: nn.Module = field(repr=False)
    objective: float
    constraints: dict[str, Status]
    step: int
    history: list[Check] = field(repr=False)
    requirements: Mapping[str, Require] = field(repr=False)
    duals: Mapping[str, Constraint] = field(repr=False)
    fingerprints: tuple[np.ndarray, ...] = field(default=(), repr=False, compare=False)

    @property
    def feasible(self) -> bool:
        return all(each.satisfied for each in self.constraints.values())

    @property
    def infeasible(self) -> list[str]:
        """The requirements that were never met, and came no nearer while their λ grew."""
        return [name for name, each in self.constraints.items() if each.looks_infeasible]

    def judge(self, data: Data | Mapping[str, Data], confidence: float = 0.95, allowed_share: float = 0.01) -> HeldOut:
        """Test on independent rows that training never saw: one set for all requirements, or a set by name.

        No sample shows that something holds everywhere, so a pointwise requirement is met if at most `allowed_share`
        of rows break it. An equality is met if its mean is within its tolerance. Resilience's relaxation is granted.
        """
        check_confidence(confidence)
        check_probability("allowed_share", allowed_share)
        if isinstance(data, Mapping):
            data_by_name = data
        else:
            data_by_name = dict.fromkeys(self.requirements, data)
        for name in data_by_name:
            check_choice("requirement", name, self.requirements)
        test_count = sum(_one_sided_tests(self.requirements[name]) for name in data_by_name)
        confidence_of_each = each_confidence(confidence, test_count)
        all_results: dict[str, TestResult] = {}
        reasons = []
        for name, rows in data_by_name.items():
            batches = Batches(f"the held-out data of {name}", rows, 1, next(self.model.parameters()))
            results = self._judge_requirement(name, batches, confidence_of_each, allowed_share)
            fault = self._why_not_fresh(batches)
            if fault:
                reasons.append(f"The held-out rows of {name} {fault}. A verdict needs new, independent rows.")
                results = {key: replace(each, lower=-math.inf, upper=math.inf) for key, each in results.items()}
            if not self.requirements[name].can_be_met:
                reasons.append(missing_range(name))
            all_results.update(results)
        return HeldOut(all_results, confidence, tuple(reasons))

    def _why_not_fresh(self, batches: Batches) -> str | None:
        tested = row_fingerprints(batches)
        for trained in self.fingerprints:
            sign = sign_of_reuse(trained, tested)
            if sign:
                return f"include training rows: {sign}"
        if len(np.unique(tested)) >= (1 - _MAX_SHARE_OF_COPIES) * len(tested):
            return None
        is_copy = ~one_row_per_person(np.concatenate(list(row_matrices(batches))))
        if is_copy.mean() > _MAX_SHARE_OF_COPIES:
            return f"repeat each other: {is_copy.sum():,} of {len(is_copy):,} are copies"
        return None

    def _judge_requirement(
        self, name: str, batches: Batches, confidence: float, allowed_share: float
    ) -> dict[str, TestResult]:
        requirement = self.requirements[name]
        values, weights = evaluate(name, requirement.measure, self.model.eval(), batches)
        if len(values) < 2 or (weights > 1).any() or not values.isfinite().all():
            raise InputError(
                f"A verdict on {name} takes a finite value for each of 2 rows or more, and no mean of them."
            )
        relaxation = values.new_tensor(self.constraints[name].relaxation)
        if requirement.pointwise:
            is_broken = (requirement.excess(values, relaxation) > 0).reshape(len(values), -1).any(1)
            return {name: judge_probability(int(is_broken.sum()), len(values), allowed_share, confidence)}
        bounds = (requirement.bounds + relaxation).flatten().tolist()
        columns = values.reshape(len(values), -1).T.numpy()
        results = {}
        for index, (column, bound) in enumerate(zip(columns, bounds, strict=True)):
            key = f"{name}[{index}]" if requirement.bounds.ndim else name
            results[key] = _judge_entry(name, requirement, column, bound, confidence)
        return results


def _one_sided_tests(requirement: Require) -> int:
    if requirement.equality:
        return 2 * requirement.bounds.numel()
    return requirement.bounds.numel()


def _judge_entry(name: str, requirement: Require, values: np.ndarray, bound: float, confidence: float) -> TestResult:
    stated = requirement.value_range or UNLIMITED
    # A value that was clamped to a limit in single precision may be just beyond it.
    low = min(stated[0], float(np.float32(stated[0])))
    high = max(stated[1], float(np.float32(stated[1])))
    if values.min() < low or values.max() > high:
        raise InputError(f"{name} ran from {values.min():g} to {values.max():g}, outside its value_range {stated}.")
    if (low, high) == (0, 1) and np.isin(values, (0, 1)).all():
        result = judge_probability(int(values.sum()), len(values), bound, confidence)
    else:
        result = judge_mean(values, bound, confidence, (low, high))
    if requirement.equality:
        return result.distance(requirement.allowance(bound))
    return result
