"""`Perceptrons` and Adam on the CPU, with the gradients written out. They work in place on torch's own tensors."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch.optim import Optimizer

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.rl.sac.networks import NORM_EPSILON, Perceptrons

# Sums may be reordered, so that they fill the vector registers. A NaN stays one.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
_thread_pools = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """More threads gain nothing on matrices so small, and take the cores of the simulator's workers."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    return cached_kernels(lambda _, can_cache: numba.njit(function, cache=can_cache, **_OPTIONS))


class Backprop:
    """`gradients` and `input_gradient` are those of the latest `outputs`."""

    def __init__(self, network: Perceptrons) -> None:
        self._weights = [each.detach().numpy() for each in network.weights]
        self._biases = [each.detach().numpy() for each in network.biases]
        # In the order of torch's.
        self.parameters = [*self._weights, *self._biases]

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """From [B, inputs], or [members, B, inputs], to [members, B, outputs]."""
        self._inputs = [inputs]
        self._normalized = []
        for weight, bias in zip(self._weights[:-1], self._biases[:-1], strict=True):
            sums = self._inputs[-1] @ weight
            units, scales = _normalize(sums, bias)
            self._inputs.append(units)
            self._normalized.append((sums, scales))
        return self._inputs[-1] @ self._weights[-1] + self._biases[-1]

    def gradients(self, output_gradient: np.ndarray) -> list[np.ndarray]:
        """Returns one for each of the `parameters`."""
        by_layer = self._by_layer(output_gradient)
        ones = np.ones((1, output_gradient.shape[1]), np.float32)
        weights = [inputs.swapaxes(-1, -2) @ gradient for inputs, gradient in zip(self._inputs, by_layer, strict=True)]
        biases = [ones @ gradient for gradient in by_layer]
        return [*weights, *biases]

    def input_gradient(self, output_gradient: np.ndarray, last: int) -> np.ndarray:
        """Returns each member's for the `last` inputs, [members, B, last]."""
        first_layer = self._by_layer(output_gradient)[0]
        return first_layer @ self._weights[0][:, -last:].swapaxes(1, 2)

    def _by_layer(self, gradient: np.ndarray) -> list[np.ndarray]:
        """Returns the gradient at the output of each linear layer."""
        gradients = [gradient]
        for weight, (normalized, scales) in zip(self._weights[:0:-1], self._normalized[::-1], strict=True):
            gradient = _product(gradient, weight.swapaxes(1, 2))
            _back_through_normalization(gradient, normalized, scales)
            gradients.append(gradient)
        return gradients[::-1]


class Adam:
    """Takes a step of torch's Adam, on the state that the `optimizer` keeps."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._group = optimizer.param_groups[0]
        self._arrays = []
        for parameter in self._group["params"]:
            state = optimizer.state[parameter]
            if not state:
                state["step"] = torch.zeros(())
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
            tensors = (parameter.detach(), state["exp_avg"], state["exp_avg_sq"], state["step"])
            self._arrays.append([tensor.view(-1).numpy() for tensor in tensors])

    def step(self, gradients: list[np.ndarray]) -> None:
        group = self._group
        for arrays, gradient in zip(self._arrays, gradients, strict=True):
            _adam(gradient.reshape(-1), *arrays, group["lr"], *group["betas"], group["eps"])


def move_toward(slow: Backprop, fast: Backprop, share: float) -> None:
    for target, source in zip(slow.parameters, fast.parameters, strict=True):
        _lerp(target.reshape(-1), source.reshape(-1), np.float32(share))


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NumPy's matrix product is slow over an inner axis of length 1."""
    if left.shape[-1] == 1:
        return left * right
    return left @ right


@_kernel
def _normalize(sums: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Adds the bias to `sums` and normalises them in place. Returns their ReLU, and each row's 1 / σ."""
    members, rows, width = sums.shape
    units = np.empty_like(sums)
    scales = np.empty((members, rows), np.float32)
    for member in range(members):
        for row in range(rows):
            total = np.float32(0)
            for i in range(width):
                sums[member, row, i] += bias[member, 0, i]
                total += sums[member, row, i]
            mean = total / np.float32(width)
            squares = np.float32(0)
            for i in range(width):
                deviation = sums[member, row, i] - mean
                squares += deviation * deviation
            scale = np.float32(1 / math.sqrt(squares / width + NORM_EPSILON))
            scales[member, row] = scale
            for i in range(width):
                normalized = (sums[member, row, i] - mean) * scale
                sums[member, row, i] = normalized
                units[member, row, i] = normalized * np.float32(normalized > 0)
    return units, scales


@_kernel
def _back_through_normalization(gradient: np.ndarray, normalized: np.ndarray, scales: np.ndarray) -> None:
    """In place: g ← (g − mean g − x̂·mean(g·x̂)) / σ, after the ReLU's mask."""
    members, rows, width = gradient.shape
    for member in range(members):
        for row in range(rows):
            total = np.float32(0)
            along = np.float32(0)
            for i in range(width):
                masked = gradient[member, row, i] * np.float32(normalized[member, row, i] > 0)
                gradient[member, row, i] = masked
                total += masked
                along += masked * normalized[member, row, i]
            mean = total / np.float32(width)
            slope = along / np.float32(width)
            scale = scales[member, row]
            for i in range(width):
                centred = gradient[member, row, i] - mean - slope * normalized[member, row, i]
                gradient[member, row, i] = scale * centred


@_kernel
def _adam(
    gradient: np.ndarray,
    weights: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    steps: np.ndarray,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    steps[0] += 1
    size = np.float32(rate / (1 - beta1 ** steps[0]))
    correction = np.float32(1 / math.sqrt(1 - beta2 ** steps[0]))
    for i in range(len(weights)):
        mean[i] += np.float32(1 - beta1) * (gradient[i] - mean[i])
        square[i] += np.float32(1 - beta2) * (gradient[i] * gradient[i] - square[i])
        weights[i] -= size * mean[i] / (np.sqrt(square[i]) * correction + np.float32(epsilon))


@_kernel
def _lerp(target: np.ndarray, source: np.ndarray, share: float) -> None:
    for i in range(len(target)):
        target[i] += share * (source[i] - target[i])
