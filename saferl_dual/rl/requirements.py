"""What may be required of an episode's total cost: how each kind is measured, learned from and judged."""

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
from saferl_dual.stats.means import Range, excess, judge_cvar, judge_mean, tail_start
from saferl_dual.stats.planning import student_margin
from saferl_dual.stats.verdicts import TestResult

SMALLEST_DELTA = 1e-5
DEFAULT_DELTA = 0.05
CONFIDENCE = 0.95
# Costs are added up from float32, where ten times 0.1 is a little over 1.
_ROUNDING = 1 + 1e-6
_AIM_AT_SHARE = 0.8
# The confidence at which a policy is chosen.
CLEARLY = 0.9
# A dual step has its full length once the new episodes would hold this many of the rare ones that matter,
_FULL_EVIDENCE = 4.0
# or for a mean, once there are this many of them.
_EPISODES_FOR_A_MEAN = 8
_EPISODES_IN_TAIL = 20
# On fewer episodes, Student's t is too poor a guide even for choosing a policy.
_FEWEST_FOR_STUDENT = 30
# λ is the return that a unit of risk buys, which is seldom above return / risk. Far beyond that it only winds up.
_CAP_TIMES_TARGET = 10.0
_CAP_OF_A_MEAN = 300.0


class CostSteps(NamedTuple):
    """One signal over a rollout, each as [T, N]."""

    cost: Tensor
    before: Tensor  # the episode's total before the step
    was_hit: Tensor  # whether its previous decision had a cost
    clearance: Tensor


def measured_name(name: str, cost: Signal | None) -> str:
    """What a requirement's value is a chance or a mean of. One named "goal" on the cost "no_goal" measures that."""
    negated = f"no_{name}"
    return negated if cost == negated else name


