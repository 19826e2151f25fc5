"""A model, its objective and its requirements with their data: the Lagrangian, and the true values."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.dual import Dual
from saferl_dual.errors import InputError
from saferl_dual.supervised.alignment import check_aligned
from saferl_dual.supervised.batches import Batch, Batches, Data, rows_of
from saferl_dual.supervised.repeats import fingerprints
from saferl_dual.supervised.requirements import Measure, Require, Status, both

Drawn = dict[Batches, tuple[Tensor | None, Batch]]
# Of a function that draws batches, so many are searched for rows that come again.
_DRAWS_TO_REMEMBER = 16


def batches_of(name: str, data: Data, batch_size: int | None, like: Tensor, draws: int = 16) -> Batches:
    if isinstance(data, tuple | list):
        check_aligned(data=dict(enumerate(data)))
    return Batches(name, data, batch_size, like, draws)


def row_matrices(batches: Batches, data: Data) -> Iterator[np.ndarray]:
    """For each batch of the data, its tensors side by side as [rows, entries]."""
    for batch in islice(batches.whole(), _DRAWS_TO_REMEMBER if callable(data) else None):
        parts = [each for part in batch for each in (part.values() if isinstance(part, Mapping) else [part])]
        tensors = [each for each in parts if isinstance(each, Tensor) and each.ndim and each.numel()]
        columns = [_as_columns(each) for each in tensors if len(each) == len(tensors[0])]
        if columns:
            yield torch.cat(columns, 1).numpy()


def _as_columns(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().cpu().to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return tensor.reshape(len(tensor), -1).float()


def row_fingerprints(batches: Batches, data: Data) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.uint64), *map(fingerprints, row_matrices(batches, data))])


@torch.no_grad()
def measured(name: str, measure: Measure, model: nn.Module, batches: Batches) -> tuple[Tensor, Tensor]:
    """The exact values on all the data, in float64, and for how many rows each stands."""
    values, sizes = [], []
    for batch in batches.whole():
        smooth, exact = both(name, measure(model, *batch))
        values.append((smooth if exact is None else exact).detach().cpu().double())
        sizes.append(rows_of(batch))
    if not len(rows := torch.cat(values)):
        raise InputError(f"The function of {name} returns no row on any of its data. Is its group empty?")
    # One value for each batch is its mean. Any other number of them are rows, such as those of a group.
    are_means = all(len(each) == 1 for each in values)
    return rows, rows.new_tensor(sizes) if are_means else rows.new_ones(len(rows))


class Problem:
    def __init__(
        self,
        model: nn.Module,
        objective: Measure,
        data: Data,
        requirements: Mapping[str, Require],
        batch_size: int | None,
        penalty: float | None,
        steps: int,
        draws: int,
    ) -> None:
        if not isinstance(model, nn.Module) or (like := next(model.parameters(), None)) is None:
            raise InputError(f"The model must be a torch module with parameters, not {type(model).__name__}.")
        if not isinstance(requirements, Mapping):
            raise InputError('Give the requirements by name, such as {"error": Require(measure, 0.1)}.')
        for name, each in requirements.items():
            if not isinstance(each, Require):
                raise InputError(f"The requirement {name} must be a Require(measure, bound), not {each!r}.")
        self.model = model
        self.objective = objective
        self.requirements = requirements
        self._penalty = penalty
        self._data = data
        self._batches = batches_of("the data", data, batch_size, like, draws)
        self._sources = {
            name: self._batches
            if each.data is None
            else batches_of(f"the data of {name}", each.data, batch_size, like, draws)
            for name, each in requirements.items()
        }
        self.constraints = {
            name: each.constraint(self._sources[name].size, penalty, steps, self._first_objective)
            for name, each in requirements.items()
        }
        # Numbered, since a requirement may have any name.
        self.dual = Dual(**{f"c{k}": each for k, each in enumerate(self.constraints.values())}).to(like)

    def draw(self) -> Drawn:
        return {source: source.next() for source in dict.fromkeys([self._batches, *self._sources.values()])}

    def lagrangian(self, drawn: Drawn) -> Tensor:
        total = both("the objective", self.objective(self.model, *drawn[self._batches][1]))[0].mean()
        for name, each in self.requirements.items():
            (rows, batch), constraint = drawn[self._sources[name]], self.constraints[name]
            smooth, exact = both(name, each.measure(self.model, *batch))
            if not len(smooth):
                continue
            if not each.pointwise:
                smooth = self._shaped(name, smooth.mean(0))
                exact = exact if exact is None else self._shaped(name, exact.mean(0))
            if self._penalty is not None and (each.pointwise or each.equality):
                # A constant λ would reward slack on some rows, or push an equality through its bound.
                violation = smooth - constraint.bound
                squares = (violation if each.equality else violation.relu()).square()
                total = total + self._penalty * (squares.mean() if each.pointwise else squares.sum())
            else:
                total = total + (constraint(smooth, rows, exact) if each.pointwise else constraint(smooth, exact))
        return total

    def values(self) -> tuple[float, dict[str, Tensor]]:
        """The objective and each requirement on all their data: a mean, or for a pointwise one every row."""
        losses, weights = measured("the objective", self.objective, self.model, self._batches)
        found = {}
        for name, each in self.requirements.items():
            rows, shares = measured(name, each.measure, self.model, self._sources[name])
            if each.pointwise and len(rows) != self._sources[name].size:
                raise InputError(f"{name} is pointwise, so it needs a value for every row. Give its group as its data.")
            found[name] = rows if each.pointwise else self._shaped(name, _mean(rows, shares))
        return float(_mean(losses, weights).mean()), found

    def fingerprints(self) -> tuple[np.ndarray, ...]:
        """The hashes of the rows of each set of data."""
        data = {self._sources[name]: each.data for name, each in self.requirements.items() if each.data is not None}
        data[self._batches] = self._data
        return tuple(row_fingerprints(batches, each) for batches, each in data.items())

    def without_range(self) -> list[str]:
        """The requirements on a mean over rows that no held-out data could show to be met."""
        names = []
        for name, each in self.requirements.items():
            data = self._data if each.data is None else each.data
            has_no_rows = isinstance(data, tuple | list) and not data
            if not each.can_be_met and not has_no_rows:
                names.append(name)
        return names

    def tighten_targets(self, statuses: Mapping[str, Status]) -> None:
        """Aim lower by what is still missed, and back by half of what is to spare.

        A dual method nears its bound from outside, and would end just over it.
        """
        for name, each in self.requirements.items():
            if not each.equality:
                aim = self.constraints[name].bound
                target = each.aim.to(self.constraints[name].bound)
                missed = aim.new_tensor(statuses[name].value) - each.bounds.to(aim)
                # No further than half way to 0, since a rule may divide by it.
                lowest = torch.where(target > 0, target / 2, -torch.inf)
                aim.copy_((aim - missed.where(missed > 0, missed / 2)).clamp(lowest, target))

    @torch.no_grad()
    def _first_objective(self) -> float:
        if (batch := next(self._batches.whole(), None)) is None:
            return 0.0
        return float(both("the objective", self.objective(self.model.eval(), *batch))[0].mean())

    def _shaped(self, name: str, mean: Tensor) -> Any:
        bound = self.constraints[name].bound
        if mean.numel() != bound.numel():
            raise InputError(
                f"The function of {name} gives {mean.numel()} values for each row, but there are {bound.numel()} "
                "bounds. Return a tensor of [rows], or of [rows, bounds]."
            )
        return mean.reshape(bound.shape)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return torch.tensordot(weights, values, 1) / weights.sum()
