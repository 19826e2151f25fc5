"""Power allocation under Rayleigh fading or on the user's channel samples, compared with the best constant powers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from saferl_dual.errors import InputError
from saferl_dual.files.fields import Number, Whole, between
from saferl_dual.supervised.problems.common import Common, Outcome, Progress
from saferl_dual.supervised.requirements import Status
from saferl_dual.supervised.wireless import allocate_power, check_gains, constant_powers, rates_of, rayleigh
from saferl_dual.viz.figures import GREY, RED, figure

_FRESH_GAINS = 20_000_000
_MAX_FRESH_SAMPLES = 500_000
_MAX_FILE_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Settings(Common):
    rates: tuple[Annotated[Number, between(1e-6, 30)], ...] = (1.0,)
    data: str | None = None
    cross_gain: Annotated[Number, between(0, 1000)] = 0.05
    noise: Annotated[Number, between(1e-30, 10**30)] = 1.0
    max_power: Annotated[Number, between(1e-30, 10**30)] | None = None
    margin: Annotated[Number, between(0, 10)] = 0.005
    steps: Annotated[Whole, between(1, 10**8)] = 1500


def _read_samples(path: Path) -> Tensor:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is over {_MAX_FILE_BYTES:,} bytes")
        with path.open("rb") as file:
            samples = torch.tensor(np.lib.format.read_array(file, allow_pickle=False))
        if samples.ndim != 3 or len(samples) < 10 or not samples.numel() or samples.is_complex():
            raise ValueError(f"it has {list(samples.shape)} of {samples.dtype}")
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} must be a .npy file of 10 or more [pairs, pairs] real power gains: {error}."
        ) from error
    check_gains(samples)
    return samples.float()


def solve(settings: Settings, progress: Progress) -> Outcome:
    pairs = len(settings.rates)
    channels: Any
    if settings.data:
        samples = _read_samples(Path(settings.data))
        channels, fresh = samples.tensor_split([int(0.7 * len(samples))])
    else:
        channels = rayleigh(np.where(np.eye(pairs), 1, settings.cross_gain))
    solution = allocate_power(
        channels,
        settings.rates,
        noise=settings.noise,
        max_power=settings.max_power or np.inf,
        margin=settings.margin,
        relax=settings.relax,
        seed=settings.seed,
        steps=settings.steps,
        progress=progress,
    )
    if not settings.data:
        fresh = channels(min(_MAX_FRESH_SAMPLES, _FRESH_GAINS // pairs**2))

    with torch.no_grad():
        powers = torch.cat([solution.model(part) for part in fresh.split(4096)])
    achieved = rates_of(fresh, powers, settings.noise).mean(0)
    constant = constant_powers(fresh[:50_000], settings.rates, settings.noise)
    findings = {"power": powers.sum(1).mean().item(), "constant_power": None, "fresh_rates": achieved.tolist()}
    if constant is not None:
        findings["constant_power"] = constant.sum().item()
    constraints = _status_of_each_rate(settings.rates, solution.constraints["shortfall"])
    drawn = _plot(settings.rates, fresh, powers, constant, achieved)
    return Outcome(solution.objective, constraints, findings, drawn, solution.judge([fresh]))


def _status_of_each_rate(rates: Sequence[float], shortfalls: Status) -> dict[str, Status]:
    """Restate the requirement on all the shortfalls as a lower bound on each pair's rate."""
    statuses = {}
    by_pair = np.c_[rates, shortfalls.value, shortfalls.multiplier, shortfalls.relaxation].tolist()
    for number, (rate, shortfall, multiplier, relaxation) in enumerate(by_pair, start=1):
        satisfied = shortfall <= relaxation + 1e-4
        looks_infeasible = shortfalls.looks_infeasible and not satisfied
        statuses[f"rate_{number}"] = Status(rate - shortfall, rate, multiplier, satisfied, relaxation, looks_infeasible)
    return statuses


def _plot(rates: Sequence[float], fresh: Tensor, powers: Tensor, constant: Tensor | None, achieved: Tensor) -> Figure:
    numbers = range(1, len(rates) + 1)
    with figure(2) as (drawn, [left, right]):
        left.plot(fresh[:1500, 0, 0], powers[:1500, 0], ".", markersize=3, label="learned")
        if constant is not None:
            left.axhline(float(constant[0]), color=GREY, linestyle="--", label="best constant")
            left.legend(loc="upper right", frameon=True)
        left.set(xlabel="Own channel gain", ylabel="Power", title="The first pair")
        right.bar(numbers, achieved.numpy(), label="on fresh channels")
        right.plot(numbers, rates, "_", color=RED, markersize=16, markeredgewidth=2, label="required")
        ticks = numbers[:: 1 + len(rates) // 12]
        right.set(xlabel="Pair", ylabel="Mean rate, bits", xticks=ticks, ylim=(0, 1.3 * max(rates)))
        right.legend(ncols=2, loc="upper center")
    return drawn
