"""Power allocation: the least transmit power that gives each of m interfering pairs its required mean rate.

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
from saferl_dual.supervised.seeding import seeded
from saferl_dual.supervised.solution import Check, Solution
from saferl_dual.supervised.trainer import train

Fading = Callable[[int], Tensor]
_MAX_PAIRS = 200
_PILOT_SAMPLES = 20_000
_MAX_ITERATIONS = 1000
# The number of batches in a check, which brings the error of a mean rate well under the margin.
_DRAWS = 300
# A rate that is missed by less than this share needs more steps, and is not reported as infeasible.
_NEAR_MISS = 0.05


def rayleigh(mean_gains: Any) -> Fading:
    """Return a function that draws `count` channels under Rayleigh fading: exponential gains with [m, m] means."""
    means = torch.as_tensor(np.asarray(mean_gains), dtype=torch.get_default_dtype())
    return lambda count: -means * (1 - torch.rand(count, *means.shape)).log()


def check_gains(channels: Tensor) -> None:
    best_direct_gains = channels.diagonal(dim1=1, dim2=2).amax(0)
    if not (channels.isfinite().all() and channels.min() >= 0 and best_direct_gains.min() > 0):
        raise InputError(
            "Gains must be finite and not negative, and each pair's own above 0. Give |h|², and no decibels."
        )


def rates_of(channels: Tensor, powers: Tensor, noise: float = 1.0) -> Tensor:
    """Return log₂(1 + SINR) of each pair, [samples, m], for powers of that shape or of [m]."""
    direct = channels.diagonal(dim1=1, dim2=2)
    interference = (powers[..., None] * (channels - direct.diag_embed())).sum(1)
    return (direct * powers / (noise + interference)).log1p() / math.log(2)


def constant_powers(channels: Tensor, rates: Sequence[float], noise: float = 1.0) -> Tensor | None:
    """Return the least powers that give these mean rates without adapting to the channel, or None if none do.

    Each pair scales its power towards what it needs, as in Foschini and Miljanic's power control.
    """
    channels = channels.double()
    needed_sinr = 2 ** torch.tensor(rates, dtype=torch.float64) - 1
    without_interference = needed_sinr * noise / channels.diagonal(dim1=1, dim2=2).mean(0)
    powers = without_interference
    for _ in range(_MAX_ITERATIONS):
        effective_sinr = 2 ** rates_of(channels, powers, noise).mean(0) - 1
        factors = (needed_sinr / effective_sinr).nan_to_num(1.0)
        if (factors - 1).abs().max() < 1e-5:
            return powers
        powers = powers * factors
        if (powers > 1e6 * without_interference).any():
            break
    return None


class PowerPolicy(nn.Module):
    """A policy from channels to powers. All pairs share one small network, which is applied in rounds.

    A pair sees its own gain, and at the last round's powers the interference that it gets and the harm that it does.

    :param typical: each pair's mean direct gain.
    :param unit: each pair's unit of power.
    :param most: the most power that a pair may use.
    """

    unit: Tensor
    typical: Tensor

    def __init__(self, typical: Tensor, unit: Tensor, noise: float, most: float, width: int = 32) -> None:
        super().__init__()
        self.register_buffer("typical", typical)
        self.register_buffer("unit", unit)
        self.noise = noise
        self.most = most
        self.rounds = 1 if len(unit) == 1 else 3
        self.identity = nn.Parameter(torch.zeros(len(unit), width))
        self.first = nn.Linear(4, width)
        self.rest = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, channels: Tensor) -> Tensor:
        direct = channels.diagonal(dim1=1, dim2=2)
        cross = channels - direct.diag_embed()
        log_gain = (direct / self.typical + 0.01).log()
        powers = self.unit.expand_as(direct)
        for _ in range(self.rounds):
            interference = self.noise + (powers[..., None] * cross).sum(1)
            # How fast each pair's rate falls with more interference, and so the harm of a unit of power to the others.
            sensitivity = 1 / interference - 1 / (interference + direct * powers)
            harm = (cross * sensitivity[:, None]).sum(2) * self.unit
            features = [log_gain, (interference / self.noise).log(), (harm + 0.01).log(), (powers / self.unit).log1p()]
            hidden = self.first(torch.stack(features, -1)) + self.identity
            output = self.rest(hidden)[..., 0]
            # A sharp softplus is smooth, but comes so near to 0 that a bad channel is left silent.
            powers = self.unit * nn.functional.softplus(output + 1, beta=4)
            powers = powers.clamp(max=self.most)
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

    :param channels: your own samples, or a function that draws a given number of them.
    :param rates: in bits for each use of the channel.
    :param max_power: for each pair at any moment.
    :param margin: training aims this many bits higher, for new channels. Under 1 bit, it is scaled by √rate.
    :param relax: bits given up for each unit of λ. The rest, such as `steps`, goes to `train`.
    """
    for rate in rates:
        check_amount("A rate", rate, positive=True)
    check_amount("noise", noise, positive=True)
    if max_power != math.inf:
        check_amount("max_power", max_power, positive=True)
    check_amount("margin", margin)
    check_count("The number of rates", len(rates), _MAX_PAIRS)
    required_rates = torch.tensor(rates, dtype=torch.float64)
    with seeded(seed):
        samples = _samples_of(channels, len(rates))
        typical = samples.double().diagonal(dim1=1, dim2=2).mean(0)
        # What each pair would need alone with no fading. In these units, one set of settings serves any link budget.
        unit = ((2**required_rates - 1) * noise / typical).clamp(max=max_power)
        policy = PowerPolicy(typical.float(), unit.float(), noise, max_power)
    bits = required_rates.clamp(max=1)
    # Power is counted in units of the most expensive bit. A λ that began far too low would silence its pair for good.
    scale = float((unit / bits).max())

    # In a training step both functions get the same batch, so they share one forward pass.
    cached_powers: dict[Tensor, Tensor] = {}

    def total_power(policy: nn.Module, batch: Tensor) -> Tensor:
        cached_powers.clear()
        cached_powers[batch] = policy(batch)
        return cached_powers[batch].sum(1) / scale

    def shortfall(policy: nn.Module, batch: Tensor) -> Tensor:
        powers = cached_powers.pop(batch, None)
        if powers is None:
            powers = policy(batch)
        return required_rates.to(batch) - rates_of(batch, powers, noise)

    def in_units_of_power(check: Check) -> Check:
        status = check.constraints["shortfall"]
        status = replace(status, multiplier=(scale * np.array(status.multiplier)).tolist())
        return replace(check, objective=scale * check.objective, constraints={"shortfall": status})

    gain = 1 / float(bits.max())
    requirement = Require(
        shortfall,
        [0.0] * len(rates),
        target=(-margin * bits.sqrt()).tolist(),
        # No rate is negative, so a pair falls short by its whole rate at most.
        value_range=(-math.inf, float(max(rates))),
        rule=PI(gain, 0.05 * gain, memory=0.7),
        relax=relax * scale,
        initial=1.0,
    )
    # Little momentum, since its lag would make λ and the powers oscillate.
    adam = partial(torch.optim.Adam, lr=training.pop("learning_rate", 0.01), betas=(0.5, 0.99), fused=True)
    batch_size = max(256, 4096 // len(rates))
    training = {"steps": 1500, "batch_size": batch_size, "optimizer": adam, "checks": 3, "keep_best": False, **training}
    data: Any = [samples]
    if callable(channels):
        data = partial(channels, training["batch_size"])
    requirements = {"shortfall": requirement}
    solution = train(
        policy, total_power, data, requirements, seed=seed, draws=_DRAWS, _restate=in_units_of_power, **training
    )

    status = solution.constraints["shortfall"]
    is_far = bool((np.divide(status.value, rates) > _NEAR_MISS).any())
    status = replace(status, looks_infeasible=status.looks_infeasible and is_far)
    return replace(solution, constraints={"shortfall": status})


def _samples_of(channels: Fading | Any, pairs: int) -> Tensor:
    """Return the user's samples, or a pilot sample from their function, checked."""
    if callable(channels):
        channels = channels(_PILOT_SAMPLES // pairs)
    samples = torch.as_tensor(np.asarray(channels))
    if samples.shape[1:] != (pairs, pairs) or samples.is_complex():
        raise InputError(
            f"For {pairs} rates the channels must be real power gains of the shape [samples, {pairs}, {pairs}], not "
            f"{list(samples.shape)} of {samples.dtype}."
        )
    check_gains(samples)
    return samples
