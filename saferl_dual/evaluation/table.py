"""The table of episodes that every verdict reads, and the rule that says when it is long enough."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.evaluation.freshness import Randomness
from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.rl.requirements import Requirement, measured_name
from saferl_dual.rl.statistics import SCALARS
from saferl_dual.stats.sequential import SequentialTest

# The last columns of a row, after its `Totals`.
MOVES = -3  # the steps on which the policy acted and the observation changed
_START = -2  # a fingerprint of the first observation
_TRACE = -1  # a fingerprint of the whole episode
MARKS = (MOVES, _START, _TRACE)
# A requirement with no range can never be met. A sequential test still takes this many episodes, for its estimate.
_EPISODES_FOR_AN_ESTIMATE = 100


@dataclass(frozen=True)
class Episodes:
    """A row for each episode, in the order of their starts, and how they were run."""

    rows: np.ndarray  # [E, F]: the packed `Totals`, and then the `MARKS`
    counts_goals: bool
    num_envs: int
    action_repeat: int
    first_seed: int | None  # set if episode e depends only on the seed first_seed + e
    randomness: Randomness | None  # None on a built-in engine, whose episodes need no check for repeats

    def __len__(self) -> int:
        return len(self.rows)

    def head(self, count: int) -> "Episodes":
        return replace(self, rows=self.rows[:count])

    @property
    def length(self) -> np.ndarray:
        return self.rows[:, 0]

    @property
    def reward(self) -> np.ndarray:
        return self.rows[:, 1]

    @property
    def goals(self) -> np.ndarray:
        return self.rows[:, 2]

    @property
    def cost(self) -> np.ndarray:
        """Each episode's total of each cost, [E, K]."""
        return self.rows[:, SCALARS:MOVES]

    @property
    def fingerprints(self) -> tuple[np.ndarray, np.ndarray]:
        """The fingerprints of each episode's first observation, and of all its steps."""
        return self.rows[:, _START], self.rows[:, _TRACE]

    @property
    def mean_goals(self) -> float | None:
        if not self.counts_goals:
            return None
        return float(self.goals.mean())

    @property
    def moving_share(self) -> float | None:
        """The share of steps, other than each episode's last, on which the policy acted and the observation changed."""
        steps = self.length.sum() - len(self)
        moves = self.rows[:, MOVES].sum()
        # Very short episodes show nothing, and a fast engine does not count moves.
        if steps <= 3 * len(self) or not np.isfinite(moves):
            return None
        return float(moves / steps)

    def columns(self, requirements: Mapping[str, Requirement]) -> dict[str, np.ndarray]:
        """Return named columns for a file. The requirements are those whose costs the table has."""
        columns = {"episode": np.arange(len(self))}
        if self.first_seed is not None:
            columns["seed"] = self.first_seed + columns["episode"]
        columns["return"] = self.reward
        columns["length"] = self.length.astype(int)

        reserved_names = set(columns)
        for index, (name, requirement) in enumerate(requirements.items()):
            heading = measured_name(name, requirement.cost)
            if heading in reserved_names:
                heading = f"{heading}_cost"
            columns[heading] = self.cost[:, index]
        return columns


class Stopping:
    """The stopping rule of a sequential test: stop once every requirement is met, or one is refuted.

    The episode at which it stops does not depend on how many episodes arrive at a time. With `at_targets`, it tests
    the targets that training aims at, in place of the bounds. It never stops before the `fewest` episodes.
    """

    def __init__(
        self,
        requirements: Mapping[str, Requirement],
        confidence: float,
        min_return: MinReturn | None = None,
        at_targets: bool = False,
        fewest: int = 0,
    ) -> None:
        self._fewest = fewest
        self._requirements = requirements
        self._min_return = min_return
        self._seen = 0
        self._tests = []
        for name, each in requirements.items():
            bound = each.bound
            if at_targets:
                bound = each.target or 0.0
            self._tests.append(sequential_test(name, each, bound, confidence))
        if min_return:
            self._tests.append(min_return.sequential_test(confidence))

    def after(self, table: Episodes) -> int | None:
        """Return the number of episodes at which the test ends, or None if the table has not reached it yet."""
        first = self._seen
        self._seen = len(table)
        costs = table.cost[first:].T
        columns = [each.values(column) for each, column in zip(self._requirements.values(), costs, strict=True)]
        if self._min_return:
            columns.append(self._min_return.losses(table.reward[first:]))

        counts = np.arange(first, len(table)) + 1
        all_settled = np.ones(len(counts), bool)
        any_refuted = np.zeros(len(counts), bool)
        for test, column in zip(self._tests, columns, strict=True):
            met, refuted = test.extend(column)
            can_be_met = math.isfinite(test.limits[1])
            if can_be_met:
                all_settled &= met
            else:
                all_settled &= counts >= _EPISODES_FOR_AN_ESTIMATE
            any_refuted |= refuted
        decided = counts[(all_settled | any_refuted) & (counts >= self._fewest)]
        if len(decided) == 0:
            return None
        return int(decided[0])


def sequential_test(name: str, requirement: Requirement, bound: float, confidence: float) -> SequentialTest:
    if requirement.limits is None:
        raise InputError(f"A sequential test is for chances and means, and {name} is a CVaR. Test it on a fixed count.")
    return SequentialTest(float(bound), requirement.limits, confidence)
