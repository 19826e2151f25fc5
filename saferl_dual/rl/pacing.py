"""What the learning curve decides: when λ may move, and when training has nothing more to gain.

A policy that still fails at everything learns from a high λ only to do nothing. So λ first stays at a price that the
task can pay: the penalty of an episode is a small share of the return that learning has gained.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from saferl_dual.dual import Paced
from saferl_dual.rl.requirements import Requirement

# The penalty of an episode, as a share of the gain while λ is held, and of the return where it starts without a gain.
_HELD_SHARE, _FIRST_SHARE = 0.1, 0.25
_LONGEST_HOLD = 0.4
# A policy that has become safe while it still learns must stay free to try, so its rare collisions cost no more.
_LEAST_SURROGATE = 0.5
# Learning that multiplies the first policy's risk, or its cost, by this much is at odds with the requirement.
_CONFLICT, _CONFLICT_IN_COST = 1.5, 2.0
_OFTEN = 0.3
# A quarter of the training that adds less than this share of the whole gain is a plateau.
_LEAST_GAIN = 0.02
_SHORTEST_QUARTER, _FEWEST_ROLLOUTS = 6, 80
_CLEAR_GAIN = 8.0
_MEMORY = 0.9
# For each 1/δ, the episodes that show whether a bound is kept, and those in which λ settles where it binds.
_EPISODES_IF_SLACK, _EPISODES_IF_BINDING = 20, 1000
_BINDS_ABOVE = 0.3


def paced_rule(rollouts: float) -> Paced:
    """As slow as a policy answers, unless λ could then not arrive in time."""
    return Paced(rate=float(np.clip(4 / max(rollouts, 1), Paced.rate, 0.15)))


def fails_often(costs: Tensor, requirement: Requirement) -> bool:
    return bool((costs > requirement.allowance).float().mean() >= _OFTEN)


def needs_no_hold(returns: Tensor, costs: Tensor, requirement: Requirement) -> bool:
    """Whether most of these episodes are safe, and differ in their returns, so that both can be learned at once."""
    is_dense = (returns - returns.median()).abs().median() > 0
    return bool(is_dense) and not fails_often(costs, requirement)


def _growth(values: Sequence[float]) -> float:
    return sum(values[-2:]) / (sum(values[:2]) or 1e-12) if len(values) >= 4 else 1.0


@dataclass
class LearningCurve:
    """A row for each rollout since every environment has finished an episode. `held` names the λ that wait."""

    held: list[str] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    variances: list[float] = field(default_factory=list)
    episodes: list[int] = field(default_factory=list)
    measured: dict[str, list[float]] = field(default_factory=dict)
    costs: dict[str, list[float]] = field(default_factory=dict)
    last_held: int = 0
    # Moving sums over rollouts: of the episodes that ended, and of each requirement's cost for the actor.
    ended: float = 0.0
    surrogates: dict[str, float] = field(default_factory=dict)

    def add(
        self, mean: float, variance: float, episodes: int, measured: Mapping[str, float], costs: Sequence[float]
    ) -> None:
        """`costs` are the mean totals of an episode, in the order of `measured`."""
        self.returns.append(mean)
        self.variances.append(variance)
        self.episodes.append(episodes)
        for (name, value), cost in zip(measured.items(), costs, strict=True):
            self.measured.setdefault(name, []).append(value)
            self.costs.setdefault(name, []).append(cost)

    def add_costs(self, ended: float, surrogates: Mapping[str, float]) -> None:
        self.ended = _MEMORY * self.ended + ended
        self.surrogates = {name: _MEMORY * self.surrogates.get(name, 0) + cost for name, cost in surrogates.items()}

    def held_multiplier(
        self, name: str, requirement: Requirement, reward_scale: float, progress: float, is_easy: bool
    ) -> float:
        """λ for a requirement that is `held`, which it may then cease to be."""
        if not self.returns:
            return 0.0
        values, target, self.last_held = self.measured[name], requirement.target or 1e-6, len(self.returns)
        surrogate = max(self.surrogates[name] / max(self.ended, 1), target / requirement.unit)
        gain = max(float(np.mean(self.returns[-5:])) - self._lowest, 0.1 * float(np.mean(self.variances[-5:])) ** 0.5)
        price = _HELD_SHARE * gain / max(surrogate, _LEAST_SURROGATE) / reward_scale
        # A chance that starts near 1 cannot grow, but the cost of an episode can.
        has_grown = _growth(values) > _CONFLICT or _growth(self.costs[name]) > _CONFLICT_IN_COST
        is_conflict = has_grown and float(np.mean(values[-2:])) > target
        is_conflict |= is_easy and len(values) == 1 and values[0] > target
        has_learned = self._has_learned
        if not (is_conflict or progress > _LONGEST_HOLD or (has_learned and not self._is_gaining)):
            return price
        self.held.remove(name)
        if is_conflict or not has_learned:
            return _FIRST_SHARE * max(gain / reward_scale, 1) / surrogate
        # The rule's proportional term multiplies it by as much again.
        return price / float(np.clip(np.mean(values[-10:]) / target, 0.25, 4))

    def has_settled(self, bounds: Mapping[str, float], rarity: float) -> bool:
        """Whether the return has long stopped rising, with λ free and these bounds kept."""
        count = len(self.returns)
        if count < max(_FEWEST_ROLLOUTS, 1.5 * self.last_held) or self.held:
            return False
        recent = [(np.mean(self.measured[name][-count // 4 :]), bound) for name, bound in bounds.items()]
        binds = any(np.mean(self.measured[name][count // 2 :]) > _BINDS_ABOVE * bound for name, bound in bounds.items())
        is_known = sum(self.episodes[count // 2 :]) >= (_EPISODES_IF_BINDING if binds else _EPISODES_IF_SLACK) / rarity
        return is_known and all(value <= bound for value, bound in recent) and not self._is_gaining

    @property
    def _lowest(self) -> float:
        return min(float(np.mean(self.returns[start : start + 5])) for start in range(0, len(self.returns), 5))

    def _quarter(self, back: int) -> float:
        """The mean return of the latest quarter, or of one so many before it."""
        size, count = len(self.returns) // 4, len(self.returns)
        return float(np.mean(self.returns[count - (back + 1) * size : count - back * size]))

    @property
    def _is_gaining(self) -> bool:
        """On either of the two quarters before, since a return that is rising has its dips."""
        least = _LEAST_GAIN * abs(self._quarter(0) - self._lowest)
        return any(self._quarter(0) - self._quarter(back) > back * least for back in (1, 2))

    @property
    def _has_learned(self) -> bool:
        """Whether the gain is beyond noise. A sparse reward is flat for long before it rises."""
        if (size := len(self.returns) // 4) < _SHORTEST_QUARTER:
            return False
        noise = (np.mean(self.variances[-size:]) / max(sum(self.episodes[-size:]), 1)) ** 0.5
        return bool(self._quarter(0) - self._lowest > _CLEAR_GAIN * noise)
