"""The Green's function of (1 − ℓ²Δ)^k in d dimensions: a Matérn kernel with ν = k − d/2."""

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import k0, k1, kv

from saferl_dual.errors import InputError, check_amount

_MAX_SMOOTHNESS = 30


def _matern(smoothness: float, r: np.ndarray) -> np.ndarray:
    """Return 2^(1−ν)/Γ(ν) · r^ν·K_ν(r), which is 1 at r = 0."""
    if smoothness % 0.5 == 0:
        return _matern_by_recurrence(smoothness, r)
    # Near 0 the factors overflow, and the product is 1 to the last digit.
    r = r.clip(10 ** (-min(100, 250 / smoothness)), 1000)
    return 2 ** (1 - smoothness) / math.gamma(smoothness) * r**smoothness * kv(smoothness, r)


def _matern_by_recurrence(smoothness: float, r: np.ndarray) -> np.ndarray:
    """Return the same for a whole or half ν, which a whole order gives. It is ten times as fast as `kv`.

    The recurrence is M(ν+1) = M(ν) + r²·M(ν−1) / (4ν(ν−1)).
    """
    r = r.clip(1e-150, 1000)
    if smoothness == 0.5:
        return np.exp(-r)
    if smoothness == 1:
        return r * k1(r)
    if smoothness % 1 == 0:
        nu = 2.0
        previous = r * k1(r)
        current = previous + r * r * k0(r) / 2
    else:
        nu = 1.5
        previous = np.exp(-r)
        current = (1 + r) * previous
    while nu < smoothness:
        following = current + r * r * previous / (4 * nu * (nu - 1))
        previous = current
        current = following
        nu += 1
    return current


def sobolev_kernel(first: np.ndarray, second: np.ndarray, order: float, length_scale: float) -> np.ndarray:
    """Return the kernel between [n, d] and [m, d] points, as [n, m]."""
    dimensions = first.shape[1]
    check_amount("order", order)
    check_amount("length_scale", length_scale, positive=True)
    smoothness = order - dimensions / 2
    if smoothness <= 0:
        raise InputError(
            f"An order of {order:g} has no Green's function in {dimensions} dimensions: it must be above "
            f"{dimensions / 2:g}. Use order={dimensions // 2 + 1}, or pass a kernel of your own."
        )
    log_at_zero = (
        math.lgamma(smoothness) - math.lgamma(order) - dimensions * math.log(math.sqrt(4 * math.pi) * length_scale)
    )
    if smoothness > _MAX_SMOOTHNESS or abs(log_at_zero) > 600:
        raise InputError(
            f"An order of {order:g} in {dimensions} dimensions is beyond float64. Pass a kernel of your own."
        )
    return math.exp(log_at_zero) * _matern(smoothness, cdist(first, second) / length_scale)
