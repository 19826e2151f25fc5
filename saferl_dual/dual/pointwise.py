"""A requirement on every sample, with a multiplier for each."""

from typing import Any

import torch
from torch import Tensor

from saferl_dual.dual.constraint import Constraint
from saferl_dual.dual.prices import Price
from saferl_dual.dual.rules import Rule
from saferl_dual.dual.sharing import has_peers, joined


class Pointwise(Constraint):
    """valueᵢ ≤ bound for each of `size` samples. The bound is one number, or one for each.

    The penalty is a mean over the batch, so λᵢ / size is the price of sample i's bound. A step touches only the rows
    that were seen, and the history holds their mean value and mean |λ|. The other arguments are `Constraint`'s.
    """

    def __init__(self, bound: float | Tensor, size: int, rule: Rule | None = None, **options: Any) -> None:
        if size < 1 or torch.as_tensor(bound).shape not in ((), (size,)):
            raise ValueError(f"Pointwise needs a size of 1 or more, and one bound or that many. The size is {size}.")
        self.size = size
        super().__init__(bound, rule, **options)
        self._recorded: list[tuple[Tensor, Tensor]] = []

    def forward(self, value: Tensor, index: Tensor | None = None, exact: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """Return the batch's mean penalty. `index` has its row numbers; without it, the batch is every row."""
        index = self._checked(value, index)
        if self.training:
            record = self.record
            if torch.compiler.is_compiling():
                # If the growing list were traced, every call would be compiled anew.
                record = torch.compiler.disable(record)
            record(value if exact is None else exact, index)
        return self._shared_out(self._penalties(self.multiplier[index], self._bound_of(index), value, exact).mean())

    def record(self, value: Tensor, index: Tensor | None = None) -> None:  # type: ignore[override]
        self._recorded.append((self._like_bound(value).clone(), self._checked(value, index).clone()))

    def step(self) -> None:
        """Update λ for the rows that were seen. A repeated row takes one step, on the mean of its finite values."""
        value_parts = [self.bound.new_zeros(0)]
        index_parts = [self.steps.new_zeros(0)]
        for values, index in self._recorded:
            # DataParallel's replicas record on their own devices.
            value_parts.append(values.to(self.bound.device))
            index_parts.append(index.to(self.bound.device))
        self._recorded = []
        values = torch.cat(value_parts)
        index = torch.cat(index_parts)
        if self.shared and has_peers():
            values = joined(values)
            index = joined(index)
        if len(index):
            self._step_rows(values, index)
        self._warn_if_unmeasured(len(index) > 0)

    def _step_rows(self, values: Tensor, index: Tensor) -> None:
        rows, place = index.unique(return_inverse=True)
        finite = torch.stack([values.nan_to_num(0, 0, 0), values.isfinite().to(values)])
        total, count = values.new_zeros(2, len(rows)).index_add_(1, place, finite)
        value = total / count
        # Indexing makes copies, so they are written back after the update.
        multiplier = self.multiplier[rows]
        state = self.rule_state[..., rows]
        self._update(multiplier, state, self._bound_of(rows), value, value.new_ones(()))
        self.multiplier[rows] = multiplier
        self.rule_state[..., rows] = state
        self._add_to_history(value.nanmean(), multiplier.abs().mean())
        self._back_up_step(rows)

    @property
    def price(self) -> Price:
        """The price of loosening every sample's bound at once. Its relaxation is the largest of any sample."""
        self._warn_if_never_stepped(bool(self._recorded))
        return Price(float(self.multiplier.abs().mean()), float(self.relaxation.abs().max()), self.looks_infeasible)

    def _checked(self, value: Tensor, index: Tensor | None) -> Tensor:
        """Return the row numbers of the batch, after checking that there is one for each value."""
        self._check_has_bound()
        if index is None:
            index = torch.arange(self.size, device=self.bound.device)
        else:
            index = torch.as_tensor(index, device=self.bound.device)
        if value.ndim != 1 or value.shape != index.shape or index.dtype not in (torch.int32, torch.int64):
            raise ValueError(
                f"Pointwise needs one value and one row number for each sample, not the shapes {tuple(value.shape)} "
                f'and {tuple(index.shape)} of {index.dtype}. Use reduction="none", and pass the batch\'s row numbers.'
            )
        # On a GPU this would wait for the device, which checks the rows itself.
        if index.is_cpu and len(index) and not 0 <= index.min() <= index.max() < self.size:
            raise ValueError(f"Row numbers must be from 0 to {self.size - 1}, not {index.min()} to {index.max()}.")
        return index.long()

    def _bound_of(self, rows: Tensor) -> Tensor:
        if self.bound.ndim == 0:
            return self.bound
        return self.bound[rows]

    def _first_multiplier(self, bound: Tensor, initial: float) -> Tensor:
        return bound.new_full((self.size,), initial)

    def _empty_log(self, bound: Tensor, history: int) -> Tensor:
        return bound.new_zeros(history, 2)
