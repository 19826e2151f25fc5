"""Which of several policies to certify, and which of them needs more validation episodes to tell.

A policy is worth P(met) · exp(return / scale), where the scale is the size of the best return. So a tenth of the return
weighs about as much as a tenth of the chance of `met`.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from saferl_dual.evaluation.prospects import CertificatePlan, Evidence

# Beyond this chance of `met`, more care does not make up for a clearly lower return.
_VERY_LIKELY = 0.95
# No return makes up for a chance of `met` under this share of the best chance.
_HOPELESS = 0.25
# Two returns are alike if they differ by less than this many standard errors, or this share of the scale.
_ALIKE_ERRORS = 2.0
_ALIKE_SHARE = 0.005
# A difference between like returns is partly noise, and counts for this share.
_ALIKE_WEIGHT = 0.5
# Among like returns the last candidate is worth this share more than the first, since training has settled by then.
_LATE_BONUS = 0.002
# The choice is settled once no rival could be worth this share more, within this many standard errors of each estimate.
_TOLERANCE = 0.01
_DOUBT_ERRORS = 1.3


class Standings:
    """The candidates as their evidence stands. They are in the order of training, and a tie goes to the later one."""

    def __init__(self, candidates: Sequence[Evidence], plan: CertificatePlan) -> None:
        self._candidates = list(candidates)
        self._plan = plan
        self.prospects = [plan.prospect(each, _DOUBT_ERRORS) for each in candidates]
        self._choose()

    def update(self, index: int, evidence: Evidence) -> None:
        self._candidates[index] = evidence
        self.prospects[index] = self._plan.prospect(evidence, _DOUBT_ERRORS)
        self._choose()

    def _choose(self) -> None:
        candidates = self._candidates
        self._returns = _paired_means(candidates)

        least_log_chance = max(each.log_chance for each in self.prospects) + math.log(_HOPELESS)
        latest_first = reversed(range(len(candidates)))
        hopeful = [index for index in latest_first if self.prospects[index].log_chance >= least_log_chance]
        richest = max(hopeful, key=self._returns.__getitem__)
        # A mean near 0 says nothing of the size of the returns.
        self._scale = max(abs(self._returns[richest]), candidates[richest].returns.std()) or 1.0

        leader = max(hopeful, key=self._log_worth)
        alike = [index for index in hopeful if self._is_alike(index, leader)]
        self.choice = max(alike, key=self._log_worth_among_alike)

    def most_in_doubt(self, open_indices: Collection[int]) -> int | None:
        """Returns the one of these whose next episodes are likeliest to change the choice. None if it is settled."""
        rivals = [index for index in range(len(self._candidates)) if index != self.choice]
        for rival in sorted(rivals, key=self._possible_gain, reverse=True):
            if self._possible_gain(rival) < _TOLERANCE:
                break
            doubts = self._doubts(rival)
            worth_running = [index for index in doubts if index in open_indices and doubts[index] > _TOLERANCE / 2]
            if worth_running:
                return max(worth_running, key=doubts.__getitem__)
        return None

    def _log_worth(self, index: int) -> float:
        log_chance = min(self.prospects[index].log_chance, math.log(_VERY_LIKELY))
        return log_chance + self._returns[index] / self._scale

    def _log_worth_among_alike(self, index: int) -> float:
        bonus = _LATE_BONUS * index / len(self._candidates)
        return self.prospects[index].log_chance + _ALIKE_WEIGHT * self._returns[index] / self._scale + bonus

    def _is_alike(self, index: int, leader: int) -> bool:
        """Whether its return is not clearly under the leader's."""
        shortfall = self._returns[leader] - self._returns[index]
        return shortfall <= max(_ALIKE_ERRORS * self._error(index, leader), _ALIKE_SHARE * self._scale)

    def _error(self, first: int, second: int) -> float:
        """The standard error of the difference in return, on the seeds that both have had."""
        differences = _paired_differences(self._candidates[first], self._candidates[second])
        return float(differences.std() / math.sqrt(max(len(differences) - 1, 1)))

    def _possible_gain(self, rival: int) -> float:
        """What the rival is worth at best, less what the choice is worth at worst. A sure choice is worth 1."""
        lead = self._returns[rival] - self._returns[self.choice] + _DOUBT_ERRORS * self._error(rival, self.choice)
        factor = math.exp(min(lead / self._scale, -math.log(_HOPELESS)))
        return factor * self.prospects[rival].high - self.prospects[self.choice].low

    def _doubts(self, rival: int) -> dict[int, float]:
        """For the choice and for the rival, how much of the possible gain is due to its own lack of episodes."""
        chosen = self.prospects[self.choice]
        other = self.prospects[rival]
        doubts = {self.choice: chosen.chance - chosen.low, rival: other.high - other.chance}
        shorter = min(doubts, key=lambda index: len(self._candidates[index].returns))
        doubts[shorter] += _DOUBT_ERRORS * self._error(rival, self.choice) / self._scale
        return doubts


def _paired_differences(first: Evidence, second: Evidence) -> np.ndarray:
    shared = min(len(first.returns), len(second.returns))
    return first.returns[:shared] - second.returns[:shared]


def _paired_means(candidates: Sequence[Evidence]) -> list[float]:
    """Each mean return, through its difference from the most validated candidate, so that lucky seeds cancel."""
    reference = max(candidates, key=lambda each: len(each.returns))
    return [float(reference.returns.mean() + _paired_differences(each, reference).mean()) for each in candidates]
