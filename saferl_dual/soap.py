"""The SOAP optimiser (Vyas and others, 2024): Adam in the eigenbasis of each layer's gradient covariances."""

import math
from collections.abc import Iterable, Iterator, Sequence
from inspect import unwrap
from typing import Any

import torch
from torch import Tensor

# The number of steps between eigendecompositions.
_REFRESH_EVERY = 10
# A layer with more rows or columns than this gets plain Adam.
_WIDEST = 1024
# The keys, in a layer's state, of the covariances of its gradient's rows and of its columns.
SIDES = ("left", "right")


class Soap(torch.optim.Optimizer):
    """An optimiser for small networks, where Adam needs far more steps, or stalls as it does on PDE residuals.

    :param limit: the clip on each entry of a step in the eigenbasis, in units of `lr`.
    :param joins_biases: whether a matrix and the vector that follows it are taken as one layer.
    """

    # torch decorates these methods, and the decorator's first call spends over a second importing the compiler.
    add_param_group = unwrap(torch.optim.Optimizer.add_param_group)
    state_dict = unwrap(torch.optim.Optimizer.state_dict)

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.95, 0.99),
        eps: float = 1e-12,
        limit: float = 5.0,
        joins_biases: bool = False,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas, "eps": eps, "limit": limit})
        self.joins_biases = joins_biases

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for layer, group in self.layers():
            self._step_layer(layer, group)

    @property
    def has_bases(self) -> bool:
        """Whether every layer has its eigenvectors, as all but the widest have after the first step."""
        return bool(self.state) and all("left_basis" in state for state in self.state.values())

    def layers(self) -> Iterator[tuple[Sequence[Tensor], dict[str, Any]]]:
        """Yield each layer that has a gradient, and its group. Its state is that of its first parameter.

        A layer is one parameter or, with `joins_biases`, a weight matrix together with its bias.
        """
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            while parameters:
                weight, *rest = parameters
                has_bias = weight.ndim == 2 and len(rest) > 0 and rest[0].shape == weight.shape[:1]
                count = 2 if self.joins_biases and has_bias else 1
                yield parameters[:count], group
                parameters = parameters[count:]

    def _step_layer(self, layer: Sequence[Tensor], group: dict[str, Any]) -> None:
        state = self.state[layer[0]]
        gradient = joined_gradient(layer)
        if not state:
            state.update(_initial_state(gradient))
        state["steps"] += 1
        add_gradient(state, gradient, group)
        if "left" in state and is_refresh_due(state["steps"]):
            refresh_bases(state)
        subtract(layer, direction_of(state, gradient, group), step_size(group, state["steps"]))


def joined_gradient(layer: Sequence[Any]) -> Tensor:
    """Return the gradient of a layer's parameters as one matrix, in which a bias is the last column."""
    return torch.cat([as_matrix(parameter.grad) for parameter in layer], 1)


def subtract(layer: Sequence[Tensor], direction: Tensor, size: float = 1.0) -> None:
    """Move a layer's parameters against a direction that is laid out as `joined_gradient` is."""
    widths = [as_matrix(parameter).shape[1] for parameter in layer]
    for parameter, part in zip(layer, direction.split(widths, 1), strict=True):
        parameter.sub_(part.reshape(parameter.shape), alpha=size)


def as_matrix(tensor: Tensor) -> Tensor:
    if tensor.ndim == 0:
        return tensor.reshape(1, 1)
    return tensor.reshape(len(tensor), -1)


def _initial_state(gradient: Tensor) -> dict[str, Any]:
    """Return Adam's two moments, and the covariances of the gradient's rows (`left`) and columns (`right`)."""
    state = {"steps": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    rows, columns = gradient.shape
    if max(rows, columns) <= _WIDEST:
        state["left"] = gradient.new_zeros(rows, rows)
        state["right"] = gradient.new_zeros(columns, columns)
    return state


def add_gradient(state: dict[str, Any], gradient: Tensor, group: dict[str, Any]) -> None:
    """Update the moving averages of G, G Gᵀ and Gᵀ G."""
    beta1, beta2 = group["betas"]
    state["mean"].lerp_(gradient, 1 - beta1)
    if "left" in state:
        state["left"].addmm_(gradient, gradient.T, beta=beta2, alpha=1 - beta2)
        state["right"].addmm_(gradient.T, gradient, beta=beta2, alpha=1 - beta2)


def is_refresh_due(steps: int) -> bool:
    return steps % _REFRESH_EVERY == 1


def refresh_bases(state: dict[str, Any]) -> None:
    """Set a layer's eigenvectors from its covariances, in place once it has them."""
    # With matrices so small, the CPU is quicker than a GPU.
    covariances = {side: state[side].cpu() for side in SIDES}
    if not all(map(is_finite, covariances.values())):
        return
    for side, covariance in covariances.items():
        basis = state.setdefault(f"{side}_basis", torch.empty_like(state[side]))
        basis.copy_(eigenvectors(covariance))


def is_finite(covariance: Tensor) -> bool:
    return math.isfinite(covariance.sum(dtype=torch.float64))


def eigenvectors(covariance: Tensor) -> Tensor:
    return torch.linalg.eigh(covariance.double()).eigenvectors


def step_size(group: dict[str, Any], steps: Any) -> Any:
    """Return the learning rate with Adam's correction for the bias of both moments. Scalars may be tensors."""
    beta1, beta2 = group["betas"]
    return group["lr"] * (1 - beta2**steps) ** 0.5 / (1 - beta1**steps)


def direction_of(state: dict[str, Any], gradient: Tensor, group: dict[str, Any]) -> Tensor:
    """Update the second moment, which is kept in the eigenbasis, and return the direction of the layer's step."""
    _, beta2 = group["betas"]
    mean = state["mean"]
    is_rotated = "left_basis" in state
    if is_rotated:
        left = state["left_basis"]
        right = state["right_basis"]
        gradient = left.T @ gradient @ right
        mean = left.T @ mean @ right
    square = state["square"].lerp_(gradient.square(), 1 - beta2)
    direction = mean / square.sqrt().add_(group["eps"])
    direction.clamp_(-group["limit"], group["limit"])
    if is_rotated:
        direction = left @ direction @ right.T
    return direction
