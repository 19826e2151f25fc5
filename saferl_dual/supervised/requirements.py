"""A requirement on a model, as the trainer takes it, and how it stands."""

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

# Of (model, *batch): a value for each row, or a pair of them, (smooth, exact).
Measure = Callable[..., Any]
UNLIMITED = (-math.inf, math.inf)
# It reads value / bound, and so serves any unit.
_RELATIVE = Multiplicative(0.05, floor=1e-4, max_excess=3.0, kp=0.5, memory=0.3)
_EACH_ROW = Augmented(30.0, share=0.1)


@dataclass(frozen=True)
class Status:
    """A requirement on the training data. It is `satisfied` within its tolerance and its `relaxation`.

    For a pointwise one, `value` is the worst row's. `multiplier` and the rest are as in `saferl_dual.dual.Price`.
    """

    value: float | list[float]
    bound: float | list[float]
    multiplier: float | list[float]
    satisfied: bool
    relaxation: float | list[float] = 0.0
    looks_infeasible: bool = False


@dataclass(frozen=True)
class Require:
    """The mean of `measure(model, *batch)` over the rows ≤ `bound`. With several bounds, a row has as many values.

    For a group, return only its rows, and not their mean.
    If `measure` returns a pair, the first gives the gradients, and the second is what is required.

    :param data: its own; by default it shares the objective's batches.
    :param pointwise: require it of every row, with a λ for each.
    :param target: what the dual update aims at. One under the bound leaves room for noise and for new data.
    :param tolerance: by how much the bound may be passed; by default 0.1% of it, or 1e-4 if it is 0.
    :param value_range: the least and the most that a row's value can be; an end may be infinite. No sample bounds a
        mean from above without the most, so the held-out verdict is then never "met".
    :param rule: by default `Augmented` if it is pointwise, `Multiplicative` for an upper bound above 0, and
        otherwise `PI`. The rest are `Constraint`'s too.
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
        if not self.bounds.isfinite().all() or self.bounds.ndim > 1 - self.pointwise:
            raise InputError(f"The bound must be a finite number, or if not pointwise a list of them: {self.bound!r}.")
        check_amount("relax", self.relax)
        check_amount("tolerance", self.tolerance or 0)
        if self.value_range is not None:
            _check_range(self.value_range)
        if not (self.equality or (self.aim <= self.bounds).all()):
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
        return math.isfinite(high) and (math.isfinite(low) or not self.equality)

    @property
    def aim(self) -> Tensor:
        return self.bounds if self.target is None else self.bounds.new_tensor(self.target).expand_as(self.bounds)

    def constraint(
        self, size: int | None, penalty: float | None, steps: int, objective: Callable[[], float]
    ) -> Constraint:
        """With a `penalty`, λ is held there. `objective` gives that of the untrained model."""
        options: dict[str, Any] = {"history": min(steps, 1000), "shared": False}
        if penalty is None:
            rule, initial = self._usual(objective)
            initial = min(initial, self.cap) if self.initial is None else self.initial
            options |= {"rule": rule, "initial": initial, "cap": self.cap, "relax": self.relax}
        else:
            options |= {"rule": Fixed(), "initial": penalty}
        if not self.pointwise:
            return Constraint(self.aim, equality=self.equality, **options)
        if size is None:
            raise InputError("A pointwise requirement must tell its rows apart, so give it tensors as its data.")
        return Pointwise(self.aim, size, equality=self.equality, **options)

    def _usual(self, objective: Callable[[], float]) -> tuple[Rule, float]:
        """The rule and its first λ. In logarithms, the way up from the floor would be long."""
        if self.rule:
            return self.rule, float(isinstance(self.rule, Multiplicative))
        if self.pointwise:
            return _EACH_ROW, 0.0
        if self.equality or self.aim.min() <= 0:
            return PI(), 0.0
        # An objective that is small beside the bound takes a λ that is as small.
        unit = min(1.0, 10 * abs(objective()) / float(self.aim.max())) or 1.0
        return replace(_RELATIVE, floor=unit * _RELATIVE.floor), unit

    def allowance(self, bound: Any) -> Any:
        return np.where(bound, 1e-3 * np.abs(bound), 1e-4)[()] if self.tolerance is None else self.tolerance

    def excess(self, values: Tensor, relaxation: Tensor) -> Tensor:
        """By how much each entry, or each row, is beyond what is allowed."""
        tolerance = values.new_tensor(self.allowance(self.bounds.numpy()))
        violation = values - self.bounds - relaxation.to(values)
        return (violation.abs() if self.equality else violation) - tolerance


def _check_range(limits: Any) -> None:
    is_pair = isinstance(limits, Sequence) and len(limits) == 2
    if not (is_pair and all(isinstance(end, Real) for end in limits) and limits[0] < limits[1]):
        raise InputError(f"value_range must be (least, most), such as (0, 1) or (0, math.inf), not {limits!r}.")


def missing_range(name: str) -> str:
    return (
        f"The held-out verdict on {name} cannot be met, since one rare, large value could move its mean anywhere. "
        "State the least and the most that a row's value can be, as in Require(..., value_range=(0, 10)), and clamp "
        "the value if it has no limit. For train_robust, train_invariant and their configs, set max_loss, such as 5."
    )


def both(name: str, result: Any) -> tuple[Tensor, Tensor | None]:
    """A measure's smooth values and its exact ones, each with a first axis of rows."""
    smooth, exact = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(smooth, Tensor):
        raise InputError(f"The function of {name} must return a tensor with a value for each row, not {smooth!r}.")
    smooth = torch.atleast_1d(smooth)
    return smooth, None if exact is None else torch.atleast_1d(exact).detach().to(smooth)
