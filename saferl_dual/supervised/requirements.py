"""A requirement on a model, as the trainer takes it, and its status on the training data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from saferl_dual.dual import PI, Augmented, Constraint, Fixed, Multiplicative, Pointwise, Rule
from saferl_dual.errors import InputError, check_amount
from saferl_dual.supervised.batches import Data

# A function of (model, *batch) that returns a value for each row, or a pair of them, (smooth, exact).
Measure = Callable[..., Any]
UNLIMITED = (-math.inf, math.inf)
# This rule reads value / bound, so it works in any unit.
_RELATIVE_RULE = Multiplicative(0.05, floor=1e-4, max_excess=3.0, kp=0.5, memory=0.3)
_POINTWISE_RULE = Augmented(30.0, share=0.1)


@dataclass(frozen=True)
class Status:
    """The status of a requirement on the training data.

    It is `satisfied` if it holds within its tolerance and its `relaxation`. For a pointwise one, `value` is the worst
    row's. `multiplier` and the rest are as in `saferl_dual.dual.Price`.
    """

    value: float | list[float]
    bound: float | list[float]
    multiplier: float | list[float]
    satisfied: bool
    relaxation: float | list[float] = 0.0
    looks_infeasible: bool = False


@dataclass(frozen=True)
class Require:
    """Require that the mean of `measure(model, *batch)` over the rows is at most `bound`.

    With several bounds, a row has one value for each. For a group, return only its rows, and not their mean.
    If `measure` returns a pair, the first is a smooth surrogate for the gradients, and the second is what is required.

    :param data: the requirement's own data; by default it shares the objective's batches.
    :param pointwise: require it of every row, with a λ for each.
    :param target: what the dual update aims at. One under the bound leaves room for noise and for new data.
    :param tolerance: by how much the bound may be exceeded; by default 0.1% of it, or 1e-4 if it is 0.
    :param value_range: the least and the most that a row's value can be; an end may be infinite. No sample bounds a
        mean from above without the most, so the held-out verdict is then never "met".
    :param rule: by default `Augmented` if it is pointwise, `Multiplicative` for an upper bound above 0, and
        otherwise `PI`. `equality`, `relax`, `initial` and `cap` are as in `Constraint`.
    """

    measure: Measure
    bound: float | Sequence[float]
    _: KW_ONLY
    data: Data | None = None
    pointwise: bool = False
    equality: bool = False
    target: float | Sequence[float] | None = None
    tolerance: float | None = None
    value_range: tuple[float, float] | None = None
    rule: Rule | None = None
    relax: float = 0.0
    initial: float | None = None
    cap: float = 1e12

    def __post_init__(self) -> None:
        if not callable(self.measure):
            raise InputError(
                f"Require takes a function of (model, *batch) first, and then a bound, not {self.measure!r}."
            )
        most_dimensions = 0 if self.pointwise else 1
        if not self.bounds.isfinite().all() or self.bounds.ndim > most_dimensions:
            raise InputError(f"The bound must be a finite number, or if not pointwise a list of them: {self.bound!r}.")
        check_amount("relax", self.relax)
        if self.tolerance is not None:
            check_amount("tolerance", self.tolerance)
        if self.value_range is not None:
            _check_range(self.value_range)
        if not self.equality and not (self.aim <= self.bounds).all():
            raise InputError(f"The target must not be above the bound {self.bound!r}, but is {self.target!r}.")

    @property
    def bounds(self) -> Tensor:
        return torch.as_tensor(self.bound, dtype=torch.float64)

    @property
    def can_be_met(self) -> bool:
        """Whether any number of held-out rows could show that it holds."""
        if self.pointwise:
            return True
        low, high = self.value_range or UNLIMITED
        if self.equality:
            return math.isfinite(low) and math.isfinite(high)
        return math.isfinite(high)

    @property
    def aim(self) -> Tensor:
        """The target of the dual update, with the shape of `bounds`."""
        if self.target is None:
            return self.bounds
        return self.bounds.new_tensor(self.target).expand_as(self.bounds)

    def constraint(
        self, size: int | None, penalty: float | None, steps: int, initial_objective: Callable[[], float]
    ) -> Constraint:
        """Make the dual core's constraint for data of `size` rows. With a `penalty`, λ is fixed at that value."""
        options: dict[str, Any] = {"history": min(steps, 1000), "shared": False}
        if penalty is None:
            rule, default_initial = self._rule_and_initial_multiplier(initial_objective)
            initial = self.initial
            if initial is None:
                initial = min(default_initial, self.cap)
            options.update(rule=rule, initial=initial, cap=self.cap, relax=self.relax)
        else:
            options.update(rule=Fixed(), initial=penalty)
        if not self.pointwise:
            return Constraint(self.aim, equality=self.equality, **options)
        if size is None:
            raise InputError("A pointwise requirement must tell its rows apart, so give it tensors as its data.")
        return Pointwise(self.aim, size, equality=self.equality, **options)

    def _rule_and_initial_multiplier(self, initial_objective: Callable[[], float]) -> tuple[Rule, float]:
        """Return the rule and its first λ. A multiplicative rule starts high, since it is slow to leave its floor."""
        if isinstance(self.rule, Multiplicative):
            return self.rule, 1.0
        if self.rule:
            return self.rule, 0.0
        if self.pointwise:
            return _POINTWISE_RULE, 0.0
        if self.equality or self.aim.min() <= 0:
            return PI(), 0.0
        # An objective that is small beside the bound needs a λ that is as small.
        scale = min(1.0, 10 * abs(initial_objective()) / float(self.aim.max()))
        if scale == 0:
            scale = 1.0
        return replace(_RELATIVE_RULE, floor=scale * _RELATIVE_RULE.floor), scale

    def allowance(self, bound: Any) -> Any:
        """Return the tolerance for a bound, or for an array of bounds."""
        if self.tolerance is not None:
            return self.tolerance
        default = np.where(bound == 0, 1e-4, 1e-3 * np.abs(bound))
        return default[()]  # A scalar for a single bound.

    def excess(self, values: Tensor, relaxation: Tensor) -> Tensor:
        """Return by how much each entry, or each row, exceeds its bound, relaxation and tolerance together."""
        tolerance = values.new_tensor(self.allowance(self.bounds.numpy()))
        violation = values - self.bounds - relaxation.to(values)
        if self.equality:
            violation = violation.abs()
        return violation - tolerance


