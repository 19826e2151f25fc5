"""SAC's settings that follow from the task and from the length of the training."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from saferl_dual.rl.policy import NOISE_SETTLES_AT

# The decisions of all environments between two rounds of gradient steps, and the fewest in each.
_ROLLOUT_DECISIONS = 128
_FEWEST_DECISIONS_EACH = 8
# A training of this many decisions, or fewer, has a gradient step for each.
_SHORT_TRAINING = 25_000
_FEWEST_UPDATES_EACH = 0.25
_MOST_GAMMA = 0.99
# The final standard deviation of the noise, as a share of the first.
_FINAL_NOISE_SHARE = 0.4


@dataclass(frozen=True)
class Regime:
    """The settings that differ between learning from scratch and learning a correction to a clone.

    :param horizons: γ = 1 − horizons / the longest episode's length (Hansen, Su and Wang, 2024).
    :param update_share: multiplies the update-to-data ratio.
    :param actor_rate: the actor's learning rate, as a share of the critics'.
    :param actor_ramp: the gradient steps over which it rises from 0.
    :param caution: that of `SACUpdate`.
    :param cost_blur: the cost critics' n inputs get Gaussian noise, with a standard deviation of cost_blur·√n.
    :param most_dual_episodes: the dual step size is set as if training had at most this many episodes.
    """

    horizons: float
    least_gamma: float
    update_share: float = 1.0
    actor_rate: float = 1.0
    actor_ramp: int = 1
    caution: float = 0.0
    cost_blur: float = 0.0
    most_dual_episodes: float = math.inf

    def gamma(self, longest_episode: float) -> float:
        return float(np.clip(1 - self.horizons / longest_episode, self.least_gamma, _MOST_GAMMA))

    def updates_for_each_decision(self, planned_decisions: int) -> float:
        """The usual ratio is √(25,000 / decisions), clipped to [0.25, 1], which keeps a long training quick."""
        usual = np.clip(math.sqrt(_SHORT_TRAINING / planned_decisions), _FEWEST_UPDATES_EACH, 1)
        return self.update_share * float(usual)

    def actor_rate_after(self, updates: int) -> float:
        return self.actor_rate * min(1.0, (updates + 1) / self.actor_ramp)


FROM_SCRATCH = Regime(horizons=5, least_gamma=0.95)
# The critics know only actions near the clone's, whose effect is small beside an episode's luck. Failures are few, and
# critics would learn them by heart. The clone already looks after the far future, and has learned the task.
FROM_A_CLONE = Regime(
    horizons=10,
    least_gamma=0.9,
    update_share=0.5,
    actor_rate=0.5,
    actor_ramp=4000,
    caution=2.0,
    cost_blur=0.08,
    most_dual_episodes=1000,
)


def default_train_freq(num_envs: int) -> int:
    return max(_ROLLOUT_DECISIONS // num_envs, _FEWEST_DECISIONS_EACH)


def entropy_of(noise: Tensor, progress: float) -> float:
    """The target entropy: that of a Gaussian whose standard deviations fall from `noise` during training."""
    log_noise = noise.log() + math.log(_FINAL_NOISE_SHARE) * min(1.0, progress / NOISE_SETTLES_AT)
    return float((log_noise + math.log(math.tau * math.e) / 2).sum())
