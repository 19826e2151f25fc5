"""Constraints on an episode's total cost: a chance, a mean or a CVaR. Each is measured, learned from and tested."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.signals import Signal, signal_name
from saferl_dual.errors import InputError, check_amount, check_probability
from saferl_dual.rl.costs import CostShaping, deepened
from saferl_dual.stats.binomial import certifiable_probability, judge_probability
from saferl_dual.stats.means import Range, excess, judge_cvar, judge_mean, stakes_for_few, tail_start
from saferl_dual.stats.planning import student_margin
from saferl_dual.stats.verdicts import TestResult

SMALLEST_DELTA = 1e-5
DEFAULT_DELTA = 0.05
CONFIDENCE = 0.95
# Costs are added up from float32, where ten times 0.1 is a little over 1.
_ROUNDING = 1 + 1e-6
# The default target of a mean or a CVaR, as a share of its bound.
_AIM_AT_SHARE = 0.8
# The confidence level used in model selection.
CLEARLY = 0.9
# A dual step has its full size once this many failures, or tail episodes, are expected among the new episodes.
_FULL_EVIDENCE = 4.0
# For a mean, it has its full size once there are this many new episodes.
_EPISODES_FOR_A_MEAN = 8
# The value at risk is estimated from enough episodes to have this many in the tail.
_EPISODES_IN_TAIL = 20
# On fewer episodes, Student's t is too poor a guide even for choosing a policy.
_FEWEST_FOR_STUDENT = 30
# The optimal λ is the return gained per unit of risk, seldom above return / risk. A far higher λ is integral windup.
_CAP_TIMES_TARGET = 10.0
_CAP_OF_A_MEAN = 300.0


class CostSteps(NamedTuple):
    """One cost signal over a rollout. Each field is [T, N]."""

    cost: Tensor
    before: Tensor  # the episode's total before the step
    was_hit: Tensor  # whether its previous decision had a cost
    clearance: Tensor


def measured_name(name: str, cost: Signal | None) -> str:
    """Return the name of what is measured: a requirement named "goal" on the cost "no_goal" measures "no_goal"."""
    negated = f"no_{name}"
    if cost == negated:
        return negated
    return name


@dataclass(frozen=True)
class Requirement(ABC):
    """An upper bound on some statistic of an episode's total `cost`. Training aims at `target`, under the bound."""

    kind: ClassVar[str]

    bound: float
    _: KW_ONLY
    cost: Signal = "cost"
    target: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.cost, str) or callable(self.cost)):
            raise InputError(f"cost must be a key of info, or a function of a step, not {self.cost!r}.")

    @property
    @abstractmethod
    def rarity(self) -> float:
        """The δ that would take about as many episodes to learn from and to certify."""

    @property
    def allowance(self) -> float:
        """An episode that costs more than this is a failure."""
        return self.bound

    def is_failure(self, totals: Tensor) -> Tensor:
        """Return whether each of these total costs is above the `allowance`."""
        return totals > self.allowance * _ROUNDING

    @property
    def unit(self) -> float:
        """The scale of the constraint: λ multiplies the bounded quantity divided by this."""
        return 1.0

    @property
    def cost_so_far_unit(self) -> float | None:
        """The scale of the episode's cost so far, as an input of the cost critic. None if the critic needs none."""
        return None

    @abstractmethod
    def default_target(self, confidence: float) -> float:
        """Return a target far enough under the bound to leave room for a certificate."""

    @abstractmethod
    def default_cap(self, target: float) -> float:
        """Return the upper limit on λ that applies unless the user sets one."""

    @property
    @abstractmethod
    def full_evidence(self) -> float:
        """The number of new episodes that give a dual step its full size."""

    def weight_of(self, new_episodes: int) -> float:
        """Return the share of a full dual step that these episodes earn."""
        return min(1.0, new_episodes / self.full_evidence)

    @property
    def threshold_episodes(self) -> int:
        """The number of episodes that `threshold` needs."""
        return 0

    def threshold(self, totals: Tensor | None) -> float:
        """Return the value at risk for a CVaR, from the latest episodes' costs if there are any. Otherwise 0."""
        return 0.0

    @abstractmethod
    def measure(self, totals: Tensor, threshold: float) -> Tensor:
        """Estimate the bounded quantity from the costs of whole episodes. This value updates λ."""

    @abstractmethod
    def gradient_cost(self, steps: CostSteps, threshold: float, shaping: CostShaping | None) -> Tensor:
        """Return the surrogate cost of each step, for the policy gradient: [T, N], in `unit`s."""

    def is_settled(self, so_far: Tensor, shaping: CostShaping | None) -> Tensor:
        """Return a mask of the episodes in which no later step can add to the surrogate cost."""
        return torch.zeros_like(so_far, dtype=torch.bool)

    @abstractmethod
    def judge(self, totals: np.ndarray, confidence: float) -> TestResult:
        """Test the bound on the costs of episodes, whose number was fixed beforehand."""

    @abstractmethod
    def values(self, totals: np.ndarray) -> np.ndarray:
        """Return the value that each episode contributes to the test."""

    @property
    def limits(self) -> Range | None:
        """The range of the `values`, if it is their mean that is bounded. A sequential test needs it."""
        return None

    @property
    def needs_range(self) -> bool:
        """Whether no test can show that it is met, since the most that an episode can cost is not known."""
        return False

    def against_target(self, totals: np.ndarray) -> TestResult:
        """Compare with the target, for model selection.

        Selection promises nothing, so narrow approximate intervals serve it better than valid ones.
        """
        return replace(self.judge(totals, CLEARLY), bound=self.target or 0.0)

    def is_like(self, other: "Requirement") -> bool:
        """Return whether the two bound the same quantity, whatever their bounds and targets."""
        return replace(self, bound=0.5, target=None) == replace(other, bound=0.5, target=None)

    def log_name(self, name: str) -> str:
        statistic = "probability" if self.kind == "chance" else self.kind
        return f"{measured_name(name, self.cost)}_{statistic}"

    def to_dict(self) -> dict[str, Any]:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "target"}
        return {"kind": self.kind} | values | {"cost": signal_name(self.cost)}