def _check_range(limits: Any) -> None:
    is_pair = isinstance(limits, Sequence) and len(limits) == 2
    if not (is_pair and all(isinstance(end, Real) for end in limits) and limits[0] < limits[1]):
        raise InputError(f"value_range must be (least, most), such as (0, 1) or (0, math.inf), not {limits!r}.")


def missing_range(name: str) -> str:
    """Return the advice for a requirement that needs a `value_range`."""
    return (
        f"The held-out verdict on {name} cannot be met, since one rare, large value could move its mean anywhere. "
        "State the least and the most that a row's value can be, as in Require(..., value_range=(0, 10)), and clamp "
        "the value if it has no limit. For train_robust, train_invariant and their configs, set max_loss, such as 5."
    )


def smooth_and_exact(name: str, result: Any) -> tuple[Tensor, Tensor | None]:
    """Split a measure's result into its smooth values and its exact ones, if any. Each has a first axis of rows."""
    if isinstance(result, tuple) and len(result) == 2:
        smooth, exact = result
    else:
        smooth = result
        exact = None
    if not isinstance(smooth, Tensor):
        raise InputError(f"The function of {name} must return a tensor with a value for each row, not {smooth!r}.")
    smooth = torch.atleast_1d(smooth)
    if exact is not None:
        exact = torch.atleast_1d(exact).detach().to(smooth)
    return smooth, exact
