"""Checks that an evaluation's episodes are independent draws, and not repeats.

Equal episodes alone prove nothing, since a grid world has few different ones.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from scipy.special import gammaln
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from torch import Tensor

from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.adapters.base import base_of
from saferl_dual.envs.generators import GeneratorState, generator_states, state_of
from saferl_dual.envs.pool import EnvPool

# Independent episodes are mistaken for repeats about once in this many evaluations.
_ODDS = 1e9
# With no more different episodes than this, two evaluations may agree by chance.
_FEW_DIFFERENT = 10
_PRIME = 2**45 - 55
REMEDY = "Let reset(seed=...) decide all that is random: call super().reset(seed=seed), and draw from self.np_random."


class Randomness(NamedTuple):
    """What was seen of an environment's random generators."""

    is_drawn: bool  # whether any was drawn from
    shared: str | None  # the name of one that began alike in several environments, and was drawn from


@cache
def _weights(width: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).integers(2**31, size=width, dtype=np.int32) | 1).to(device)


def fingerprint(parts: Sequence[Tensor], earlier: Tensor | int = 0) -> Tensor:
    """Return a hash, [N], of each environment's rows and of an earlier hash. A float64 holds it exactly."""
    numbers = torch.cat([part.float().reshape(len(part), -1) for part in parts], 1)
    bits = numbers.view(torch.int32)
    mixed = (bits ^ (bits >> 16)) * _weights(bits.shape[1], bits.device)
    return (earlier * 65_599 + mixed.sum(1)) % _PRIME


def is_varied(traces: np.ndarray) -> bool:
    """Whether these fingerprints of episodes are so diverse that two evaluations would not agree by chance."""
    return len(set(traces)) > _FEW_DIFFERENT


def is_replay(traces: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether episodes with other seeds were the same ones, in the same order."""
    return is_varied(traces) and bool((traces == earlier[: len(traces)]).all())


def look_at_generators(envs: VecEnv) -> set[GeneratorState]:
    """Return the present states of all the random generators that can be found, in any process."""
    batched = as_batched(envs)
    base = base_of(batched)
    if isinstance(base, EnvPool):
        return set().union(*base.apply(generator_states))
    if isinstance(base, SubprocVecEnv | AsyncVectorEnv):
        # In SB3's and Gymnasium's workers, only this one can be reached.
        generators = enumerate(base.get_attr("np_random"))
        return {state_of("np_random", each)._replace(place=(0, index)) for index, each in generators}
    if isinstance(base, DummyVecEnv | SyncVectorEnv):
        return set(generator_states(*base.envs))
    return set(generator_states(getattr(batched, "source", base), base))


def randomness_of(looks: Sequence[set[GeneratorState]]) -> Randomness:
    """Compare the generators' states after the reset, `looks[0]`, and one or two times after episodes have ended."""
    at_reset = looks[0]
    earlier_digests = {state.digest for state in looks[-2]}
    drawn = {state.name for state in looks[-1] if not state.is_unused and state.digest not in earlier_digests}
    # Gymnasium's np_random may be drawn from only in a reset, and then it is the same at every look.
    drawn_in_reset = {state.name for state in at_reset if state.name.endswith("np_random") and not state.is_unused}
    used = drawn | drawn_in_reset

    counts = Counter((state.name, state.digest) for state in at_reset)
    shared = [name for (name, _), count in counts.items() if count > 1 and name in used]
    return Randomness(is_drawn=bool(drawn), shared=min(shared, default=None))


def _has_equal_columns(table: np.ndarray) -> bool:
    """Whether more of its columns are equal than chance explains.

    If the entries are independent, every order of a column's entries is equally likely. So k given columns with those
    entries are equal with probability orders^−(k − 1), and there are C(columns, k) ways to choose them.
    """
    rows, columns = table.shape
    distinct_columns, counts = np.unique(table.T, axis=0, return_counts=True)
    for column, equal in zip(distinct_columns, counts, strict=True):
        if equal == 1:
            continue
        _, entry_counts = np.unique(column, return_counts=True)
        log_orders = gammaln(rows + 1) - gammaln(entry_counts + 1).sum()
        log_choices = gammaln(columns + 1) - gammaln(equal + 1) - gammaln(columns - equal + 1)
        if (equal - 1) * log_orders - log_choices > math.log(_ODDS):
            return True
    return False


def repetition(starts: np.ndarray, traces: np.ndarray, num_envs: int, randomness: Randomness) -> str | None:
    """Say how the episodes repeat each other, if they do.

    `starts` and `traces` are fingerprints of each episode's first observation and of all its steps. Environment i has
    run episodes i, i + `num_envs`, and so on.
    """
    if randomness.shared:
        return f"the environments draw the same random numbers, from {randomness.shared}"
    if len(traces) > 1 and (traces == traces[0]).all() and not randomness.is_drawn:
        return f"all {len(traces):,} episodes are one and the same, and nothing random was seen to be drawn"
    rounds = len(traces) // num_envs
    if rounds == 0:
        return None
    for what, fingerprints in (("episodes", traces), ("starts", starts)):
        table = fingerprints[: rounds * num_envs].reshape(rounds, num_envs)
        if _has_equal_columns(table):
            return f"the environments have the same {what} as each other"
        if _has_equal_columns(table.T):
            return f"each environment has the same {what} again and again"
    return None
