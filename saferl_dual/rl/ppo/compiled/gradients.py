"""The gradient of the loss in ../loss.py for a Gaussian policy, written out. Blocks of rows run on all the threads."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from saferl_dual.envs.kernels.jit import cached_kernels
from saferl_dual.rl.ppo.compiled.layers import BLOCK, backward, forward
from saferl_dual.rl.ppo.compiled.products import inner

_LOG_ROOT_TAU = math.log(math.tau) / 2
# The order of the networks, and of the losses.
_ACTOR, _CRITIC, _COST_CRITIC, _ENTROPY = range(4)


class Columns(NamedTuple):
    """The flattened `Rollout` fields with these names."""

    inputs: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    context: np.ndarray
    cost_returns: np.ndarray
    cost_weights: np.ndarray


class Model(NamedTuple):
    """The networks' layouts, the policy's action scales, [A], and the loss's coefficients."""

    actor: np.ndarray
    critic: np.ndarray
    cost_critic: np.ndarray
    log_std_start: int
    centre: np.ndarray
    unit: np.ndarray
    reach: np.ndarray
    free_overshoot: float
    clip_range: float
    ent_coef: float
    vf_coef: float


class Block(NamedTuple):
    """Some rows of a minibatch, and where their results go. The gradient and the losses are sums over the rows."""

    rows: np.ndarray
    gradient: np.ndarray
    losses: np.ndarray
    log_ratios: np.ndarray


@inner
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inner
def _actor_derivative(
    outputs: np.ndarray, log_stds: np.ndarray, model: Model, columns: Columns, block: Block
) -> np.ndarray:
    """Return the loss's derivative by the actor's outputs, and write the one by log σ.

    With z = (mean − action)/σ, ∂log π/∂mean = −z/σ and ∂log π/∂log σ = z² − 1.
    """
    count, size = outputs.shape
    distances = np.empty((count, size), np.float32)
    entropy = 0.0
    for i in range(count):
        block.log_ratios[i] = -columns.log_probs[block.rows[i]]
    for axis in range(size):
        deviation = math.exp(log_stds[axis]) * model.unit[axis]
        offset = math.log(deviation) + _LOG_ROOT_TAU
        entropy += offset + 0.5
        for i in range(count):
            mean = outputs[i, axis] * model.unit[axis] + model.centre[axis]
            distance = (mean - columns.actions[block.rows[i], axis]) / deviation
            distances[i, axis] = distance
            block.log_ratios[i] -= 0.5 * distance * distance + offset
    block.losses[_ENTROPY] = -entropy * count

    by_log_probs = np.zeros(count, np.float32)
    for i in range(count):
        advantage = columns.advantages[block.rows[i]]
        ratio = math.exp(block.log_ratios[i])
        unclipped = advantage * ratio
        clipped = advantage * (1 + _clip(ratio - 1, model.clip_range))
        if abs(ratio - 1) > model.clip_range and clipped < unclipped:
            block.losses[_ACTOR] -= clipped
        else:
            block.losses[_ACTOR] -= unclipped
            by_log_probs[i] = -unclipped

    by_outputs = np.empty((count, size), np.float32)
    for axis in range(size):
        by_log_std = -model.ent_coef * count
        unit_in_reaches = model.unit[axis] / model.reach[axis]
        unit_in_deviations = math.exp(-log_stds[axis])
        for i in range(count):
            distance = distances[i, axis]
            by_log_std += by_log_probs[i] * (distance * distance - 1)
            extent = outputs[i, axis] * unit_in_reaches
            by_overshoot = 2 * (extent - _clip(extent, model.free_overshoot)) * unit_in_reaches / size
            by_outputs[i, axis] = by_overshoot - by_log_probs[i] * distance * unit_in_deviations
        block.gradient[model.log_std_start + axis] = by_log_std
    return by_outputs


