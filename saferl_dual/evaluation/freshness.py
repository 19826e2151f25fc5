"""Whether episodes are fresh draws. Equal episodes alone prove nothing: a grid world has few different ones."""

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

# Independent episodes are taken for repeats about once in this many evaluations.
_ODDS = 1e9
# With no more different episodes than this, two evaluations may agree by chance.
_FEW_DIFFERENT = 10
_PRIME = 2**45 - 55
REMEDY = "Let reset(seed=...) decide all that is random: call super().reset(seed=seed), and draw from self.np_random."


class Randomness(NamedTuple):
    """What an environment's generators showed."""

    is_drawn: bool  # whether any was drawn from
    shared: str | None  # the name of one that began alike in several copies, and was drawn from


@cache
def _weights(width: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).integers(2**31, size=width, dtype=np.int32) | 1).to(device)


def fingerprint(parts: Sequence[Tensor], earlier: Tensor | int = 0) -> Tensor:
    """A hash, [N], of each copy's rows and of an earlier hash. A float64 holds it exactly."""
    bits = torch.cat([part.float().reshape(len(part), -1) for part in parts], 1).view(torch.int32)
    return (earlier * 65_599 + ((bits ^ (bits >> 16)) * _weights(bits.shape[1], bits.device)).sum(1)) % _PRIME


def is_varied(traces: np.ndarray) -> bool:
    return len(set(traces)) > _FEW_DIFFERENT


def is_replay(traces: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether episodes with other seeds were the same ones, in the same order."""
    return is_varied(traces) and bool((traces == earlier[: len(traces)]).all())


def look_at_generators(envs: VecEnv) -> set[GeneratorState]:
    batched = as_batched(envs)
    base = base_of(batched)
    if isinstance(base, EnvPool):
        return {state for states in base.apply(generator_states) for state in states}
    if isinstance(base, SubprocVecEnv | AsyncVectorEnv):
        # All that can be seen in other people's workers.
        copies = enumerate(base.get_attr("np_random"))
        return {state_of("np_random", each)._replace(place=(0, index)) for index, each in copies}
    owners = base.envs if isinstance(base, DummyVecEnv | SyncVectorEnv) else [getattr(batched, "source", base), base]
    return set(generator_states(*owners))


def randomness_of(looks: Sequence[set[GeneratorState]]) -> Randomness:
    """From a look after the reset, and one or two after episodes have ended."""
    earlier = {state.digest for state in looks[-2]}
    drawn = {state.name for state in looks[-1] if not state.is_unused and state.digest not in earlier}
    alike = Counter((state.name, state.digest) for state in looks[0])
    # Gymnasium's own may be drawn from in a reset alone, and then looks the same at every look.
    used = drawn | {state.name for state in looks[0] if state.name.endswith("np_random") and not state.is_unused}
    return Randomness(
        bool(drawn), min((name for (name, _), count in alike.items() if count > 1 and name in used), default=None)
    )


def _has_equal_columns(marks: np.ndarray) -> bool:
    """Beyond chance: given its entries, each order of a column of independent ones is as likely as any other."""
    rows, count = marks.shape
    for column, equal in zip(*np.unique(marks.T, axis=0, return_counts=True), strict=True):
        if equal > 1:
            log_orders = gammaln(rows + 1) - gammaln(np.unique(column, return_counts=True)[1] + 1).sum()
            log_choices = gammaln(count + 1) - gammaln(equal + 1) - gammaln(count - equal + 1)
            if (equal - 1) * log_orders - log_choices > math.log(_ODDS):
                return True
    return False


def repetition(starts: np.ndarray, traces: np.ndarray, copies: int, randomness: Randomness) -> str | None:
    """How the episodes repeat each other, if they do. Copy i has run episodes i, i + `copies`, and so on."""
    if randomness.shared:
        return f"its copies draw the same random numbers, from {randomness.shared}"
    if len(traces) > 1 and (traces == traces[0]).all() and not randomness.is_drawn:
        return f"all {len(traces):,} episodes are one and the same, and nothing random was seen to be drawn"
    for what, marks in (("episodes", traces), ("starts", starts)) if len(traces) >= copies else ():
        table = marks[: len(marks) // copies * copies].reshape(-1, copies)
        if _has_equal_columns(table):
            return f"its copies have the same {what} as each other"
        if _has_equal_columns(table.T):
            return f"each copy has the same {what} again and again"
    return None
