"""Bounds of probably approximately correct constrained learning, after Chamon's "Learning under requirements".

They are for planning: they hold for the worst case, and ask for far more data than a held-out verdict usually needs.
They assume losses within `loss_bound` that are `lipschitz` and convex in the model's output, the objective strongly so;
a class of models within `richness` (ν) of a convex one; and constraints that can be met strictly. `multipliers` (Δ) is
the largest ‖λ‖₁ at an optimum.
"""

import math
from bisect import bisect_left

from saferl_dual.errors import InputError, check_amount, check_count, check_probability

__all__ = ["dual_steps", "feasibility_gap", "largest_dual_rate", "optimality_gap", "sample_error", "samples_needed"]

_MOST = 2**62


def _check_not_negative(**amounts: float) -> None:
    for name, value in amounts.items():
        check_amount(name, value)


def _check_positive(**amounts: float) -> None:
    for name, value in amounts.items():
        check_amount(name, value, positive=True)


def sample_error(
    samples: int, vc_dimension: int, constraints: int, delta: float = 0.05, loss_bound: float = 1.0
) -> float:
    """ε = B·√((1 + log(4m/δ) + d·log 2N) / N), which bounds every sample mean's error with probability 1 − δ."""
    check_count("samples", samples, _MOST)
    check_count("vc_dimension", vc_dimension, _MOST)
    check_count("constraints", constraints, _MOST)
    check_probability("delta", delta)
    _check_positive(loss_bound=loss_bound)
    complexity = 1 + math.log(4 * constraints / delta) + vc_dimension * math.log(2 * samples)
    return loss_bound * math.sqrt(complexity / samples)


def samples_needed(
    error: float, vc_dimension: int, constraints: int, delta: float = 0.05, loss_bound: float = 1.0
) -> int:
    """Return the least number of samples N whose `sample_error` is at most `error`."""
    _check_positive(error=error)

    def is_enough(samples: int) -> bool:
        return sample_error(samples, vc_dimension, constraints, delta, loss_bound) <= error

    if not is_enough(_MOST):
        raise InputError(f"No possible number of samples gives an error of {error:g}. Allow a larger one.")
    return 1 + bisect_left(range(1, _MOST), True, key=is_enough)


def optimality_gap(error: float, multipliers: float, lipschitz: float = 1.0, richness: float = 0.0) -> float:
    """(1 + Δ)(Mν + ε), between the value of the sampled dual and that of the true problem."""
    _check_not_negative(error=error, multipliers=multipliers, lipschitz=lipschitz, richness=richness)
    return (1 + multipliers) * (lipschitz * richness + error)


def feasibility_gap(error: float, multipliers: float, lipschitz: float = 1.0, richness: float = 0.0) -> float:
    """(1 + Δ)^1.5·(M·√(Mν) + ε), by which a constraint may be passed on new data."""
    _check_not_negative(error=error, multipliers=multipliers, lipschitz=lipschitz, richness=richness)
    return (1 + multipliers) ** 1.5 * (lipschitz * math.sqrt(lipschitz * richness) + error)


def largest_dual_rate(error: float, constraints: int, loss_bound: float = 1.0) -> float:
    """η = 2ε / (mB²), the largest for which `dual_steps` holds."""
    _check_positive(error=error, constraints=constraints, loss_bound=loss_bound)
    return 2 * error / (constraints * loss_bound**2)


def dual_steps(multiplier_norm: float, rate: float, lipschitz: float, richness: float) -> int:
    """T = ⌈‖λ*‖² / (2ηMν)⌉ + 1, after which the Lagrangian is within (2 + Δ)(Mν + ε) + ρ of the optimum.

    ρ is how far each primal step is from its own optimum. It says nothing about the last iterate's feasibility.
    """
    _check_not_negative(multiplier_norm=multiplier_norm)
    _check_positive(rate=rate, lipschitz=lipschitz, richness=richness)
    return math.ceil(multiplier_norm**2 / (2 * rate * lipschitz * richness)) + 1
