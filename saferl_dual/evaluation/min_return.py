"""The requirement that the mean return be at least some value."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.stats.means import mean_lower_bound
from saferl_dual.stats.sequential import SequentialTest
from saferl_dual.stats.verdicts import AtLeast

# Its name among the requirements, and its kind.
RETURN = "return"
MIN_RETURN = "min_return"
# Returns are sums of float32 rewards, so one may fall short of the true worst by this share of it.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class MinReturn:
    """E[return] ≥ `bound`. Only with `worst`, the least that an episode can return, can a test show that it holds."""

    bound: float
    worst: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("min_return", self.bound), ("worst_return", self.worst)):
            if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
                raise InputError(f"{name} must be a finite number, not {value!r}.")

    @property
    def needs_range(self) -> bool:
        return self.worst is None

    @property
    def _least(self) -> float:
        return -math.inf if self.worst is None else float(self.worst)

    def losses(self, returns: np.ndarray) -> np.ndarray:
        """The negated returns, on whose mean this requirement is an upper bound."""
        below = returns[returns < self._least - _ROUNDING * max(abs(self._least), 1)]
        if len(below):
            raise InputError(
                f"An episode returned {below[0]:g}, less than the worst_return of {self._least:g}. No bound would be "
                "valid. State the least that a whole episode can return (--worst-return)."
            )
        return -returns.clip(self._least)

    def sequential_test(self, confidence: float) -> SequentialTest:
        """It takes the `losses`."""
        return SequentialTest(-float(self.bound), (-math.inf, -self._least), confidence)

    def judge(self, returns: np.ndarray, confidence: float, sequential: bool) -> AtLeast:
        losses = self.losses(returns)
        if sequential:
            lower = -self.sequential_test(confidence).judge(losses).upper
        else:
            lower = mean_lower_bound(-losses, self._least, confidence)
        return AtLeast(float(returns.mean()), lower, math.inf, float(self.bound))

    def to_dict(self) -> dict[str, Any]:
        worst = None if self.worst is None else float(self.worst)
        return {"kind": MIN_RETURN, "bound": float(self.bound), "worst_return": worst}
