"""What a certificate of a fixed number of episodes can show, for a budget that must choose that number."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from saferl_dual.envs.seeds import MAX_EPISODES
from saferl_dual.evaluation.counts import fixed_episodes
from saferl_dual.rl.requirement_sets import rarest
from saferl_dual.rl.requirements import Chance, CVaR, MeanCost, Requirement
from saferl_dual.stats.binomial import certifiable_probability, fewest_trials, upper_bound
from saferl_dual.stats.means import cvar_upper_bound

# A requirement that no test can show to be met still gets this many episodes, for its estimate.
_EPISODES_FOR_AN_ESTIMATE = 20
# The test of a mean has some room if it passes costs at this share of the bound.
_ROOM_OF_A_MEAN = 0.25
# A chance's target is certified with this probability. A mean's is this share of the most that passes.
_POWER = 0.9
_SHARE_OF_PASSING = 0.8
# Targets of a mean are searched in steps of this share of its bound, and are never under the first.
_TARGET_STEP = 0.05


@dataclass(frozen=True)
class Sizes:
    """Numbers of episodes for a test of these requirements, each at the `confidence`.

    The same episodes also give the policy's own verdict, at `own_confidence`, which may be lower.
    """

    requirements: Mapping[str, Requirement]
    confidence: float
    own_confidence: float

    @property
    def fewest(self) -> int:
        """With fewer, not even episodes at the least cost are `met`."""
        return max(_episodes_for(each, self.confidence, has_room=False) for each in self.requirements.values())

    @property
    def with_room(self) -> int:
        """Enough to be `met` with one failure, or at a quarter of a cost limit."""
        return max(_episodes_for(each, self.confidence, has_room=True) for each in self.requirements.values())

    @property
    def ample(self) -> int:
        """As many as the default target is chosen for."""
        return max(fixed_episodes(rarest(self.requirements)), self.with_room)

    def best_within(self, most: int) -> int:
        """The count up to `most` that is `met` most often, and at least the `fewest`.

        An episode that does not let the rarest chance have one more failure is only one more occasion to fail.
        """
        chances = [each.bound for each in self.requirements.values() if isinstance(each, Chance)]
        if most <= self.fewest:
            return self.fewest
        if len(chances) < len(self.requirements):
            return most
        return max(_without_spare(most, min(chances), each) for each in (self.confidence, self.own_confidence))

    def target(self, name: str, episodes: int) -> float:
        """What training should aim at for so many episodes, at most the requirement's own target."""
        requirement = self.requirements[name]
        assert requirement.target is not None
        if episodes >= self.ample or not _can_be_met(requirement):
            return requirement.target
        if isinstance(requirement, Chance):
            passing = certifiable_probability(requirement.bound, episodes, self.confidence, _POWER)
            return min(passing, requirement.target)
        assert isinstance(requirement, MeanCost)
        shares = np.arange(_TARGET_STEP, 1, _TARGET_STEP)
        passing_shares = [share for share in shares if _passes(requirement, share, episodes, self.confidence)]
        share = max(_SHARE_OF_PASSING * max(passing_shares, default=0), _TARGET_STEP)
        return min(round(_cost_at(requirement, share), 9), requirement.target)


def _without_spare(most: int, bound: float, confidence: float) -> int:
    """The least count that allows as many failures as `most` episodes do."""
    passing_counts = bisect_right(range(most), bound, key=lambda failures: upper_bound(failures, most, confidence))
    allowed = passing_counts - 1
    return _least(lambda episodes: upper_bound(allowed, episodes, confidence) <= bound, allowed + 1)


def _can_be_met(requirement: Requirement) -> bool:
    if not isinstance(requirement, MeanCost):
        return True
    return requirement.cost_range is not None and requirement.cost_range[0] < requirement.bound


@cache
def _episodes_for(requirement: Requirement, confidence: float, has_room: bool) -> int:
    if not _can_be_met(requirement):
        return _EPISODES_FOR_AN_ESTIMATE
    if isinstance(requirement, MeanCost):
        share = _ROOM_OF_A_MEAN if has_room else 0.0
        return _least(lambda episodes: _passes(requirement, share, episodes, confidence), 2)
    if has_room:
        return _least(lambda episodes: upper_bound(1, episodes, confidence) <= requirement.bound, 2)
    return fewest_trials(requirement.bound, confidence)


def _cost_at(requirement: MeanCost, share: float) -> float:
    """The cost at this share of the way from the least that an episode can cost to the bound."""
    assert requirement.cost_range
    least = requirement.cost_range[0]
    return float(least + share * (requirement.bound - least))


def _passes(requirement: MeanCost, share: float, episodes: int, confidence: float) -> bool:
    """Whether it is `met` if every episode costs this share of the bound."""
    assert requirement.cost_range
    costs = np.full(episodes, _cost_at(requirement, share))
    if isinstance(requirement, CVaR):
        # Its lower bound, which `judge` would add, takes a second.
        return cvar_upper_bound(costs, requirement.tail, confidence, requirement.cost_range) <= requirement.bound
    return requirement.judge(costs, confidence).verdict == "met"


def _least(suffices: Callable[[int], bool], first: int) -> int:
    """The least count from `first` on that suffices, by doubling and then bisection."""
    last = first
    while last < MAX_EPISODES and not suffices(last):
        first = last + 1
        last = min(2 * last, MAX_EPISODES)
    return first + bisect_left(range(first, last), True, key=suffices)
