"""The forward and backward passes of a ReLU perceptron on a block of rows. Kernels call these.

Weights and gradients are flat vectors. A layout, [layers, 4], gives for each layer where its matrix and its bias start
in them, and its numbers of inputs and outputs.
"""

import numpy as np

from saferl_dual.rl.ppo.compiled.products import affine, inner, product

# The rows that a thread takes at once, which fit in its cache. So results do not depend on the number of threads.
BLOCK = 256


@inner
def forward(weights: np.ndarray, layout: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
    """Return the input of each layer, and then the last one's output."""
    activations = [inputs]
    for depth in range(len(layout)):
        matrix, bias = _parts(weights, layout, depth)
        floor = 0.0
        if depth == len(layout) - 1:
            floor = -np.inf
        activations.append(affine(activations[depth], matrix.T, bias, floor))
    return activations


@inner
def backward(
    weights: np.ndarray, layout: np.ndarray, activations: list[np.ndarray], by_outputs: np.ndarray, gradient: np.ndarray
) -> None:
    """Write the perceptron's part of `gradient`, given the loss's derivative by its outputs."""
    ones = np.empty((1, len(by_outputs)), np.float32)
    ones.fill(1)
    for depth in range(len(layout) - 1, -1, -1):
        inputs = activations[depth]
        copy_into(gradient[layout[depth, 0] :], product(by_outputs.T, inputs))
        copy_into(gradient[layout[depth, 1] :], product(ones, by_outputs))
        if depth > 0:
            matrix, _ = _parts(weights, layout, depth)
            by_outputs = product(by_outputs, matrix)
            _zero_where_inactive(by_outputs.ravel(), inputs.ravel())


@inner
def copy_into(vector: np.ndarray, matrix: np.ndarray) -> None:
    """Write the matrix at the start of the vector. numba's own assignment of slices is slow to compile and to run."""
    values = matrix.ravel()
    for index in range(len(values)):
        vector[index] = values[index]


@inner
def _parts(weights: np.ndarray, layout: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Return views of a layer's matrix and bias."""
    inputs = layout[depth, 2]
    outputs = layout[depth, 3]
    matrix = weights[layout[depth, 0] :][: outputs * inputs]
    return matrix.reshape(outputs, inputs), weights[layout[depth, 1] :][:outputs]


@inner
def _zero_where_inactive(derivatives: np.ndarray, activations: np.ndarray) -> None:
    for index in range(len(derivatives)):
        derivatives[index] = derivatives[index] if activations[index] > 0 else np.float32(0)
