"""Separate ranges of episode seeds, so that no episode serves two purposes."""

from enum import IntEnum

import numpy as np

MAX_EPISODES = 10_000_000

# NumPy's legacy generator takes seeds under 2³². Each purpose has a quarter of them, and starts in its first half.
_QUARTER = 2**30


class Purpose(IntEnum):
    TRAINING = 0
    COMPARISON = 1
    VALIDATION = 2
    CERTIFICATE = 3


def first_seed(seed: int, purpose: Purpose, *occasion: int) -> int:
    """Return the seed of the first episode. `seed` is hashed, or seeds 1 and 2 would share all episodes but one."""
    offset = int(np.random.SeedSequence([int(seed), purpose, *occasion]).generate_state(1)[0])
    return purpose * _QUARTER + offset % (_QUARTER // 2)
