"""Constraints and their multipliers, as modules that sit beside the user's own training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from saferl_dual.dual.empty_means import block_nan_gradients
from saferl_dual.dual.prices import Price, grows_without_end
from saferl_dual.dual.rates import Rate
from saferl_dual.dual.recording import Recording
from saferl_dual.dual.rules import (
    Ascent,
    Augmented,
    Fixed,
    Measurement,
    Multiplicative,
    Rule,
    TwoSided,
    steadied,
    takes_least,
)
from saferl_dual.dual.sharing import has_peers, summed
from saferl_dual.dual.state import DualState, converted
from saferl_dual.migrations import lacks_recording

# A warning follows this many steps in a row with no finite measurement, or with no measurement at all.
_NOT_FINITE_FOR = 10
_UNMEASURED_FOR = 100


class History(NamedTuple):
    """The latest dual steps, oldest first: the value that was measured and the λ that followed."""

    values: Tensor
    multipliers: Tensor


class Constraint(DualState):
    """The requirement value ≤ bound, with one λ for each entry of the bound.

    λ, the rule's state and the history are buffers: they move with `.to()` but never below float32, are saved by
    `state_dict()`, and no optimiser sees them. The history keeps the last `history` steps.

    :param at_least: require value ≥ bound.
    :param equality: require value = bound. λ may then be negative, down to −cap.
    :param relax: resilience. The bound gives way by relax·λ, as if loosening it by r cost r² / (2·relax).
    :param shared: under `torch.distributed`, pool the measurements. Every process must then call `step` equally often.
    """

    at_least = False
    # The penalty is multiplied by this, for a loop that adds up the losses of several batches.
    share = 1.0
    _measured: int
    _unmeasured: int

    def __init__(
        self,
        bound: float | Sequence[float] | Tensor,
        rule: Rule | None = None,
        *,
        initial: float = 0.0,
        cap: float = math.inf,
        history: int = 1000,
        at_least: bool = False,
        equality: bool = False,
        relax: float = 0.0,
        shared: bool = True,
    ) -> None:
        super().__init__()
        bounds = _bound_tensor(bound)
        self._has_bound = not getattr(bound, "is_meta", False)
        if self._has_bound and not bounds.isfinite().all():
            raise ValueError(f"The bound must be finite, not {bound!r}.")
        self.cap = cap
        self.least = -cap if equality else 0.0
        if not (math.isfinite(initial) and self.least <= initial <= cap):
            raise ValueError(f"The initial λ must be from {self.least:g} to its cap, {cap}, not {initial!r}.")
        if history < 1:
            raise ValueError(f"The history must keep at least one step, not {history!r}.")
        if not 0 <= relax < math.inf:
            raise ValueError(f"relax must be finite and not negative, not {relax!r}.")
        if equality and at_least:
            raise ValueError("A constraint is an equality or a floor. Give only one of equality and at_least.")
        if equality and isinstance(rule, Multiplicative):
            raise ValueError("An equality's λ may change its sign, which Multiplicative cannot. Use Augmented.")
        self.rule = steadied(rule or Ascent(), relax)
        if equality and not takes_least(self.rule):
            self.rule = TwoSided(self.rule)
        self.at_least = at_least
        self.equality = equality
        self.relax = relax
        self.shared = shared
        multiplier = self._first_multiplier(bounds, initial)
        self._register_state(
            bound=bounds,
            multiplier=multiplier,
            rule_state=self.rule.start(multiplier, bounds),
            steps=bounds.new_zeros((), dtype=torch.long),
            log=self._empty_log(bounds, history),
        )
        self._begin_recording()

    def forward(self, value: Tensor | Rate, exact: Tensor | float | None = None, *, rows: Tensor | float = 1) -> Tensor:
        """Record the value, and return the penalty to add to the loss. For most rules that is λ·(value − bound).

        :param value: a tensor of the bound's shape, or what `rate` returns, which has all three arguments.
        :param exact: the true value, if `value` is a smooth surrogate. λ then follows this one.
        :param rows: the number of rows of which the value is the mean. The mean of none is NaN, and has no penalty.
        """
        if isinstance(value, Rate):
            value, exact, rows = value
        self._check_shape(value)
        if self.training:
            self.record(value if exact is None else exact, rows=rows)
        if not torch.compiler.is_compiling():
            block_nan_gradients(value)
        # A copy, so that a dual step before `backward` leaves the graph intact.
        multiplier = self.multiplier.clone()
        value = self.bound.where(value.isnan(), value)
        return self._shared_out(self._penalties(multiplier, self.bound, value, exact).sum())

    def record(self, value: Tensor | float, weight: Tensor | float = 1.0, *, rows: Tensor | float = 1) -> None:
        """Record a measurement. The next `step` averages the finite ones, each weighted by `weight` times `rows`."""
        value = self._like_bound(value)
        self._check_shape(value)
        count = value.isfinite() * self._like_bound(rows)
        weight = self._like_bound(weight) * count
        self._recording.add(torch.stack([value.nan_to_num(0, 0, 0) * weight, weight, count]))

    def step(self) -> None:
        """Update λ. With no finite measurement it stays where it is, and if that lasts there is a warning."""
        sums, has_record = self._recording.take()
        if self.shared and has_peers():
            has_record = bool(summed(sums.new_tensor(has_record)))
            summed(sums)
        if has_record:
            total, weight, count = sums.to(self.bound.device)
            value = total / weight
            multiplier = self.multiplier
            self._update(multiplier, self.rule_state, self.bound, value, weight / count)
            self._add_to_history(value, multiplier)
            self._back_up_step()
        self._warn_if_unmeasured(has_record)

    def restart(self, multiplier: float) -> None:
        """Restart the rule from this λ, or from the cap if that is less."""
        self._was_left_out = False
        self.multiplier.fill_(min(multiplier, self.cap))
        self.rule_state.copy_(self.rule.start(self.multiplier, self.bound))
        self._back_up()

    @property
    def history(self) -> History:
        return self._latest(len(self.log))

    @property
    def relaxation(self) -> Tensor:
        return self.relax * self.multiplier

    @property
    def looks_infeasible(self) -> bool:
        if isinstance(self.rule, Fixed):
            return False
        multipliers = self.history.multipliers
        if len(multipliers) == 0:
            return False
        return grows_without_end(multipliers.reshape(len(multipliers), -1), int(self.steps), self.cap)

    @property
    def price(self) -> Price:
        self._warn_if_never_stepped(self._recording.has_record)
        return Price(self.multiplier.tolist(), self.relaxation.tolist(), self.looks_infeasible)

    def _shared_out(self, penalty: Tensor) -> Tensor:
        if self.share == 1:
            return penalty
        return self.share * penalty

    def _penalties(self, multiplier: Tensor, bound: Tensor, value: Tensor, exact: Tensor | float | None) -> Tensor:
        value = self._as_ceiling(value, bound)
        if exact is not None:
            exact = self._as_ceiling(self._like_bound(exact), bound)
        if self.relax:
            bound = bound + self.relax * multiplier
        rule = self.rule
        if isinstance(rule, TwoSided):
            rule = rule.rule
        if not (isinstance(rule, Augmented) and rule.rate):
            return multiplier * (value - bound)
        rate = rule.rate
        violation = value - bound
        if exact is not None:
            # The true value sets the size of the gradient, and the surrogate its direction.
            violation = violation + (exact - value.detach()).nan_to_num(0)
        # The augmented Lagrangian, in a form that subtracts no two squares of λ and so keeps small violations exact.
        clipped = violation.clamp((self.least - multiplier) / rate, (self.cap - multiplier) / rate)
        quadratic_part = clipped * (multiplier + rate / 2 * clipped)
        linear_part = (multiplier + rate * clipped.detach()) * (violation - clipped)
        return quadratic_part + linear_part

    def _update(self, multiplier: Tensor, state: Tensor, bound: Tensor, value: Tensor, weight: Tensor) -> None:
        """Apply the rule to `multiplier` and `state` in place. Masks replace branches, so it never waits for a GPU."""
        value = self._as_ceiling(value, bound)
        if self.relax:
            bound = bound + self.relax * multiplier
        measured = Measurement(value, bound, weight)
        limits = [self.cap]
        if self.equality:
            limits.append(self.least)
        next_multiplier, next_state = self.rule.update(state, measured, *limits)
        usable = value.abs() < math.inf
        torch.where(usable, next_multiplier, multiplier, out=multiplier)
        torch.where(usable, next_state, state, out=state)

    def _as_ceiling(self, value: Tensor, bound: Tensor) -> Tensor:
        """Return a floor's value mirrored about its bound, since the rules know only ceilings."""
        if self.at_least:
            return 2 * bound - value
        return value

    def _add_to_history(self, value: Tensor, multiplier: Tensor) -> None:
        """Write one row of `log`, which is a ring buffer."""
        log = self.log
        steps = self.steps
        log.index_copy_(0, steps % len(log), torch.stack([value, multiplier])[None])
        steps.add_(1)

    def _latest(self, count: int) -> History:
        self._undo_averaging()
        steps = int(self.steps)
        size = len(self.log)
        first_step = max(0, steps - min(count, size))
        rows = torch.arange(first_step, steps) % size
        values, multipliers = self.log[rows].unbind(1)
        return History(values, multipliers)

    def _warn_if_unmeasured(self, has_record: bool) -> None:
        """Warn if λ has long had nothing to follow, because the requirement is then switched off."""
        if has_record:
            self._measured += 1
            self._unmeasured = 0
        else:
            self._measured = 0
            self._unmeasured += 1
        # Reading the values waits for the device, so they are checked only now and then.
        is_check_due = has_record and self._measured % _NOT_FINITE_FOR == 0
        if self._unmeasured == _UNMEASURED_FOR and not isinstance(self.rule, Fixed):
            message = f"was not measured in {_UNMEASURED_FOR} steps. Call it in training mode before each `step`"
        elif is_check_due and not self._has_recent_finite_values():
            message = f"had no finite value in {_NOT_FINITE_FOR} steps. If its group is rare, put it in every batch"
        else:
            return
        self._warn(f"{message}: λ cannot move")

    def _warn_if_never_stepped(self, has_record: bool) -> None:
        if has_record and int(self.steps) == 0 and not isinstance(self.rule, Fixed):
            self._warn("was measured, but λ has never moved. Call `step` on the Dual that is in the trained model")

    def _has_recent_finite_values(self) -> bool:
        """Tell whether every entry was finite at least once in the latest steps."""
        return bool(self._latest(_NOT_FINITE_FOR).values.isfinite().any(0).all())

    def _begin_recording(self) -> None:
        self._recording = Recording(self.bound)
        self._measured = 0
        self._unmeasured = 0

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._recording.sums = converted(self._recording.sums, fn)
        return super()._apply(fn, recurse)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if lacks_recording(state):
            self._begin_recording()
            self._recording.sums = vars(self).pop("_sums", self._recording.sums)
            self._recording.has_record = vars(self).pop("_has_record", False)

    def _first_multiplier(self, bound: Tensor, initial: float) -> Tensor:
        return torch.full_like(bound, initial)

    def _empty_log(self, bound: Tensor, history: int) -> Tensor:
        return bound.new_zeros(history, 2, *bound.shape)

    def _like_bound(self, value: Tensor | float) -> Tensor:
        """Return the value with no gradient, on the bound's device and in its dtype."""
        if isinstance(value, Tensor):
            return value.detach().to(self.bound)
        return self.bound.new_tensor(value)

    def _check_has_bound(self) -> None:
        if not self._has_bound:
            raise ValueError(
                "The bound was a tensor on the meta device, and no checkpoint has supplied its values. Give it as a "
                "number or a list."
            )

    def _check_shape(self, value: Tensor) -> None:
        self._check_has_bound()
        if value.shape != self.bound.shape:
            raise ValueError(
                f"The value has the shape {tuple(value.shape)} but the bound has {tuple(self.bound.shape)}. "
                "Take the mean over the batch first, or use Pointwise."
            )


