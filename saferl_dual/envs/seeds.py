"""Separate ranges of episode seeds, so that no episode serves two purposes."""

from enum import IntEnum

import numpy as np

MAX_EPISODES = 10_000_000

# Safety-Gymnasium takes seeds under 2³². Each purpose has a quarter of them, and starts in that quarter's first half.
_QUARTER = 2**30


class Purpose(IntEnum):
    TRAINING = 0
    COMPARISON = 1
    VALIDATION = 2
    CERTIFICATE = 3


def first_seed(seed: int, purpose: Purpose, *occasion: int) -> int:
    """Where the episodes of `seed` begin. It is hashed, so that seeds 1 and 2 don't share all episodes but one."""
    offset = int(np.random.SeedSequence([int(seed), purpose, *occasion]).generate_state(1)[0])
    return purpose * _QUARTER + offset % (_QUARTER // 2)
