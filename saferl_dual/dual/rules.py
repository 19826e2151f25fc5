"""The update rules for λ. A rule is frozen settings and two pure functions; the constraint keeps its state."""

import inspect
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# The proportional term follows value / bound this far in either direction; beyond it only the integral acts.
_DAMPING_SPAN = 4.0


class Measurement(NamedTuple):
    """A constraint's true value beside its bound. A `weight` under 1 marks thin evidence and shortens the step."""

    value: Tensor
    bound: Tensor
    weight: Tensor


class Rule(Protocol):
    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        """Return the first state for this λ. Raises ValueError if the rule cannot serve it."""
        ...

    def update(self, state: Tensor, measured: Measurement, cap: float) -> tuple[Tensor, Tensor]:
        """Return the next λ, in [0, cap], and the next state.

        For an equality, a rule that takes a fourth argument gets the least λ there. Any other is made `TwoSided`.
        """
        ...


def check_settings(owner: object, *names: str, most: float = math.inf) -> None:
    for name in names:
        value = getattr(owner, name)
        if math.isfinite(value) and 0 <= value <= most:
            continue
        allowed = f"from 0 to {most}"
        if math.isinf(most):
            allowed = "finite and not negative"
        raise ValueError(f"{type(owner).__name__}: {name} must be {allowed}, not {value!r}.")


@dataclass(frozen=True)
class Ascent:
    """Projected gradient ascent: λ ← Π(λ + rate·g), with g = value − bound."""

    rate: float = 0.01

    def __post_init__(self) -> None:
        check_settings(self, "rate")

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        return multiplier.clone()

    def update(self, state: Tensor, measured: Measurement, cap: float, least: float = 0) -> tuple[Tensor, Tensor]:
        multiplier = state.addcmul(measured.weight, measured.value - measured.bound, value=self.rate).clamp_(least, cap)
        return multiplier, multiplier


@dataclass(frozen=True)
class Augmented(Ascent):
    """The method of multipliers: ascent at the rate ρ, with the penalty (Π(λ + ρg)² − λ²) / 2ρ.

    The square steadies problems that are not strongly convex. It also punishes noise in g, so give it whole data
    sets, or a `Pointwise` constraint. With ρ = 0 the penalty is the plain λg. The full step suits a primal problem
    that is solved in between; after a few gradient steps, take only a `share` of it.
    """

    rate: float = 1.0
    share: float = 1.0

    def __post_init__(self) -> None:
        check_settings(self, "rate")
        check_settings(self, "share", most=1)

    def update(self, state: Tensor, measured: Measurement, cap: float, least: float = 0) -> tuple[Tensor, Tensor]:
        return super().update(state, measured._replace(weight=self.share * measured.weight), cap, least)


@dataclass(frozen=True)
class Fading(Augmented):
    """`Augmented` for equalities that cost nothing at the optimum, where every λ should end at 0.

    A λ that remembers early errors stays as noise in the minibatch gradient, and that limits the accuracy. So while its
    value is within `tolerance`, λ loses a share in each update, which grows to `leak` over so many `updates`.
    """

    leak: float = 0.1
    updates: float = 1000.0
    tolerance: float = 0.0

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        return torch.stack([multiplier, torch.zeros_like(multiplier)])

    def update(self, state: Tensor, measured: Measurement, cap: float, least: float = 0) -> tuple[Tensor, Tensor]:
        multiplier, count = state
        is_within = (measured.value - measured.bound).abs() <= self.tolerance
        lost = self.leak * (count / self.updates).clamp(max=1) ** 3 * is_within
        multiplier, _ = super().update(multiplier * (1 - lost), measured, cap, least)
        return multiplier, torch.stack([multiplier, count + 1])


@dataclass(frozen=True)
class Fixed:
    """λ stays where it began: a fixed penalty, to compare with."""

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        return multiplier.clone()

    def update(self, state: Tensor, measured: Measurement, cap: float, least: float = 0) -> tuple[Tensor, Tensor]:
        return state, state


@dataclass(frozen=True)
class PI:
    """I ← Π(I + ki·g) and λ = Π(I + kp·ξ + kd·Δξ), where ξ is a moving mean of g that keeps `memory` of its past.

    The proportional term damps the swings of plain ascent. The integrator is clamped, not its increments: clamped
    increments would turn noise around a slack constraint into a lasting λ.
    """

    kp: float = 1.0
    ki: float = 0.05
    memory: float = 0.9
    kd: float = 0.0

    def __post_init__(self) -> None:
        check_settings(self, "kp", "ki", "kd")
        check_settings(self, "memory", most=1)

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        return torch.stack([multiplier, torch.zeros_like(multiplier)])

    def update(self, state: Tensor, measured: Measurement, cap: float, least: float = 0) -> tuple[Tensor, Tensor]:
        integral, earlier = state
        violation = measured.value - measured.bound
        integral = (integral + self.ki * measured.weight * violation).clamp(least, cap)
        recent = earlier.lerp(violation, 1 - self.memory**measured.weight)
        multiplier = integral + self.kp * recent + self.kd * (recent - earlier)
        return multiplier.clamp(least, cap), torch.stack([integral, recent])


