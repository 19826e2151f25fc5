"""What a multiplier says about its requirement."""

from dataclasses import dataclass

from torch import Tensor

_FEWEST_STEPS = 30
_STEADY = 0.8
_ALL_ALONG = 0.6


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
    """From the latest λ, as [steps kept, entries]. Growth counts if at its pace it would explain most of λ."""
    if len(multipliers) < _FEWEST_STEPS:
        return False
    sizes = multipliers.abs().double()
    early, middle, late = (part.mean(0) for part in sizes[len(sizes) // 4 :].tensor_split(3))
    pace = (late - middle) / (len(sizes) / 4)
    grows = (late - middle >= _STEADY * (middle - early)) & (middle > early) & (pace * steps > _ALL_ALONG * late)
    return bool((grows | (late >= 0.99 * cap) | (late > 1e30)).any())
