"""How far under δ to aim, and how many episodes a certificate takes."""

import math

from saferl_dual.errors import InputError, check_probability
from saferl_dual.stats.binomial import certifiable_probability

SMALLEST_DELTA = 1e-5
USUAL_DELTA = 0.05
CONFIDENCE = 0.95
_POWER = 0.9


def check_delta(delta: float) -> None:
    check_probability("delta", delta)
    if delta < SMALLEST_DELTA:
        raise InputError(
            f"delta must be {SMALLEST_DELTA:g} or more, not {delta:g}: a certificate takes 100/δ episodes."
        )


def _per_delta(count: int, delta: float) -> int:
    return math.ceil(round(count / delta, 6))


def default_episodes(delta: float, engine: str) -> int:
    return max(10_000, _per_delta(100, delta)) if engine == "native" else _per_delta(50, delta)


def validation_episodes(delta: float, engine: str) -> int:
    """For each checkpoint: as many as the engine plays in a small share of the training's time."""
    return _per_delta({"native": 200, "mujoco": 10, "gymnasium": 50}[engine], delta)


def default_target(delta: float, confidence: float = CONFIDENCE) -> float:
    """The risk that 50/δ episodes certify nine times in ten: about 0.6 δ. A dual method settles at its target."""
    return certifiable_probability(delta, _per_delta(50, delta), confidence, _POWER)


def check_target(target: float, delta: float) -> None:
    check_probability("target", target)
    if target > delta:
        raise InputError(f"target ({target:g}) is the risk that training aims at, so it must not pass δ ({delta:g}).")
