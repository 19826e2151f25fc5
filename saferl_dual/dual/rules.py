"""How λ moves. A rule is a frozen setting with two pure functions; the constraint keeps the state."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Measurement(NamedTuple):
    """A constraint's true value beside its bound. A `weight` under 1 marks thin evidence and shortens the step."""

    value: Tensor
    bound: Tensor
    weight: Tensor


class Rule(Protocol):
    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        """The first state for this λ. Raises ValueError if the rule cannot serve it."""
        ...

    def update(self, state: Tensor, measured: Measurement, cap: float) -> tuple[Tensor, Tensor]:
        """The next λ, in [0, cap], and the next state."""
        ...


def _check_gains(rule: object, *names: str, most: float = math.inf) -> None:
    for name in names:
        value = getattr(rule, name)
        if not (math.isfinite(value) and 0 <= value <= most):
            allowed = "finite and not negative" if math.isinf(most) else f"from 0 to {most}"
            raise ValueError(f"{type(rule).__name__}: {name} must be {allowed}, not {value!r}.")


@dataclass(frozen=True)
class Ascent:
    """Projected gradient ascent: λ ← Π(λ + rate·g), with g = value − bound."""

    rate: float = 0.01

    def __post_init__(self) -> None:
        _check_gains(self, "rate")

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        return multiplier.clone()

    def update(self, state: Tensor, measured: Measurement, cap: float) -> tuple[Tensor, Tensor]:
        multiplier = (state + self.rate * measured.weight * (measured.value - measured.bound)).clamp(0, cap)
        return multiplier, multiplier


@dataclass(frozen=True)
class Fixed:
    """λ stays where it began: a fixed penalty, to compare with."""

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        return multiplier.clone()

    def update(self, state: Tensor, measured: Measurement, cap: float) -> tuple[Tensor, Tensor]:
        return state, state


@dataclass(frozen=True)
class PI:
    """I ← Π(I + ki·g) and λ = Π(I + kp·ξ), where ξ is a moving mean of g that keeps `memory` of its past.

    The proportional term damps the swings of plain ascent. The integrator is clamped, not its increments: clamped
    increments would turn noise around a slack constraint into a lasting λ.
    """

    kp: float = 1.0
    ki: float = 0.05
    memory: float = 0.9

    def __post_init__(self) -> None:
        _check_gains(self, "kp", "ki")
        _check_gains(self, "memory", most=1)

    def start(self, multiplier: Tensor, bound: Tensor) -> Tensor:
        return torch.stack([multiplier, torch.zeros_like(multiplier)])

    def update(self, state: Tensor, measured: Measurement, cap: float) -> tuple[Tensor, Tensor]:
        integral, recent = state
        violation = measured.value - measured.bound
        integral = (integral + self.ki * measured.weight * violation).clamp(0, cap)
        recent = recent.lerp(violation, 1 - self.memory**measured.weight)
        return (integral + self.kp * recent).clamp(0, cap), torch.stack([integral, recent])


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
        _check_gains(self, "rate", "floor", "kp")
        _check_gains(self, "memory", most=1)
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


# The proportional term follows value / bound this far in either direction; beyond it only the integral acts.
_DAMPING_SPAN = 4.0