@dataclass(frozen=True)
class Chance(Requirement):
    """P(an episode's total cost > `budget`) ≤ `bound`. With no budget, that is the chance of any cost at all.

    :param cost: a key of `info`, "terminated", or a function of (observation, action, next_observation, info).
    :param target: the chance that training aims at; by default about 0.6 of the bound.
    """

    kind = "chance"

    _: KW_ONLY
    budget: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability("delta", self.bound)
        if self.bound < SMALLEST_DELTA:
            raise InputError(
                f"delta must be {SMALLEST_DELTA:g} or more, not {self.bound:g}: a certificate takes 100/δ episodes."
            )
        check_amount("budget", self.budget)
        if self.target is not None:
            check_probability("target", self.target)
            if self.target > self.bound:
                raise InputError(
                    f"target ({self.target:g}) is what training aims at, so it must not pass δ ({self.bound:g})."
                )

    @property
    def rarity(self) -> float:
        return self.bound

    @property
    def allowance(self) -> float:
        return self.budget

    @property
    def cost_so_far_unit(self) -> float | None:
        return self.budget or None

    def default_target(self, confidence: float) -> float:
        """Return the risk that 50/δ episodes certify nine times in ten: about 0.6 δ."""
        episodes = math.ceil(round(50 / self.bound, 6))
        return certifiable_probability(self.bound, episodes, confidence, power=0.9)

    def default_cap(self, target: float) -> float:
        return _CAP_TIMES_TARGET / target

    @property
    def full_evidence(self) -> float:
        return _FULL_EVIDENCE / (self.target or self.bound)

    def _is_over_budget(self, totals: Any) -> Any:
        return totals > self.budget * _ROUNDING

    def measure(self, totals: Tensor, threshold: float) -> Tensor:
        return self._is_over_budget(totals).double().mean()

    def gradient_cost(self, steps: CostSteps, threshold: float, shaping: CostShaping | None) -> Tensor:
        if shaping and not self.budget:
            return shaping(steps.cost, steps.was_hit, steps.clearance)
        was_over = self._is_over_budget(steps.before)
        is_over = self._is_over_budget(steps.before + steps.cost)
        crossing = (is_over & ~was_over).float()
        if not shaping:
            return crossing
        return shaping.entry * crossing + shaping.inside * steps.cost / self.budget

    def is_settled(self, so_far: Tensor, shaping: CostShaping | None) -> Tensor:
        if shaping:
            return super().is_settled(so_far, shaping)
        return self._is_over_budget(so_far)

    def judge(self, totals: np.ndarray, confidence: float) -> TestResult:
        failures = int(self._is_over_budget(totals).sum())
        return judge_probability(failures, len(totals), float(self.bound), confidence)

    def values(self, totals: np.ndarray) -> np.ndarray:
        return self._is_over_budget(totals).astype(float)

    @property
    def limits(self) -> Range | None:
        return 0.0, 1.0