def _bound_tensor(bound: float | Sequence[float] | Tensor) -> Tensor:
    """Return the bound as a tensor that has values, even in a model that is being made on the meta device."""
    dtype = torch.float32
    if torch.float64 in (getattr(bound, "dtype", None), torch.get_default_dtype()):
        dtype = torch.float64
    if isinstance(bound, Tensor) and bound.is_meta:
        return torch.full(bound.shape, math.nan, dtype=dtype, device="cpu")
    if isinstance(bound, Tensor):
        return bound.detach().to(dtype, copy=True)
    device = torch.get_default_device()
    if device.type == "meta":
        device = torch.device("cpu")
    return torch.tensor(bound, dtype=dtype, device=device)


class Dual(nn.Module):
    """Named constraints that step together.

    >>> dual = Dual(gap=Constraint(0.01))
    >>> penalty = dual.gap(torch.tensor(0.5))  # add it to the loss
    >>> dual.step()
    """

    def __init__(self, **constraints: Constraint) -> None:
        super().__init__()
        for name, constraint in constraints.items():
            if hasattr(self, name):
                raise ValueError(f"{name!r} is an attribute of Dual already. Give the constraint another name.")
            if not isinstance(constraint, Constraint):
                raise TypeError(f"{name} must be a Constraint, such as Constraint(0.05), not {constraint!r}.")
            self.add_module(name, constraint)

    def items(self) -> Iterator[tuple[str, Constraint]]:
        for name, module in self.named_modules(remove_duplicate=False):
            is_child = "." not in name
            if is_child and isinstance(module, Constraint):
                yield name, module

    def step(self) -> None:
        for _, constraint in self.items():
            constraint.step()

    @property
    def multipliers(self) -> Tensor:
        """Every λ in one flat tensor, in the order in which the constraints were named."""
        return torch.cat([constraint.multiplier.flatten() for _, constraint in self.items()])

    def named_prices(self) -> dict[str, Price]:
        """Return each λ as the price of its requirement, and whether that looks infeasible."""
        return {name: constraint.price for name, constraint in self.items()}