@dataclass(frozen=True)
class Requirement(ABC):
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

    @property
    def unit(self) -> float:
        """λ is the price of this much of the required quantity."""
        return 1.0

    @property
    def cost_so_far_unit(self) -> float | None:
        """Where the cost so far decides what a step's cost is worth, the critic is told it, in this unit."""
        return None

    @abstractmethod
    def default_target(self, confidence: float) -> float:
        """Far enough under the bound to leave room for a certificate."""

    @abstractmethod
    def default_cap(self, target: float) -> float:
        """The cap on λ, unless the user sets one."""

    @property
    @abstractmethod
    def full_evidence(self) -> float:
        """How many new episodes give a dual step its full length."""

    @property
    def threshold_episodes(self) -> int:
        """How many episodes `threshold` wants."""
        return 0

    def threshold(self, totals: Tensor | None) -> float:
        """The episode cost beyond which harm begins, given the latest episodes' if there are any."""
        return 0.0

    @abstractmethod
    def measure(self, totals: Tensor, threshold: float) -> Tensor:
        """The required quantity, estimated from whole episodes. It is what moves λ."""

    @abstractmethod
    def gradient_cost(self, steps: CostSteps, threshold: float, shaping: CostShaping | None) -> Tensor:
        """What each step costs the actor, in `unit`s."""

    def is_settled(self, so_far: Tensor, shaping: CostShaping | None) -> Tensor:
        """Where no later step can add to the gradient cost."""
        return torch.zeros_like(so_far, dtype=torch.bool)

    @abstractmethod
    def judge(self, totals: np.ndarray, confidence: float) -> TestResult:
        """On a number of episodes that was fixed beforehand."""

    @abstractmethod
    def values(self, totals: np.ndarray) -> np.ndarray:
        """What is judged of each episode."""

    @property
    def limits(self) -> Range | None:
        """The range of the `values`, if it is their mean that is bounded. A sequential test needs it."""
        return None

    @property
    def needs_range(self) -> bool:
        """Whether no test can show that it is met, since the most that an episode can cost is not known."""
        return False

    def against_target(self, totals: np.ndarray) -> TestResult:
        """For choosing a policy. A choice promises nothing, so narrow bounds serve it better than valid ones."""
        return replace(self.judge(totals, CLEARLY), bound=self.target or 0.0)

    def is_like(self, other: "Requirement") -> bool:
        """Whether the two bound the same thing."""
        return replace(self, bound=0.5, target=None) == replace(other, bound=0.5, target=None)

    def log_name(self, name: str) -> str:
        return f"{measured_name(name, self.cost)}_{'probability' if self.kind == 'chance' else self.kind}"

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
        """The risk that 50/δ episodes certify nine times in ten: about 0.6 δ."""
        return certifiable_probability(self.bound, math.ceil(round(50 / self.bound, 6)), confidence, power=0.9)

    def default_cap(self, target: float) -> float:
        return _CAP_TIMES_TARGET / target

    @property
    def full_evidence(self) -> float:
        return _FULL_EVIDENCE / (self.target or self.bound)

    def _passed(self, totals: Any) -> Any:
        return totals > self.budget * _ROUNDING

    def measure(self, totals: Tensor, threshold: float) -> Tensor:
        return self._passed(totals).double().mean()

    def gradient_cost(self, steps: CostSteps, threshold: float, shaping: CostShaping | None) -> Tensor:
        if shaping and not self.budget:
            return shaping(steps.cost, steps.was_hit, steps.clearance)
        passing = (self._passed(steps.before + steps.cost) & ~self._passed(steps.before)).float()
        return shaping.entry * passing + shaping.inside * steps.cost / self.budget if shaping else passing

    def is_settled(self, so_far: Tensor, shaping: CostShaping | None) -> Tensor:
        return super().is_settled(so_far, shaping) if shaping else self._passed(so_far)

    def judge(self, totals: np.ndarray, confidence: float) -> TestResult:
        return judge_probability(int(self._passed(totals).sum()), len(totals), float(self.bound), confidence)

    def values(self, totals: np.ndarray) -> np.ndarray:
        return self._passed(totals).astype(float)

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
        margin = student_margin(totals, CLEARLY) if len(totals) >= _FEWEST_FOR_STUDENT else math.inf
        mean = float(totals.mean())
        return TestResult(mean, mean - margin, mean + margin, self.target or 0.0)

    def measure(self, totals: Tensor, threshold: float) -> Tensor:
        return totals.mean()

    def gradient_cost(self, steps: CostSteps, threshold: float, shaping: CostShaping | None) -> Tensor:
        return deepened(steps.cost, steps.clearance, shaping.depth if shaping else 0) / self.unit

    def judge(self, totals: np.ndarray, confidence: float) -> TestResult:
        return judge_mean(self.values(totals), float(self.bound), confidence, self._range)

    @property
    def _range(self) -> Range:
        """A cost is never negative."""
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
        return self.bound if totals is None else float(totals.quantile(1 - self.tail, interpolation="nearest"))

    def measure(self, totals: Tensor, threshold: float) -> Tensor:
        return threshold + (totals - threshold).relu().mean() / self.tail

    def gradient_cost(self, steps: CostSteps, threshold: float, shaping: CostShaping | None) -> Tensor:
        beyond = (steps.before + steps.cost - threshold).relu() - (steps.before - threshold).relu()
        exact = beyond.float() / (self.tail * self.unit)
        # Where the worst episodes all cost the same, none is beyond the threshold, and only the plain cost teaches.
        return exact + shaping.inside * steps.cost / self.unit if shaping else exact

    def judge(self, totals: np.ndarray, confidence: float) -> TestResult:
        return judge_cvar(self.values(totals), self.tail, float(self.bound), confidence, self._range)

    def against_target(self, totals: np.ndarray) -> TestResult:
        start = tail_start(totals, self.tail)
        beyond = excess(totals, start, self.tail)
        has_enough = len(totals) >= max(self.threshold_episodes, _FEWEST_FOR_STUDENT)
        margin = student_margin(beyond, CLEARLY) if has_enough else math.inf
        cvar = start + float(beyond.mean())
        return TestResult(cvar, cvar - margin, cvar + margin, self.target or 0.0)

    @property
    def limits(self) -> None:
        return None


KINDS: dict[str, type[Requirement]] = {kind.kind: kind for kind in (Chance, MeanCost, CVaR)}