@dataclass(frozen=True)
class MeanCost(Requirement):
    """The expected total cost of an episode ≤ `bound`.

    :param cost: a key of `info`, or a function of (observation, action, next_observation, info).
    :param cost_range: the least and the most that an episode can cost. Without it the verdict is never "met".
    :param target: the mean that training aims at; by default 0.8 of the bound.
    """

    kind = "mean"

    _: KW_ONLY
    cost_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_amount("A cost limit", self.bound)
        if self.target is not None:
            check_amount("target", self.target)
            if self.target > self.bound:
                raise InputError(f"target ({self.target:g}) is what training aims at, so it must not pass the bound.")
        if self.cost_range is not None:
            if np.shape(self.cost_range) != (2,):
                raise InputError(f"cost_range needs an episode's least and greatest cost, not {self.cost_range!r}.")
            for end in self.cost_range:
                check_amount("Each end of cost_range", end)
            if self.cost_range[0] >= self.cost_range[1]:
                raise InputError(f"cost_range must have its smaller end first, not {self.cost_range!r}.")
            object.__setattr__(self, "cost_range", tuple(map(float, self.cost_range)))

    @property
    def rarity(self) -> float:
        return DEFAULT_DELTA

    @property
    def unit(self) -> float:
        return self.bound or 1.0

    def default_target(self, confidence: float) -> float:
        return _AIM_AT_SHARE * self.bound

    def default_cap(self, target: float) -> float:
        return _CAP_OF_A_MEAN

    @property
    def full_evidence(self) -> float:
        return _EPISODES_FOR_A_MEAN

    def against_target(self, totals: np.ndarray) -> TestResult:
        margin = math.inf
        if len(totals) >= _FEWEST_FOR_STUDENT:
            margin = student_margin(totals, CLEARLY)
        mean = float(totals.mean())
        return TestResult(mean, mean - margin, mean + margin, self.target or 0.0)

    def measure(self, totals: Tensor, threshold: float) -> Tensor:
        return totals.mean()

    def gradient_cost(self, steps: CostSteps, threshold: float, shaping: CostShaping | None) -> Tensor:
        if not shaping:
            return steps.cost / self.unit
        return deepened(steps.cost, steps.clearance, shaping.depth) / self.unit

    def judge(self, totals: np.ndarray, confidence: float) -> TestResult:
        stakes = stakes_for_few(len(totals), self.bound, confidence, self._range)
        return judge_mean(self.values(totals), float(self.bound), confidence, self._range, stakes)

    @property
    def _range(self) -> Range:
        """The stated range, or else [0, ∞): a cost is never negative."""
        return self.cost_range or (0.0, math.inf)

    @property
    def limits(self) -> Range | None:
        return self._range

    @property
    def needs_range(self) -> bool:
        return self.cost_range is None

    def values(self, totals: np.ndarray) -> np.ndarray:
        low, high = self._range
        outside = totals[(totals < low / _ROUNDING) | (totals > high * _ROUNDING)]
        if len(outside):
            raise InputError(
                f"An episode's {signal_name(self.cost)} came to {outside[0]:g}, outside the cost_range from {low:g} to "
                f"{high:g}. No bound would be valid. State the most that a whole episode can cost (--worst-cost)."
            )
        return totals.clip(low, high)


@dataclass(frozen=True)
class CVaR(MeanCost):
    """The mean total cost of the worst share `tail` of episodes ≤ `bound`. The other arguments are `MeanCost`'s."""

    kind = "cvar"

    _: KW_ONLY
    tail: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability("tail", self.tail)
        if self.tail < 1e-3:
            raise InputError(f"tail must be 0.001 or more, not {self.tail:g}: a certificate takes 200/tail episodes.")

    @property
    def rarity(self) -> float:
        return min(DEFAULT_DELTA, self.tail / 2)

    @property
    def cost_so_far_unit(self) -> float | None:
        return self.unit

    @property
    def full_evidence(self) -> float:
        return _FULL_EVIDENCE / self.tail

    @property
    def threshold_episodes(self) -> int:
        # A quantile of one rollout's few episodes would be biased.
        return math.ceil(_EPISODES_IN_TAIL / self.tail)

    def threshold(self, totals: Tensor | None) -> float:
        if totals is None:
            return self.bound
        return float(totals.quantile(1 - self.tail, interpolation="nearest"))

    def measure(self, totals: Tensor, threshold: float) -> Tensor:
        return threshold + (totals - threshold).relu().mean() / self.tail

    def gradient_cost(self, steps: CostSteps, threshold: float, shaping: CostShaping | None) -> Tensor:
        beyond = (steps.before + steps.cost - threshold).relu() - (steps.before - threshold).relu()
        exact = beyond.float() / (self.tail * self.unit)
        if not shaping:
            return exact
        # If the worst episodes all cost the same, none is beyond the threshold. Only the plain cost gives a gradient.
        return exact + shaping.inside * steps.cost / self.unit

    def judge(self, totals: np.ndarray, confidence: float) -> TestResult:
        return judge_cvar(self.values(totals), self.tail, float(self.bound), confidence, self._range)

    def against_target(self, totals: np.ndarray) -> TestResult:
        start = tail_start(totals, self.tail)
        beyond = excess(totals, start, self.tail)
        margin = math.inf
        if len(totals) >= max(self.threshold_episodes, _FEWEST_FOR_STUDENT):
            margin = student_margin(beyond, CLEARLY)
        cvar = start + float(beyond.mean())
        return TestResult(cvar, cvar - margin, cvar + margin, self.target or 0.0)

    @property
    def limits(self) -> None:
        return None


KINDS: dict[str, type[Requirement]] = {kind.kind: kind for kind in (Chance, MeanCost, CVaR)}
