"""A constrained learning problem: its Lagrangian on minibatches, and its exact values on all the data."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.dual import Dual
from saferl_dual.errors import InputError
from saferl_dual.supervised.batch_rows import row_fingerprints
from saferl_dual.supervised.batches import Batch, Batches, Data, Minibatch, rows_of
from saferl_dual.supervised.requirements import Measure, Require, Status, smooth_and_exact

# A minibatch from each set of data.
Minibatches = dict[Batches, Minibatch]
# The objective, and each requirement's value.
Values = tuple[float, Mapping[str, Tensor]]


@torch.no_grad()
def evaluate(name: str, measure: Measure, model: nn.Module, batches: Batches) -> tuple[Tensor, Tensor]:
    """Return the exact values on all the data, in float64, and the number of rows that each value stands for."""
    batch_values = []
    batch_sizes = []
    for batch in batches.whole():
        smooth, exact = smooth_and_exact(name, measure(model, *batch))
        if exact is None:
            exact = smooth
        batch_values.append(exact.detach().cpu().double())
        batch_sizes.append(rows_of(batch))
    values = torch.cat(batch_values)
    if not len(values):
        raise InputError(f"The function of {name} returns no row on any of its data. Is its group empty?")
    # A single value for each batch is that batch's mean. Any other number of values are rows, such as a group's.
    if all(len(each) == 1 for each in batch_values):
        return values, values.new_tensor(batch_sizes)
    return values, values.new_ones(len(values))


class Problem:
    """A model, its objective and its requirements, with their data and their multipliers."""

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
        like = _first_parameter(model)
        _check_requirements(requirements)
        self.model = model
        self.objective = objective
        self.requirements = requirements
        self._penalty = penalty
        self._objective_data = Batches("the data", data, batch_size, like, draws)
        self._data_of = dict.fromkeys(requirements, self._objective_data)
        for name, requirement in requirements.items():
            if requirement.data is not None:
                self._data_of[name] = Batches(f"the data of {name}", requirement.data, batch_size, like, draws)
        self._own_data = [each for each in self._data_of.values() if each is not self._objective_data]
        self.constraints = {
            name: requirement.constraint(self._data_of[name].size, penalty, steps, self._initial_objective)
            for name, requirement in requirements.items()
        }
        # Numbered, since a requirement's name need not be a valid name for a submodule.
        numbered = {f"c{index}": constraint for index, constraint in enumerate(self.constraints.values())}
        self.dual = Dual(**numbered).to(like)

    def draw(self) -> Minibatches:
        return {data: data.next() for data in [self._objective_data, *self._own_data]}

    def lagrangian(self, minibatches: Minibatches) -> Tensor:
        """Return the Lagrangian on these minibatches. The constraints record their values for the next dual step."""
        total = self._mean_objective(minibatches[self._objective_data].batch)
        for name, requirement in self.requirements.items():
            indices, batch = minibatches[self._data_of[name]]
            smooth, exact = smooth_and_exact(name, requirement.measure(self.model, *batch))
            if not len(smooth):
                continue
            if requirement.pointwise:
                total = total + self._pointwise_term(name, smooth, exact, indices)
            else:
                total = total + self._mean_term(name, smooth, exact)
        return total

    def values(self) -> Values:
        """Return the objective and each requirement on all their data: a mean, or if it is pointwise, every row."""
        losses, loss_weights = evaluate("the objective", self.objective, self.model, self._objective_data)
        values = {}
        for name, requirement in self.requirements.items():
            data = self._data_of[name]
            rows, weights = evaluate(name, requirement.measure, self.model, data)
            if not requirement.pointwise:
                values[name] = self._in_shape_of_bound(name, _weighted_mean(rows, weights))
            elif len(rows) == data.size:
                values[name] = rows
            else:
                raise InputError(f"{name} is pointwise, so it needs a value for every row. Give its group as its data.")
        return float(_weighted_mean(losses, loss_weights).mean()), values

    def fingerprints(self) -> tuple[np.ndarray, ...]:
        """Return the hashes of the rows of each set of data."""
        return tuple(row_fingerprints(data) for data in [*self._own_data, self._objective_data])

    def without_range(self) -> list[str]:
        """Return the requirements on a mean over rows that need a `value_range` before they can be met."""
        return [
            name
            for name, requirement in self.requirements.items()
            if not requirement.can_be_met and not self._data_of[name].has_no_rows
        ]

    def tighten_targets(self, statuses: Mapping[str, Status]) -> None:
        """Lower each dual target by its requirement's violation, or raise it back by half of the slack.

        A dual method approaches its bound from outside, and would otherwise end just over it.
        """
        for name, requirement in self.requirements.items():
            if requirement.equality:
                continue
            target = self.constraints[name].bound
            violation = target.new_tensor(statuses[name].value) - requirement.bounds.to(target)
            correction = torch.where(violation > 0, violation, violation / 2)
            highest = requirement.aim.to(target)
            # No further than half way to 0, since a rule may divide by the target.
            lowest = torch.where(highest > 0, highest / 2, -torch.inf)
            target.copy_((target - correction).clamp(lowest, highest))

    def _pointwise_term(self, name: str, smooth: Tensor, exact: Tensor | None, indices: Tensor | None) -> Tensor:
        constraint = self.constraints[name]
        if self._penalty is None:
            return constraint(smooth, indices, exact)
        # A quadratic penalty, since a constant λ would reward slack on some rows.
        violation = smooth - constraint.bound
        if not self.requirements[name].equality:
            violation = violation.relu()
        return self._penalty * violation.square().mean()

    def _mean_term(self, name: str, smooth: Tensor, exact: Tensor | None) -> Tensor:
        constraint = self.constraints[name]
        smooth = self._in_shape_of_bound(name, smooth.mean(0))
        if exact is not None:
            exact = self._in_shape_of_bound(name, exact.mean(0))
        if self._penalty is not None and self.requirements[name].equality:
            # A quadratic penalty, since a constant λ would push an equality through its bound.
            return self._penalty * (smooth - constraint.bound).square().sum()
        return constraint(smooth, exact)

    def _mean_objective(self, batch: Batch) -> Tensor:
        losses, _ = smooth_and_exact("the objective", self.objective(self.model, *batch))
        return losses.mean()

    @torch.no_grad()
    def _initial_objective(self) -> float:
        batch = next(self._objective_data.whole(), None)
        if batch is None:
            return 0.0
        self.model.eval()
        return float(self._mean_objective(batch))

    def _in_shape_of_bound(self, name: str, mean: Tensor) -> Tensor:
        bound = self.constraints[name].bound
        if mean.numel() != bound.numel():
            raise InputError(
                f"The function of {name} gives {mean.numel()} values for each row, but there are {bound.numel()} "
                "bounds. Return a tensor of [rows], or of [rows, bounds]."
            )
        return mean.reshape(bound.shape)


def _first_parameter(model: object) -> Tensor:
    if isinstance(model, nn.Module):
        parameter = next(model.parameters(), None)
        if parameter is not None:
            return parameter
    raise InputError(f"The model must be a torch module with parameters, not {type(model).__name__}.")


def _check_requirements(requirements: object) -> None:
    if not isinstance(requirements, Mapping):
        raise InputError('Give the requirements by name, such as {"error": Require(measure, 0.1)}.')
    for name, requirement in requirements.items():
        if not isinstance(requirement, Require):
            raise InputError(f"The requirement {name} must be a Require(measure, bound), not {requirement!r}.")


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return torch.tensordot(weights, values, 1) / weights.sum()