@inner
def _critic_derivative(values: np.ndarray, model: Model, columns: Columns, block: Block) -> np.ndarray:
    by_values = np.empty(values.shape, np.float32)
    for i in range(len(values)):
        error = values[i, 0] - columns.returns[block.rows[i]]
        block.losses[_CRITIC] += error * error
        by_values[i, 0] = 2 * model.vf_coef * error
    return by_values


@inner
def _cost_critic_derivative(values: np.ndarray, columns: Columns, block: Block) -> np.ndarray:
    count, costs = values.shape
    by_values = np.empty(values.shape, np.float32)
    for k in range(costs):
        for i in range(count):
            error = values[i, k] - columns.cost_returns[block.rows[i], k]
            weight = columns.cost_weights[block.rows[i], k] / costs
            block.losses[_COST_CRITIC] += weight * error * error
            by_values[i, k] = 2 * weight * error
    return by_values


@inner
def _inputs(columns: Columns, rows: np.ndarray, context_size: int) -> np.ndarray:
    """Return the features of these rows, followed by this many columns of their context."""
    width = columns.inputs.shape[1]
    inputs = np.empty((len(rows), width + context_size), np.float32)
    for i in range(len(rows)):
        for axis in range(width):
            inputs[i, axis] = columns.inputs[rows[i], axis]
        for axis in range(context_size):
            inputs[i, width + axis] = columns.context[rows[i], axis]
    return inputs


@inner
def _fill_block(weights: np.ndarray, model: Model, columns: Columns, block: Block) -> None:
    inputs = _inputs(columns, block.rows, 0)
    # As a loop, so that the passes are compiled once.
    for network, layout in enumerate((model.actor, model.critic, model.cost_critic)):
        if network == _COST_CRITIC:
            inputs = _inputs(columns, block.rows, columns.context.shape[1])
        activations = forward(weights, layout, inputs)
        outputs = activations[-1]
        if network == _ACTOR:
            by_outputs = _actor_derivative(outputs, weights[model.log_std_start :], model, columns, block)
        elif network == _CRITIC:
            by_outputs = _critic_derivative(outputs, model, columns, block)
        else:
            by_outputs = _cost_critic_derivative(outputs, columns, block)
        backward(weights, layout, activations, by_outputs, block.gradient)


def _kernel(source_digest: str, cache: bool) -> Callable[..., Any]:
    """Define the kernel. It returns `source_digest` only so that numba's cache key includes it."""

    @njit(parallel=True, cache=cache)
    def fill_gradients(
        weights: np.ndarray,
        model: Model,
        columns: Columns,
        rows: np.ndarray,
        gradients: np.ndarray,
        losses: np.ndarray,
        log_ratios: np.ndarray,
    ) -> str:
        for index in prange(len(gradients)):
            first = index * BLOCK
            stop = first + BLOCK
            block = Block(rows[first:stop], gradients[index], losses[index], log_ratios[first:stop])
            _fill_block(weights, model, columns, block)
        return source_digest

    return fill_gradients


_fill_gradients = cached_kernels(_kernel)


class Gradient(NamedTuple):
    vector: np.ndarray  # laid out as the weights are
    losses: np.ndarray  # of the policy gradient, the critic, the cost critic and the entropy
    log_ratios: np.ndarray  # [B]


def gradient_of(weights: np.ndarray, model: Model, columns: Columns, rows: np.ndarray) -> Gradient:
    """Return the gradient of the minibatch with these rows. The blocks' sums are always added in the same order."""
    blocks = math.ceil(len(rows) / BLOCK)
    gradients = np.empty((blocks, len(weights)), np.float32)
    losses = np.zeros((blocks, 4), np.float32)
    log_ratios = np.empty(len(rows), np.float32)
    _fill_gradients(weights, model, columns, rows, gradients, losses, log_ratios)
    return Gradient(gradients.sum(0) / len(rows), losses.sum(0) / len(rows), log_ratios)
