"""A gated linear recurrence, which is quick to train on a CPU: its layers take all the steps of a sequence at once."""

import math
from typing import Any

import torch
from torch import Tensor, nn

# The untrained units forget over between this few and this many decisions, evenly spread on a logarithmic scale.
_SHORTEST_TIME = 2
_LONGEST_TIME = 500


class Recurrence(nn.Module):
    """h[t] = (1 − r[t])·h[t − 1] + √r[t]·(W x[t] + b), with the rate r[t] = sigmoid(U x[t] + c) for each unit.

    The square root gives slow units as much signal as fast ones, so one step's input is still there much later.
    No unit reads another, so the `groups` of `size` units share nothing but their input.
    """

    def __init__(self, inputs: int, size: int, groups: int) -> None:
        super().__init__()
        self.write = nn.Linear(inputs, size * groups)
        self.gate = nn.Linear(inputs, size * groups)
        times = torch.logspace(math.log10(_SHORTEST_TIME), math.log10(_LONGEST_TIME), size)
        with torch.no_grad():
            self.write.bias.zero_()
            self.gate.bias.copy_((1 / times).logit().repeat(groups))

    def forward(self, inputs: Tensor, hidden: Tensor, starts: Tensor | None) -> Tensor:
        """Returns h, [T, N, H], for the inputs [T, N, D] and the h before them, [N, H]. `starts`, [T, N], clear it."""
        rates = self.gate(inputs).float().sigmoid()
        written = (rates + 1e-8).sqrt() * self.write(inputs)
        decays = 1 - rates
        if starts is not None:
            decays = decays * ~starts[..., None]
        if len(inputs) == 1:
            return decays * hidden + written
        return _Scan.apply(decays, written, hidden)


class _Scan(torch.autograd.Function):
    """h[t] = decays[t]·h[t − 1] + written[t], with one operation for each step forwards and one backwards."""

    @staticmethod
    def forward(context: Any, decays: Tensor, written: Tensor, first: Tensor) -> Tensor:
        states = torch.cat([first[None], written])
        rows = states.unbind()
        for t, decay in enumerate(decays.unbind()):
            rows[t + 1].addcmul_(decay, rows[t])
        context.save_for_backward(decays, states)
        return states[1:]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        decays, states = context.saved_tensors
        totals = torch.cat([torch.zeros_like(gradient[:1]), gradient])
        rows = totals.unbind()
        for t, decay in reversed(list(enumerate(decays.unbind()))):
            rows[t].addcmul_(decay, rows[t + 1])
        return totals[1:] * states[:-1], totals[1:], totals[0]