@dataclass(frozen=True)
class Multiplicative:
    """log λ ← log λ + rate·(value / bound − 1), kept above `floor`. For probabilities, where bounds span decades.

    `max_excess` limits the bracket, so that a value far above its bound does not wind λ up in a few steps. With
    `kp` > 0, λ is also multiplied by (a moving mean of value / bound)^kp, which damps its swings as PI does.
    """

    rate: float = 0.05
    floor: float = 1e-3
    max_excess: float = math.inf
    kp: float = 0.0
    memory: float = 0.7

    def __post_init__(self) -> None:
        check_settings(self, "rate", "floor", "kp")
        check_settings(self, "memory", most=1)
        if not (self.floor > 0 and self.max_excess > 0):
            raise ValueError("Multiplicative: floor and max_excess must be above 0, or λ could never grow.")

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        if (bound <= 0).any():
            raise ValueError("Multiplicative divides by the bound, so it must be above 0. Use Ascent or PI.")
        return torch.stack([multiplier.clamp(min=self.floor), torch.ones_like(multiplier)])

    def update(self, state: Tensor, measured: Measurement, cap: float) -> tuple[Tensor, Tensor]:
        integral, recent = state
        ratio = measured.value / measured.bound
        excess = (measured.weight * (ratio - 1)).clamp(max=self.max_excess)
        # An infinite λ could never come down again.
        cap = min(cap, torch.finfo(state.dtype).max)
        integral = (integral * torch.exp(self.rate * excess)).clamp(self.floor, cap)
        recent = recent.lerp(ratio, 1 - self.memory**measured.weight).clamp(1 / _DAMPING_SPAN, _DAMPING_SPAN)
        return (integral * recent**self.kp).clamp(self.floor, cap), torch.stack([integral, recent])


@dataclass(frozen=True)
class Paced(Multiplicative):
    """`Multiplicative` on the moving mean of value / bound, for a policy that responds slowly and is measured seldom.

    λ then falls about as fast as it rises, however rare the failures are. Thin evidence shortens a step only by the
    square root of its weight, since a policy goes on learning while its long episodes last.
    """

    rate: float = 0.07
    max_excess: float = 1.5
    kp: float = 1.0

    def update(self, state: Tensor, measured: Measurement, cap: float) -> tuple[Tensor, Tensor]:
        integral, recent = state
        pace = measured.weight.sqrt()
        ratio = measured.value / measured.bound
        recent = recent.lerp(ratio, (1 - self.memory) * pace).clamp(0.1, _DAMPING_SPAN)
        excess = (recent - 1).clamp(max=self.max_excess)
        cap = min(cap, torch.finfo(state.dtype).max)
        integral = (integral * torch.exp(self.rate * pace * excess)).clamp(self.floor, cap)
        multiplier = integral * recent.clamp(min=1 / _DAMPING_SPAN) ** self.kp
        return multiplier.clamp(self.floor, cap), torch.stack([integral, recent])


@dataclass(frozen=True)
class TwoSided:
    """An equality as two inequalities, for a rule whose λ is never negative: λ = λ⁺ − λ⁻.

    λ⁺ follows the value, and λ⁻ the value's mirror image about the bound. The state stacks those of the two.
    """

    rule: Rule

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        upper_state = self.rule.start(multiplier.clamp(min=0), bound)
        lower_state = self.rule.start((-multiplier).clamp(min=0), bound)
        return torch.stack([upper_state, lower_state])

    def update(self, state: Tensor, measured: Measurement, cap: float, least: float = 0) -> tuple[Tensor, Tensor]:
        mirrored = measured._replace(value=2 * measured.bound - measured.value)
        upper, upper_state = self.rule.update(state[0], measured, cap)
        lower, lower_state = self.rule.update(state[1], mirrored, -least)
        return upper - lower, torch.stack([upper_state, lower_state])


def takes_least(rule: Rule) -> bool:
    """Tell whether the rule's `update` has a fourth argument, for the least λ."""
    try:
        inspect.signature(rule.update).bind("state", "measured", "cap", "least")
    except TypeError:
        return False
    return True


def steadied(rule: Rule, relax: float) -> Rule:
    """Limit the rule's gains to 1 / relax. Under resilience λ feeds back into its bound, and more would overshoot."""
    if not relax:
        return rule
    most = 1 / relax
    if isinstance(rule, Ascent):
        return replace(rule, rate=min(rule.rate, most))
    if isinstance(rule, PI):
        return replace(rule, kp=min(rule.kp, most), ki=min(rule.ki, most), kd=min(rule.kd, most))
    return rule
