"""The dual core. A requirement is a measured value and a bound; this package owns its multiplier λ."""

from saferl_dual.dual.constraint import Constraint, Dual
from saferl_dual.dual.rules import PI, Ascent, Fixed, Multiplicative, Rule

__all__ = ["PI", "Ascent", "Constraint", "Dual", "Fixed", "Multiplicative", "Rule"]
