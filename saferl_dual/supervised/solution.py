"""What a training came to, and the test of it on rows that it never saw."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import nn

from saferl_dual.dual import Constraint
from saferl_dual.errors import InputError, check_choice, check_confidence
from saferl_dual.stats.binomial import judge_probability
from saferl_dual.stats.means import judge_mean
from saferl_dual.stats.verdicts import TestResult, Verdict, each_confidence, joint_verdict
from saferl_dual.supervised.batches import Batches, Data
from saferl_dual.supervised.problem import measured
from saferl_dual.supervised.requirements import Require, Status


@dataclass(frozen=True)
class Check:
    """The true values after `step` of the `steps`. `excess` is the most by which any requirement is missed."""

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
    """The upper bounds hold together at the `confidence`. Entry k of a requirement with several is named NAME[k]."""

    constraints: dict[str, TestResult]
    confidence: float

    @property
    def verdict(self) -> Verdict | None:
        return joint_verdict(self.constraints.values())


@dataclass(frozen=True)
class Solution:
    """The model as it was at the `step` that was kept. `duals` has each requirement's `Constraint`, with every λ."""

    model: nn.Module = field(repr=False)
    objective: float
    constraints: dict[str, Status]
    step: int
    history: list[Check] = field(repr=False)
    requirements: Mapping[str, Require] = field(repr=False)
    duals: Mapping[str, Constraint] = field(repr=False)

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
        sets = data if isinstance(data, Mapping) else dict.fromkeys(self.requirements, data)
        for name in sets:
            check_choice("requirement", name, self.requirements)
        count = sum(self.requirements[name].bounds.numel() * (1 + self.requirements[name].equality) for name in sets)
        own, found = each_confidence(confidence, count), dict[str, TestResult]()
        for name, rows in sets.items():
            each = self.requirements[name]
            batches = Batches(f"the held-out data of {name}", rows, 1, next(self.model.parameters()))
            values, weights = measured(name, each.measure, self.model.eval(), batches)
            if len(values) < 2 or (weights > 1).any() or not values.isfinite().all():
                raise InputError(
                    f"A verdict on {name} takes a finite value for each of 2 rows or more, and no mean of them."
                )
            relaxation = values.new_tensor(self.constraints[name].relaxation)
            if each.pointwise:
                found[name] = judge_probability(
                    int((each.excess(values, relaxation) > 0).sum()), len(values), allowed_share, own
                )
                continue
            bounds = (each.bounds + relaxation).flatten().tolist()
            for k, (column, bound) in enumerate(zip(values.reshape(len(values), -1).T.numpy(), bounds, strict=True)):
                found[f"{name}[{k}]" if each.bounds.ndim else name] = _judge_entry(name, each, column, bound, own)
        return HeldOut(found, confidence)


def _judge_entry(name: str, requirement: Require, values: np.ndarray, bound: float, confidence: float) -> TestResult:
    limits = requirement.value_range
    if limits and not limits[0] <= values.min() <= values.max() <= limits[1]:
        raise InputError(f"{name} ran from {values.min():g} to {values.max():g}, outside its value_range {limits}.")
    if limits == (0, 1) and np.isin(values, (0, 1)).all():
        found = judge_probability(int(values.sum()), len(values), bound, confidence)
    else:
        found = judge_mean(values, bound, confidence, limits)
    return found.distance(requirement.allowance(bound)) if requirement.equality else found
