"""How many episodes a certificate and a validation take by default. For a sequential test, these are the most."""

import math

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import MAX_EPISODES

_FEWEST_FAST_EPISODES = 4_000
# Where episodes are slow, selection plans for this share of training's steps. A last episode that runs over then still
# leaves it under a third.
SELECTION_SHARE = 0.3


def certificate_episodes(engine: Engine, delta: float, sequential: bool = False) -> int:
    """A sequential test needs more where the risk is near δ, and seldom comes to them."""
    if engine.traits.is_fast:
        return max(_FEWEST_FAST_EPISODES, _per_delta(100, delta))
    if sequential:
        return _per_delta(100, delta)
    return fixed_episodes(delta)


def fixed_episodes(delta: float) -> int:
    """For a test of a fixed count, where episodes are slow."""
    return _per_delta(50, delta)


def validation_episodes(engine: Engine, delta: float, sequential: bool = False) -> int:
    """The most for each checkpoint. A `sequential` validation is limited by its steps instead, and may have more."""
    return _per_delta(200 if sequential else engine.traits.validation_factor, delta)


def _per_delta(count: int, delta: float) -> int:
    return min(math.ceil(round(count / delta, 6)), MAX_EPISODES)
