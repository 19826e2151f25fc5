"""The step of `ClippedOptimizer` around `Soap`, in kernels. The state stays in the `Soap`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.rl.ppo.compiled.products import OPTIONS, inner, product
from saferl_dual.rl.ppo.optimizer import NORM_EPSILON, ClippedOptimizer
from saferl_dual.soap import Soap, as_matrix, is_refresh_due, refresh_bases, step_size


@inner
def _move_average(average: np.ndarray, latest: np.ndarray, beta: float) -> None:
    share = np.float32(1 - beta)
    averages = average.ravel()
    values = latest.ravel()
    for index in range(len(averages)):
        averages[index] += share * (values[index] - averages[index])


def _kernels(source_digest: str, cache: bool) -> tuple[Callable[..., Any], ...]:
    """Define the kernels. Each mentions `source_digest` only so that numba's cache key includes it."""

    @njit(cache=cache, **OPTIONS)
    def add_gradient(
        gradient: np.ndarray, mean: np.ndarray, left: np.ndarray, right: np.ndarray, beta1: float, beta2: float
    ) -> None:
        _ = source_digest
        _move_average(mean, gradient, beta1)
        _move_average(left, product(gradient, gradient.T), beta2)
        _move_average(right, product(gradient.T, gradient), beta2)

    @njit(cache=cache, **OPTIONS)
    def change_of(
        gradient: np.ndarray,
        mean: np.ndarray,
        square: np.ndarray,
        left_basis: np.ndarray,
        right_basis: np.ndarray,
        beta2: float,
        eps: float,
        limit: float,
        size: float,
    ) -> np.ndarray:
        _ = source_digest
        rotated_gradient = product(product(left_basis.T, gradient), right_basis).ravel()
        rotated_change = product(product(left_basis.T, mean), right_basis)
        entries = rotated_change.ravel()
        squares = square.ravel()
        share = np.float32(1 - beta2)
        most = np.float32(limit)
        for index in range(len(entries)):
            squares[index] += share * (rotated_gradient[index] * rotated_gradient[index] - squares[index])
            direction = entries[index] / (np.sqrt(squares[index]) + np.float32(eps))
            entries[index] = np.float32(size) * np.minimum(np.maximum(direction, -most), most)
        return product(product(left_basis, rotated_change), right_basis.T)

    return add_gradient, change_of


_add_gradient, _change_of = cached_kernels(_kernels)


class _Layer:
    """A layer of a `Soap`, as arrays that share their memory with its tensors."""

    def __init__(self, parameters: Sequence[Tensor], state: dict[str, Any], group: dict[str, Any]) -> None:
        self._state = state
        self._group = group
        self._weights = [as_matrix(parameter.detach()).numpy() for parameter in parameters]
        self._gradients = [as_matrix(parameter.grad).numpy() for parameter in parameters]  # type: ignore[arg-type]
        self._arrays = {name: value.numpy() for name, value in state.items() if isinstance(value, Tensor)}

    def step(self) -> None:
        state = self._state
        group = self._group
        arrays = self._arrays
        beta1, beta2 = group["betas"]
        gradient = np.concatenate(self._gradients, 1)
        state["steps"] += 1
        _add_gradient(gradient, arrays["mean"], arrays["left"], arrays["right"], beta1, beta2)
        if is_refresh_due(state["steps"]):
            refresh_bases(state)
        moments = (arrays["mean"], arrays["square"])
        bases = (arrays["left_basis"], arrays["right_basis"])
        size = step_size(group, state["steps"])
        change = _change_of(gradient, *moments, *bases, beta2, group["eps"], group["limit"], size)
        first = 0
        for weights in self._weights:
            stop = first + weights.shape[1]
            weights -= change[:, first:stop]
            first = stop


class CompiledSoap(ClippedOptimizer):
    optimizer: Soap

    @staticmethod
    def suits(optimizer: torch.optim.Optimizer) -> bool:
        return type(optimizer) is Soap and optimizer.has_bases

    def begin(self) -> None:
        super().begin()
        self._layers = [
            _Layer(parameters, self.optimizer.state[parameters[0]], group)
            for parameters, group in self.optimizer.layers()
        ]

    def step(self) -> None:
        """It leaves the gradient as it is, since the compiled backward pass overwrites it."""
        gradient = self.gradient.numpy()
        if self.mirror:
            gradient += gradient.take(self.mirror.order.numpy()) * self.mirror.signs.numpy()
            gradient /= 2
        gradient *= np.minimum(self.max_norm / (np.linalg.norm(gradient) + NORM_EPSILON), 1)
        for layer in self._layers:
            layer.step()
