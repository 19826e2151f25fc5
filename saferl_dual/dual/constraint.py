"""Constraints and their multipliers, as modules that sit beside the user's own training loop."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from saferl_dual.dual.rules import Ascent, Measurement, Rule


class History(NamedTuple):
    """The latest dual steps, oldest first: the value that was measured and the λ that followed."""

    values: Tensor
    multipliers: Tensor


class Constraint(nn.Module):
    """The requirement value ≤ bound, with one λ for each entry of the bound.

    λ, the rule's state and the history are buffers: they move with `.to()`, are saved by `state_dict()`, and no
    optimiser sees them. The history keeps the last `history` steps.
    """

    bound: Tensor
    multiplier: Tensor
    rule_state: Tensor
    steps: Tensor
    log: Tensor

    def __init__(
        self,
        bound: float | Sequence[float] | Tensor,
        rule: Rule | None = None,
        *,
        initial: float = 0.0,
        cap: float = math.inf,
        history: int = 1000,
    ) -> None:
        super().__init__()
        bounds = torch.as_tensor(bound, dtype=torch.get_default_dtype()).detach().clone()
        if not bounds.isfinite().all():
            raise ValueError(f"The bound must be finite, not {bound!r}.")
        if not (math.isfinite(initial) and 0 <= initial <= cap):
            raise ValueError(f"The initial λ must be from 0 to its cap, {cap}, not {initial!r}.")
        if history < 1:
            raise ValueError(f"The history must keep at least one step, not {history!r}.")
        self.rule = rule or Ascent()
        self.cap = cap
        self.register_buffer("bound", bounds)
        self.register_buffer("multiplier", torch.full_like(bounds, initial))
        self.register_buffer("rule_state", self.rule.start(self.multiplier, bounds))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.register_buffer("log", bounds.new_zeros(history, 2, *bounds.shape))
        self._recorded: list[tuple[Tensor, Tensor]] = []

    def forward(self, value: Tensor, exact: Tensor | float | None = None) -> Tensor:
        """The penalty λ·(value − bound). `exact`, if given, moves λ in place of the differentiable `value`."""
        self._check_shape(value)
        if self.training:
            self.record(value if exact is None else exact)
        # A copy, so that a dual step before `backward` leaves the graph intact.
        return (self.multiplier.clone() * (value - self.bound)).sum()

    def record(self, value: Tensor | float, weight: Tensor | float = 1.0) -> None:
        """Note a measurement for the next `step`, which takes the weighted mean of all that were noted."""
        value, weight = (torch.as_tensor(x, dtype=self.bound.dtype, device=self.bound.device) for x in (value, weight))
        self._check_shape(value)
        self._recorded.append((value.detach() * weight, weight))

    @torch.no_grad()
    def step(self) -> None:
        """Move λ. With nothing recorded, or a value that is not finite, λ stays where it is."""
        if not self._recorded:
            return
        total, weight = (torch.stack(column).mean(0) for column in zip(*self._recorded, strict=True))
        self._recorded.clear()
        value = total / weight
        multiplier, state = self.rule.update(self.rule_state, Measurement(value, self.bound, weight), self.cap)
        # Masks and tensor indices in place of branches: a step never waits for the device.
        self.multiplier.copy_(multiplier.where(value.isfinite(), self.multiplier))
        self.rule_state.copy_(state.where(value.isfinite(), self.rule_state))
        self.log.index_copy_(0, self.steps[None] % len(self.log), torch.stack([value, self.multiplier])[None])
        self.steps += 1

    @property
    def history(self) -> History:
        steps, size = int(self.steps), len(self.log)
        return History(*self.log[torch.arange(max(0, steps - size), steps) % size].unbind(1))

    def _check_shape(self, value: Tensor) -> None:
        if value.shape != self.bound.shape:
            raise ValueError(
                f"The value has the shape {tuple(value.shape)} but the bound has {tuple(self.bound.shape)}. "
                "Take the mean over the batch first."
            )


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
        return ((name, child) for name, child in self.named_children() if isinstance(child, Constraint))

    def step(self) -> None:
        for _, constraint in self.items():
            constraint.step()

    @property
    def multipliers(self) -> Tensor:
        """Every λ in one flat tensor, in the order in which the constraints were named."""
        return torch.cat([constraint.multiplier.flatten() for _, constraint in self.items()])
