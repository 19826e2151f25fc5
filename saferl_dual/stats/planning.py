"""Student's t, for planning a test and for choosing between policies. It never gives a verdict."""

import math

import numpy as np
from scipy.special import stdtrit


def student_margin(values: np.ndarray, confidence: float) -> float:
    """The one-sided margin of the values' mean, if that is normally distributed. A rare large value defeats it."""
    if len(values) < 2:
        return math.inf
    return float(stdtrit(len(values) - 1, confidence) * values.std(ddof=1) / math.sqrt(len(values)))
