"""How many episodes a certificate and a validation take by default. For a sequential test, these are the most."""

import math

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import MAX_EPISODES

_FEWEST_FAST_EPISODES = 4_000


def certificate_episodes(engine: Engine, delta: float, sequential: bool = False) -> int:
    """A sequential test needs more where the risk is near δ, and seldom comes to them."""
    if engine.traits.is_fast:
        return max(_FEWEST_FAST_EPISODES, _per_delta(100, delta))
    return _per_delta(100 if sequential else 50, delta)


def validation_episodes(engine: Engine, delta: float, sequential: bool = False) -> int:
    """For each checkpoint: as many as take a small share of the training's time."""
    return _per_delta(200 if sequential else engine.traits.validation_factor, delta)


def _per_delta(count: int, delta: float) -> int:
    return min(math.ceil(round(count / delta, 6)), MAX_EPISODES)
