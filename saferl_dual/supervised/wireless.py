"""The least transmit power with which each of m interfering pairs has its mean rate.

Channels are power gains, [samples, m, m]: entry [j, i] is from transmitter j to receiver i.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.dual import PI
from saferl_dual.errors import InputError, check_amount, check_count
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.solution import Check, Solution
from saferl_dual.supervised.trainer import seeded, train

Fading = Callable[[int], Tensor]
_MAX_PAIRS = 200
_PILOT_SAMPLES = 20_000
_MOST_ROUNDS = 1000
# Batches to measure on, which bring the error of a mean rate well under the margin.
_DRAWS = 300
# A rate that is missed by a smaller share wants more steps, and is not called impossible.
_NEAR_MISS = 0.05


def rayleigh(mean_gains: Any) -> Fading:
    """A function that draws so many channels, with each gain exponential around its entry of the [m, m] means."""
    means = torch.as_tensor(np.asarray(mean_gains), dtype=torch.get_default_dtype())
    return lambda count: -means * (1 - torch.rand(count, *means.shape)).log()


def check_gains(channels: Tensor) -> None:
    if not (channels.isfinite().all() and channels.min() >= 0 and channels.diagonal(dim1=1, dim2=2).amax(0).min() > 0):
        raise InputError(
            "Gains must be finite and not negative, and each pair's own above 0. Give |h|², and no decibels."
        )


def rates_of(channels: Tensor, powers: Tensor, noise: float = 1.0) -> Tensor:
    """log₂(1 + SINR) of each pair, [samples, m], for powers of that shape or of [m]."""
    direct = channels.diagonal(dim1=1, dim2=2)
    interference = (powers[..., None] * (channels - direct.diag_embed())).sum(1)
    return (direct * powers / (noise + interference)).log1p() / math.log(2)


def constant_powers(channels: Tensor, rates: Sequence[float], noise: float = 1.0) -> Tensor | None:
    """The least powers that give these mean rates without looking at the channel, or None if there are none.

    Each pair scales its power towards what it needs, as in Foschini and Miljanic's power control.
    """
    channels = channels.double()
    needed = 2 ** torch.tensor(rates, dtype=torch.float64) - 1
    powers = alone = needed * noise / channels.diagonal(dim1=1, dim2=2).mean(0)
    for _ in range(_MOST_ROUNDS):
        factors = (needed / (2 ** rates_of(channels, powers, noise).mean(0) - 1)).nan_to_num(1.0)
        if (factors - 1).abs().max() < 1e-5:
            return powers
        if ((powers := powers * factors) > 1e6 * alone).any():
            break
    return None


class PowerPolicy(nn.Module):
    """From channels to powers. All pairs share one small network, applied in rounds.

    A pair sees its own gain, and at the last round's powers what it hears from the others and how it harms them.
    """

    unit: Tensor
    typical: Tensor

    def __init__(self, typical: Tensor, unit: Tensor, noise: float, most: float, width: int = 32) -> None:
        super().__init__()
        self.register_buffer("typical", typical)
        self.register_buffer("unit", unit)
        self.noise, self.most, self.rounds = noise, most, 1 if len(unit) == 1 else 3
        self.identity = nn.Parameter(torch.zeros(len(unit), width))
        self.first = nn.Linear(4, width)
        self.rest = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, channels: Tensor) -> Tensor:
        direct = channels.diagonal(dim1=1, dim2=2)
        cross, powers = channels - direct.diag_embed(), self.unit.expand_as(direct)
        gain = (direct / self.typical + 0.01).log()
        for _ in range(self.rounds):
            heard = self.noise + (powers[..., None] * cross).sum(1)
            harm = (cross * (1 / heard - 1 / (heard + direct * powers))[:, None]).sum(2) * self.unit
            features = torch.stack(
                [gain, (heard / self.noise).log(), (harm + 0.01).log(), (powers / self.unit).log1p()], -1
            )
            # Smooth, but soon so near to 0 that a bad channel is left silent.
            powers = (
                self.unit * nn.functional.softplus(self.rest(self.first(features) + self.identity)[..., 0] + 1, 4)
            ).clamp(max=self.most)
        return powers


def allocate_power(
    channels: Fading | Any,
    rates: Sequence[float],
    *,
    noise: float = 1.0,
    max_power: float = math.inf,
    margin: float = 0.005,
    relax: float = 0.0,
    seed: int = 0,
    **training: Any,
) -> Solution:
    """Learn a `PowerPolicy`. The requirement "shortfall" is each pair's required rate less its mean, at most 0.

    The objective is the mean total power, and a λ is the power that one more bit would take.

    :param channels: your own samples, or a function that draws so many.
    :param rates: in bits for each use of the channel.
    :param max_power: for each pair at any moment.
    :param margin: training aims this many bits higher, for new channels. Under 1 bit, times the root of the rate.
    :param relax: bits given up for each unit of λ. The rest, such as `steps`, goes to `train`.
    """
    for name, value in [*(("A rate", each) for each in rates), ("noise", noise), ("max_power", min(max_power, 1))]:
        check_amount(name, value, positive=True)
    check_amount("margin", margin)
    check_count("The number of rates", len(rates), _MAX_PAIRS)
    with seeded(seed):
        pilot = torch.as_tensor(np.asarray(channels(_PILOT_SAMPLES // len(rates)) if callable(channels) else channels))
        if pilot.shape[1:] != (len(rates),) * 2 or pilot.is_complex():
            raise InputError(
                f"For {len(rates)} rates the channels must be real power gains of the shape "
                f"[samples, {len(rates)}, {len(rates)}], not {list(pilot.shape)} of {pilot.dtype}."
            )
        typical = pilot.double().diagonal(dim1=1, dim2=2).mean(0)
        check_gains(pilot)
        least_rates = torch.tensor(rates, dtype=torch.float64)
        # What each pair would need alone with no fading. In these units, one set of settings serves any link budget.
        unit = ((2**least_rates - 1) * noise / typical).clamp(max=max_power)
        policy = PowerPolicy(typical.float(), unit.float(), noise, max_power)
        bits = least_rates.clamp(max=1)
        # The price of the dearest bit. A λ that began far under its own would silence that pair for good.
        scale = float((unit / bits).max())

    latest: dict[Tensor, Tensor] = {}

    def total_power(policy: nn.Module, h: Tensor) -> Tensor:
        latest.clear()
        return latest.setdefault(h, policy(h)).sum(1) / scale

    def shortfall(policy: nn.Module, h: Tensor) -> Tensor:
        """In a step it is given the objective's batch, whose powers are known already."""
        return least_rates.to(h) - rates_of(h, latest.pop(h) if h in latest else policy(h), noise)

    training = {"steps": 1500, "batch_size": max(256, 4096 // len(rates)), "checks": 3, "keep_best": False} | training
    # Little momentum: its lag would set λ and the powers swinging.
    adam = partial(torch.optim.Adam, lr=training.pop("learning_rate", 0.01), betas=(0.5, 0.99), fused=True)
    training.setdefault("optimizer", adam)
    data = partial(channels, training["batch_size"]) if callable(channels) else [pilot]
    zeros = [0.0] * len(rates)
    gain = 1 / float(bits.max())
    options: dict[str, Any] = {"rule": PI(gain, 0.05 * gain, memory=0.7), "relax": relax * scale, "initial": 1.0}
    # No rate is negative, so a pair falls short by its whole rate at most.
    options["value_range"] = (-math.inf, float(max(rates)))
    required = Require(shortfall, zeros, target=(-margin * bits.sqrt()).tolist(), **options)

    def in_power(check: Check) -> Check:
        status = check.constraints["shortfall"]
        status = replace(status, multiplier=(scale * np.array(status.multiplier)).tolist())
        return replace(check, objective=scale * check.objective, constraints={"shortfall": status})

    solution = train(
        policy, total_power, data, {"shortfall": required}, seed=seed, draws=_DRAWS, _restate=in_power, **training
    )
    status = solution.constraints["shortfall"]
    is_far = bool((np.divide(status.value, rates) > _NEAR_MISS).any())
    status = replace(status, looks_infeasible=status.looks_infeasible and is_far)
    return replace(solution, constraints={"shortfall": status})
