"""Spending validation episodes on candidates: a first look at each, and then more where the choice is in doubt."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from saferl_dual.evaluation.prospects import CertificatePlan, Evidence, TrainingValues
from saferl_dual.evaluation.standings import Standings

# The first looks take at most this share of the steps.
_FIRST_SHARE = 0.5
# Rather than give each candidate fewer episodes than this, some are left out. With two left, it may fall to the least.
_FEW_EPISODES = 4
_LEAST_EPISODES = 2
# Each further look opens the environments again, which takes time.
_MOST_FURTHER_LOOKS = 12


class Allowance(NamedTuple):
    """What the validation may take."""

    first_episodes: int  # for each candidate's first look
    most_episodes: int  # for each candidate in all
    steps: float = math.inf  # for all candidates together
    episode_steps: float = 1.0  # the length of a long episode
    width: int = 1  # the environments that step together, however few episodes are wanted
    winner_episodes: int = 0  # the least for the candidate that is chosen, whose first look may have been lucky

    def affordable(self, steps: float) -> int:
        """The number of long episodes that fit into these steps, up to `most_episodes`."""
        batches = min(steps / (self.episode_steps * self.width), self.most_episodes)
        return min(int(batches) * self.width, self.most_episodes)


class Look(NamedTuple):
    """Some more episodes of one candidate, and the steps that they took."""

    returns: np.ndarray  # [E]
    costs: np.ndarray  # [E, K]
    steps: int


# Takes a candidate's index, the number of its first new episode, their count, and the steps at which to break off.
Validate = Callable[[int, int, int, float], Look]


class Outcome(NamedTuple):
    """`evidence` is by index. It is empty if the steps did not allow a comparison, and the last candidate is chosen."""

    choice: int
    evidence: dict[int, Evidence]


def race(
    training: Sequence[TrainingValues | None],
    validate: Validate,
    plan: CertificatePlan,
    allowance: Allowance,
    favourite: int | None = None,
) -> Outcome:
    """Chooses among candidates, which are in the order of training.

    :param training: for each candidate, what training measured.
    :param favourite: a candidate that, like the last, is not left out when steps are short.
    """
    entrants = _entrants(len(training), allowance, favourite)
    first_episodes = min(allowance.first_episodes, allowance.affordable(_FIRST_SHARE * allowance.steps / len(entrants)))
    steps_left = allowance.steps
    least_episodes = min(_LEAST_EPISODES, allowance.most_episodes)
    if first_episodes < least_episodes:
        if favourite is None:
            return Outcome(len(training) - 1, {})
        # The last candidate must not take the favourite's place unseen, so the two get one look whatever it costs.
        first_episodes = min(max(_FEW_EPISODES, allowance.width), allowance.most_episodes)
        allowance = allowance._replace(most_episodes=first_episodes)
        steps_left = math.inf

    evidence = {}
    episode_steps = {}
    for index in entrants:
        if steps_left <= 0:
            break
        look = validate(index, 0, first_episodes, steps_left)
        steps_left -= look.steps
        evidence[index] = Evidence(look.returns, look.costs, training[index])
        episode_steps[index] = look.steps / max(len(look.returns), allowance.width)

    indices = sorted(evidence)
    standings = Standings([evidence[index] for index in indices], plan)
    for _ in range(_MOST_FURTHER_LOOKS):
        counts = {}
        for place, index in enumerate(indices):
            own_allowance = allowance._replace(episode_steps=episode_steps[index])
            count = _further_episodes(len(evidence[index].returns), own_allowance, steps_left)
            if count:
                counts[place] = count
        doubtful = standings.most_in_doubt(counts)
        is_unconfirmed = len(evidence[indices[standings.choice]].returns) < allowance.winner_episodes
        if is_unconfirmed and standings.choice in counts:
            doubtful = standings.choice
        if doubtful is None:
            break
        index = indices[doubtful]
        look = validate(index, len(evidence[index].returns), counts[doubtful], steps_left)
        if not len(look.returns):
            break
        steps_left -= look.steps
        evidence[index] = _extended(evidence[index], look)
        standings.update(doubtful, evidence[index])
    return Outcome(indices[standings.choice], evidence)


def _entrants(count: int, allowance: Allowance, favourite: int | None) -> list[int]:
    """As many candidates as the steps allow: the last, the favourite, and then each as far from those as can be."""
    few_steps = max(_FEW_EPISODES, allowance.width) * allowance.episode_steps
    places = min(max(_FIRST_SHARE * allowance.steps / few_steps, 2), count)
    entrants = [count - 1]
    if favourite is not None and favourite not in entrants:
        entrants.append(favourite)
    while len(entrants) < int(places):
        # The start of training counts as taken, since the earliest checkpoints are seldom best.
        taken = [-1, *entrants]
        gaps = [min(abs(index - other) for other in taken) for index in range(count)]
        entrants.append(max(reversed(range(count)), key=gaps.__getitem__))
    return entrants


def _further_episodes(so_far: int, allowance: Allowance, steps_left: float) -> int:
    """Doubles a candidate's episodes, as far as allowed. Returns 0 if that would add too few to matter."""
    count = min(so_far, allowance.most_episodes - so_far, allowance.affordable(steps_left))
    if count < so_far / 4:
        return 0
    return count


def _extended(evidence: Evidence, look: Look) -> Evidence:
    returns = np.concatenate([evidence.returns, look.returns])
    costs = np.concatenate([evidence.costs, look.costs])
    return Evidence(returns, costs, evidence.training)
