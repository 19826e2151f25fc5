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
MOVES, _START, _TRACE = MARKS = range(-3, 0)
# A requirement with no range can never be met. A sequential test still takes this many episodes, for its estimate.
_EPISODES_FOR_AN_ESTIMATE = 100


@dataclass(frozen=True)
class Episodes:
    """A row for each episode, in the order of their starts, and how they were run."""

    rows: np.ndarray  # [E, F]: `Totals`, packed; the moves; and fingerprints of the start and of the whole
    counts_goals: bool
    copies: int
    action_repeat: int
    first_seed: int | None  # if episode e is decided by the seed first_seed + e
    randomness: Randomness | None  # None on an engine of ours, which needs no watching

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
        """[E, K]"""
        return self.rows[:, SCALARS:MOVES]

    @property
    def fingerprints(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[:, _START], self.rows[:, _TRACE]

    @property
    def mean_goals(self) -> float | None:
        return float(self.goals.mean()) if self.counts_goals else None

    @property
    def moving_share(self) -> float | None:
        """Of the decisions within episodes, those on which the policy acted and the observation changed."""
        within, moves = self.length.sum() - len(self), self.rows[:, MOVES].sum()
        # Very short episodes show nothing.
        return float(moves / within) if within > 3 * len(self) and np.isfinite(moves) else None

    def columns(self, requirements: Mapping[str, Requirement]) -> dict[str, np.ndarray]:
        """For a file. The requirements are those whose costs it has."""
        numbers = np.arange(len(self))
        seeds = {} if self.first_seed is None else {"seed": self.first_seed + numbers}
        own = {"episode": numbers, **seeds, "return": self.reward, "length": self.length.astype(int)}
        costs = {measured_name(name, each.cost): self.cost[:, k] for k, (name, each) in enumerate(requirements.items())}
        return own | {f"{name}_cost" if name in own else name: column for name, column in costs.items()}


class Stopping:
    """Stops at the first episode after which every requirement is met, or one is not, however the episodes arrive.

    `at_targets` tests what training aims at, in place of the bounds.
    """

    def __init__(
        self,
        requirements: Mapping[str, Requirement],
        confidence: float,
        min_return: MinReturn | None = None,
        at_targets: bool = False,
    ) -> None:
        self._requirements = requirements
        self._min_return = min_return
        self._seen = 0
        self._tests = []
        for name, each in requirements.items():
            bound = (each.target or 0.0) if at_targets else each.bound
            self._tests.append(sequential_test(name, each, bound, confidence))
        if min_return:
            self._tests.append(min_return.sequential_test(confidence))

    def after(self, table: Episodes) -> int | None:
        """The number of episodes at which the test ends, if the table has reached it."""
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
            all_settled &= met if can_be_met else counts >= _EPISODES_FOR_AN_ESTIMATE
            any_refuted |= refuted
        decided = counts[all_settled | any_refuted]
        return int(decided[0]) if len(decided) else None


def sequential_test(name: str, requirement: Requirement, bound: float, confidence: float) -> SequentialTest:
    if requirement.limits is None:
        raise InputError(f"A sequential test is for chances and means, and {name} is a CVaR. Test it on a fixed count.")
    return SequentialTest(float(bound), requirement.limits, confidence)
