"""What a multiplier says about its requirement."""

from dataclasses import dataclass

from torch import Tensor

_FEWEST_STEPS = 30
# Growth is steady if the last quarter's rise is at least this share of the rise before it.
_STEADY_SHARE = 0.8
# It has lasted if, at its latest pace over all the steps, it would explain this share of λ.
_EXPLAINED_SHARE = 0.6


@dataclass(frozen=True)
class Price:
    """`multiplier` is what the objective would gain, near the optimum, for each unit by which the bound were loosened.

    `relaxation` is how far resilience has loosened it. A requirement `looks_infeasible` while its λ grows steadily, or
    sits at its cap: a training that is far too short looks the same.
    """

    multiplier: float | list[float]
    relaxation: float | list[float]
    looks_infeasible: bool


def grows_without_end(multipliers: Tensor, steps: int, cap: float) -> bool:
    """Tell whether any λ grows steadily or sits at its cap. `multipliers` is the history, as [steps kept, entries]."""
    if len(multipliers) < _FEWEST_STEPS:
        return False
    sizes = multipliers.abs().double()
    last_three_quarters = sizes[len(sizes) // 4 :].tensor_split(3)
    early, middle, late = (quarter.mean(0) for quarter in last_three_quarters)
    pace = (late - middle) / (len(sizes) / 4)
    is_steady = (middle > early) & (late - middle >= _STEADY_SHARE * (middle - early))
    has_lasted = pace * steps > _EXPLAINED_SHARE * late
    is_at_limit = (late >= 0.99 * cap) | (late > 1e30)
    return bool(((is_steady & has_lasted) | is_at_limit).any())
