"""The dual core. A requirement is a measured value and a bound; this package owns its multiplier λ."""

from saferl_dual.dual.constraint import Constraint, Dual
from saferl_dual.dual.pointwise import Pointwise
from saferl_dual.dual.prices import Price
from saferl_dual.dual.rates import Rate, rate
from saferl_dual.dual.rules import PI, Ascent, Augmented, Fixed, Multiplicative, Paced, Rule
from saferl_dual.dual.samplers import PGD, Metropolis

__all__ = [
    "PGD",
    "PI",
    "Ascent",
    "Augmented",
    "Constraint",
    "Dual",
    "Fixed",
    "Metropolis",
    "Multiplicative",
    "Paced",
    "Pointwise",
    "Price",
    "Rate",
    "Rule",
    "rate",
]
