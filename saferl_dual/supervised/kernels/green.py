"""The Green's function of (1 − ℓ²Δ)^k in d dimensions: a Matérn kernel with ν = k − d/2."""

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import k0, k1, kv

from saferl_dual.errors import InputError, check_amount

_MAX_SMOOTHNESS = 30


def _shape(smoothness: float, r: np.ndarray) -> np.ndarray:
    """2^(1−ν)/Γ(ν) · r^ν·K_ν(r), which is 1 at r = 0."""
    if smoothness % 0.5:
        # Near 0 the factors overflow, and the product is 1 to the last digit.
        r = r.clip(10 ** (-min(100, 250 / smoothness)), 1000)
        return 2 ** (1 - smoothness) / math.gamma(smoothness) * r**smoothness * kv(smoothness, r)
    # A whole order gives a whole or half ν, and a recurrence that is ten times as fast as kv.
    r = r.clip(1e-150, 1000)
    if smoothness % 1:
        reached, current = 0.5, np.exp(-r)
        following = (1 + r) * current
    else:
        reached, current = 1.0, r * k1(r)
        following = current + r * r * k0(r) / 2 if smoothness > 1 else current
    while reached < smoothness - 1:
        reached += 1
        current, following = following, following + r * r * current / (4 * reached * (reached - 1))
    return current if reached == smoothness else following


def sobolev_kernel(first: np.ndarray, second: np.ndarray, order: float, length_scale: float) -> np.ndarray:
    dimensions = first.shape[1]
    check_amount("order", order)
    check_amount("length_scale", length_scale, positive=True)
    if (smoothness := order - dimensions / 2) <= 0:
        raise InputError(
            f"An order of {order:g} has no Green's function in {dimensions} dimensions: it must be above "
            f"{dimensions / 2:g}. Use order={dimensions // 2 + 1}, or pass a kernel of your own."
        )
    at_zero = (
        math.lgamma(smoothness) - math.lgamma(order) - dimensions * math.log(math.sqrt(4 * math.pi) * length_scale)
    )
    if smoothness > _MAX_SMOOTHNESS or abs(at_zero) > 600:
        raise InputError(
            f"An order of {order:g} in {dimensions} dimensions is beyond float64. Pass a kernel of your own."
        )
    return math.exp(at_zero) * _shape(smoothness, cdist(first, second) / length_scale)
