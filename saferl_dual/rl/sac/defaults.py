"""SAC's settings that follow from the task and from the length of the training."""

import math

import numpy as np
from torch import Tensor

from saferl_dual.rl.policy import NOISE_SETTLES_AT

# The decisions of all environments between two rounds of gradient steps, and the fewest in each.
_ROLLOUT_DECISIONS = 128
_FEWEST_DECISIONS_EACH = 8
# A training of this many decisions, or fewer, has a gradient step for each.
_SHORT_TRAINING = 25_000
_FEWEST_UPDATES_EACH = 0.25
# The discount looks ahead over a fifth of the longest episode, within these limits (Hansen, Su and Wang, 2024).
_HORIZONS_IN_EPISODE = 5
_GAMMA_RANGE = (0.95, 0.99)
# The final standard deviation of the noise, as a share of the first.
_FINAL_NOISE_SHARE = 0.4


def default_train_freq(num_envs: int) -> int:
    return max(_ROLLOUT_DECISIONS // num_envs, _FEWEST_DECISIONS_EACH)


def updates_for_each_decision(planned_decisions: int) -> float:
    """The update-to-data ratio: √(25,000 / decisions), clipped to [0.25, 1], which keeps a long training quick."""
    return float(np.clip(math.sqrt(_SHORT_TRAINING / planned_decisions), _FEWEST_UPDATES_EACH, 1))


def gamma_for(longest_episode: float) -> float:
    return float(np.clip(1 - _HORIZONS_IN_EPISODE / longest_episode, *_GAMMA_RANGE))


def entropy_of(noise: Tensor, progress: float) -> float:
    """The target entropy: that of a Gaussian whose standard deviations fall from `noise` during training."""
    log_noise = noise.log() + math.log(_FINAL_NOISE_SHARE) * min(1.0, progress / NOISE_SETTLES_AT)
    return float((log_noise + math.log(math.tau * math.e) / 2).sum())
