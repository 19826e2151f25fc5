"""The interquartile mean of several seeds, with a percentile bootstrap interval (Agarwal et al., 2021).

They describe a method's results, and never give a verdict.
"""

from typing import NamedTuple

import numpy as np

_RESAMPLES = 10_000


class Aggregate(NamedTuple):
    iqm: float
    lower: float
    upper: float


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter. A quarter is rounded down."""
    count = values.shape[-1]
    quarter = count // 4
    return np.sort(values)[..., quarter : count - quarter].mean(-1)


def aggregate(values: np.ndarray, confidence: float) -> Aggregate:
    """From a value for each seed. The interval is two-sided, and the same values always give the same one."""
    resampled = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    tail = (1 - confidence) / 2
    lower, upper = np.quantile(interquartile_mean(resampled), [tail, 1 - tail])
    return Aggregate(float(interquartile_mean(values)), float(lower), float(upper))
