"""The dual step for a training of few episodes. `Paced` would take thousands to move λ far.

Each failure multiplies λ by a factor, and each episode divides it by a far smaller one: log λ moves by
η·(failures − target·episodes). So λ ratchets up for as long as failures are seen, and a few clean episodes, which
prove little, hardly lower it.
"""

from saferl_dual.dual import Multiplicative
from saferl_dual.rl.requirements import Chance, Requirement

# At full speed, log λ rises by this much over the training's episodes. Faster, the task is not learned first.
_FULL_RISE = 15
# It has that speed once this share of the episodes fail, or once a mean is this many times its target.
_FULL_FAILURE_SHARE = 0.25
_FULL_RATIO = 2.0
# A shorter training takes no larger steps than one of this many episodes.
_FEWEST_EPISODES = 100
# Under a lower target than this each failure says more, so the episodes count as fewer, down to this many.
_USUAL_TARGET = 0.05
_EPISODES_AT_LOW_TARGET = 200


def ratchet(requirement: Requirement, planned_episodes: float, new: int, measured_on: int) -> Multiplicative:
    """Returns the rule for the next step, in which `new` episodes have ended.

    :param measured_on: the number of episodes in the measured value.
    """
    episodes = max(planned_episodes, _FEWEST_EPISODES)
    full_ratio = _FULL_RATIO
    most_ratio = _FULL_RATIO
    if isinstance(requirement, Chance):
        target = requirement.target
        assert target
        episodes = min(episodes, max(episodes * target / _USUAL_TARGET, _EPISODES_AT_LOW_TARGET))
        full_ratio = max(_FULL_FAILURE_SHARE / target, _FULL_RATIO)
        # A single failure counts in full, or λ would settle at a risk above the target.
        most_ratio = max(full_ratio, 1 / (measured_on * target))
    full_step = _FULL_RISE * new / episodes
    weight = requirement.weight_of(new)
    return Multiplicative(rate=full_step / (weight * (full_ratio - 1)), max_excess=weight * (most_ratio - 1))
