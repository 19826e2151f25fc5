"""Student's t, for planning a test and for choosing between policies. It never gives a verdict."""

import math

import numpy as np
from scipy.special import stdtrit


def student_margin(values: np.ndarray, confidence: float) -> float:
    """Return the mean's one-sided margin, if the mean is normally distributed. A rare large value defeats that."""
    if len(values) < 2:
        return math.inf
    return float(stdtrit(len(values) - 1, confidence) * values.std(ddof=1) / math.sqrt(len(values)))
