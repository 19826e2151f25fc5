"""Pairs under Rayleigh fading, or on the user's channel samples, beside the best constant powers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from saferl_dual.errors import InputError
from saferl_dual.files.fields import Number, Whole, between
from saferl_dual.supervised.problems.common import Common, Outcome, Progress
from saferl_dual.supervised.requirements import Status
from saferl_dual.supervised.wireless import allocate_power, check_gains, constant_powers, rates_of, rayleigh
from saferl_dual.viz.figures import GREY, RED, figure

_FRESH_GAINS = 20_000_000
_MOST_FRESH = 500_000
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


def _samples(path: Path) -> Tensor:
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
    pairs, noise = len(settings.rates), settings.noise
    channels: Any = rayleigh(np.where(np.eye(pairs), 1, settings.cross_gain))
    if settings.data:
        channels = _samples(Path(settings.data))
        channels, fresh = channels.tensor_split([int(0.7 * len(channels))])
    options = {key: getattr(settings, key) for key in ("noise", "margin", "relax", "steps", "seed")}
    solution = allocate_power(
        channels, settings.rates, max_power=settings.max_power or np.inf, progress=progress, **options
    )
    if not settings.data:
        fresh = channels(min(_MOST_FRESH, _FRESH_GAINS // pairs**2))

    with torch.no_grad():
        powers = torch.cat([solution.model(part) for part in fresh.split(4096)])
    achieved = rates_of(fresh, powers, noise).mean(0)
    constant = constant_powers(fresh[:50_000], settings.rates, noise)
    status, constraints = solution.constraints["shortfall"], {}
    for k, (rate, short, price, eased) in enumerate(
        np.c_[settings.rates, status.value, status.multiplier, status.relaxation].tolist()
    ):
        met = short <= eased + 1e-4
        constraints[f"rate_{k + 1}"] = Status(
            rate - short, rate, price, met, eased, status.looks_infeasible and not met
        )

    with figure(2) as (drawn, [left, right]):
        left.plot(fresh[:1500, 0, 0], powers[:1500, 0], ".", markersize=3, label="learned")
        if constant is not None:
            left.axhline(float(constant[0]), color=GREY, linestyle="--", label="best constant")
            left.legend(loc="upper right", frameon=True)
        left.set(xlabel="Own channel gain", ylabel="Power", title="The first pair")
        right.bar(numbers := range(1, pairs + 1), achieved.numpy(), label="on fresh channels")
        right.plot(numbers, settings.rates, "_", color=RED, markersize=16, markeredgewidth=2, label="required")
        right.set(
            xlabel="Pair",
            ylabel="Mean rate, bits",
            xticks=numbers[:: 1 + pairs // 12],
            ylim=(0, 1.3 * max(settings.rates)),
        )
        right.legend(ncols=2, loc="upper center")
    findings = {
        "power": powers.sum(1).mean().item(),
        "constant_power": None if constant is None else constant.sum().item(),
        "fresh_rates": achieved.tolist(),
    }
    return Outcome(solution.objective, constraints, findings, drawn, solution.judge([fresh]))
